{# Quantised convolution: sums of (x - zero) * w in 32-bit integers, `block_pixels` x `block_texels` an invocation.
   A texel of w has a word for each of four filters, and a word has the bytes for four channels. Weights past the
   last channel are 0. With `packed_dots`, words are multiplied whole, and the zero point is taken off at the end.
   Fewer than four channels, as a picture has, are compiled in as `lanes`. #}
% import "common/macros.glsl" as m
% import "common/conv.glsl" as conv with context
% include "common/prelude.glsl"
% set flip = "0x80808080u" if operands.x.dtype == "uint8" else "0u"

{{ conv.define_dots() if packed_dots }}

void work(int item) {
    {{ m.unravel("item", "grid", names("g", group_axes) + ["row", "column"]) }}
    % for v in range(block_texels)
    int t{{ v }} = min(column * {{ block_texels }} + {{ v }}, y_last >> 2);
    ivec4 weight{{ v }} = ivec4(0);
    % endfor
    % for p in range(block_pixels)
    {{ conv.coordinates("p%d_" % p, "row * %d + %d" % (block_pixels, p)) }}
    int zero{{ p }} = zero({{ m.leading("p%d_" % p, outer) }}0).x;
    % for v in range(block_texels)
    ivec4 sum{{ p }}_{{ v }} = ivec4(0);
    % endfor
    % endfor

    for (int tap = 0; tap < {{ "taps" if slid else 1 }}; tap++) {
        {{ m.unravel("tap", "window", names("k", slid)) }}
        % for p in range(block_pixels)
        {{ conv.window_position("p%d_" % p) }}
        % endfor
        int w_at = w_base + column * w_skip{{ m.steps("w", "g", group_axes) }}{{ m.steps("w", "k", slid) }};
        for (int c = 0; 4 * c < {{ "channels" if lanes == 4 else lanes }}; c++) {
            % for p in range(block_pixels)
            uint word{{ p }} = x_words(p{{ p }}_at + c);
            % if padded
            word{{ p }} = p{{ p }}_inside ? word{{ p }} : uint(zero{{ p }} & 0xFF) * 0x01010101u;
            % endif
            % if not packed_dots
            ivec4 x{{ p }} = x_decode(word{{ p }}) - zero{{ p }};
            % endif
            % endfor
            % for v in range(block_texels)
            {
                ivec4 w = w_texel(w_at + c * w_step{{ outer }} + t{{ v }});
                % if packed_dots
                weight{{ v }} += dots(0x01010101, w);
                % for p in range(block_pixels)
                sum{{ p }}_{{ v }} += dots(int(word{{ p }} ^ {{ flip }}), w);
                % endfor
                % else
                ivec4 w0 = w << 24 >> 24, w1 = w << 16 >> 24, w2 = w << 8 >> 24, w3 = w >> 24;
                {{ conv.accumulate(block_pixels, v, lanes) }}
                % endif
            }
            % endfor
        }
    }

    % for p in range(block_pixels)
    % for v in range(block_texels)
    % if packed_dots
    sum{{ p }}_{{ v }} -= weight{{ v }} * (zero{{ p }} - int({{ flip }} & 0xFFu));
    % endif
    finish(row * {{ block_pixels }} + {{ p }} < pixels && column * {{ block_texels }} + {{ v }} == t{{ v }},
        {{ m.leading("p%d_" % p, outer) }}t{{ v }}, sum{{ p }}_{{ v }});
    % endfor
    % endfor
}
