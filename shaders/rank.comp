{# The first pass of a merge sort. It sorts each `stretch` of a row's records, and keeps at most `made` of each. A record's
   place is the number of those in its stretch that precede it. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
% include "common/records.glsl"

void work(int item) {
    {{ m.unravel("item", "grid", ["row", "index"]) }}
    int total = row_length(row), first = index / {{ stretch }} * {{ stretch }}, place = 0;
    int stop = index < total ? min(first + {{ stretch }}, total) : first;
    ivec4 own = records(row, index, 0);
    for (int other = first; other < stop; other++) place += int(precedes(records(row, other, 0), own));
    finish(index < total && place < made, row, index / {{ stretch }} * made + min(place, made - 1), 0, passed_on(own));
}
