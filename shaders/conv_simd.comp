{# Convolution for a CPU's vector unit. A group is one subgroup, of `rows` x `columns` lanes. A lane keeps one texel of
   filters for each of `block_pixels` pixels.

   Every address in the main loop is the same for all lanes, and a lane picks its own value by selects. lavapipe turns
   those into plain vector loads and broadcasts, where an ordinary load would be a function call or a gather.

   An iteration takes `depth` channels. The `rest` come after the loop, and `unrolled` taps share one pass of the
   tap loop. A pixel outside the input reads the zeros that follow the weights. #}
% import "common/macros.glsl" as m
% import "common/conv.glsl" as conv with context
% include "common/prelude.glsl"

// A column's texel, of the row of weights at `first`. A row has every column's first filter, then the second, and so on.
{{ type }} own_weights(w_Pointer start, int first, int column) {
    {{ type }} own, texel;
    % for j in range(columns)
    texel = {{ type }}({% for e in range(j, 4 * columns, columns) %}w_texel(start, first + {{ e // 4 }})[{{ e % 4 }}]{{ ", " if not loop.last }}{% endfor %});
    own = {{ "mix(own, texel, bvec4(column == %d))" % j if j else "texel" }};
    % endfor
    return own;
}

{# Add `count` channels, starting at texel c. #}
{% macro multiply(c, count) %}
{
    w_Pointer weights = w_Pointer(w_at + uint64_t({{ c }} * {{ 64 * columns }}));
    % for p in range(block_pixels)
    % for r in range(rows)
    x_Pointer pixel{{ p }}_{{ r }} = x_Pointer(start{{ p }}_{{ r }} + uint64_t({{ c }} * x_BYTES));
    % endfor
    % endfor
    % for k in range(count)
    w = own_weights(weights, {{ k * columns }}, column);
    % for p in range(block_pixels)
    % for r in range(rows)
    picked = {{ type }}(x_texel(pixel{{ p }}_{{ r }}, {{ k // 4 }})[{{ k % 4 }}]);
    x = {{ "mix(x, picked, bvec4(row == %d))" % r if r else "picked" }};
    % endfor
    sum{{ p }}_0 = {{ ("fma(w, x, sum%d_0)" if type == "vec4" else "w * x + sum%d_0") % p }};
    % endfor
    % endfor
}
{% endmacro %}

void work(int item) {
    {{ m.unravel("item", "grid", names("g", group_axes) + ["panel", "tile"]) }}
    int lane = int(gl_SubgroupInvocationID), column = lane % {{ columns }}, row = {{ "lane / %d" % columns if rows > 1 else 0 }};
    int first_pixel = tile * {{ rows * block_pixels }} + row, first_texel = panel * {{ columns }} + column;
    {{ conv.begin_block(rows) }}
    uint64_t zeros = w_address + uint64_t(w_base + w_zeros) * 16ul;
    {{ type }} picked, w, x;

    // Arithmetic outside any loop would sink below the stores' branches, and spill.
    for (int tap = 0; tap < {{ "taps" if slid or rest else 1 }}; tap += {{ unrolled }}) {
        {{ m.unravel("tap", "window", names("k", slid)) }}
        % for i in range(unrolled)
        {
            % for p in range(block_pixels)
            {{ conv.window_position("p%d_" % p) }}
            % for r in range(rows)
            uint64_t start{{ p }}_{{ r }} = x_address + uint64_t(subgroupBroadcast(p{{ p }}_at, {{ r * columns }})) * x_BYTES;
            % if padded
            start{{ p }}_{{ r }} = subgroupBroadcast(p{{ p }}_inside, {{ r * columns }}) ? start{{ p }}_{{ r }} : zeros;
            % endif
            % endfor
            % endfor
            uint64_t w_at = w_address + uint64_t({{ conv.panel_start() }} + (tap + {{ i }}) * tap_texels) * 16ul;
            % if looped
            for (int c = 0; c < whole_texels; c += {{ depth // 4 }})
            {{ multiply("c", depth) }}
            % endif
            % if rest
            {{ multiply("whole_texels" if looped else "0", rest) }}
            % endif
        }
        % if not loop.last
        k{{ slid[-1] }}++;
        % endif
        % endfor
    }

    {{ conv.finish_block(rows) }}
}
