{# Winograd's output transform, `down` * points * transpose(`across`). Integer sums arrive times 2^shift. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
% set row, column = outer - 2, outer - 1

void work(int item) {
    {{ m.unravel("item", "grid", names("c", range(outer)) + ["t"]) }}
    int x_start = x_base{% for a in range(outer) %} + c{{ a }} * x_step{{ a + 1 }}{% endfor %} + t;

    % for i in range(down[0] | length)
    % for j in range(across[0] | length)
    {{ type }} x{{ i }}_{{ j }} = x_texel(x_start + {{ i * across[0] | length + j }} * x_step0);
    % endfor
    % for coefficients in across
    {{ type }} half{{ i }}_{{ loop.index0 }} = {{ m.combination(coefficients, "x%d_" % i, "", type | scalar) }};
    % endfor
    % endfor

    % for i in range(down | length)
    % for j in range(across | length)
    {
        int row = c{{ row }} * {{ down | length }} + {{ i }}, column = c{{ column }} * {{ across | length }} + {{ j }};
        {{ type }} sum = {{ m.combination(down[i], "half", "_%d" % j, type | scalar) }};
        finish(row < y_size{{ row }} && column < y_size{{ column }}, {{ m.leading("c", row) }}
            min(row, y_size{{ row }} - 1), min(column, y_size{{ column }} - 1), t, sum{{ " >> %d" % shift if shift }});
    }
    % endfor
    % endfor
}
