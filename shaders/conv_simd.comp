{# Convolution for a CPU's vector unit. A group is one subgroup, of `rows` x `columns` lanes. A lane keeps one texel of
   filters for each of `block_pixels` pixels.

   Every address in the main loop is the same for all lanes, and a lane picks its own value by selects. lavapipe turns
   those into plain vector loads and broadcasts, where an ordinary load would be a function call or a gather.

   An iteration takes `depth` channels. The `rest` come after the loop, and `unrolled` taps share one pass of the
   tap loop. A pixel outside the input reads the zeros that follow the weights. With a `coding`, weights lie several
   channels to a word. #}
% import "common/macros.glsl" as m
% import "common/conv.glsl" as conv with context
% import "common/words.glsl" as words with context
% include "common/prelude.glsl"

// A column's texel, of the row of weights at `first`. A row has every column's first filter, then the second, and so on.
% for name in ["w"] + (["scales"] if coding == "blocks" else [])
% set T = operands[name].type
{{ T }} own_{{ name }}({{ name }}_Pointer start, int first, int column) {
    {{ T }} own, texel;
    % for j in range(columns)
    texel = {{ T }}({% for e in range(j, 4 * columns, columns) %}{{ name }}_texel(start, first + {{ e // 4 }})[{{ e % 4 }}]{{ ", " if not loop.last }}{% endfor %});
    own = {{ "mix(own, texel, bvec4(column == %d))" % j if j else "texel" }};
    % endfor
    return own;
}
% endfor
% if coding
{{ words.define_unpacking() }}
% endif

{# Add `count` channels, starting at texel c. #}
{% macro multiply(c, count) %}
{
    w_Pointer weights = w_Pointer(w_at + uint64_t({{ c }} * {{ 64 * columns // per_word }}));
    % if coding == "blocks"
    {{ words.find_scales("4 * " ~ c) }}
    scales_Pointer scales = scales_Pointer(scales_address + uint64_t(scales_base + panel * scales_pitch + scale_row * {{ columns }}) * 16ul);
    vec4 scale = own_scales(scales, 0, column);
    vec4 offset = offset_of(scale, {{ "own_scales(scales, %d, column)" % columns if zeros_vary else "vec4(zero_point)" }});
    % endif
    % for p in range(block_pixels)
    % for r in range(rows)
    x_Pointer pixel{{ p }}_{{ r }} = x_Pointer(start{{ p }}_{{ r }} + uint64_t({{ c }} * x_BYTES{{ " * 4u" if strided }}));
    % endfor
    % endfor
    % for k in range(count)
    % set own = "own_w(weights, %d, column)" % (k // per_word * columns)
    % if coding and not k % per_word
    uvec4 words{{ k // per_word }} = uvec4({{ own }});
    % endif
    w = {{ words.weights("words%d" % (k // per_word), k % per_word) if coding else own }};
    % for p in range(block_pixels)
    % for r in range(rows)
    picked = {{ type }}(x_texel(pixel{{ p }}_{{ r }}, {{ k if strided else k // 4 }})[{{ 0 if strided else k % 4 }}]);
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
