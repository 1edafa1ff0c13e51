{# Elementwise operations: op_<name> for each Call of gcompute/core/expressions.py. A shader gets only those it uses.

   GLSL promises nothing about NaN in comparisons, min or max, nor about sqrt, log and pow outside their
   domains, so those cases are decided here, from the bits. #}
const ivec4 LANES = ivec4(0, 1, 2, 3);
const uint INFINITY_BITS = 0x7F800000u;
#define INFINITY uintBitsToFloat(uvec4(INFINITY_BITS))
#define NAN uintBitsToFloat(uvec4(0x7FC00000u))
#define ZERO vec4(0.0)

bvec4 is_nan(vec4 x) { return greaterThan(floatBitsToUint(x) & 0x7FFFFFFFu, uvec4(INFINITY_BITS)); }
vec4 keep_nan(vec4 x, vec4 result) { return mix(result, x, is_nan(x)); }
vec4 with_sign(vec4 size, vec4 x) {
    return uintBitsToFloat(floatBitsToUint(size) | (floatBitsToUint(x) & 0x80000000u));
}

% if "float16" in dtypes or "bfloat16" in dtypes
// Unless the device promises otherwise, 16-bit floats are made by hand, to nearest even: packHalf2x16 may truncate,
// and may spoil infinities.
uvec4 shift_rounding(uvec4 bits, int by) { return (bits + ((1u << (by - 1)) - 1u) + (bits >> by & 1u)) >> by; }
uvec2 in_pairs(uvec4 halves) { return halves.xz | halves.yw << 16; }

uvec2 to_float16(vec4 v) {
    % if native_half
    return uvec2(packFloat2x16(f16vec2(v.xy)), packFloat2x16(f16vec2(v.zw)));
    % else
    uvec4 bits = floatBitsToUint(v), size = bits & 0x7FFFFFFFu;
    uvec4 normal = min(shift_rounding(size - (112u << 23), 13), 0x7C00u);
    // Adding 2^23 moves a whole number into the low bits. Mesa's CPU drivers convert to int one lane at a time.
    uvec4 subnormal = floatBitsToUint(roundEven(uintBitsToFloat(size) * 16777216.0) + 8388608.0) & 0x7FFu;
    uvec4 finite = mix(normal, subnormal, lessThan(size, uvec4(113u << 23)));
    return in_pairs(mix(finite, uvec4(0x7E00u), is_nan(v)) | (bits >> 16 & 0x8000u));
    % endif
}
vec4 from_float16(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }

% if flushes_halves
vec4 from_float16_by_hand(uvec2 words) {
    uvec4 halves = words.xxyy >> uvec4(0, 16, 0, 16);
    vec4 subnormal = with_sign(vec4(halves & 0x3FFu) * (1.0 / 16777216.0), uintBitsToFloat(halves << 16));
    return mix(from_float16(words), subnormal, equal(halves & 0x7C00u, uvec4(0)));
}
% endif

uvec2 to_bfloat16(vec4 v) { return in_pairs(mix(shift_rounding(floatBitsToUint(v), 16), uvec4(0x7FC0u), is_nan(v))); }
vec4 from_bfloat16(uvec2 words) { return uintBitsToFloat((words.xxyy << uvec4(16, 0, 16, 0)) & 0xFFFF0000u); }
% endif

% if "bits16" in dtypes
// A 16-bit float that is only moved rides in the low bits of an ordinary number, which no driver may alter.
vec4 from_bits16(uvec2 words) { return uintBitsToFloat(words.xxyy >> uvec4(0, 16, 0, 16) & 0xFFFFu | 0x3F800000u); }
uvec2 to_bits16(vec4 v) { return floatBitsToUint(v.xz) & 0xFFFFu | floatBitsToUint(v.yw) << 16; }
% endif

{% macro define(name, arguments="x", types=["vec4"], gives="") %}
% if name in ops
% for T in types
{{ gives or T }} op_{{ name }}({{ T }} {{ arguments.split() | join(", " ~ T ~ " ") }}) { {{ caller() | replace("VEC", T) }} }
% endfor
% endif
{% endmacro %}
% set both, ints = ["vec4", "ivec4"], ["ivec4"]

{% call define("add", "a b", both) %}return a + b;{% endcall %}
{% call define("sub", "a b", both) %}return a - b;{% endcall %}
{% call define("mul", "a b", both) %}return a * b;{% endcall %}
{% call define("div", "a b") %}return a / b;{% endcall %}
{% call define("div", "a b", ints) %}
    return sign(a) * sign(b) * ivec4(uvec4(abs(a)) / max(uvec4(abs(b)), 1u));
{% endcall %}
{% call define("absdiff", "a b", both) %}return abs(a - b);{% endcall %}
% if vector_loads and special_values
// Comparisons respect NaN here, and each min() or max() takes five instructions to order the zeros.
{% call define("max", "a b") %}return mix(mix(a, b, lessThan(a, b)), b, isnan(b));{% endcall %}
{% call define("min", "a b") %}return mix(mix(a, b, lessThan(b, a)), b, isnan(b));{% endcall %}
{% call define("clip", "x low high") %}x = mix(x, low, lessThan(x, low)); return mix(x, high, lessThan(high, x));{% endcall %}
% else
{% call define("max", "a b") %}return keep_nan(a, keep_nan(b, max(a, b)));{% endcall %}
{% call define("min", "a b") %}return keep_nan(a, keep_nan(b, min(a, b)));{% endcall %}
{% call define("clip", "x low high") %}return keep_nan(x, min(max(x, low), high));{% endcall %}
% endif
{% call define("max", "a b", ints) %}return max(a, b);{% endcall %}
{% call define("min", "a b", ints) %}return min(a, b);{% endcall %}
{% call define("clip", "x low high", ints) %}return min(max(x, low), high);{% endcall %}
{% call define("abs", "x", both) %}return abs(x);{% endcall %}
{% call define("neg", "x", both) %}return -x;{% endcall %}
{% call define("square", "x", both) %}return x * x;{% endcall %}
{% call define("reciprocal") %}return 1.0 / x;{% endcall %}
{% call define("sqrt") %}return mix(sqrt(x), NAN, lessThan(x, ZERO));{% endcall %}
{% call define("round_float16") %}return from_float16{{ "_by_hand" if flushes_halves }}(to_float16(x));{% endcall %}
{% call define("round_bfloat16") %}return from_bfloat16(to_bfloat16(x));{% endcall %}
{% call define("is_zero") %}return vec4(equal(floatBitsToUint(x) << 1, uvec4(0)));{% endcall %}
{% call define("finite_or", "x other") %}
    return mix(other, x, lessThan(floatBitsToUint(abs(x)), uvec4(INFINITY_BITS)));
{% endcall %}
{% call define("leaky_relu", "x alpha", both) %}return mix(x, alpha * x, lessThan(x, VEC(0)));{% endcall %}
{% call define("hardsigmoid", "x alpha beta") %}return keep_nan(x, clamp(alpha * x + beta, 0.0, 1.0));{% endcall %}
{% call define("hardswish") %}return x * clamp(x * (1.0 / 6.0) + 0.5, 0.0, 1.0);{% endcall %}

% if ops | select("in", ["exp", "log", "log1p", "pow", "exact_pow", "sigmoid", "silu", "tanh", "elu", "softplus", "mish", "erf", "gelu", "gelu_tanh", "expm1", "sinh", "cosh", "asinh", "acosh", "atanh"]) | list
vec4 exponential(vec4 x) {
    return mix(mix(exp(x), ZERO, lessThan(x, vec4(-87.3))), INFINITY, greaterThan(x, vec4(88.72)));
}
vec4 logistic(vec4 x) {
    vec4 small = exponential(-abs(x));
    return mix(vec4(1.0), small, lessThan(x, ZERO)) / (1.0 + small);
}
// exp(x) - 1 and log(1 + x), accurate near zero.
vec4 expm1(vec4 x) {
    vec4 series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0)))));
    return mix(exponential(x) - 1.0, series, lessThan(abs(x), vec4(0.125)));
}
vec4 log1p(vec4 x) {
    vec4 z = x / (2.0 + x), square = z * z;
    return mix(log(1.0 + x), 2.0 * z * (1.0 + square * (1.0 / 3.0 + square * 0.2)), lessThan(abs(x), vec4(0.125)));
}
vec4 logarithm(vec4 x) {
    vec4 y = mix(log(x), log1p(x - 1.0), lessThan(abs(x - 1.0), vec4(0.125)));
    return mix(mix(mix(y, x, equal(x, INFINITY)), -INFINITY, equal(x, ZERO)), NAN, lessThan(x, ZERO));
}
vec4 hyperbolic_tangent(vec4 x) {
    vec4 e = expm1(-2.0 * abs(x));
    return with_sign(mix(abs(e / (2.0 + e)), vec4(1.0), greaterThan(abs(x), vec4(10.0))), x);
}
vec4 softplus(vec4 x) { return max(x, 0.0) + log1p(exponential(-abs(x))); }
// 1 - erf(|x|), by formula 7.1.26 of Abramowitz and Stegun.
vec4 erf_tail(vec4 x) {
    vec4 t = 1.0 / (1.0 + 0.3275911 * min(abs(x), 100.0));
    return t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
        * exponential(-x * x);
}
% endif

