{# Implicit GEMM: a group stages tiles of x and w in shared memory, and each invocation keeps a register block. #}
% import "common/conv.glsl" as conv with context
% include "common/prelude.glsl"
% set rows, columns = tile_pixels // block_pixels, tile_texels // block_texels
{{ conv.tile_loads() }}

shared {{ type }} x_tile[{{ depth }}][{{ tile_pixels + 1 }}];  // padded against bank conflicts
shared {{ type }} w_tile[{{ 4 * depth }}][{{ tile_texels }}];

void work(int item) {
    enter_tile(item);
    int thread = int(gl_LocalInvocationID.x), row = thread / {{ columns }}, column = thread % {{ columns }};
    % for p in range(block_pixels)
    % for v in range(block_texels)
    {{ type }} sum{{ p }}_{{ v }} = {{ type }}(0);
    % endfor
    % endfor

    for (int first = 0; first < terms; first += {{ depth }}) {
        % for start in range(0, tile_pixels, group // depth)
        x_tile[thread % {{ depth }}][{{ start }} + thread / {{ depth }}] =
            load_x({{ start }} + thread / {{ depth }}, first + thread % {{ depth }});
        % endfor
        % for start in range(0, 4 * depth, group // tile_texels)
        {
            int c = {{ start }} + thread / {{ tile_texels }};
            w_tile[c][thread % {{ tile_texels }}] = load_w(first + (c >> 2), c & 3, thread % {{ tile_texels }});
        }
        % endfor
        memoryBarrierShared();
        barrier();

        for (int c = 0; c < min({{ depth }}, terms - first); c++) {
            % for p in range(block_pixels)
            {{ type }} x{{ p }} = x_tile[c][row + {{ p * rows }}];
            % endfor
            % for v in range(block_texels)
            {
                % for lane in range(4)
                {{ type }} w{{ lane }} = w_tile[4 * c + {{ lane }}][column + {{ v * columns }}];
                % endfor
                {{ conv.accumulate(block_pixels, v) }}
            }
            % endfor
        }
        barrier();
    }

    % for p in range(block_pixels)
    % for v in range(block_texels)
    finish_in_tile(row + {{ p * rows }}, column + {{ v * columns }}, sum{{ p }}_{{ v }});
    % endfor
    % endfor
}
