{# Non-maximum suppression. A group goes through a row's candidates in order of score, a block at a time, with four
   boxes to an invocation. The boxes that are `kept` so far strike out those of the block that they overlap. Then the
   block settles itself, box by box.

   `kept` has (image, class, box) for each box, after a first texel that holds their count. A launch takes the blocks
   from `first_block` to `stop_block`, and the next goes on from there. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
% set block = 4 * group

// Corners are (low, low, high, high). `four` has a column for each of those, and a row for each of its boxes.
ivec4 spared(vec4 rival, mat4 four) {
    vec4 width = min(four[2], rival.z) - max(four[0], rival.x), height = min(four[3], rival.w) - max(four[1], rival.y);
    ivec4 meets = ivec4(greaterThan(width, ZERO)) & ivec4(greaterThan(height, ZERO));
    if (meets == ivec4(0)) return ivec4(1);
    vec4 areas = rounded((four[2] - four[0]) * (four[3] - four[1])), both = rounded(width * height);
    vec4 either = rounded(areas + rounded(vec4((rival.z - rival.x) * (rival.w - rival.y)))) - both;
    vec4 overlap = op_exact_div(both, either);
    return 1 - (meets & ivec4(greaterThan(overlap, vec4(threshold))) & ivec4(not(is_nan(overlap))));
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
    for (int start = first_block * {{ block }}; start < min(stop_block * {{ block }}, candidates) && count < most; start += {{ block }}) {
        ivec4 places = start + 4 * thread + LANES, alive = ivec4(lessThan(places, ivec4(candidates)));
        places = min(places, candidates - 1);
        ivec4 indices = ivec4({% for lane in "xyzw" %}records(row, places.{{ lane }}, 0).z{{ ", " if not loop.last }}{% endfor %});
        mat4 own = mat4({% for lane in "xyzw" %}corners(image, indices.{{ lane }}){{ ", " if not loop.last }}{% endfor %});
        mat4 four = transpose(own);

        for (int earlier = 0; earlier < count; earlier += {{ block }}) {
            synchronise();
            % for lane in range(4)
            rivals[4 * thread + {{ lane }}] = corners(image, kept_data[list + 1 + min(earlier + 4 * thread + {{ lane }}, count - 1)].z);
            % endfor
            synchronise();
            for (int rival = 0; rival < min(count - earlier, {{ block }}) && alive != ivec4(0); rival += 4) {
                % for lane in range(4)
                alive &= spared(rivals[rival + {{ lane }}], four);
                % endfor
            }
        }

        synchronise();
        % for lane in range(4)
        living[4 * thread + {{ lane }}] = alive[{{ lane }}];
        rivals[4 * thread + {{ lane }}] = own[{{ lane }}];
        % endfor
        synchronise();
        ivec4 ranks = ivec4(-1);  // of its boxes, among those kept
        for (int other = 0; 4 * other < min(candidates - start, {{ block }}) && count < most; other++) {
            % for lane in range(4)
            if (living[4 * other + {{ lane }}] != 0 && count < most) {
                int rival = 4 * other + {{ lane }};
                ranks[{{ lane }}] = other == thread ? count : ranks[{{ lane }}];
                count++;
                if (thread >= other && alive != ivec4(0)) {
                    alive &= spared(rivals[rival], four);
                    % for later in range(4)
                    if (4 * thread + {{ later }} > rival) living[4 * thread + {{ later }}] = alive[{{ later }}];
                    % endfor
                }
                memoryBarrierShared();
                barrier();
            }
            % endfor
        }
        % for lane in "xyzw"
        if (ranks.{{ lane }} >= 0) kept_data[list + 1 + ranks.{{ lane }}] = ivec4(image, number - image * classes, indices.{{ lane }}, 0);
        % endfor
    }
    synchronise();
    if (thread == 0) kept_data[list] = ivec4(count);
    finish(thread == 0, row, 0, ivec4(count));
}