{% call define("exp") %}return keep_nan(x, exponential(x));{% endcall %}
{% call define("expm1") %}return keep_nan(x, expm1(x));{% endcall %}
{% call define("log") %}return keep_nan(x, logarithm(x));{% endcall %}
{% call define("log1p") %}
    return keep_nan(x, mix(logarithm(1.0 + x), log1p(x), lessThan(abs(x), vec4(0.125))));
{% endcall %}
{% call define("sigmoid") %}return keep_nan(x, logistic(x));{% endcall %}
{% call define("silu") %}return x * logistic(x);{% endcall %}
{% call define("tanh") %}return keep_nan(x, hyperbolic_tangent(x));{% endcall %}
{% call define("elu", "x alpha") %}return keep_nan(x, mix(x, alpha * expm1(x), lessThan(x, ZERO)));{% endcall %}
{% call define("softplus") %}return keep_nan(x, softplus(x));{% endcall %}
{% call define("mish") %}return x * hyperbolic_tangent(softplus(x));{% endcall %}
{% call define("gelu_tanh") %}return x * logistic(1.5957691216 * (x + 0.044715 * x * x * x));{% endcall %}
{% call define("gelu") %}
    vec4 tail = 0.5 * erf_tail(x * 0.7071067812);
    return x * mix(1.0 - tail, tail, lessThan(x, ZERO));
{% endcall %}
{% call define("erf") %}
    vec4 square = x * x;
    vec4 series = 1.1283791671 * x * (1.0 - square * (1.0 / 3.0 - square * (0.1 - square * (1.0 / 42.0))));
    return keep_nan(x, mix(with_sign(1.0 - erf_tail(x), x), series, lessThan(abs(x), vec4(0.25))));
{% endcall %}
% if "pow" in ops or "exact_pow" in ops
vec4 power(vec4 x, vec4 y) {
    // Small whole powers are products, which are exact where the result is. The rest go through logarithms.
    bvec4 whole = equal(floor(y), y);
    vec4 product = vec4(1.0), square = abs(x);
    ivec4 count = ivec4(min(abs(y), 255.0));
    % for bit in range(8)
    product = mix(product, product * square, bvec4(count & {{ 2 ** bit }}));
    square *= square;
    % endfor
    product = mix(product, 1.0 / product, lessThan(y, ZERO));
    vec4 size = exponential(y * logarithm(abs(x)));
    size = mix(size, mix(size, product, whole), lessThan(abs(y), vec4(256.0)));
    size = mix(keep_nan(x, size), vec4(1.0), equal(floatBitsToUint(abs(x)), uvec4(0x3F800000u)));
    // A negative base keeps its sign in odd powers, and has no fractional ones unless it is infinite.
    vec4 result = mix(size, with_sign(size, x), bvec4(ivec4(min(abs(y), 16777216.0)) & ivec4(whole) & 1));
    result = mix(result, mix(mix(NAN, size, equal(x, -INFINITY)), result, whole), lessThan(x, ZERO));
    result = mix(keep_nan(y, result), vec4(1.0), equal(floatBitsToUint(y) << 1, uvec4(0)));
    return mix(result, vec4(1.0), equal(floatBitsToUint(x), uvec4(0x3F800000u)));
}
% endif
{% call define("pow", "x y") %}return power(x, y);{% endcall %}

