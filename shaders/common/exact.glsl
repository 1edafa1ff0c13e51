{# Arithmetic that is rounded as IEEE 754 says, on any driver. gcompute/passes/ops/exactness.py says where it is used.

   GLSL lets a quotient or a root be off by 2.5 ULP, and lets a compiler fuse or reorder operations. So the device's own
   result is only an estimate here, and its remainder, which integers hold exactly, corrects it. #}

// The same value, but the compiler cannot know so: it must round it here. GLSL ES 3.10 has no `precise`.
vec4 rounded(vec4 x) { return intBitsToFloat(floatBitsToInt(x) | items >> 31); }

ivec4 exponent_of(vec4 x) { return floatBitsToInt(x) >> 23 & 0xFF; }
ivec4 mantissa_of(vec4 x) { return (floatBitsToInt(x) & 0x7FFFFF) | 0x800000; }
vec4 from_parts(ivec4 exponent, ivec4 mantissa) { return intBitsToFloat((exponent - 1 << 23) + mantissa); }
ivec4 is_normal(ivec4 exponent) { return ivec4(lessThan(uvec4(exponent - 1), uvec4(254))); }

% if vector_loads
// lavapipe leaves both to the CPU, which rounds them correctly.
vec4 quotient(vec4 a, vec4 b) { return rounded(rounded(a) / rounded(b)); }
vec4 root(vec4 x) { return rounded(sqrt(rounded(x))); }
% elif ops | select("in", ["exact_div", "exact_reciprocal"]) | list
vec4 quotient(vec4 a, vec4 b) {
    ivec4 top = mantissa_of(a), bottom = mantissa_of(b), smaller = ivec4(lessThan(top, bottom));
    ivec4 exponent = exponent_of(a) - exponent_of(b) + 127 - smaller;
    top <<= smaller;
    vec4 inverse = 1.0 / vec4(bottom);
    ivec4 mantissa = ivec4(vec4(top) * inverse * 8388608.0);
    mantissa += ivec4(floor(vec4((top << 23) - mantissa * bottom) * inverse));  // both terms wrap, and the rest is small
    mantissa += ivec4(greaterThan(2 * ((top << 23) - mantissa * bottom), bottom));
    vec4 sign_ = intBitsToFloat(floatBitsToInt(a) ^ floatBitsToInt(b));
    ivec4 ordinary = is_normal(exponent_of(a)) & is_normal(exponent_of(b)) & is_normal(exponent);
    return mix(a / b, with_sign(from_parts(exponent, mantissa), sign_), bvec4(ordinary));
}
% endif

% if "exact_sqrt" in ops and not vector_loads
vec4 root(vec4 x) {
    ivec4 square = mantissa_of(x) << (~exponent_of(x) & 1);
    ivec4 mantissa = ivec4(sqrt(vec4(square) * 8388608.0));
    mantissa += ivec4(floor(vec4((square << 23) - mantissa * mantissa) / vec4(2 * mantissa)));
    mantissa += ivec4(greaterThan((square << 23) - mantissa * mantissa, mantissa));
    vec4 size = mix(sqrt(x), from_parts(exponent_of(x) + 127 >> 1, mantissa), bvec4(is_normal(exponent_of(x))));
    return mix(size, NAN, lessThan(x, ZERO));
}
% endif

{% call define("exact_add", "a b") %}return rounded(a + b);{% endcall %}
{% call define("exact_sub", "a b") %}return rounded(a - b);{% endcall %}
{% call define("exact_mul", "a b") %}return rounded(a * b);{% endcall %}
{% call define("exact_square") %}return rounded(x * x);{% endcall %}
{% call define("exact_div", "a b") %}return quotient(a, b);{% endcall %}
{% call define("exact_reciprocal") %}return quotient(vec4(1.0), x);{% endcall %}
{% call define("exact_quantum", "x scale") %}
    % if vector_loads
    return roundEven(quotient(x, scale));
    % else
    // The nearest whole x / scale. Near a tie, the remainder tells whether the rounded quotient is that tie, or on which
    // side of it. Kernels repeat this for each of their results, so a branch here would be slow to compile.
    vec4 ratio = x / scale, size = abs(ratio), tie = floor(size) + 0.5;
    ivec4 bottom = mantissa_of(scale), shift = exponent_of(x) - exponent_of(scale) - exponent_of(tie) + 150 & 31;
    ivec4 twice_rest = 2 * ((mantissa_of(x) << shift) - mantissa_of(tie) * bottom);  // both terms wrap
    vec4 side = vec4(greaterThan(twice_rest, bottom)) - vec4(lessThan(twice_rest, -bottom));
    return with_sign(roundEven(mix(size, tie + 0.25 * side, lessThan(abs(size - tie), min(size * 1e-6, 0.25)))), ratio);
    % endif
{% endcall %}
{% call define("exact_sqrt") %}return root(x);{% endcall %}
{% call define("exact_pow", "x y") %}
    // Only a fractional power is inexact, by up to about 2^-20. One that should be a whole number is made so.
    vec4 near = power(x, y), slack = mix(abs(near) * 2e-6, ZERO, equal(floor(y), y));
    return rounded(mix(near, roundEven(near), lessThan(abs(near - roundEven(near)), slack)));
{% endcall %}
