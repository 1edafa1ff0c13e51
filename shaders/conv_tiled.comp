{# Implicit GEMM on plain multiply-adds. An invocation keeps TM pixels x TV texels in registers, and each iteration's
   sum is split WK ways (split-K), so that a small layer needs few iterations.

   `tile` holds x as [k][pixel], and from `w_start` w as [channel][texel]; at the end, the splits' partial sums.
   Where a unit is four texels, those are bytes: each value in the tile is then a word of four, multiplied whole. #}
% import "common/macros.glsl" as m
% import "common/conv.glsl" as conv with context
% import "common/tiles.glsl" as tiles with context
% import "common/words.glsl" as words with context
% include "common/prelude.glsl"
% set texels = BN // 4
% set rows, columns = BM // TM, texels // TV
% set w_rows = range(0, 4 * units, group // texels)
{{ conv.define_producer() }}
{{ words.define_unpacking() if coding }}
{{ conv.define_dots() if U > 1 }}

{% macro fetch(iteration) %}
{{ tiles.fetch_x(iteration) }}
% if coding
{{ words.fetch_blocks("next_w", w_rows | length, "(%s) * %d + w_row" % (iteration, 4 * units), "tile_column * %d + w_column" % texels) }}
% endif
% for r in w_rows if not coding
% set index = "(%s) * %d + w_row + %d" % (iteration, 4 * units, r)
% if packed
next_w{{ r }} = w_words(w_at + min({{ index }}, zero_row) * w_pitch);
% else
{{ tiles.fetch_tensor_w("next_w%d" % r, index, "tile_column * %d + w_column" % texels) }}
% endif
% endfor
{% endmacro %}

void work(int item) {
    {{ tiles.enter() }}
    int w_column = thread % {{ texels }}, w_row = thread / {{ texels }}{{ " * %d" % w_rows | length if coding }};
    % if packed
    int w_at = w_base{{ m.steps("w", "g", group_axes) }} + min(tile_column * {{ texels }} + w_column, y_last >> 2);
    % endif
    {{ words.declare_blocks("next_w", w_rows | length) if coding }}
    % for r in w_rows if not coding
    w_WORDS next_w{{ r }};
    % endfor
    int column = thread % {{ columns }}, row = thread / {{ columns }} % {{ rows }}, k_split = thread / {{ rows * columns }};
    % for p in range(TM)
    % for v in range(TV)
    {{ type }} sum{{ p }}_{{ v }} = {{ type }}(0);
    % endfor
    % endfor

    {{ fetch("first") }}
    for (int iteration = first; iteration < stop; iteration++) {
        % for r in tiles.x_rows
        {% if r + group // units > BM %}if (x_row < {{ BM - r }}) {% endif %}tile[x_unit * {{ x_pitch }} + x_row + {{ r }}] = {{ "ivec4(%s)" % tiles.x_factors(r, "int8") if U > 1 else tiles.x_value(r, 0) }};
        % endfor
        % for r in w_rows
        % if coding
        tile[{{ w_start }} + (w_row + {{ loop.index0 }}) * {{ texels }} + w_column] = {{ words.fetched_block("next_w", w_rows | length, "w_row", loop.index0) }};
        % else
        tile[{{ w_start + r * texels }} + thread] = w_decode(next_w{{ r }});
        % endif
        % endfor
        memoryBarrierShared();
        barrier();
        if (iteration + 1 < stop) {
            {{ fetch("iteration + 1") }}
        }
        % for k in range(units // WK)
        {
            int c = k_split * {{ units // WK }} + {{ k }};
            % for p in range(TM)
            {{ type }} x{{ p }} = tile[c * {{ x_pitch }} + row + {{ p * rows }}];
            % endfor
            % for lane in range(4)
            % for v in range(TV)
            {
                {{ type }} w = tile[c * {{ 4 * texels }} + column + {{ w_start + lane * texels + v * columns }}];
                % for p in range(TM)
                sum{{ p }}_{{ v }} += {{ ("dots(x%d.%s, w)" if U > 1 else "w * x%d.%s") % (p, "xyzw"[lane]) }};
                % endfor
            }
            % endfor
            % endfor
        }
        % endfor
        barrier();
    }

    % if WK == 1
    % for p in range(TM)
    % for v in range(TV)
    {% call(h) tiles.store("row + %d" % (p * rows), "column + %d" % (v * columns)) %}sum{{ p }}_{{ v }}{% endcall %}
    % endfor
    % endfor
    % else
    // The splits' sums pass through the tile, `exchanged_rows` of each invocation's pixels at a time.
    % set strip = exchanged_rows * rows * texels
    % for first_p in range(0, TM, exchanged_rows)
    % if first_p
    barrier();
    % endif
    % for p in range(exchanged_rows)
    % for v in range(TV)
    tile[k_split * {{ strip }} + (row + {{ p * rows }}) * {{ texels }} + column + {{ v * columns }}] = sum{{ first_p + p }}_{{ v }};
    % endfor
    % endfor
    memoryBarrierShared();
    barrier();
    % for start in range(0, strip, group)
    if ({{ start }} + thread < {{ strip }})
    {% call(h) tiles.store("%d + (%d + thread) / %d" % (first_p * rows, start, texels), "w_column") %}
        {%- for k in range(WK) %}{{ " + " if k }}tile[{{ start + k * strip }} + thread]{% endfor %}
    {%- endcall %}
    % endfor
    % endfor
    % endif
    {{ tiles.add_parts() }}
}
