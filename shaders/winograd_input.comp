{# Winograd's input transform, `down` * tile * transpose(`across`), on the last two leading axes of x.
   The output has one more axis, in front, for the transformed points. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
% set row, column = outer - 2, outer - 1

void work(int item) {
    {{ m.unravel("item", "grid", names("c", range(outer)) + ["t"]) }}
    int x_start = x_base{{ m.steps("x", "c", range(row)) }} + t;
    int y_start = y_base{% for a in range(outer) %} + c{{ a }} * y_step{{ a + 1 }}{% endfor %} + t;
    % for j in range(across | length)
    {{ m.locate("column%d" % j, column, "c%d * %d - before%d + %d" % (column, tile[1], column, j)) }}
    % endfor

    % for i in range(down | length)
    {{ m.locate("row%d" % i, row, "c%d * %d - before%d + %d" % (row, tile[0], row, i)) }}
    % for j in range(across | length)
    {{ type }} x{{ i }}_{{ j }} = x_texel(x_start + at_row{{ i }} + at_column{{ j }});
    x{{ i }}_{{ j }} = in_row{{ i }} && in_column{{ j }} ? x{{ i }}_{{ j }} : {{ type }}(0);
    % endfor
    % for coefficients in across
    {{ type }} half{{ i }}_{{ loop.index0 }} = {{ m.combination(coefficients, "x%d_" % i, "", type | scalar) }};
    % endfor
    % endfor

    % for j in range(across | length)
    % for coefficients in down
    y_store(y_start + {{ loop.index0 * across | length + j }} * y_step0, {{ m.combination(coefficients, "half", "_%d" % j, type | scalar) }});
    % endfor
    % endfor
}
