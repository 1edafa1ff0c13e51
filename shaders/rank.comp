{# A pass of a merge sort that merges many runs at once, so that few records take few dispatches. Each `stretch` of a
   row is sorted runs of `run`, and becomes one run of at most `made`. A record's place is the number of those in its
   stretch that precede it, which it finds by bisection in each run. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
% include "common/records.glsl"

void work(int item) {
    {{ m.unravel("item", "grid", ["row", "index"]) }}
    int total = row_length(row), number = index / stretch, first = number * stretch, place = 0;
    int stop = index < total ? min(first + stretch, total) : first;
    ivec4 own = records(row, index, 0);
    for (int start = first; start < stop; start += run) {
        int low = start, high = min(start + run, stop);
        while (low < high) {
            int middle = (low + high) >> 1;
            if (precedes(records(row, middle, 0), own)) low = middle + 1;
            else high = middle;
        }
        place += low - start;
    }
    finish(index < total && place < made, row, number * made + min(place, made - 1), 0, passed_on(own));
}
