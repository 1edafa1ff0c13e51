{# Sets the latch of each value that left its range, as gcompute/kernels/flags.py defines that, and clears its flags. #}
% include "common/prelude.glsl"

int left_range(int value) {
    if (value >= values) return 0;
    int at = flags_base + value * flags_step0;
    ivec4 seen = flags_texel(at);
    flags_store(at, ivec4(0));
    return seen.w | (seen.y & ~seen.z);
}

void work(int item) {
    ivec4 raised = ivec4(left_range(4 * item), left_range(4 * item + 1), left_range(4 * item + 2), left_range(4 * item + 3));
    latches_store(latches_base + item, raised | latches_texel(latches_base + item));
}
