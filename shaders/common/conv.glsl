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

{# Declare an invocation's block: the coordinates p<p>_ of its pixels, its texels t<v> and its sums.

   The pixels are `gap` apart from `first_pixel`, and the texels follow `first_texel`. Those past the end repeat the last. #}
{% macro begin_block(gap=1) %}
% for v in range(block_texels)
int t{{ v }} = min(first_texel + {{ v }}, y_last >> 2);
% endfor
% for p in range(block_pixels)
{{ coordinates("p%d_" % p, "first_pixel + %d" % (p * gap)) }}
% for v in range(block_texels)
{{ type }} sum{{ p }}_{{ v }} = {{ type }}(0);
% endfor
% endfor
{% endmacro %}

{% macro finish_block(gap=1) %}
% for p in range(block_pixels)
% for v in range(block_texels)
finish(first_pixel + {{ p * gap }} < pixels && first_texel + {{ v }} == t{{ v }}, {{ m.leading("p%d_" % p, outer) }}t{{ v }}, sum{{ p }}_{{ v }});
% endfor
% endfor
{% endmacro %}

{# Where the current group's `panel` of weights starts. #}
{% macro panel_start() %}w_base{{ m.steps("w", "g", group_axes) }} + panel * w_pitch{% endmacro %}

{# sum<p>_<v> += x<p> * (the first `lanes` of the rows w0 to w3), for every pixel p of the block. #}
{% macro accumulate(block_pixels, v, lanes=4) %}
% for p in range(block_pixels)
sum{{ p }}_{{ v }} += {% for lane in "xyzw"[:lanes] %}{{ " + " if not loop.first }}w{{ loop.index0 }} * x{{ p }}.{{ lane }}{% endfor %};
% endfor
{% endmacro %}

{# The dot products of a word of four signed bytes with each of four others. #}
{% macro define_dots() %}
ivec4 dots(int x, ivec4 w) {
    return ivec4(dotPacked4x8EXT(x, w.x), dotPacked4x8EXT(x, w.y), dotPacked4x8EXT(x, w.z), dotPacked4x8EXT(x, w.w));
}
{% endmacro %}

{# An op that is fused in front of the product makes each value of x as it is needed. #}
{% macro define_producer() %}
% if producer
{{ type }} produce({{ m.leading("int c", outer) }}int t) {
    % if producer == "window"
    {{ type }} total = {{ type }}(0), value;
    // The `producer_looped` axis takes one tap an iteration, so that fewer loads are in flight.
    for (int tap = 0; tap < {{ "1" if producer_looped is none else "producer_rows" }}; tap++) {
        % for a in range(outer)
        % for k in range(producer_window[a])
        int i{{ a }}_{{ k }} = c{{ a }} * stride{{ a }} - before{{ a }} + {{ "tap" if a == producer_looped else k }} * dilation{{ a }};
        int mask{{ a }}_{{ k }} = {{ m.mask("i%d_%d" % (a, k), "x_size%d" % a) }}, at{{ a }}_{{ k }} = (i{{ a }}_{{ k }} & mask{{ a }}_{{ k }}) * x_step{{ a }};
        % endfor
        % endfor
        int filter_at = filter_base + t{{ "" if producer_looped is none else " + tap * filter_step%d" % producer_looped }};
        % for tap in producer_taps
        value = x_decode(x_masked(x_words(x_base + t{% for k in tap %} + at{{ loop.index0 }}_{{ k }}{% endfor %}),
            -1{% for k in tap %} & mask{{ loop.index0 }}_{{ k }}{% endfor %}));
        total += value * filter_texel(filter_at{% for k in tap %}{% if k %} + {{ k }} * filter_step{{ loop.index0 }}{% endif %}{% endfor %});
        % endfor
    }
    return source({{ m.leading("c", outer) }}t, total);
    % else
    return source({{ m.leading("c", outer) }}t);
    % endif
}
% endif
{% endmacro %}
