{# Dynamic quantisation to unsigned bytes. `extremes` has a texel for each part of x, which starts with minus its lowest
   value and its highest, neither under 0. Every group works out the scale and the zero point from those, and the
   first stores them in `parameters`: the scale as its bits. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

void work(int item) {
    int thread = int(gl_LocalInvocationID.x);
    if (thread < 2) reach[thread] = 0;
    memoryBarrierShared();
    barrier();
    if (thread < parts) {
        ivec4 own = floatBitsToInt(extremes(thread, 0)) & 0x7FFFFFFF;  // these are in order as integers, with NaN last
        atomicMax(reach[0], own.x);
        atomicMax(reach[1], own.y);
    }
    memoryBarrierShared();
    barrier();
    vec4 below = vec4(intBitsToFloat(reach[0])), span = rounded(below + intBitsToFloat(reach[1]));
    vec4 scale = mix(op_exact_div(span, vec4(255.0)), vec4(1.0), equal(floatBitsToUint(span), uvec4(0)));
    ivec4 zero = op_round_to_int(op_clip(op_exact_div(below, scale), ZERO, vec4(255.0)));
    if (item == 0 && thread == 0) parameters_data[parameters_base / 4] = ivec4(floatBitsToInt(scale.x), zero.x, 0, 0);

    for (int row = item * {{ rows_per_item }} + thread; row < min((item + 1) * {{ rows_per_item }}, out_rows); row += {{ group }}) {
        vec4 shifted = op_exact_quantum(x(row, 0), scale) + vec4(zero);
        finish(true, row, 0, op_small_to_int(op_clip(shifted, ZERO, vec4(255.0))));
    }
}
