{# Macros that every kernel can use. "Leading" axes are all but the last, which is counted in texels. #}

{# `prefix0, prefix1, ` for each leading axis, with the trailing comma. #}
{% macro leading(prefix, count) %}{% for a in range(count) %}{{ prefix }}{{ a }}, {% endfor %}{% endmacro %}

{# Declare `targets` as the coordinates of the flat `index` in a space that Launch.space described. #}
{% macro unravel(index, space, targets) %}
% if targets
int {{ targets[0] }} = {{ index }};
% for i in range(targets | length - 1, 0, -1)
int {{ targets[i] }} = split_off({{ targets[0] }}, {{ space }}{{ i }});
% endfor
% endif
{% endmacro %}

{# ` + prefix0 * operand_step0 + ...` over some leading axes. #}
{% macro steps(operand, prefix, axes) %}
{%- for a in axes %} + {{ prefix }}{{ a }} * {{ operand }}_step{{ a }}{% endfor %}
{%- endmacro %}

{# Declare whether `position` is on axis `a` of x, and its offset, which is safe to read either way. #}
{% macro locate(name, a, position) %}
int i_{{ name }} = {{ position }};
bool in_{{ name }} = uint(i_{{ name }}) < uint(x_size{{ a }});
int at_{{ name }} = (in_{{ name }} ? i_{{ name }} : 0) * x_step{{ a }};
{% endmacro %}

{# The sum of `coefficients[i] * <prefix>i<suffix>`, leaving out zeros. #}
{% macro combination(coefficients, prefix, suffix, scalar) %}
{%- for c in coefficients %}{% if c %}
{{- " - " if c < 0 else " + " }}{% if c | abs != 1 %}{{ scalar }}({{ c | abs }}) * {% endif %}
{{- prefix }}{{ loop.index0 }}{{ suffix }}
{%- endif %}{% endfor %}
{%- endmacro %}

{# The body of a kernel whose item is `texels` texels of one position. The caller finishes the i-th, t. #}
{% macro each_texel(texels) %}
% for i in range(texels)
{
    int wanted = first + {{ i }} * texel_gap;
    bool valid = {{ "wanted <= y_last >> 2" if texels > 1 else "true" }};
    int t = min(wanted, y_last >> 2);
    {{ caller(i) }}
}
% endfor
{% endmacro %}
