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

{# For the kernels that stage tiles: loads by `term`, which counts texels over all taps. Out of range gives 0. #}
{% macro tile_loads() %}
% for a in group_axes
int g{{ a }};
% endfor
int tile_row, tile_column;

void enter_tile(int item) {
    {{ m.unravel("item", "grid", names("h", group_axes) + ["row", "column"]) }}
    % for a in group_axes
    g{{ a }} = h{{ a }};
    % endfor
    tile_row = row * {{ tile_pixels }};
    tile_column = column * {{ tile_texels }};
}

{{ type }} load_x(int row, int term) {
    {{ coordinates("p_", "tile_row + row") }}
    {{ m.unravel("min(term, terms - 1)", "term_size", names("k", slid) + ["c"]) }}
    {{ window_position("p_") }}
    ivec4 live = ivec4(p_inside && term < terms ? channels - 4 * c : 0);
    return mix({{ type }}(0), x_texel(p_at + c), lessThan(LANES, live));
}

{{ type }} load_w(int term, int lane, int column) {
    {{ m.unravel("min(term, terms - 1)", "term_size", names("k", slid) + ["c"]) }}
    int at = w_base{{ m.steps("w", "g", group_axes) }}{{ m.steps("w", "k", slid) }};
    {{ type }} value = w_texel(at + min(4 * c + lane, channels - 1) * w_step{{ outer }} + min(tile_column + column, y_last >> 2));
    return term < terms && 4 * c + lane < channels ? value : {{ type }}(0);
}

void finish_in_tile(int row, int column, {{ type }} sum) {
    {{ coordinates("p_", "tile_row + row") }}
    int t = tile_column + column;
    finish(tile_row + row < pixels && t <= y_last >> 2, {{ m.leading("p_", outer) }}min(t, y_last >> 2), sum);
}
{% endmacro %}
