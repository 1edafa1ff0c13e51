{# Implicit GEMM on cooperative matrices: float16 products, float32 sums. Each of the group's four subgroups owns
   a 32 x 32 quarter of the tile, as M x N fragments. #}
% import "common/conv.glsl" as conv with context
% include "common/prelude.glsl"
% set M, N, K = matrix
% set x_pitch, w_pitch = depth + 2, tile_texels + 2
{{ conv.tile_loads() }}

shared f16vec4 x_tile[{{ tile_pixels * x_pitch }}];  // rows are padded by 16 bytes against bank conflicts
shared f16vec4 w_tile[{{ 4 * depth * w_pitch }}];
shared vec4 sums[{{ tile_pixels * tile_texels }}];

void work(int item) {
    enter_tile(item);
    int thread = int(gl_LocalInvocationID.x);
    uint row = gl_SubgroupID / 2u * 32u, column = gl_SubgroupID % 2u * 8u;
    % for i in range(32 // M)
    % for j in range(32 // N)
    coopmat<float, gl_ScopeSubgroup, {{ M }}, {{ N }}, gl_MatrixUseAccumulator> sum{{ i }}_{{ j }} =
        coopmat<float, gl_ScopeSubgroup, {{ M }}, {{ N }}, gl_MatrixUseAccumulator>(0.0);
    % endfor
    % endfor

    for (int first = 0; first < terms; first += {{ depth }}) {
        for (int i = thread; i < {{ tile_pixels * depth }}; i += {{ group }}) {
            x_tile[i / {{ depth }} * {{ x_pitch }} + i % {{ depth }}] = f16vec4(load_x(i / {{ depth }}, first + i % {{ depth }}));
        }
        for (int i = thread; i < {{ 4 * depth * tile_texels }}; i += {{ group }}) {
            int c = i / {{ tile_texels }};
            w_tile[c * {{ w_pitch }} + i % {{ tile_texels }}] = f16vec4(load_w(first + (c >> 2), c & 3, i % {{ tile_texels }}));
        }
        barrier();

        for (uint c = 0u; c < {{ 4 * depth }}u; c += {{ K }}u) {
            % for j in range(32 // N)
            coopmat<float16_t, gl_ScopeSubgroup, {{ K }}, {{ N }}, gl_MatrixUseB> w{{ j }};
            coopMatLoad(w{{ j }}, w_tile, c * {{ w_pitch }}u + column + {{ j * N // 4 }}u, {{ w_pitch }}u, gl_CooperativeMatrixLayoutRowMajor);
            % endfor
            coopmat<float16_t, gl_ScopeSubgroup, {{ M }}, {{ K }}, gl_MatrixUseA> x;
            % for i in range(32 // M)
            coopMatLoad(x, x_tile, (row + {{ i * M }}u) * {{ x_pitch }}u + c / 4u, {{ x_pitch }}u, gl_CooperativeMatrixLayoutRowMajor);
            % for j in range(32 // N)
            sum{{ i }}_{{ j }} = coopMatMulAdd(x, w{{ j }}, sum{{ i }}_{{ j }});
            % endfor
            % endfor
        }
        barrier();
    }

    % for i in range(32 // M)
    % for j in range(32 // N)
    coopMatStore(sum{{ i }}_{{ j }}, sums, (row + {{ i * M }}u) * {{ tile_texels }}u + column + {{ j * N // 4 }}u, {{ tile_texels }}u,
        gl_CooperativeMatrixLayoutRowMajor);
    % endfor
    % endfor
    barrier();
    for (int i = thread; i < {{ tile_pixels * tile_texels }}; i += {{ group }}) {
        finish_in_tile(i / {{ tile_texels }}, i % {{ tile_texels }}, sums[i]);
    }
}
