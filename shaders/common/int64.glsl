{# 64-bit integers, as their low and high words. #}
% if "int64_low" in ops or "int64_high" in ops or "int64_to_float" in ops
void negate_where(bvec4 negative, inout uvec4 low, inout uvec4 high) {
    high = mix(high, ~high + uvec4(equal(low, uvec4(0))), negative);
    low = mix(low, ~low + 1u, negative);
}

// Toward zero. The mantissa is shifted into place, so nothing is rounded.
void to_int64(vec4 x, out uvec4 low, out uvec4 high) {
    uvec4 bits = floatBitsToUint(x), mantissa = (bits << 8) | 0x80000000u;
    ivec4 down = clamp(190 - ivec4(bits >> 23 & 0xFFu), 0, 64);  // from the top of 64 bits
    bvec4 small = greaterThan(down, ivec4(31));
    high = mix(mantissa >> (down & 31), uvec4(0), small);
    low = mix(mantissa << 1 << (31 - (down & 31)), mantissa >> (down & 31), small);
    low = mix(low, uvec4(0), equal(down, ivec4(64)));
    negate_where(bvec4(bits >> 31), low, high);
}
ivec4 op_int64_low(vec4 x) { uvec4 low, high; to_int64(x, low, high); return ivec4(low); }
ivec4 op_int64_high(vec4 x) { uvec4 low, high; to_int64(x, low, high); return ivec4(high); }

// Both halves convert exactly, so only their sum is rounded. SwiftShader's own conversion rounds twice.
vec4 from_unsigned(uvec4 x) { return vec4(ivec4(x >> 16)) * 65536.0 + vec4(ivec4(x & 0xFFFFu)); }

// Rounded once: the top 32 bits are kept, with a last bit that says whether any below them is set.
vec4 op_int64_to_float(ivec4 low_word, ivec4 high_word) {
    uvec4 low = uvec4(low_word), high = uvec4(high_word);
    bvec4 negative = lessThan(high_word, ivec4(0));
    negate_where(negative, low, high);
    ivec4 top = max(findMSB(high), 0);
    uvec4 kept = high << (31 - top) | low >> 1 >> top | min(low << (31 - top), 1u);
    vec4 size = mix(from_unsigned(kept) * intBitsToFloat((top + 128) << 23), from_unsigned(low), equal(high, uvec4(0)));
    return mix(size, -size, negative);
}
% endif
