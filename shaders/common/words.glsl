{# Weights that lie several channels to a 32-bit word. A texel has a word for each of four filters, and its lowest bits
   are the first channel's. `coding` is their dtype, or "blocks" for unsigned integers of `bits` bits, which share a
   scale and perhaps a zero point with the rest of their block of channels. #}

{% macro define_unpacking() %}
% if coding == "blocks"
// Each integer goes to the top of a mantissa, where it reads as {{ 2 ** bits }} more. Converting it would be slower.
vec4 offset_of(vec4 scale, vec4 zero) { return -({{ 2 ** bits }}.0 + zero) * scale; }
vec4 unpacked(uvec4 words, int channel, vec4 scale, vec4 offset) {
    int shift = channel * {{ bits }} - {{ 23 - bits }};
    uvec4 placed = (shift < 0 ? words << -shift : words >> shift) & {{ (2 ** bits - 1) * 2 ** (23 - bits) }}u;
    vec4 raised = uintBitsToFloat(placed | {{ (127 + bits) * 2 ** 23 }}u);
    return {{ "fma(raised, scale, offset)" if vector_loads else "raised * scale + offset" }};
}
% else
{{ type }} unpacked(uvec4 words, int channel) {
    % if coding == "float16"
    return vec4({% for lane in "xyzw" %}unpackHalf2x16(words.{{ lane }})[channel]{{ ", " if not loop.last }}{% endfor %});
    % elif coding == "bfloat16"
    return uintBitsToFloat(channel == 0 ? words << 16 : words & 0xFFFF0000u);
    % elif coding == "int8"
    return ivec4(words << 24 - 8 * channel) >> 24;
    % else
    return from_{{ coding }}(words);
    % endif
}
% endif
{% endmacro %}

{# The weights of one channel, among those that `words` holds. #}
{% macro weights(words, channel, scale="scale", offset="offset") -%}
unpacked({{ words }}, {{ channel }}{{ ", %s, %s" % (scale, offset) if coding == "blocks" }})
{%- endmacro %}

{# Declare `scale_row`: the row of scales that a channel has. Its zero points, if they vary, are the next row. #}
{% macro find_scales(channel) %}
int scale_row = {{ channel }};
split_off(scale_row, block_size1);
% if zeros_vary
scale_row *= 2;
% endif
{% endmacro %}

{# Where texel t of a row is, in panels of eight texels. #}
{% macro in_panels(operand, row, t) -%}
{{ operand }}_base + (({{ t }}) >> 3) * {{ operand }}_pitch + ({{ row }}) * 8 + (({{ t }}) & 7)
{%- endmacro %}

{# For the tiled kernels: what an invocation keeps of `count` neighbouring channels of a texel, from loading to use. #}
{% macro declare_blocks(name, count) %}
uvec4 {{ names(name ~ "_", range((count + per_word - 1) // per_word)) | join(", ") }};
scales_WORDS {{ name }}_scale, {{ name }}_zero;
{% endmacro %}

{# Channels past the end repeat others. They meet zeros in x. #}
{% macro fetch_blocks(name, count, first_channel, t) %}
{
    int channel = min({{ first_channel }}, channels - 1), t = min({{ t }}, y_last >> 2);
    % for i in range((count + per_word - 1) // per_word)
    {{ name }}_{{ i }} = w_words({{ in_panels("w", "min(channel + %d, channels - 1) / %d" % (i * per_word, per_word), "t") }});
    % endfor
    {{ find_scales("channel") }}
    {{ name }}_scale = scales_words({{ in_panels("scales", "scale_row", "t") }});
    % if zeros_vary
    {{ name }}_zero = scales_words({{ in_panels("scales", "scale_row + 1", "t") }});
    % endif
}
{% endmacro %}

{# The weights of the i-th of them. The first is channel `first` of its iteration. #}
{% macro fetched_block(name, count, first, i) -%}
{% set scale = "scales_decode(%s_scale)" % name -%}
{{ weights("%s_%d" % (name, i // per_word), i % per_word if count >= per_word else "(%s) %% %d + %d" % (first, per_word, i),
    scale, "offset_of(%s, %s)" % (scale, "scales_decode(%s_zero)" % name if zeros_vary else "vec4(zero_point)")) }}
{%- endmacro %}
