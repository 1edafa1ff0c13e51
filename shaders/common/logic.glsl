{# Comparisons, choices, rounding and bits. A truth value is an int, 0 or 1. #}
% for name, test in {"equal": "equal", "less": "lessThan", "less_equal": "lessThanEqual"}.items()
{% call define(name, "a b", gives="ivec4") %}
    return ivec4({{ test }}(a, b)) & ivec4(not(is_nan(a))) & ivec4(not(is_nan(b)));
{% endcall %}
{% call define(name, "a b", ints) %}return ivec4({{ test }}(a, b));{% endcall %}
% endfor
{% call define("less_unsigned", "a b", ints) %}return ivec4(lessThan(uvec4(a), uvec4(b)));{% endcall %}
{% call define("is_nan", gives="ivec4") %}return ivec4(is_nan(x));{% endcall %}
% for T in both if "where" in ops
{{ T }} op_where(ivec4 condition, {{ T }} a, {{ T }} b) { return mix(b, a, bvec4(condition)); }
% endfor

{% call define("floor") %}return floor(x);{% endcall %}
{% call define("ceil") %}return ceil(x);{% endcall %}
{% call define("round") %}return roundEven(x);{% endcall %}
{% call define("sign") %}return keep_nan(x, sign(x));{% endcall %}
{% call define("sign", "x", ints) %}return sign(x);{% endcall %}
{% call define("round_small", "x precision_ least largest overflow") %}
    // To a float type whose steps are `precision_` times a power of two that is at least `least`.
    vec4 size = min(abs(x), 2.0 * largest);
    vec4 gap = max(uintBitsToFloat(floatBitsToUint(size) & INFINITY_BITS), least) * precision_;
    size = roundEven(size * uintBitsToFloat(0x7F000000u - floatBitsToUint(gap))) * gap;
    return keep_nan(x, with_sign(mix(size, overflow, greaterThan(size, largest)), x));
{% endcall %}

% if "fmod" in ops or "mod" in ops
// Exact: the mantissas are divided as integers, eight bits at a time.
float remainder(float x, float y) {
    uint a = floatBitsToUint(x) & 0x7FFFFFFFu, b = floatBitsToUint(y) & 0x7FFFFFFFu;
    if (a >= INFINITY_BITS || b > INFINITY_BITS || b < 0x800000u) return NAN.x;
    if (a < b) return x;
    uint divisor = (b & 0x7FFFFFu) | 0x800000u, rest = ((a & 0x7FFFFFu) | 0x800000u) % divisor;
    for (int left = int(a >> 23) - int(b >> 23); left > 0; left -= 8) rest = (rest << min(left, 8)) % divisor;
    return with_sign(vec4(ldexp(float(rest) / 8388608.0, int(b >> 23) - 127)), vec4(x)).x;
}
vec4 remainders(vec4 a, vec4 b) {
    return vec4(remainder(a.x, b.x), remainder(a.y, b.y), remainder(a.z, b.z), remainder(a.w, b.w));
}
ivec4 remainders(ivec4 a, ivec4 b) { return sign(a) * ivec4(uvec4(abs(a)) % max(uvec4(abs(b)), 1u)); }
% endif
{% call define("fmod", "a b", both) %}return remainders(a, b);{% endcall %}
{% call define("mod", "a b") %}
    vec4 rest = remainders(a, b);
    rest = keep_nan(rest, mix(rest, rest + b, lessThan(sign(rest) * sign(b), ZERO)));
    return with_sign(uintBitsToFloat(floatBitsToUint(rest) & 0x7FFFFFFFu), b);
{% endcall %}
{% call define("mod", "a b", ints) %}
    ivec4 rest = remainders(a, b);
    return rest + b * ivec4(lessThan(sign(rest) * sign(b), ivec4(0)));
{% endcall %}

{% call define("and", "a b", ints) %}return a & b;{% endcall %}
{% call define("or", "a b", ints) %}return a | b;{% endcall %}
{% call define("xor", "a b", ints) %}return a ^ b;{% endcall %}
{# A count that is negative, or 32 or more, shifts every bit out. #}
{% call define("shift_left", "x n", ints) %}return mix(ivec4(0), x << (n & 31), lessThan(uvec4(n), uvec4(32)));{% endcall %}
{% call define("shift_right", "x n", ints) %}return x >> min(uvec4(n), 31u);{% endcall %}
{% call define("shift_unsigned", "x n", ints) %}
    return mix(ivec4(0), ivec4(uvec4(x) >> (n & 31)), lessThan(uvec4(n), uvec4(32)));
{% endcall %}
{% call define("mul_high", "a b", ints) %}
    uvec4 high, low;
    umulExtended(uvec4(a), uvec4(b), high, low);
    return ivec4(high);
{% endcall %}
{% call define("to_bits", gives="ivec4") %}return floatBitsToInt(x);{% endcall %}
{% call define("from_bits", "x", ints, "vec4") %}return intBitsToFloat(x);{% endcall %}
{% call define("sort_key", gives="ivec4") %}
    // Integers in the order of the floats. Both zeros are equal, and NaN is the largest.
    ivec4 bits = floatBitsToInt(x), size = bits & 0x7FFFFFFF;
    return mix(mix(size, -size, lessThan(bits, ivec4(0))), ivec4(0x7FC00000), is_nan(x));
{% endcall %}