{# These mix a texel's lanes. They are for views whose last axis holds whole records of four. #}
{% call define("extremes") %}
    // Minus the lowest and the highest, twice, of the lanes and 0. A NaN is in both.
    vec4 both = max(max(vec4(-x.x, x.x, -x.y, x.y), vec4(-x.z, x.z, -x.w, x.w)), ZERO);
    return any(is_nan(x)) ? NAN : max(both, both.zwxy);
{% endcall %}
% for lane in "xyzw"
{% call define("lane%d" % loop.index0) %}return x.{{ lane * 4 }};{% endcall %}
% endfor
{% call define("first_lane_of", "a b") %}return vec4(a.x, b.yzw);{% endcall %}

{% call define("to_float", "x", ints, "vec4") %}return vec4(x);{% endcall %}
% if "to_int" in ops or "round_to_int" in ops
// Toward zero, saturating; NaN gives 0.
ivec4 op_to_int(vec4 x) {
    ivec4 within = ivec4(clamp(mix(x, ZERO, is_nan(x)), -2147483648.0, 2147483520.0));
    return mix(mix(within, ivec4(0x7FFFFFFF), greaterThan(x, vec4(2147483520.0))), ivec4(0), is_nan(x));
}
ivec4 op_round_to_int(vec4 x) { return op_to_int(keep_nan(x, roundEven(x))); }
% endif

{% call define("small_to_int", gives="ivec4") %}
    // For whole numbers under 2^22, which adding 1.5 * 2^23 moves into the low bits. NaN gives 0.
    return mix(floatBitsToInt(x + 12582912.0) - 0x4B400000, ivec4(0), is_nan(x));
{% endcall %}

% if "scale_saturating" in ops
// x * scale + offset in 64 bits, saturated to 32.
ivec4 op_scale_saturating(ivec4 x, ivec4 scale, ivec4 offset) {
    ivec4 high, low;
    uvec4 carry;
    imulExtended(x, scale, high, low);
    low = ivec4(uaddCarry(uvec4(low), uvec4(offset), carry));
    high += ivec4(carry) + (offset >> 31);
    return mix((high >> 31) ^ 0x7FFFFFFF, low, equal(high, low >> 31));
}
% endif

% if "exact_" in ops | join
% include "common/exact.glsl"
% endif
% include "common/int64.glsl"
% include "common/logic.glsl"
% include "common/trigonometry.glsl"

% for name, definition, T in user_ops
{{ T | scalar }} each_{{ name }}({% for input in definition.inputs %}{{ ", " if not loop.first }}{{ T | scalar }} {{ input }}{% endfor %}) { return {{ T | scalar }}(
{{ definition.source.numbered }}
); }
% set arguments = names("argument", range(definition.inputs | length))
{{ T }} op_{{ name }}({{ T }} {{ arguments | join(", " ~ T ~ " ") }}) {
    return {{ T }}({% for lane in "xyzw" %}{{ ", " if not loop.first }}each_{{ name }}({{ arguments | join("." ~ lane ~ ", ") }}.{{ lane }}){% endfor %});
}
% endfor

% if "to_byte" in ops
// 0 to 1 as the int8 that has the bits of 0 to 255.
ivec4 op_to_byte(vec4 x) { return ivec4(clamp(mix(x, ZERO, is_nan(x)), 0.0, 1.0) * 255.0 + 0.5) << 24 >> 24; }
% endif

% if "if_equal" in ops
// NaN counts as equal to anything: where a maximum is NaN, only a NaN can match it.
ivec4 op_if_equal(vec4 x, vec4 extreme, ivec4 same, ivec4 different) {
    ivec4 plain = mix(mix(different, same, equal(x, extreme)), different, is_nan(extreme));
    return mix(plain, same, is_nan(x));
}
ivec4 op_if_equal(ivec4 x, ivec4 extreme, ivec4 same, ivec4 different) {
    return mix(different, same, equal(x, extreme));
}
% endif

% if "requantize" in ops
// scale * sum to nearest even. A float product would round twice, so this one is made in 64 bits.
ivec4 op_requantize(vec4 scale, ivec4 sum) {
    uvec4 bits = floatBitsToUint(scale), high, low;
    umulExtended(uvec4(abs(sum)), (bits & 0x7FFFFFu) | 0x800000u, high, low);
    ivec4 shift = clamp(149 - ivec4(bits >> 23 & 0xFFu), 1, 63);  // leaves one bit below the point
    bvec4 far = greaterThan(shift, ivec4(31));
    uvec4 upper = mix(high, uvec4(0), far), lower = mix(low, high, far), lost = mix(uvec4(0), low, far);
    shift &= 31;
    uvec4 twice = lower >> shift | upper << 1 << (31 - shift);
    lost |= lower << 1 << (31 - shift);
    ivec4 size = ivec4((twice + (min(lost, 1u) | (twice >> 1 & 1u))) >> 1);
    size = mix(size, ivec4(128), greaterThan(abs(scale * vec4(sum)), vec4(200.0)));
    return size * sign(sum) * (1 - 2 * ivec4(bits >> 31));
}
% endif
