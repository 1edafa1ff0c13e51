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

{# Declare the output that is `wanted` of this invocation, and its `rank` among the `threads` that share it. #}
{% macro cooperate(group, threads, interleaved=false) %}
% set outputs = group // threads
% if threads == 1
int rank = 0, wanted = item;
% elif interleaved
int thread = int(gl_LocalInvocationID.x), rank = thread / {{ outputs }}, wanted = item * {{ outputs }} + thread % {{ outputs }};
% else
int thread = int(gl_LocalInvocationID.x), rank = thread % {{ threads }}, wanted = item * {{ outputs }} + thread / {{ threads }};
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

{# All bits if 0 <= position < size, else none. Unlike a bool it lives in a vector register, and needs no branch. #}
{% macro mask(position, size) %}((({{ position }}) - ({{ size }})) & ~({{ position }})) >> 31{% endmacro %}

{# The sum of `coefficients[i] * <prefix>i<suffix>`, leaving out zeros. #}
{% macro combination(coefficients, prefix, suffix, scalar) %}
{%- for c in coefficients %}{% if c %}
{{- " - " if c < 0 else " + " }}{% if c | abs != 1 %}{{ scalar }}({{ c | abs }}) * {% endif %}
{{- prefix }}{{ loop.index0 }}{{ suffix }}
{%- endif %}{% endfor %}
{%- endmacro %}

{# The index of the current `part` of unit t, for an operand that counts texels; t itself for one that counts units. #}
{% macro index(t, width, operand=none) %}
{{- t if width == 1 or (operand and operand.width > 1) else "(%d * %s + part)" % (width, t) }}
{%- endmacro %}

{# The caller's statements for each part h of a unit. #}
{% macro each_part(width) %}
% for h in range(width)
% if width > 1
part = {{ h }};
% endif
{{ caller(h) }}
% endfor
{% endmacro %}

{# The body of a kernel whose item is `count` units of one position. The caller finishes part h of the i-th, t. #}
{% macro each_texel(count, width) %}
% set body = caller
% for i in range(count)
% call(h) each_part(width)
{
    int wanted = first + {{ i }} * texel_gap;
    bool valid = {{ "wanted <= LAST_UNIT" if count > 1 else "true" }};
    int t = min(wanted, LAST_UNIT);
    {{ body(i, h) }}
}
% endcall
% endfor
{% endmacro %}

{# The types A, B and C of a subgroup's cooperative matrices, which multiply m x k by k x n. #}
{% macro define_fragments(factors, sums, m, n, k) %}
#define A coopmat<{{ factors }}_t, gl_ScopeSubgroup, {{ m }}, {{ k }}, gl_MatrixUseA>
#define B coopmat<{{ factors }}_t, gl_ScopeSubgroup, {{ k }}, {{ n }}, gl_MatrixUseB>
#define C coopmat<{{ sums }}, gl_ScopeSubgroup, {{ m }}, {{ n }}, gl_MatrixUseAccumulator>
#define ROWS gl_CooperativeMatrixLayoutRowMajor
#define COLUMNS gl_CooperativeMatrixLayoutColumnMajor
{% endmacro %}

{# The texel at which the current `row` of an operand starts, if its steps count elements. #}
{% macro row_of(operand, operands) -%}
({{ operand }}_base{{ " + row * %s_step0" % operand if 0 in operands[operand].axes }}) / 4
{%- endmacro %}
