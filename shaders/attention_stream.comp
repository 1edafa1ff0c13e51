{# Flash attention with no shared memory. An invocation takes `block` queries through the keys, `span` texels of them
   at a time, and keeps `columns` texels of their results.
   A query's `depth` texels stay in registers; if it is 0 there are too many, and they are read in a loop.

   With `simd`, a group is one vector of a CPU. Its lanes have neighbouring queries and go through the keys together, by
   pointers that they all share: lavapipe turns such loads into plain broadcasts. #}
% import "common/macros.glsl" as m
% import "common/attention.glsl" as attention with context
% include "common/prelude.glsl"
% set heads, steps = attention.heads, pairs(block, span)
{{ attention.define_softmax() }}
{{ attention.define_live_keys(1) }}

vec4 multiply_add(vec4 a, float b, vec4 sum) { return {{ "fma(a, vec4(b), sum)" if vector_loads else "a * b + sum" }}; }

{# Declare <operand><j>: where each of the iteration's rows of k or v starts. #}
{% macro find_rows(operand) %}
% for j in range(4 * span)
% set start = attention.row_start(operand, "min(4 * key_texel + %d, keys - 1)" % j)
% if simd
{{ operand }}_Pointer {{ operand }}{{ j }} = {{ operand }}_Pointer({{ operand }}_address + uint64_t({{ start }}) * {{ operand }}_BYTES);
% else
int {{ operand }}{{ j }} = {{ start }};
% endif
% endfor
{% endmacro %}

{% macro load(operand, j, t) %}{{ operand }}_texel({{ operand }}{{ j }}{{ ", " if simd else " + " }}{{ t }}){% endmacro %}

{# Add texel d of the depth to the queries' products with the keys. #}
{% macro products(d) %}
{
    % for s in range(span)
    mat4 keys{{ s }} = transpose(mat4({% for j in range(4) %}{{ ", " if j }}{{ attention.within_head(load("k", 4 * s + j, d), d) }}{% endfor %}));
    % endfor
    % for p in range(block)
    vec4 q{{ p }} = {{ "q%d_%d" % (p, d) if depth else attention.within_head("q_texel(q_at%d + d)" % p, d) }};
    % endfor
    % for lane in range(4)
    % for p, s in steps
    share{{ p }}_{{ s }} = multiply_add(keys{{ s }}[{{ lane }}], q{{ p }}[{{ lane }}], share{{ p }}_{{ s }});
    % endfor
    % endfor
}
{% endmacro %}

void work(int item) {
    {{ m.unravel("item", "grid", attention.head_names + ["column", "key_part", "row"]) }}
    % for p in range(block)
    int wanted{{ p }} = {{ "(row * %d + %d) * %d + int(gl_SubgroupInvocationID)" % (block, p, group) if simd else "row * %d + %d" % (block, p) }};
    int query{{ p }} = min(wanted{{ p }}, queries - 1), q_at{{ p }} = {{ attention.row_start("q", "query%d" % p) }};
    % endfor
    % if skips
    ivec2 live = ivec2(key_texels, 0);
    % for p in range(block)
    live = joined(live, live_keys({{ heads }}query{{ p }}, 0, 1));
    % endfor
    % if simd
    live = ivec2(subgroupMin(live.x), subgroupMax(live.y));
    % endif
    % endif
    {{ attention.own_keys("live", span) }}

    % for p in range(block)
    float top{{ p }} = LOWEST.x, total{{ p }} = 0.0;
    % for d in range(depth)
    vec4 q{{ p }}_{{ d }} = {{ attention.within_head("q_texel(q_at%d + %d)" % (p, d), d) }};
    % endfor
    % for c in range(columns)
    vec4 sum{{ p }}_{{ c }} = ZERO;
    % endfor
    % endfor

    for (int key_texel = first; key_texel < stop; key_texel += {{ span }}) {
        {{ find_rows("k") }}
        % for p, s in steps
        vec4 share{{ p }}_{{ s }} = ZERO;
        % endfor
        % for d in range(depth)
        {{ products(d) }}
        % else
        for (int d = 0; 4 * d < head_size; d++)
        {{ products("d") }}
        % endfor

        % for s in range(span)
        bvec4 real{{ s }} = lessThan(4 * (key_texel + {{ s }}) + LANES, ivec4(keys));
        % endfor
        % for p in range(block)
        float before{{ p }} = top{{ p }};
        % for s in range(span)
        share{{ p }}_{{ s }} = score({{ heads }}query{{ p }}, min(key_texel + {{ s }}, key_texels - 1), share{{ p }}_{{ s }});
        top{{ p }} = max(top{{ p }}, largest(mix(LOWEST, share{{ p }}_{{ s }}, real{{ s }})));
        % endfor
        float factor{{ p }} = rescaling(before{{ p }}, top{{ p }});
        total{{ p }} *= factor{{ p }};
        % for s in range(span)
        share{{ p }}_{{ s }} = mix(ZERO, shares_of(share{{ p }}_{{ s }}, top{{ p }}), real{{ s }});
        total{{ p }} += dot(share{{ p }}_{{ s }}, vec4(1.0));
        % endfor
        % endfor

        {{ find_rows("v") }}
        % for c in range(columns)
        % for p in range(block)
        sum{{ p }}_{{ c }} *= factor{{ p }};
        % endfor
        % for j in range(4 * span)
        {
            vec4 value = {{ load("v", j, c if whole_rows else "min(column * %d + %d, value_texels - 1)" % (columns, c)) }};
            % for p in range(block)
            sum{{ p }}_{{ c }} = multiply_add(value, share{{ p }}_{{ j // 4 }}[{{ j % 4 }}], sum{{ p }}_{{ c }});
            % endfor
        }
        % endfor
        % endfor
    }

    % for p, c in pairs(block, columns)
    {{ attention.store("wanted%d" % p, "column * %d + %d" % (columns, c), "sum%d_%d" % (p, c), "top%d" % p, "total%d" % p) }}
    % endfor
}
