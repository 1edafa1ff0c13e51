{# Any expression of strided, broadcast operands. With a bare operand it is the strided copy. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

void work(int item) {
    {{ m.unravel("item", "grid", names("c", range(outer)) + ["first"]) }}
    % call(i, h) m.each_texel(texels, width)
    finish(valid, {{ m.leading("c", outer) }}t);
    % endcall
}
