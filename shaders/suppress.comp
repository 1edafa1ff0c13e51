{# Non-maximum suppression. A group goes through a row's candidates in order of score, a block at a time, with one
   box to an invocation. The boxes that are `kept` so far strike out those of the block that they overlap. Then the
   block settles itself, box by box.

   `kept` has (image, class, box) for each box, after a first texel that holds their count. A launch takes the blocks
   from `first_block` to `stop_block`, and the next goes on from there. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

// Corners are (low, low, high, high). `four` has a column for each of those, and a row for each of its boxes.
bool is_spared(vec4 own, mat4 four) {
    vec4 width = min(four[2], own.z) - max(four[0], own.x), height = min(four[3], own.w) - max(four[1], own.y);
    ivec4 meets = ivec4(greaterThan(width, ZERO)) & ivec4(greaterThan(height, ZERO));
    if (meets == ivec4(0)) return true;
    vec4 areas = rounded((four[2] - four[0]) * (four[3] - four[1])), both = rounded(width * height);
    vec4 either = rounded(areas + rounded(vec4((own.z - own.x) * (own.w - own.y)))) - both;
    vec4 overlap = op_exact_div(both, either);
    return (meets & ivec4(greaterThan(overlap, vec4(threshold))) & ivec4(not(is_nan(overlap)))) == ivec4(0);
}

vec4 corners(int image, int index) {
    vec4 box = boxes(image, index, 0);
    % if centred
    box = box.xyxy + vec4(-0.5, -0.5, 0.5, 0.5) * box.zwzw;
    % endif
    return vec4(min(box.xy, box.zw), max(box.xy, box.zw));
}

void synchronise() {
    memoryBarrierBuffer();
    memoryBarrierShared();
    barrier();
}

void work(int row) {
    int thread = int(gl_LocalInvocationID.x), list = {{ m.row_of("kept", operands) }};
    int number = row_number(row, 0).x, image = number / classes, candidates = records(row, 0, 0).w;
    int count = first_block > 0 ? kept_data[list].x : 0;
    for (int i = thread; i < (first_block > 0 ? 0 : most); i += {{ group }}) kept_data[list + 1 + i] = ivec4(0);

    // The whole group takes each branch with a barrier together: what decides it is only changed ahead of one.
    for (int start = first_block * {{ group }}; start < min(stop_block * {{ group }}, candidates) && count < most; start += {{ group }}) {
        bool alive = start + thread < candidates;
        vec4 own = corners(image, records(row, min(start + thread, candidates - 1), 0).z);

        for (int earlier = 0; earlier < count; earlier += {{ group }}) {
            synchronise();
            rivals[thread] = corners(image, kept_data[list + 1 + min(earlier + thread, count - 1)].z);
            synchronise();
            for (int i = 0; i < min(count - earlier, {{ group }}) && alive; i += 4) {
                alive = is_spared(own, transpose(mat4(rivals[i], rivals[i + 1], rivals[i + 2], rivals[i + 3])));
            }
        }

        synchronise();
        living[thread] = int(alive);
        rivals[thread] = own;
        synchronise();
        int place = count;  // of its box among those kept, if it stays alive
        for (int other = 0; other < min(candidates - start, {{ group }}) && count < most; other++) {
            if (living[other] != 0) {
                count++;
                if (thread > other && alive) {
                    vec4 rival = rivals[other];
                    alive = is_spared(own, mat4(rival.xxxx, rival.yyyy, rival.zzzz, rival.wwww));
                    living[thread] = int(alive);
                    place = count;
                }
                memoryBarrierShared();
                barrier();
            }
        }
        if (alive && place < most) kept_data[list + 1 + place] = ivec4(image, number - image * classes, records(row, start + thread, 0).z, 0);
    }
    synchronise();
    if (thread == 0) kept_data[list] = ivec4(count);
    finish(thread == 0, row, 0, ivec4(count));
}
