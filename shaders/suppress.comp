{# One round of non-maximum suppression, on boxes in order of score. A group has a block of them, four an invocation.
   The block before `current` is settled, and its survivors strike out the boxes of every later block that they
   overlap. Then the current block settles itself, box by box.
   A flag's lowest bit says that its box is alive. In a settled block, the other bits count the survivors so far. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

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

vec4 corners(int row, int index) {
    vec4 box = boxes(row, min(index, count - 1), 0);
    % if centred
    box = box.xyxy + vec4(-0.5, -0.5, 0.5, 0.5) * box.zwzw;
    % endif
    return vec4(min(box.xy, box.zw), max(box.xy, box.zw));
}

ivec4 alive_at(int row, int t) {
    return mix(ivec4(0), alive(row, min(t, LAST_UNIT)), lessThan(4 * t + LANES, ivec4(count)));
}

// `reach` counts the invocations up to the last that has a living box.
void share(int row, int block, int thread, ivec4 flags) {
    if (thread == 0) reach[0] = 0;
    memoryBarrierShared();
    barrier();
    if ((flags & 1) != ivec4(0)) atomicMax(reach[0], thread + 1);
    % for lane in range(4)
    living[4 * thread + {{ lane }}] = flags[{{ lane }}] & 1;
    rivals[4 * thread + {{ lane }}] = corners(row, 4 * (block * {{ group }} + thread) + {{ lane }});
    % endfor
    memoryBarrierShared();
    barrier();
}

void work(int item) {
    {{ m.unravel("item", "grid", ["row", "block"]) }}
    int thread = int(gl_LocalInvocationID.x), t = block * {{ group }} + thread;
    ivec4 own = alive_at(row, t);
    mat4 own_boxes = transpose(mat4(corners(row, 4 * t), corners(row, 4 * t + 1), corners(row, 4 * t + 2), corners(row, 4 * t + 3)));

    int kept = current > 0 ? alive(row, current * {{ group }} - 1).x >> 1 : 0;
    if (kept >= most && block >= current) own = ivec4(0);

    if (current > 0 && block >= current && kept < most) {
        share(row, current - 1, thread, alive_at(row, (current - 1) * {{ group }} + thread));
        for (int other = 0; other < reach[0] && own != ivec4(0); other++) {
            % for lane in "xyzw"
            if (living[4 * other + {{ loop.index0 }}] != 0) own &= spared(rivals[4 * other + {{ loop.index0 }}], own_boxes);
            % endfor
        }
        barrier();
    }
    if (block == current) {
        share(row, current, thread, own);
        // The whole group takes each branch together: a flag is changed only by boxes before it, ahead of a barrier.
        for (int other = 0; other < reach[0] && kept < most; other++) {
            % for lane in "xyzw"
            if (living[4 * other + {{ loop.index0 }}] != 0) {
                int rival = 4 * other + {{ loop.index0 }};
                kept++;
                own &= (kept < most ? spared(rivals[rival], own_boxes) : ivec4(0)) | ivec4(lessThanEqual(4 * thread + LANES, ivec4(rival)));
                % for later in range(4)
                if (4 * thread + {{ later }} > rival) living[4 * thread + {{ later }}] = own[{{ later }}];
                % endfor
                memoryBarrierShared();
                barrier();
            }
            % endfor
        }
        own |= kept << 1;
    }
    finish(t <= LAST_UNIT, row, min(t, LAST_UNIT), own);
}
