{# GLSL's own sin, cos and atan may be off by 2^-11, and by anything outside one turn. These are good to a few bits. #}
% if ops | select("in", ["sin", "cos", "tan"]) | list
// 96 bits of 1 / (2 pi), after a word of zeros. With an indexed table, lavapipe takes ten times as long to compile.
uvec3 turn_bits(int from) {
    uvec4 words = uvec4(0u, 0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u);
    % for word in ["0x7D4D3770u", "0x36D8A566u", "0x4F10E410u", "0x7F9458EAu"]
    words = mix(words, uvec4(words.yzw, {{ word }}), bvec4(from >= {{ 32 * loop.index }}));
    % endfor
    return words.xyz << (from & 31) | words.yzw >> 1 >> (31 - (from & 31));
}

// |x| as the nearest whole quarter turn, and the angle that is left. Whole turns are dropped in integers.
float in_quarters(float x, out int quarter) {
    uint bits = floatBitsToUint(abs(x)), mantissa = (bits & 0x7FFFFFu) | 0x800000u, high, low;
    uvec3 turn = turn_bits(max(int(bits >> 23) - 118, 0));
    umulExtended(mantissa, turn.y, high, low);
    uint below, dropped, carry;
    umulExtended(mantissa, turn.z, below, dropped);
    low = uaddCarry(low, below, carry);
    high += mantissa * turn.x + carry;
    quarter = abs(x) < 0.75 ? 0 : int((high + 0x20000000u) >> 30);
    float left = (float(int(high + (low >> 31)) - (quarter << 30)) + float(int(low)) * 2.3283064365e-10) * 1.4629180793e-9;
    return bits >= INFINITY_BITS ? NAN.x : abs(x) < 0.75 ? abs(x) : left;
}

// sin(|x| + ahead * pi / 2)
vec4 sine(vec4 x, int ahead) {
    ivec4 quarter;
    vec4 r = vec4(in_quarters(x.x, quarter.x), in_quarters(x.y, quarter.y), in_quarters(x.z, quarter.z), in_quarters(x.w, quarter.w));
    vec4 s = r * r;
    vec4 odd = r + r * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362880.0))));
    vec4 even = 1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0 - s * (1.0 / 3628800.0)))));
    quarter += ahead;
    vec4 size = mix(odd, even, bvec4(quarter & 1));
    return mix(size, -size, bvec4(quarter & 2));
}

vec4 odd_in(vec4 x, vec4 y) { return uintBitsToFloat(floatBitsToUint(y) ^ (floatBitsToUint(x) & 0x80000000u)); }
% endif
{% call define("sin") %}return odd_in(x, sine(x, 0));{% endcall %}
{% call define("cos") %}return sine(x, 1);{% endcall %}
{% call define("tan") %}return odd_in(x, sine(x, 0) / sine(x, 1));{% endcall %}

% if ops | select("in", ["asin", "acos", "atan"]) | list
// The angle of the point (run, rise), where neither is negative.
vec4 angle(vec4 rise, vec4 run) {
    vec4 t = min(rise, run) / max(rise, run);
    bvec4 steep = greaterThan(t, vec4(0.41421356));
    t = mix(t, (t - 1.0) / (t + 1.0), steep);
    vec4 series = ZERO;
    % for n in range(17, 0, -2)
    series = 1.0 / {{ n }}.0 - t * t * series;
    % endfor
    vec4 below = t * series + mix(ZERO, vec4(0.7853981634), steep);
    return mix(below, 1.5707963268 - below, greaterThan(rise, run));
}

vec4 within_one(vec4 x, vec4 y) { return keep_nan(x, mix(y, NAN, greaterThan(abs(x), vec4(1.0)))); }
% endif
{% call define("atan") %}return keep_nan(x, with_sign(angle(min(abs(x), 1e30), vec4(1.0)), x));{% endcall %}
{% call define("asin") %}return within_one(x, with_sign(angle(abs(x), sqrt((1.0 - x) * (1.0 + x))), x));{% endcall %}
{% call define("acos") %}return within_one(x, 2.0 * angle(sqrt(1.0 - x), sqrt(1.0 + x)));{% endcall %}

{% call define("sinh") %}
    vec4 size = abs(x), root = exponential(0.5 * size);
    return keep_nan(x, with_sign(mix(0.5 * (expm1(size) - expm1(-size)), 0.5 * root * root, greaterThan(size, vec4(20.0))), x));
{% endcall %}
{% call define("cosh") %}
    vec4 root = exponential(0.5 * abs(x));
    return keep_nan(x, 0.5 * root * root + 0.5 * exponential(-abs(x)));
{% endcall %}
{% call define("asinh") %}
    vec4 size = abs(x), near = log1p(size + size * size / (1.0 + sqrt(1.0 + size * size)));
    return keep_nan(x, with_sign(mix(near, logarithm(size) + 0.6931471806, greaterThan(size, vec4(1e4))), x));
{% endcall %}
{% call define("acosh") %}
    vec4 near = log1p(x - 1.0 + sqrt((x - 1.0) * (x + 1.0)));
    return keep_nan(x, mix(mix(near, logarithm(x) + 0.6931471806, greaterThan(x, vec4(1e4))), NAN, lessThan(x, vec4(1.0))));
{% endcall %}
{% call define("atanh") %}
    vec4 size = mix(0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))), INFINITY, equal(abs(x), vec4(1.0)));
    return keep_nan(x, mix(with_sign(size, x), NAN, greaterThan(abs(x), vec4(1.0))));
{% endcall %}
