{# What the flash attention kernels share. A query keeps its `top` score so far, and the `total` of its shares and their
   weighted sum of values, both relative to that top. Keys are counted in texels of four.

   With `split`, a query's keys are divided among `parts` groups. Each stores its sum, then a texel that holds its top
   and its total, and attention_merge.comp puts them together. #}
% import "common/macros.glsl" as m
% set heads = m.leading("c", outer - 1)
% set head_names = names("c", range(outer - 1))

{% macro define_softmax() %}
const vec4 LOWEST = vec4(-3.4028235e38);  // not infinity, which a compiler may assume away

float largest(vec4 x) { return max(max(x.x, x.y), max(x.z, x.w)); }
vec4 shares_of(vec4 scores, float top) { return op_exp(scores - op_finite_or(vec4(top), ZERO)); }

// The factor that rescales a running sum from the old top score to the new one.
float rescaling(float old, float top) { return shares_of(vec4(old), top).x; }

vec4 divided(vec4 sum, float total) {
    bool is_empty = floatBitsToUint(total) << 1 == 0u;  // a comparison of floats may take NaN for 0
    % if zero_if
    if (is_empty{{ " || is_nan(vec4(total)).x" if zero_if == "nan" }}) return ZERO;
    % endif
    return is_empty ? NAN : sum / total;
}
{% endmacro %}

{# A key is masked if the mask alone takes its score so low that its share is 0 beside that of any key that is not. #}
{% macro define_live_keys(run) %}
% if skips
bool is_masked({{ m.leading("int c", outer - 1) }}int query, int first) {
    ivec4 masked = ivec4(1);
    % for i in range(run)
    masked &= ivec4(lessThanEqual(score({{ heads }}query, min(first + {{ i }}, key_texels - 1), ZERO), vec4(-1e30)))
        | ivec4(greaterThanEqual(4 * (first + {{ i }}) + LANES, ivec4(keys)));
    % endfor
    return masked == ivec4(1);
}

// Where a query's unmasked keys start and stop, among the runs of {{ run }} texels that are `step` runs apart from `start`.
ivec2 live_keys({{ m.leading("int c", outer - 1) }}int query, int start, int step) {
    int first = start * {{ run }}, gap = step * {{ run }}, last = first + (key_texels - 1 - first + gap) / gap * gap - gap;
    while (last >= first && is_masked({{ heads }}query, last)) last -= gap;
    while (first < last && is_masked({{ heads }}query, first)) first += gap;
    return last < first ? ivec2(key_texels, 0) : ivec2(first, min(last + {{ run }}, key_texels));
}

// Those of several queries. One whose keys are all masked may still weigh them, so it needs them all.
ivec2 joined(ivec2 others, ivec2 own) {
    return own.y == 0 ? ivec2(0, key_texels) : ivec2(min(others.x, own.x), max(others.y, own.y));
}
% endif
{% endmacro %}

{# Declare this part's `first` and `stop` within the `live` keys, which it takes `span` texels at a time. #}
{% macro own_keys(live, span) %}
int first = {{ live ~ ".x" if skips else 0 }}, stop = {{ live ~ ".y" if skips else "key_texels" }};
% if split
int each = (stop - first + parts * {{ span }} - 1) / (parts * {{ span }}) * {{ span }};
first += key_part * each;
stop = min(stop, first + each);
% endif
{% endmacro %}

{# Where a row of q, k or v starts. #}
{% macro row_start(operand, row) -%}
{{ operand }}_base{{ m.steps(operand, "c", range(outer - 1)) }} + ({{ row }}) * {{ operand }}_step{{ outer - 1 }}
{%- endmacro %}

{# Texel d of a query or a key. The lanes past the head's size may hold anything. #}
{% macro within_head(value, d) -%}
{{ "mix(ZERO, %s, lessThan(4 * (%s) + LANES, ivec4(head_size)))" % (value, d) if partial_texel else value }}
{%- endmacro %}

{# Hand over texel t of a query's sum: as its result, or as a part of it. #}
{% macro store(query, t, sum, top, total) %}
{
    bool valid = {{ query }} < queries && {{ t }} < value_texels;
    % if split
    int at = {{ row_start("partials", query) }} + key_part * partials_step{{ outer }};
    if (valid) partials_store(at + {{ t }}, {{ sum }});
    if (valid && {{ t }} == 0) partials_store(at + value_texels, vec4({{ top }}, {{ total }}, 0.0, 0.0));
    % else
    finish(valid, {{ heads }}min({{ query }}, queries - 1), min({{ t }}, value_texels - 1), divided({{ sum }}, {{ total }}));
    % endif
}
{% endmacro %}
