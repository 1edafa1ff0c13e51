{# A product with few rows, which is bound by reading its weights. A group takes `block_pixels` rows through one panel of
   eight texels of filters. Its invocations lie in `splits` runs of eight, which take the panel's rows in turn, so the
   group reads one stretch of memory from start to end. A step is `depth` channels. #}
% import "common/macros.glsl" as m
% import "common/conv.glsl" as conv with context
% import "common/words.glsl" as words with context
% include "common/prelude.glsl"
{{ words.define_unpacking() }}

void work(int item) {
    {{ m.unravel("item", "grid", names("g", group_axes) + ["panel", "tile"]) }}
    int thread = int(gl_LocalInvocationID.x), column = thread % 8, k_split = thread / 8;
    int first_pixel = tile * {{ block_pixels }}, first_texel = panel * 8 + column;
    {{ conv.begin_block() }}
    % for p in range(block_pixels)
    {{ conv.window_position("p%d_" % p) }}
    % if centred
    int zero{{ p }} = zero({{ m.leading("p%d_" % p, outer) }}0).x;
    % endif
    % endfor
    int w_at = {{ conv.panel_start() }} + column;

    for (int step = k_split; step < steps; step += {{ splits }}) {
        % for r in range(depth // per_word)
        uvec4 row{{ r }} = w_words(w_at + (step * {{ depth // per_word }} + {{ r }}) * 8);
        % endfor
        % if coding == "blocks"
        {{ words.find_scales("step * %d" % depth) }}
        int scale_at = {{ words.in_panels("scales", "scale_row", "first_texel") }};
        vec4 scale = scales_texel(scale_at), offset = offset_of(scale, {{ "scales_texel(scale_at + 8)" if zeros_vary else "vec4(zero_point)" }});
        % endif
        % for i in range(depth // 4)
        {
            int c = step * {{ depth // 4 }} + {{ i }};
            % for p in range(block_pixels)
            % if strided
            vec4 x{{ p }} = vec4({% for lane in range(4) %}{{ ", " if lane }}x_texel(p{{ p }}_at + min(4 * c + {{ lane }}, channels - 1)).x{% endfor %});
            % else
            {{ type }} x{{ p }} = x_texel(p{{ p }}_at + {{ "min(c, (channels - 1) >> 2)" if partial_step else "c" }});
            % endif
            % if partial_step
            x{{ p }} = mix({{ type }}(0), x{{ p }}, lessThan(4 * c + LANES, ivec4(channels)));
            % endif
            % if centred
            x{{ p }} -= zero{{ p }};
            % endif
            % endfor
            % for k in range(4 * i, 4 * i + 4)
            {
                {{ type }} w = {{ words.weights("row%d" % (k // per_word), k % per_word) }};
                % for p in range(block_pixels)
                sum{{ p }}_0 += w * x{{ p }}[{{ k % 4 }}];
                % endfor
            }
            % endfor
        }
        % endfor
    }

    % if splits == 1
    {{ conv.finish_block() }}
    % else
    % for p in range(block_pixels)
    partial[{{ p * group }} + thread] = sum{{ p }}_0;
    % endfor
    memoryBarrierShared();
    barrier();
    if (k_split < {{ block_pixels }}) {
        {{ type }} total = {{ type }}(0);
        for (int other = 0; other < {{ splits }}; other++) total += partial[k_split * {{ group }} + other * 8 + column];
        {{ conv.coordinates("o_", "first_pixel + k_split") }}
        finish(first_pixel + k_split < pixels && first_texel == t0, {{ m.leading("o_", outer) }}t0, total);
    }
    % endif
}
