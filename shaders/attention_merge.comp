{# Puts together the parts of flash attention whose keys were split among groups. #}
% import "common/macros.glsl" as m
% import "common/attention.glsl" as attention with context
% include "common/prelude.glsl"
{{ attention.define_softmax() }}

void work(int item) {
    {{ m.unravel("item", "grid", attention.head_names + ["query", "t"]) }}
    int at = {{ attention.row_start("partials", "query") }};
    float top = LOWEST.x, total = 0.0;
    vec4 sum = ZERO;
    for (int i = 0; i < parts; i++, at += partials_step{{ outer }}) {
        vec2 own = partials_texel(at + value_texels).xy;
        float before = top;
        top = max(top, own.x);
        vec2 factors = shares_of(vec4(before, own.x, top, top), top).xy;
        total = total * factors.x + own.y * factors.y;
        sum = sum * factors.x + partials_texel(at + t) * factors.y;
    }
    finish(true, {{ attention.heads }}query, t, divided(sum, total));
}
