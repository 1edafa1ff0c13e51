{# The reshapes that strides cannot express: each element's flat index is taken apart again in x's shape. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

{{ type | scalar }} element(int index) {
    {{ m.unravel("index", "x_size", names("i", range(x_rank))) }}
    return x_element(x_base{{ m.steps("x", "i", range(x_rank)) }});
}

void work(int item) {
    {{ m.unravel("item", "grid", names("c", range(outer)) + ["first"]) }}
    % call(i, h) m.each_texel(texels, width)
    ivec4 i = source({{ m.leading("c", outer) }}t);
    finish(valid, {{ m.leading("c", outer) }}t, {{ type }}(element(i.x), element(i.y), element(i.z), element(i.w)));
    % endcall
}
