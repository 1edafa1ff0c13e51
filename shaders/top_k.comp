{# The `k` best of each stretch of a row, in order, and their indices. The last stretch also has what is left over.
   Each of its `threads` keeps a sorted list of the best that it meets. They then pick the best of their heads, k times.
   A pick is a key, which is lowest for the best, and a position. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
const int LAST = 0x7FFFFFFF;

bool precedes(ivec2 a, ivec2 b) { return a.x != b.x ? a.x < b.x : a.y < b.y; }

{# The elements of an operand at four positions. #}
{% macro at_positions(operand, T) -%}
{{ T }}({% for lane in "xyzw" %}{{ ", " if not loop.first }}element({{ operand }}(row, positions.{{ lane }} >> 2), positions.{{ lane }}){% endfor %})
{%- endmacro %}
% for T in ("vec4", "ivec4")
{{ T | scalar }} element({{ T }} v, int i) { v = mix(v, v.zwzw, bvec4(i & 2)); return mix(v, v.yyyy, bvec4(i & 1)).x; }
% endfor

void work(int item) {
    {{ m.unravel("item", "grid", ["row", "stretch"]) }}
    int thread = {{ "int(gl_LocalInvocationID.x)" if threads > 1 else 0 }};
    int first = stretch * each, stop = stretch == stretches - 1 ? (count + 3) >> 2 : first + each;
    ivec2 {% for i in range(k) %}best{{ i }} = ivec2(LAST){{ ", " if not loop.last }}{% endfor %};
    for (int t = first + thread; t < stop; t += {{ threads }}) {
        ivec4 keys = {{ "op_sort_key(x(row, t))" if type == "vec4" else "x(row, t)" }} ^ flip;
        for (int position = 4 * t; position < min(4 * t + 4, count); position++, keys = keys.yzwx) {
            ivec2 pick = ivec2(keys.x, position);
            if (precedes(pick, best{{ k - 1 }})) {
                % for i in range(k - 1, 0, -1)
                best{{ i }} = precedes(pick, best{{ i - 1 }}) ? best{{ i - 1 }} : precedes(pick, best{{ i }}) ? pick : best{{ i }};
                % endfor
                best0 = precedes(pick, best0) ? pick : best0;
            }
        }
    }

    % if threads > 1
    if (thread < {{ 2 * k }}) picks[thread] = LAST;
    for (int place = 0; place < {{ k }}; place++) {
        memoryBarrierShared();
        barrier();
        atomicMin(picks[place], best0.x);
        memoryBarrierShared();
        barrier();
        if (best0.x == picks[place]) atomicMin(picks[{{ k }} + place], best0.y);
        memoryBarrierShared();
        barrier();
        if (best0.y == picks[{{ k }} + place]) {
            % for i in range(k - 1)
            best{{ i }} = best{{ i + 1 }};
            % endfor
            best{{ k - 1 }} = ivec2(LAST);
        }
    }
    % endif

    % for t in range(k // 4)
    if (thread == {{ t % threads }}) {
        ivec4 positions = min(ivec4({% for i in range(4 * t, 4 * t + 4) %}{{ ", " if i % 4 }}{{ "picks[%d]" % (k + i) if threads > 1 else "best%d.y" % i }}{% endfor %}), count - 1);
        int t = stretch * {{ k // 4 }} + {{ t }};
        finish(true, row, t, {{ at_positions("x", type) }});
        indices_data[{{ m.row_of("indices", operands) }} + t] = {{ at_positions("earlier", "ivec4") if "earlier0" in operands else "positions" }};
    }
    % endfor
}
