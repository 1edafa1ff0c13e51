{# RoiAlign: a texel of one bin of one region, from a grid of bilinear samples. A region of no picture gives zeros. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

vec2 over(vec2 a, vec2 b) { return op_exact_div(a.xyxy, b.xyxy).xy; }

void work(int item) {
    {{ m.unravel("item", "grid", ["region", "row", "column", "t"]) }}
    // The last bit of a position can decide the number of samples, or whether one is inside: so each step is rounded.
    vec4 box = rounded(rounded(regions(region, 0) * scale) - shift);
    vec2 bin = over(max(box.zw - box.xy, least_size), vec2(columns, rows)), size = vec2(x_width, x_height);
    ivec2 samples = ratio > 0 ? ivec2(ratio) : ivec2(clamp(ceil(bin), 0.0, {{ most_samples }}.0));
    int picture = pictures(region, 0).x, count = uint(picture) < uint(x_pictures) ? samples.x * samples.y : 0;

    vec2 corner = rounded(box + rounded(vec4(column, row, 0, 0) * bin.xyxy)).xy;
    vec4 total = ZERO;
    for (int i = 0; i < min(count, {{ most_samples }}); i++) {
        vec2 at = corner + over((vec2(i % samples.x, i / samples.x) + 0.5) * bin, vec2(samples));
        bool inside = all(greaterThanEqual(at, vec2(-1.0))) && all(lessThanEqual(at, size));
        at = clamp(at, vec2(0.0), size - 1.0);
        ivec2 last = ivec2(x_width, x_height) - 1, low = clamp(ivec2(at), ivec2(0), last), high = min(low + 1, last);
        vec2 far = at - vec2(low), near = 1.0 - far;
        vec4 a = near.y * near.x * x(picture, low.y, low.x, t), b = near.y * far.x * x(picture, low.y, high.x, t);
        vec4 c = far.y * near.x * x(picture, high.y, low.x, t), d = far.y * far.x * x(picture, high.y, high.x, t);
        % if average
        total += inside ? a + b + c + d : ZERO;
        % else
        vec4 value = inside ? max(max(a, b), max(c, d)) : ZERO;
        total = i == 0 ? value : max(total, value);
        % endif
    }
    finish(true, region, row, column, t, total{{ " / float(max(count, 1))" if average }});
}
