{# Flash attention through shared memory. A group takes BQ queries through the keys, BK at a time. Each invocation has TQ
   of the queries, and for each of them one texel of the scores and TV texels of the result.

   `tile` holds the queries, then from `kv_start` the keys or the values in turn, and from `p_start` the shares. With
   `prefetch`, the next keys or values are loaded into registers while those before them are multiplied.
   Otherwise an invocation has `in_flight` loads at a time. A bound that is multiplied by `one` keeps its loop from
   being unrolled, and so from loading all its operands first.

   With `factors`, both products are made by cooperative matrices of that dtype, and handed to the invocations through
   `products`. The subgroups then lie in rows of WN, and a row has FM of the queries. #}
% import "common/macros.glsl" as m
% import "common/attention.glsl" as attention with context
% include "common/prelude.glsl"
% set heads, columns, rows = attention.heads, BK // 4, BQ // TQ
{{ attention.define_softmax() }}
{{ attention.define_live_keys(in_flight) }}

% if factors
{{ m.define_fragments(factors, "float", FM, FN, FK) }}
#define STAGED to_{{ factors }}
const float GAIN = 32768.0;  // keeps small shares among float16's normal numbers
% else
#define STAGED
const float GAIN = 1.0;
% endif

{# The caller's statements for each texel `t` of a row `line` that this invocation loads, of `lines` x `length`. #}
{% macro each_load(lines, length) %}
% set count = lines * length
% set span = count if prefetch else [count, in_flight * group] | min
for (int batch = 0; batch < {{ count if span == count else "%d * one" % count }}; batch += {{ span }}) {
    % for start in range(0, span, group)
    {
        int index = batch + {{ start }} + thread, line = index / {{ length }}, t = index % {{ length }};
        {% if count % span or span % group %}if (line < {{ lines }}) {% endif %}{
            {{ caller(loop.index0) }}
        }
    }
    % endfor
}
{% endmacro %}

{% macro load(operand, from, count) -%}
{{ operand }}_words({{ attention.row_start(operand, "min(%s + line, %s - 1)" % (from, count)) }} + min(t, {{ "value_texels - 1" if operand == "v" else "(head_size - 1) >> 2" }}))
{%- endmacro %}

{% macro fetch(operand, length, key_texel) %}
% if prefetch
{% call(i) each_load(BK, length) %}next_{{ operand }}{{ i }} = {{ load(operand, "4 * (%s)" % key_texel, "keys") }};{% endcall %}
% endif
{% endmacro %}

{% macro fetched(operand, i) -%}
{{ operand }}_decode({{ "next_%s%d" % (operand, i) if prefetch else load(operand, "4 * key_texel", "keys") }})
{%- endmacro %}

{% macro synchronise() %}
memoryBarrierShared();
barrier();
{% endmacro %}

{# `products` = a x b, where a is rows of the tile, and b is the keys' or the values' `count` fragments across. #}
{% macro matrix_product(a_start, a_pitch, length, count, transposed) %}
{
    int subgroup_id = int(gl_SubgroupID), first_row = subgroup_id / {{ WN }} * {{ FM }}, first_column = subgroup_id % {{ WN }} * {{ count // WN * FN }};
    % for j in range(count // WN)
    C product{{ j }} = C(float(0));
    % endfor
    for (int d = 0; d < {{ length }}{{ " * one" if not prefetch }}; d += {{ FK }}) {
        A a;
        B b;
        coopMatLoad(a, tile, uint({{ a_start }} + first_row * {{ a_pitch }} + d / 4), {{ a_pitch }}u, ROWS);
        % for j in range(count // WN)
        % if transposed
        coopMatLoad(b, tile, uint({{ kv_start }} + (first_column + {{ j * FN }}) * {{ k_pitch }} + d / 4), {{ k_pitch }}u, COLUMNS);
        % else
        coopMatLoad(b, tile, uint({{ kv_start }} + d * {{ v_pitch }} + first_column / 4 + {{ j * FN // 4 }}), {{ v_pitch }}u, ROWS);
        % endif
        product{{ j }} = coopMatMulAdd(a, b, product{{ j }});
        % endfor
    }
    % for j in range(count // WN)
    coopMatStore(product{{ j }}, products, uint(first_row * {{ sum_pitch }} + first_column / 4 + {{ j * FN // 4 }}), {{ sum_pitch }}u, ROWS);
    % endfor
}
{{ synchronise() }}
{% endmacro %}

{# share<p> = the products of query p with this invocation's four keys. #}
{% macro multiply_keys() %}
% if factors
{{ matrix_product(0, q_pitch, 4 * depth, BK // FN, true) }}
% for p in range(TQ)
vec4 share{{ p }} = from_float32(products[line{{ p }} * {{ sum_pitch }} + column]);
% endfor
% else
% for p in range(TQ)
vec4 share{{ p }} = ZERO;
% endfor
for (int d = 0; d < {{ depth }} * one; d++) {
    % for p in range(TQ)
    vec4 q{{ p }} = tile[line{{ p }} * {{ q_pitch }} + d];
    % endfor
    % for j in range(4)
    {
        vec4 key = tile[{{ kv_start + j * columns * k_pitch }} + column * {{ k_pitch }} + d];
        % for lane in "xyzw"
        % for p in range(TQ)
        share{{ p }}[{{ j }}] += q{{ p }}.{{ lane }} * key.{{ lane }};
        % endfor
        % endfor
    }
    % endfor
}
% endif
{% endmacro %}

{# sum<p>_<v> += the shares of query p times the values. #}
{% macro multiply_values() %}
% if factors
{{ matrix_product(p_start, p_pitch, BK, 4 * value_width // FN, false) }}
% for p, v in pairs(TQ, TV)
sum{{ p }}_{{ v }} += from_float32(products[line{{ p }} * {{ sum_pitch }} + min(column + {{ v * columns }}, {{ value_width - 1 }})]);
% endfor
% else
for (int c = 0; c < {{ columns }} * one; c++) {
    % for p in range(TQ)
    share{{ p }} = tile[{{ p_start }} + line{{ p }} * {{ p_pitch }} + c];
    % endfor
    for (int j = 0; j < 4{{ " * one" if in_flight == 1 }}; j++) {
        % for v in range(TV)
        vec4 value{{ v }} = tile[{{ kv_start }} + (4 * c + j) * {{ v_pitch }} + min(column + {{ v * columns }}, {{ value_width - 1 }})];
        % endfor
        % for p in range(TQ)
        % for v in range(TV)
        sum{{ p }}_{{ v }} += value{{ v }} * share{{ p }}.x;
        % endfor
        share{{ p }} = share{{ p }}.yzwx;
        % endfor
    }
}
{{ synchronise() }}
% endif
{% endmacro %}

void work(int item) {
    // The last queries go first, as under a causal mask they have the most keys.
    {{ m.unravel("items - 1 - item", "grid", attention.head_names + ["key_part", "tile_row"]) }}
    int thread = int(gl_LocalInvocationID.x), column = thread % {{ columns }}, first_query = tile_row * {{ BQ }};
    % call(i) each_load(BQ, depth)
    tile[line * {{ q_pitch }} + t] = STAGED({{ attention.within_head("q_decode(%s)" % load("q", "first_query", "queries"), "t") }});
    % endcall

    % if skips
    if (thread < {{ 2 * BQ }}) reach[thread] = thread < {{ BQ }} ? key_texels : 0;
    {{ synchronise() }}
    int scanned = thread / {{ group // BQ }};
    ivec2 live = live_keys({{ heads }}min(first_query + scanned, queries - 1), thread % {{ group // BQ }}, {{ group // BQ }});
    atomicMin(reach[scanned], live.x);
    atomicMax(reach[{{ BQ }} + scanned], live.y);
    {{ synchronise() }}
    live = ivec2(key_texels, 0);
    for (int line = 0; line < {{ BQ }}; line++) live = joined(live, ivec2(reach[line], reach[{{ BQ }} + line]));
    % endif
    {{ attention.own_keys("live", columns) }}

    % for p in range(TQ)
    int line{{ p }} = thread / {{ columns }} + {{ p * rows }};
    float top{{ p }} = LOWEST.x, total{{ p }} = 0.0;
    % for v in range(TV)
    vec4 sum{{ p }}_{{ v }} = ZERO;
    % endfor
    % endfor
    % for operand, length in (("k", depth), ("v", value_width)) if prefetch
    {{ operand }}_WORDS {{ names("next_" ~ operand, range((BK * length + group - 1) // group)) | join(", ") }};
    % endfor

    {{ fetch("k", depth, "first") }}
    for (int key_texel = first; key_texel < stop; key_texel += {{ columns }}) {
        // Without matrices, the first keys of all texels come first, so that neighbouring invocations read other banks.
        % call(i) each_load(BK, depth)
        tile[{{ kv_start }} + {{ "line" if factors else "(line %% 4 * %d + line / 4)" % columns }} * {{ k_pitch }} + t] =
            STAGED({{ attention.within_head(fetched("k", i), "t") }});
        % endcall
        {{ synchronise() }}
        {{ fetch("v", value_width, "key_texel") }}
        {{ multiply_keys() }}

        bvec4 real = lessThan(4 * (key_texel + column) + LANES, ivec4(keys));
        % for p in range(TQ)
        share{{ p }} = score({{ heads }}min(first_query + line{{ p }}, queries - 1), min(key_texel + column, key_texels - 1), share{{ p }});
        exchanged[line{{ p }} * {{ columns }} + column] = largest(mix(LOWEST, share{{ p }}, real));
        % endfor
        {{ synchronise() }}

        % for p in range(TQ)
        {
            float before = top{{ p }};
            % for other in range(columns)
            top{{ p }} = max(top{{ p }}, exchanged[line{{ p }} * {{ columns }} + {{ other }}]);
            % endfor
            float factor = rescaling(before, top{{ p }});
            vec4 shares = GAIN * mix(ZERO, shares_of(share{{ p }}, top{{ p }}), real);
            tile[{{ p_start }} + line{{ p }} * {{ p_pitch }} + column] = STAGED(shares);
            total{{ p }} = total{{ p }} * factor + dot(shares, vec4(1.0));
            % for v in range(TV)
            sum{{ p }}_{{ v }} *= factor;
            % endfor
        }
        % endfor
        % call(i) each_load(BK, value_width)
        tile[{{ kv_start }} + line * {{ v_pitch }} + t] = STAGED(4 * key_texel + line < keys ? {{ fetched("v", i) }} : ZERO);
        % endcall
        {{ synchronise() }}
        % if prefetch
        if (key_texel + {{ columns }} < stop) {
            {{ fetch("k", depth, "key_texel + %d" % columns) }}
        }
        % endif
        {{ multiply_values() }}
    }

    % for p in range(TQ)
    exchanged[line{{ p }} * {{ columns }} + column] = total{{ p }};
    % endfor
    {{ synchronise() }}
    % for p in range(TQ)
    total{{ p }} = {% for other in range(columns) %}{{ " + " if other }}exchanged[line{{ p }} * {{ columns }} + {{ other }}]{% endfor %};
    % for v in range(TV)
    {{ attention.store("first_query + line%d" % p, "column + %d" % (v * columns), "sum%d_%d" % (p, v), "top%d" % p, "total%d" % p) }}
    % endfor
    % endfor
}
