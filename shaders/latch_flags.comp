{# Sets the alarm of each value that left its range, as gcompute/kernels/flags.py defines that, and clears its flags. #}
% include "common/prelude.glsl"

int alarm(int value) {
    if (value >= values) return 0;
    int at = flags_base + value * flags_step0;
    ivec4 seen = flags_texel(at);
    flags_store(at, ivec4(0));
    return seen.w | (seen.y & ~seen.z);
}

void work(int item) {
    ivec4 raised = ivec4(alarm(4 * item), alarm(4 * item + 1), alarm(4 * item + 2), alarm(4 * item + 3));
    alarms_store(alarms_base + item, raised | alarms_texel(alarms_base + item));
}
