{# One round of non-maximum suppression, on boxes in order of score. A group has a block of them, four an invocation.
   The block before `current` is settled, and its survivors strike out the boxes of every later block that they
   overlap. Then the current block settles itself, box by box.
   A flag's lowest bit says that its box is alive. In a settled block, the other bits count the survivors so far. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

// Corners are (low, low, high, high).
int spared(vec4 a, vec4 b) {
    vec2 both = min(a.zw, b.zw) - max(a.xy, b.xy), a_size = a.zw - a.xy, b_size = b.zw - b.xy;
    float area = both.x * both.y, either = a_size.x * a_size.y + b_size.x * b_size.y - area;
    return int(!(both.x > 0.0 && both.y > 0.0 && area / either > threshold));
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
    living[thread] = flags & 1;
    if ((flags & 1) != ivec4(0)) atomicMax(reach[0], thread + 1);
    % for lane in range(4)
    rivals[4 * thread + {{ lane }}] = corners(row, 4 * (block * {{ group }} + thread) + {{ lane }});
    % endfor
    memoryBarrierShared();
    barrier();
}

void work(int item) {
    {{ m.unravel("item", "grid", ["row", "block"]) }}
    int thread = int(gl_LocalInvocationID.x), t = block * {{ group }} + thread;
    ivec4 own = alive_at(row, t);
    % for lane in range(4)
    vec4 box{{ lane }} = corners(row, 4 * t + {{ lane }});
    % endfor
    #define SPARED(i) ivec4(spared(rivals[i], box0), spared(rivals[i], box1), spared(rivals[i], box2), spared(rivals[i], box3))

    int kept = current > 0 ? alive(row, current * {{ group }} - 1).x >> 1 : 0;
    if (kept >= most && block >= current) own = ivec4(0);

    if (current > 0 && block >= current && kept < most) {
        share(row, current - 1, thread, alive_at(row, (current - 1) * {{ group }} + thread));
        for (int other = 0; other < reach[0] && own != ivec4(0); other++) {
            % for lane in "xyzw"
            if (living[other].{{ lane }} != 0) own &= SPARED(4 * other + {{ loop.index0 }});
            % endfor
        }
        barrier();
    }
    if (block == current) {
        share(row, current, thread, own);
        // The whole group takes each branch together: a flag is changed only by boxes before it, ahead of a barrier.
        for (int other = 0; other < reach[0] && kept < most; other++) {
            % for lane in "xyzw"
            if (living[other].{{ lane }} != 0) {
                int rival = 4 * other + {{ loop.index0 }};
                kept++;
                own &= (kept < most ? SPARED(rival) : ivec4(0)) | ivec4(lessThanEqual(4 * thread + LANES, ivec4(rival)));
                if (thread >= other) living[thread] = own;
                memoryBarrierShared();
                barrier();
            }
            % endfor
        }
        own |= kept << 1;
    }
    finish(t <= LAST_UNIT, row, min(t, LAST_UNIT), own);
}
