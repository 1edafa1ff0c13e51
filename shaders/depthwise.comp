{# Depthwise convolution and pooling: a window over each channel alone.

   An invocation makes a tile of `block` outputs for one unit of channels. Along the axes that the tile covers, window and
   stride are compiled in, so that each input is loaded once for all the outputs and taps that `reads` lists for
   it: a 3x3 window at stride 1 and at stride 2 are different programs. The `looped` axes take any window. #}
% import "common/macros.glsl" as m
% import "common/window.glsl" as window with context
% include "common/prelude.glsl"

void work(int item) {
    {{ window.enter() }}
    {{ window.begin_totals() }}

    for (int tap = 0; tap < {{ "taps" if looped else 1 }}; tap++) {
        {{ m.unravel("tap", "window", names("k", looped)) }}
        {{ window.locate(range(outer)) }}
        {{ window.load_weights() }}
        {{ type }} value;
        % for position, uses in reads
        % call(h) m.each_part(width)
        {{ window.load("value", position) }}
        {{ window.accumulate("value", h, uses) }}
        % endcall
        % endfor
    }

    {{ window.finish_totals() }}
}
