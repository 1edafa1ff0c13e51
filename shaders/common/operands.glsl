{# Tensor access, for every dtype. A texel is four elements; floats are computed as vec4, integers as ivec4.
   The 16-bit conversions are in ops.glsl. #}
% import "common/macros.glsl" as m
vec4 from_float32(uvec4 words) { return uintBitsToFloat(words); }
uvec4 to_float32(vec4 v) { return floatBitsToUint(v); }
ivec4 from_int32(uvec4 words) { return ivec4(words); }
uvec4 to_int32(ivec4 v) { return uvec4(v); }

% if vector_loads
// lavapipe stores one component of one lane at a time, so wider components halve its work.
uint64_t as_longs(uvec2 words) { return packUint2x32(words); }
u64vec2 as_longs(uvec4 words) { return u64vec2(packUint2x32(words.xy), packUint2x32(words.zw)); }
% endif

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

% for name, operand in operands.items() if operand.mode == "words"
layout(std430, binding = {{ operand.binding }}) restrict buffer {{ name }}_buffer { {{ operand.type | scalar }} {{ name }}_data[]; };
% endfor

% for name, operand in operands.items() if operand.mode == "coherent"
layout(std430, binding = {{ operand.binding }}) coherent restrict buffer {{ name }}_buffer { {{ operand.type }} {{ name }}_data[]; };
% endfor

% for name, operand in operands.items() if operand.mode not in ("words", "coherent")
% set type, dtype = operand.type, operand.dtype
% set size = 1 if "int8" in dtype else 2 if "16" in dtype else 4
% set vectors = {1: "uint", 2: "uvec2", 4: "uvec4"}
% set sampled = operand.access == "fetch" and dtype == "float16" and not operand.by_hand and operand.width == 1
% set words = "vec4" if sampled else vectors[size]
% set together = [operand.width, 4 // size] | min
% set in_longs = vector_loads and operand.access == "write" and not operand.reread and size * together > 1
% set at = "i" if together == operand.width else "%d * i + part / %d" % (operand.width // together, together)

// A texel's words, as they lie in memory, can be loaded ahead and decoded when they are needed.
% if operand.access
#define {{ name }}_WORDS {{ words }}
{{ type }} {{ name }}_decode({{ words }} words) {
    return {{ "" if sampled else "from_float16_by_hand" if operand.by_hand else "from_" ~ dtype }}(words);
}
{{ words }} {{ name }}_masked({{ words }} words, int mask) {
    return {{ "mask == 0 ? ZERO : words" if sampled else "words & uint(mask)" }};
}
% endif

% if operand.access == "fetch"
layout(binding = {{ operand.binding }}) uniform highp {{ "u" if not sampled }}{{ "textureBuffer" if vulkan else "samplerBuffer" }} {{ name }}_data;
% elif operand.access == "address"
#define {{ name }}_BYTES {{ 4 * size }}u
layout(buffer_reference, std430, buffer_reference_align = {{ 4 * size }}) readonly buffer {{ name }}_Pointer { {{ words }} texels[4096]; };
{{ type }} {{ name }}_texel({{ name }}_Pointer start, int i) { return {{ name }}_decode(start.texels[i]); }
% elif in_longs
layout(std430, binding = {{ operand.binding }}) restrict writeonly buffer {{ name }}_buffer { {{ "u64vec2" if size * together == 4 else "uint64_t" }} {{ name }}_data[]; };
% elif operand.access
layout(std430, binding = {{ operand.binding }}) restrict {{ "readonly" if operand.access == "read" else "" if operand.reread else "writeonly" }}
buffer {{ name }}_buffer { {{ vectors[size * together] }} {{ name }}_data[]; };
% endif

% if operand.access in ("fetch", "read") or operand.reread
{{ words }} {{ name }}_words(int i) {
    % if operand.access == "fetch"
    {{ "vec4" if sampled else "uvec4" }} loaded = texelFetch({{ name }}_data, {{ at }});
    % else
    {{ vectors[size * together] }} loaded = {{ name }}_data[{{ at }}];
    % endif
    % for h in range(1, together)
    if ((part & {{ together - 1 }}) == {{ h }}) return loaded.{{ "xyzw"[h * size:(h + 1) * size] }};
    % endfor
    return loaded{{ "." ~ "xyzw"[:size] if together > 1 or (operand.access == "fetch" and not sampled) }};
}
{{ type }} {{ name }}_texel(int i) { return {{ name }}_decode({{ name }}_words(i)); }
% endif

% if operand.access == "write"
% set stored = "%s" if not in_longs else "as_longs(%s)"
% if together == 1
void {{ name }}_store(int i, {{ type }} v) { {{ name }}_data[{{ at }}] = {{ stored % ("to_%s(v)" % dtype) }}; }
% else
{{ vectors[size * together] }} {{ name }}_pending = {{ vectors[size * together] }}(0);
void {{ name }}_store(int i, {{ type }} v) {
    % for h in range(together)
    if ((part & {{ together - 1 }}) == {{ h }}) {{ name }}_pending.{{ "xyzw"[h * size:(h + 1) * size] }} = to_{{ dtype }}(v);
    % endfor
    if ((part & {{ together - 1 }}) == {{ together - 1 }}) {{ name }}_data[{{ at }}] = {{ stored % (name ~ "_pending") }};
}
% endif
% endif

% if operand.mode
% if operand.mode != "texels"
{{ type | scalar }} {{ name }}_element(int i) {
    % if operand.access
    {{ type }} v = {{ name }}_texel(i >> 2);
    v = mix(v, v.zwzw, bvec4(i & 2));  // with ?: instead, SwiftShader takes minutes to compile a dozen of these
    return mix(v, v.yyyy, bvec4(i & 1)).x;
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
