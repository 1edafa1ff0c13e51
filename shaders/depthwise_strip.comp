{# Depthwise convolution and pooling along a strip of `strip_length` columns. Each iteration makes one column of outputs.
   It loads only the last column of its window, and keeps the others from the iteration before. #}
% import "common/macros.glsl" as m
% import "common/window.glsl" as window with context
% include "common/prelude.glsl"
% set along = outer - 1
% set kept = offsets[along] | length - 1
{% macro input(h, position, shift=0) %}x{{ h }}_{{ position[along] + shift }}_{{ position[-2] }}{% endmacro %}

void work(int item) {
    {{ window.enter() }}
    c{{ along }} *= strip_length;
    {{ window.locate(range(outer)) }}
    {{ window.load_weights() }}
    % for position, _ in reads
    % call(h) m.each_part(width)
    {{ type }} {{ input(h, position) }};
    {{ window.load(input(h, position), position) if position[along] < kept }}
    % endcall
    % endfor

    for (int stop = min(c{{ along }} + strip_length, y_size{{ along }}); c{{ along }} < stop; c{{ along }}++) {
        {{ window.locate([along]) }}
        {{ window.begin_totals() }}
        % for position, uses in reads
        % call(h) m.each_part(width)
        {{ window.load(input(h, position), position) if position[along] >= kept }}
        {{ window.accumulate(input(h, position), h, uses) }}
        % endcall
        % endfor
        {{ window.finish_totals() }}
        % for position, _ in reads if position[along] < kept
        % for h in range(width)
        {{ input(h, position) }} = {{ input(h, position, 1) }};
        % endfor
        % endfor
    }
}
