{# Tensor access, for every dtype. A texel is four elements; floats are computed as vec4, integers as ivec4.
   The 16-bit conversions are in ops.glsl. #}
% import "common/macros.glsl" as m
vec4 from_float32(uvec4 words) { return uintBitsToFloat(words); }
uvec4 to_float32(vec4 v) { return floatBitsToUint(v); }
ivec4 from_int32(uvec4 words) { return ivec4(words); }
uvec4 to_int32(ivec4 v) { return uvec4(v); }

% if "int8" in dtypes or "uint8" in dtypes
uint in_bytes(ivec4 v) {
    uvec4 bytes = (uvec4(v) & 0xFFu) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}
ivec4 from_int8(uint word) { return ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24; }
uint to_int8(ivec4 v) { return in_bytes(clamp(v, -128, 127)); }
ivec4 from_uint8(uint word) { return ivec4(uvec4(word) >> uvec4(0, 8, 16, 24) & 0xFFu); }
uint to_uint8(ivec4 v) { return in_bytes(clamp(v, 0, 255)); }
% endif

% for name, operand in operands.items()
% set type, dtype = operand.type, operand.dtype
% set words, swizzle = ("uint", "x") if "int8" in dtype else ("uvec2", "xy") if "16" in dtype else ("uvec4", "xyzw")
% set native = native_half and dtype == "float16"
% set decode = "from_float16_by_hand" if operand.by_hand else "from_" ~ dtype

% if operand.access == "fetch"
% set half = dtype == "float16" and not operand.by_hand
layout(binding = {{ operand.binding }}) uniform highp {{ "u" if not half }}{{ "textureBuffer" if vulkan else "samplerBuffer" }} {{ name }}_data;
{{ type }} {{ name }}_texel(int i) {
    return {{ "vec4" if half else decode }}(texelFetch({{ name }}_data, i){{ "." ~ swizzle if not half }});
}
% elif operand.access
layout(std430, binding = {{ operand.binding }}) restrict {{ "readonly" if operand.access == "read" else "" if operand.reread else "writeonly" }}
buffer {{ name }}_buffer { {{ "f16vec4" if native else words }} {{ name }}_data[]; };
% if operand.access == "read" or operand.reread
{{ type }} {{ name }}_texel(int i) { return {{ "vec4" if native else decode }}({{ name }}_data[i]); }
% endif
% if operand.access == "write"
void {{ name }}_store(int i, {{ type }} v) {
    {{ name }}_data[i] = {{ "f16vec4(from_float16(to_float16(v)))" if native else "to_" ~ dtype ~ "(v)" }};
}
% endif
% endif

% if operand.mode
% if operand.mode != "texels"
{{ type | scalar }} {{ name }}_element(int i) {
    % if operand.access
    {{ type }} v = {{ name }}_texel(i >> 2);
    return (i & 2) == 0 ? ((i & 1) == 0 ? v.x : v.y) : ((i & 1) == 0 ? v.z : v.w);
    % else
    return i;
    % endif
}
% endif

// Texel t at the given leading coordinates. Steps count texels in "texels" mode, and elements otherwise.
{{ type }} {{ name }}_at({{ m.leading("int c", operand.outer) }}int t) {
    int at = {{ name }}_base{{ m.steps(name, "c", operand.axes) }};
    % if operand.mode == "texels"
    return {{ name }}_texel(at + t);
    % elif operand.mode == "repeated"
    return {{ type }}({{ name }}_element(at));
    % else
    ivec4 i = at + clamp(4 * t + LANES - {{ lead }}, 0, {{ name }}_last) * {{ name }}_lane;
    return {{ type }}({{ name }}_element(i.x), {{ name }}_element(i.y), {{ name }}_element(i.z), {{ name }}_element(i.w));
    % endif
}
% endif
% endfor
