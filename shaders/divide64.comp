{# Long division. A texel holds two unsigned 64-bit integers, low words first; it gets their quotient and remainder. #}
% include "common/prelude.glsl"

void work(int item) {
    uvec4 words = uvec4(pairs(item, 0));
    uvec2 quotient = words.xy, divisor = words.zw, rest = uvec2(0);
    for (int bit = 0; bit < 64; bit++) {
        bool overflows = rest.y >= 0x80000000u;
        rest = rest << 1 | uvec2(quotient.y, rest.x) >> 31;
        quotient = quotient << 1 | uvec2(0, quotient.x >> 31);
        if (overflows || rest.y > divisor.y || (rest.y == divisor.y && rest.x >= divisor.x)) {
            rest = uvec2(rest.x - divisor.x, rest.y - divisor.y - uint(rest.x < divisor.x));
            quotient.x |= 1u;
        }
    }
    finish(true, item, 0, divisor == uvec2(0) ? ivec4(0) : ivec4(quotient, rest));
}
