{# What the depthwise and pooling kernels share. An invocation makes tiles of `block` outputs for one unit of channels.
   A position is an offset along each axis from the tile's first input. #}
% import "common/macros.glsl" as m

{# Declare the unit of channels t, the tile's first output c<axis>, and where its channels start in x. #}
{% macro enter() %}
{{ m.unravel("item", "grid", names("b", range(outer)) + ["t"]) }}
% for a in range(outer)
int c{{ a }} = b{{ a }} * {{ block[a] }};
% endfor
% if multiplied
// Output channel k reads input channel k / multiplier. All four lie in one texel.
ivec4 lane = min(4 * t + LANES, y_last) / multiplier;
int x_start = x_base + (lane.x >> 2);
bvec4 odd = bvec4(lane & 1), upper = bvec4(lane & 2);
% else
int x_start = x_base + t;
% endif
{% endmacro %}

{# Find the tile's inputs along some axes. #}
{% macro locate(axes) %}
% for a in axes
% for offset in offsets[a]
{{ m.locate(a ~ "_" ~ offset, a, "c%d * stride%d - before%d + %s" % (a, a, a, "k%d * dilation%d" % (a, a) if a in looped else offset)) }}
% endfor
% endfor
{% endmacro %}

{% macro load_weights() %}
% for tap in unrolled_taps if weighted
% call(h) m.each_part(width)
{{ type }} w{{ h }}{{ tap | tag }} = w_texel(w_base + t{{ m.steps("w", "k", looped) }}
    {%- for k in tap %}{% if k %} + {{ k }} * w_step{{ loop.index0 }}{% endif %}{% endfor %});
% endcall
% endfor
{% endmacro %}

{% macro load(target, position) %}
{{ target }} = x_texel(x_start{% for offset in position %} + at_{{ loop.index0 }}_{{ offset }}{% endfor %});
% if multiplied
{{ target }} = mix(mix({{ target }}.xxxx, {{ target }}.yyyy, odd), mix({{ target }}.zzzz, {{ target }}.wwww, odd), upper);
% endif
% if padded
{{ target }} = {% for a in padded %}{{ " && " if not loop.first }}in_{{ a }}_{{ position[a] }}{% endfor %} ? {{ target }} : {{ type }}(identity);
% endif
{% endmacro %}

{% macro begin_totals() %}
% for output in outputs
% for h in range(width)
{{ type }} total{{ h }}{{ output | tag }} = {{ type }}(identity);
% endfor
% endfor
{% endmacro %}

{# Take part h of an input into the totals that it `uses`: pairs of an output and a tap. #}
{% macro accumulate(value, h, uses) %}
% for output, tap in uses
% if weighted
total{{ h }}{{ output | tag }} += {{ value }} * w{{ h }}{{ tap | tag }};
% else
total{{ h }}{{ output | tag }} = op_{{ combine }}(total{{ h }}{{ output | tag }}, {{ value }});
% endif
% endfor
{% endmacro %}

{% macro finish_totals() %}
% for output in outputs
% call(h) m.each_part(width)
finish(true{% for o in output %}{% if o %} && c{{ loop.index0 }} + {{ o }} < y_size{{ loop.index0 }}{% endif %}{% endfor %},
    {% for o in output %}min(c{{ loop.index0 }} + {{ o }}, y_size{{ loop.index0 }} - 1), {% endfor %}t, total{{ h }}{{ output | tag }});
% endcall
% endfor
{% endmacro %}
