{# A GL texture's pixels, from row `first_row` on, as a tensor's texels. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

layout(binding = {{ unit }}) uniform highp sampler2D picture;

void work(int item) {
    {{ m.unravel("item", "grid", ["row", "column"]) }}
    y_store(y_base + row * y_step0 + column * y_step1, texelFetch(picture, ivec2(column, first_row + row * row_step), 0));
}
