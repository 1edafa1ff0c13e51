{# Flash attention with no shared memory. An invocation takes `block` queries through the keys, four at a time, and
   keeps `columns` texels of their results.
   A query's `depth` texels stay in registers; if it is 0 there are too many, and they are read in a loop.

   With `simd`, a group is one vector of a CPU. Its lanes have neighbouring queries and go through the keys together, by
   pointers that they all share: lavapipe turns such loads into plain broadcasts. #}
% import "common/macros.glsl" as m
% import "common/attention.glsl" as attention with context
% include "common/prelude.glsl"
% set heads = attention.heads
{{ attention.define_softmax() }}
{{ attention.define_live_keys(4 if simd else 1) }}

vec4 multiply_add(vec4 a, float b, vec4 sum) { return {{ "fma(a, vec4(b), sum)" if vector_loads else "a * b + sum" }}; }

{# Declare <operand><j>: where each of the iteration's rows of k or v starts. #}
{% macro find_rows(operand) %}
% for j in range(4)
% set start = attention.row_start(operand, "min(4 * key_texel + %d, keys - 1)" % j)
% if simd
{{ operand }}_Pointer {{ operand }}{{ j }} = {{ operand }}_Pointer({{ operand }}_address + uint64_t({{ start }}) * {{ operand }}_BYTES);
% else
int {{ operand }}{{ j }} = {{ start }};
% endif
% endfor
{% endmacro %}

{% macro load(operand, j, t) %}{{ operand }}_texel({{ operand }}{{ j }}{{ ", " if simd else " + " }}{{ t }}){% endmacro %}

{# The caller's statements for each of `count` texels. With `simd`, each run of them is under a test that always
   passes. That keeps LLVM from interleaving them all, and spilling every value that it has loaded. #}
{% macro in_runs(count, run, bound) %}
% for start in range(0, count, run)
{% if simd %}if ({{ start }} < {{ bound }}) {% endif %}{
    % for t in range(start, [start + run, count] | min)
    {{ caller(t) }}
    % endfor
}
% endfor
{% endmacro %}

{# Add texel d of the depth to the queries' products with the keys. #}
{% macro multiply_keys(d) %}
{
    mat4 four_keys = mat4({% for j in range(4) %}{{ ", " if j }}{{ attention.within_head(load("k", j, d), d) }}{% endfor %});
    % for p in range(block)
    vec4 q{{ p }} = {{ "q%d_%d" % (p, d) if depth else attention.within_head("q_texel(q_at%d + d)" % p, d) }};
    % for lane in range(4) if on_cpu
    share{{ p }} = multiply_add(transpose(four_keys)[{{ lane }}], q{{ p }}[{{ lane }}], share{{ p }});
    % else
    share{{ p }} += q{{ p }} * four_keys;
    % endfor
    % endfor
}
{% endmacro %}

{% macro multiply_values(c) %}
% for p in range(block)
sum{{ p }}_{{ c }} *= factor{{ p }};
% endfor
% for j in range(4)
{
    vec4 value = {{ load("v", j, c if whole_rows else "min(column * %d + %d, value_texels - 1)" % (columns, c)) }};
    % for p in range(block)
    sum{{ p }}_{{ c }} = multiply_add(value, share{{ p }}[{{ j }}], sum{{ p }}_{{ c }});
    % endfor
}
% endfor
{% endmacro %}

void work(int item) {
    {{ m.unravel("item", "grid", attention.head_names + ["column", "key_part", "row"]) }}
    % if simd and skips
    // Each of the CPU's threads gets one run of groups. Under a causal mask, this makes all runs as long.
    row = row % 2 == 0 ? row / 2 : (queries - 1) / {{ block * group }} - row / 2;
    % endif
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
    {{ attention.own_keys("live", 1) }}

    % for p in range(block)
    float top{{ p }} = LOWEST.x, total{{ p }} = 0.0;
    % for d in range(depth)
    vec4 q{{ p }}_{{ d }} = {{ attention.within_head("q_texel(q_at%d + %d)" % (p, d), d) }};
    % endfor
    % for c in range(columns)
    vec4 sum{{ p }}_{{ c }} = ZERO;
    % endfor
    % endfor

    for (int key_texel = first; key_texel < stop; key_texel++) {
        {{ find_rows("k") }}
        % for p in range(block)
        vec4 share{{ p }} = ZERO;
        % endfor
        % if depth
        {% call(d) in_runs(depth, 4, "head_size") %}{{ multiply_keys(d) }}{% endcall %}
        % else
        for (int d = 0; 4 * d < head_size; d++)
        {{ multiply_keys("d") }}
        % endif

        bvec4 real = lessThan(4 * key_texel + LANES, ivec4(keys));
        % for p in range(block)
        share{{ p }} = score({{ heads }}query{{ p }}, key_texel, share{{ p }});
        float before{{ p }} = top{{ p }};
        top{{ p }} = max(top{{ p }}, largest(mix(LOWEST, share{{ p }}, real)));
        float factor{{ p }} = rescaling(before{{ p }}, top{{ p }});
        share{{ p }} = mix(ZERO, shares_of(share{{ p }}, top{{ p }}), real);
        total{{ p }} = total{{ p }} * factor{{ p }} + dot(share{{ p }}, vec4(1.0));
        % endfor

        {{ find_rows("v") }}
        {% call(c) in_runs(columns, 2, "value_texels") %}{{ multiply_values(c) }}{% endcall %}
    }

    % for p, c in pairs(block, columns)
    {{ attention.store("wanted%d" % p, "column * %d + %d" % (columns, c), "sum%d_%d" % (p, c), "top%d" % p, "total%d" % p) }}
    % endfor
}
