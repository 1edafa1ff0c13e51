{# One pass of a merge sort. A row of `records` is sorted runs of `run`; each pair becomes one run, of at most `made`.
   An invocation finds by bisection how many of the outputs before its own come from the first run, and merges on. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
% include "common/records.glsl"

void work(int item) {
    {{ m.unravel("item", "grid", ["row", "pair", "piece"]) }}
    int total = row_length(row), a = 2 * pair * run, a_stop = min(a + run, total), b = a_stop, b_stop = min(b + run, total);
    int first = piece * {{ each }}, stop = min(min(first + {{ each }}, made), b_stop - a);

    int low = max(first - (b_stop - b), 0), high = min(first, a_stop - a);
    while (low < high) {
        int middle = (low + high) >> 1;
        if (precedes(records(row, a + middle, 0), records(row, b + first - 1 - middle, 0))) low = middle + 1;
        else high = middle;
    }
    a += low;
    b += first - low;

    for (int i = first; i < stop; i++) {
        ivec4 left = records(row, min(a, count - 1), 0), right = records(row, min(b, count - 1), 0);
        bool from_left = b >= b_stop || (a < a_stop && precedes(left, right));
        finish(true, row, pair * made + i, 0, passed_on(from_left ? left : right));
        a += int(from_left);
        b += int(!from_left);
    }
}
