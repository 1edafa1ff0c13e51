{# The viewer's picture: a grid of feature maps, coloured straight from the tensor, as packed RGBA bytes.

   `controls` holds, in texels: the grid's origin and pitch in pixels; a cell's size, the columns and the number
   of cells; the background colour and the overlay's share; 256 colours; then (channel, low, high) for each cell. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

vec4 control(int i) { return controls_texel(controls_base + i); }

ivec2 pixel_of(vec2 place, ivec2 size) { return clamp(ivec2(place * vec2(size)), ivec2(0), size - 1); }

int colour(vec2 point, vec4 grid, vec4 cell, vec4 back) {
    vec2 index = floor((point - grid.xy) / grid.zw);
    vec2 place = (point - grid.xy - index * grid.zw) / cell.xy;
    float slot = index.y * cell.z + index.x;
    bool inside = min(index.x, index.y) >= 0.0 && index.x < cell.z && slot < cell.w && max(place.x, place.y) < 1.0;

    vec4 shown = control(259 + (inside ? int(slot) : 0));
    ivec2 at = pixel_of(place, ivec2(x_size2, x_size1));
    float value = source(floatBitsToInt(shown.x), at.y, at.x, 0).x;
    bool finite = floatBitsToUint(abs(value)) < INFINITY_BITS;
    float level = shown.z > shown.y ? (0.5 * value - 0.5 * shown.y) / (0.5 * shown.z - 0.5 * shown.y) : 0.0;
    vec3 rgb = finite ? control(3 + int(clamp(finite ? level : 0.0, 0.0, 1.0) * 255.0 + 0.5)).rgb : vec3(1.0, 0.0, 1.0);

    at = pixel_of(place, ivec2(picture_size1, picture_size0));
    rgb = mix(rgb, picture_texel(picture_base + at.y * picture_step0 + at.x * picture_step1).rgb, back.a);
    return int(packUnorm4x8(vec4(inside ? rgb : back.rgb, 1.0)));
}

void work(int item) {
    {{ m.unravel("item", "grid", ["row", "t"]) }}
    vec4 grid = control(0), cell = control(1), back = control(2);
    ivec4 pixels;
    % for i in range(4)
    pixels[{{ i }}] = colour(vec2(4 * t + {{ i }}, row) + 0.5, grid, cell, back);
    % endfor
    y_store(y_base + row * y_step0 + t, pixels);
}
