{# Convolution and matrix product from registers: an invocation computes `block_pixels` x `block_texels` outputs.

   A 1x1 convolution has no `slid` axes, and so no window loop or bounds checks. The channels past the last whole
   texel are compiled in, so a picture's three channels cost three multiplications. Where both operands are tensors,
   their number may change with the input's size, and those past the end are `masked` instead. #}
% import "common/macros.glsl" as m
% import "common/conv.glsl" as conv with context
% include "common/prelude.glsl"

{% macro texel_step(c, lanes, masked=false) %}
% for p in range(block_pixels)
{{ type }} x{{ p }} = x_texel(p{{ p }}_at + {{ c }});
% if padded
x{{ p }} = p{{ p }}_inside ? x{{ p }} : {{ type }}(0);
% endif
% if masked
x{{ p }} = mix({{ type }}(0), x{{ p }}, lessThan(LANES, ivec4(channels & 3)));
% endif
% endfor
% for v in range(block_texels)
{
    % for lane in range(lanes)
    % if masked
    {{ type }} w{{ lane }} = w_texel(w_at + min(4 * {{ c }} + {{ lane }}, channels - 1) * w_step{{ outer }} + t{{ v }});
    w{{ lane }} = {{ lane }} < (channels & 3) ? w{{ lane }} : {{ type }}(0);
    % else
    {{ type }} w{{ lane }} = w_texel(w_at + (4 * {{ c }} + {{ lane }}) * w_step{{ outer }} + t{{ v }});
    % endif
    % endfor
    {{ conv.accumulate(block_pixels, v, lanes) }}
}
% endfor
{% endmacro %}

void work(int item) {
    {{ m.unravel("item", "grid", names("g", group_axes) + ["row", "column"]) }}
    int first_pixel = row * {{ block_pixels }}, first_texel = column * {{ block_texels }};
    {{ conv.begin_block() }}

    for (int tap = 0; tap < {{ "taps" if slid else 1 }}; tap++) {
        {{ m.unravel("tap", "window", names("k", slid)) }}
        % for p in range(block_pixels)
        {{ conv.window_position("p%d_" % p) }}
        % endfor
        int w_at = w_base + column * w_skip{{ m.steps("w", "g", group_axes) }}{{ m.steps("w", "k", slid) }};
        % if whole_texels
        for (int c = 0; c < channels >> 2; c++) {
            {{ texel_step("c", 4) }}
        }
        % endif
        % if masked
        if ((channels & 3) != 0) {
            {{ texel_step("(channels >> 2)", 3, true) }}
        }
        % elif odd_channels
        {{ texel_step("(channels >> 2)", odd_channels) }}
        % endif
    }

    {{ conv.finish_block() }}
}
