{# Reads x at positions that the device has computed. If `weighted`, an output is a weighted sum of `taps` of them.
   A position outside the bound part of x reads 0, so no index can reach other memory. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

{{ type }} read(ivec4 position) {
    position -= x_first;
    bvec4 inside = lessThan(uvec4(position), uvec4(x_count));
    ivec4 at = x_base + mix(ivec4(0), position, inside);
    % if whole_texels
    return inside.x ? x_texel(at.x >> 2) : {{ type }}(0);
    % else
    return mix({{ type }}(0), {{ type }}(x_element(at.x), x_element(at.y), x_element(at.z), x_element(at.w)), inside);
    % endif
}

void work(int item) {
    {{ m.unravel("item", "grid", names("c", range(outer)) + ["first"]) }}
    % call(i, h) m.each_texel(texels, width)
    % if weighted
    vec4 value = ZERO;
    for (int tap = 0; tap < taps; tap++) {
        value += weights({{ m.leading("c", outer) }}tap, t) * read(positions({{ m.leading("c", outer) }}tap, t));
    }
    % else
    {{ type }} value = read(positions({{ m.leading("c", outer) }}0, t));
    % endif
    finish(valid, {{ m.leading("c", outer) }}t, value);
    % endcall
}
