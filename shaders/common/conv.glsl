{# What the convolution kernels share. They see a matrix product for each position on the `group_axes`: rows are
   the positions on the `pixel_axes`, columns are output channels, and the sum is over taps and input channels. #}
% import "common/macros.glsl" as m

{# Declare <name>0, <name>1, ...: the leading coordinates of a pixel of the current group. #}
{% macro coordinates(name, pixel) %}
{{ m.unravel("min(" ~ pixel ~ ", pixels - 1)", "pixel_size", names(name, pixel_axes)) }}
% for a in group_axes
int {{ name }}{{ a }} = g{{ a }};
% endfor
{% endmacro %}

{# Declare <name>at and <name>inside: where tap (k0, k1, ...) of that pixel starts in x, and whether it does. #}
{% macro window_position(name) %}
% for a in slid
{{ m.locate(name ~ a, a, "%s%d * stride%d - before%d + k%d * dilation%d" % (name, a, a, a, a, a)) }}
% endfor
int {{ name }}at = x_base{{ m.steps("x", name, range(outer) | reject("in", slid)) }}{% for a in slid %} + at_{{ name }}{{ a }}{% endfor %};
bool {{ name }}inside = true{% for a in padded %} && in_{{ name }}{{ a }}{% endfor %};
{% endmacro %}

{# sum<p>_<v> += x<p> * (the first `lanes` of the rows w0 to w3), for every pixel p of the block. #}
{% macro accumulate(block_pixels, v, lanes=4) %}
% for p in range(block_pixels)
sum{{ p }}_{{ v }} += {% for lane in "xyzw"[:lanes] %}{{ " + " if not loop.first }}w{{ loop.index0 }} * x{{ p }}.{{ lane }}{% endfor %};
% endfor
{% endmacro %}
