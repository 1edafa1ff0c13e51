{# Flash attention: softmax(score(q . k)) times v, with no matrix of scores. Keys come four at a time, and the running
   sums are rescaled at each new maximum. An invocation keeps `block` queries and `columns` texels of their results.
   Cooperating `threads` interleave the keys, and add up their sums at the end.
   A query's `depth` texels stay in registers; if it is 0 there are too many, and they are read in a loop.
   Products summed `by_lane` take fewer instructions, and four times the registers. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
const vec4 LOWEST = vec4(-3.4028235e38);  // not infinity, which a compiler may assume away
% set heads = m.leading("c", outer - 1)

{# Texel d of a query or a key. The lanes past the head's size may hold anything. #}
{% macro texel(operand, row, d) -%}
{% set value = "%s(%s%s, %s)" % (operand, heads, row, d) -%}
{{ "mix(ZERO, %s, lessThan(4 * %s + LANES, ivec4(head_size)))" % (value, d) if partial_texel else value }}
{%- endmacro %}

{% macro products(d) %}
% for j in range(4)
{
    vec4 key = {{ texel("k", "keys_now." ~ "xyzw"[j], d) }};
    % for p in range(block)
    % set query = "q%d_%d" % (p, d) if depth else texel("q", "query%d" % p, d)
    dots{{ p }}[{{ j }}] += {{ ("key * %s" if by_lane else "dot(key, %s)") % query }};
    % endfor
}
% endfor
{% endmacro %}

vec4 divided(vec4 sum, float total) {
    % if zero_if
    if (total == 0.0{{ " || is_nan(vec4(total)).x" if zero_if == "nan" }}) return ZERO;
    % endif
    return total == 0.0 ? NAN : sum / total;
}

// The factor that rescales a running sum from the old maximum score to the new one.
float rescaling(float old, float top) { return op_exp(vec4(old) - op_finite_or(vec4(top), ZERO)).x; }

void work(int item) {
    {{ m.cooperate(group, threads) }}
    {{ m.unravel("min(wanted, blocks - 1)", "block_size", names("c", range(outer - 1)) + ["column", "row"]) }}
    % for p in range(block)
    int query{{ p }} = min(row * {{ block }} + {{ p }}, queries - 1);
    float top{{ p }} = LOWEST.x, total{{ p }} = 0.0;
    % for d in range(depth)
    vec4 q{{ p }}_{{ d }} = {{ texel("q", "query%d" % p, d) }};
    % endfor
    % for c in range(columns)
    vec4 sum{{ p }}_{{ c }} = ZERO;
    % endfor
    % endfor

    for (int key_texel = rank; 4 * key_texel < keys; key_texel += {{ threads }}) {
        ivec4 keys_now = min(4 * key_texel + LANES, keys - 1);
        bvec4 live = lessThan(4 * key_texel + LANES, ivec4(keys));
        % for p in range(block)
        {{ "mat4" if by_lane else "vec4" }} dots{{ p }} = {{ "mat4(0.0)" if by_lane else "ZERO" }};
        % endfor
        % for d in range(depth)
        {{ products(d) }}
        % else
        for (int d = 0; 4 * d < head_size; d++) {
            {{ products("d") }}
        }
        % endfor

        % for p in range(block)
        vec4 share{{ p }} = score({{ heads }}query{{ p }}, key_texel, {{ "vec4(1.0) * " if by_lane }}dots{{ p }});
        share{{ p }} = mix(LOWEST, share{{ p }}, live);
        float before{{ p }} = top{{ p }};
        top{{ p }} = max(top{{ p }}, max(max(share{{ p }}.x, share{{ p }}.y), max(share{{ p }}.z, share{{ p }}.w)));
        float factor{{ p }} = rescaling(before{{ p }}, top{{ p }});
        share{{ p }} = mix(ZERO, op_exp(share{{ p }} - op_finite_or(vec4(top{{ p }}), ZERO)), live);
        total{{ p }} = total{{ p }} * factor{{ p }} + dot(share{{ p }}, vec4(1.0));
        % endfor
        % for c in range(columns)
        {
            int t = min(column * {{ columns }} + {{ c }}, LAST_UNIT);
            mat4 values = mat4({% for lane in "xyzw" %}v({{ heads }}keys_now.{{ lane }}, t){{ ", " if not loop.last }}{% endfor %});
            % for p in range(block)
            sum{{ p }}_{{ c }} = sum{{ p }}_{{ c }} * factor{{ p }} + values * share{{ p }};
            % endfor
        }
        % endfor
    }

    % if threads > 1
    partial[thread] = vec4(top0, total0, 0.0, 0.0);
    memoryBarrierShared();
    barrier();
    int first = thread - rank;
    float top = top0, total = 0.0;
    for (int other = 0; other < {{ threads }}; other++) top = max(top, partial[first + other].x);
    for (int other = 0; other < {{ threads }}; other++) total += partial[first + other].y * rescaling(partial[first + other].x, top);
    float factor = rescaling(top0, top);
    // In each round, each thread adds up one texel.
    % for start in range(0, columns, threads)
    barrier();
    % for c in range(start, [start + threads, columns] | min)
    partial[{{ (c - start) * (group + 1) }} + thread] = sum0_{{ c }} * factor;
    % endfor
    memoryBarrierShared();
    barrier();
    {
        vec4 sum = ZERO;
        int own = min(rank, {{ columns - start - 1 }}), t = column * {{ columns }} + {{ start }} + own;
        for (int other = 0; other < {{ threads }}; other++) sum += partial[own * {{ group + 1 }} + first + other];
        finish(wanted < blocks && own == rank && t <= LAST_UNIT, {{ heads }}query0, min(t, LAST_UNIT), divided(sum, total));
    }
    % endfor
    % else
    % for p in range(block)
    % for c in range(columns)
    finish(row * {{ block }} + {{ p }} < queries && column * {{ columns }} + {{ c }} <= LAST_UNIT,
        {{ heads }}query{{ p }}, min(column * {{ columns }} + {{ c }}, LAST_UNIT), divided(sum{{ p }}_{{ c }}, total{{ p }}));
    % endfor
    % endfor
    % endif
}
