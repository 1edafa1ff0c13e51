{# Stream compaction: a record, as in common/records.glsl, for each of the elements of a row that are
   `wanted`. If it `pads`, records of index 0 fill up the rest, and the count goes to `found`.
   A group has a row, and an invocation a stretch of it. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

ivec4 is_wanted(int row, int t) { return ivec4(bvec4(wanted(row, t))) & ivec4(lessThan(4 * t + LANES, ivec4(count))); }

void work(int row) {
    int thread = int(gl_LocalInvocationID.x), first = thread * each, stop = min(first + each, (count + 3) >> 2);
    ivec4 hits = ivec4(0);
    for (int t = first; t < stop; t++) hits += is_wanted(row, t);
    int own = hits.x + hits.y + hits.z + hits.w;

    // Each invocation's count goes into a total for its 16 neighbours, so that it need add up only two short lists.
    if (thread < {{ group // 16 }}) totals[thread] = 0;
    counts[thread] = own;
    memoryBarrierShared();
    barrier();
    atomicAdd(totals[thread >> 4], own);
    memoryBarrierShared();
    barrier();
    int place = 0, total = 0;
    for (int other = thread & ~15; other < thread; other++) place += counts[other];
    for (int other = 0; other < {{ group // 16 }}; other++) {
        place += other < thread >> 4 ? totals[other] : 0;
        total += totals[other];
    }
    int spare = {{ 0 if pads else "total" }};
    % if pads
    if (thread == 0) found_data[{{ m.row_of("found", operands) }}] = ivec4(total);
    % endif

    for (int t = first; t < (own > 0 ? stop : first); t++) {
        ivec4 chosen = is_wanted(row, t), keys = key(row, t);
        % for lane in "xyzw"
        if (chosen.{{ lane }} != 0) finish(true, row, place++, 0, ivec4(keys.{{ lane }}, 0, 4 * t + {{ loop.index0 }}, spare));
        % endfor
    }
    for (place = total + thread; place < {{ "count" if pads else 1 }}; place += {{ group }}) finish(true, row, place, 0, ivec4(0, 0, 0, spare));
}
