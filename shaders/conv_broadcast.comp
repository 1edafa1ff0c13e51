{# Convolution from registers, in groups of `rows` x `columns` invocations. Neighbouring invocations take neighbouring
   pixels, so they all want the same weights, and one load serves them all. With `subgroups`, each of eight lanes
   loads one texel of weights and broadcasts it.

   An iteration takes `depth` channels, and the `rest` come after the loop. With `halves`, an iteration's products are
   summed in float16, and only then added to the float32 sums. #}
% import "common/macros.glsl" as m
% import "common/conv.glsl" as conv with context
% include "common/prelude.glsl"
% set factor = "f16vec4" if halves else type
% set block = pairs(block_pixels, block_texels)
% set row_units = columns * block_texels // operands.w.width
{{ conv.define_producer() }}

% if halves
f16vec4 as_halves(uvec2 words) { return f16vec4(unpackFloat2x16(words.x), unpackFloat2x16(words.y)); }
% endif

{% macro load(operand, at) %}{{ ("as_halves(%s_words(%s))" if halves else "%s_texel(%s)") % (operand, at) }}{% endmacro %}

{# Declare x<p>_<i>: texel c + i of each pixel. #}
{% macro load_inputs(c, count) %}
% for p in range(block_pixels)
% for i in range((count + 3) // 4)
% if producer
{{ type }} x{{ p }}_{{ i }} = produce({{ m.leading("p%d_" % p, outer) }}{{ c }} + {{ i }});
% else
{{ factor }} x{{ p }}_{{ i }} = {{ load("x", "p%d_at + %s + %d" % (p, c, i)) }};
% if padded
x{{ p }}_{{ i }} = p{{ p }}_inside ? x{{ p }}_{{ i }} : {{ factor }}(0);
% endif
% endif
% endfor
% endfor
{% endmacro %}

{# Declare `w`: the weights of channel k for the block's texel v. #}
{% macro load_weights(k, v) %}
% if subgroups
{{ type }} w = subgroupBroadcast(held{{ k }}, {{ v }}u);
% else
part = {{ v % operands.w.width }};
{{ factor }} w = {{ load("w", "w_at + %d" % (k * row_units + v // operands.w.width)) }};
part = 0;
% endif
{% endmacro %}

{# Add `count` channels, starting at texel c. #}
{% macro multiply(c, count) %}
{
    {{ load_inputs(c, count) }}
    % for k in range(count) if subgroups
    {{ type }} held{{ k }} = w_texel(w_at + {{ k * row_units }});
    % endfor
    % for p, v in block if halves
    f16vec4 chain{{ p }}_{{ v }} = f16vec4(0);
    % endfor
    % for k in range(count)
    % for v in range(block_texels)
    {
        {{ load_weights(k, v) }}
        % for p in range(block_pixels)
        {{ "chain" if halves else "sum" }}{{ p }}_{{ v }} += w * x{{ p }}_{{ k // 4 }}[{{ k % 4 }}];
        % endfor
    }
    % endfor
    % endfor
    % for p, v in block if halves
    sum{{ p }}_{{ v }} += vec4(chain{{ p }}_{{ v }});
    % endfor
    w_at += {{ (count + 3) // 4 * 4 * row_units }};
}
{% endmacro %}

void work(int item) {
    {{ m.unravel("item", "grid", names("g", group_axes) + ["tile", "panel"]) }}
    int thread = int(gl_LocalInvocationID.x), row = thread % {{ rows }}, column = {{ "thread / %d" % rows if columns > 1 else 0 }};
    int first_pixel = tile * {{ rows * block_pixels }} + row, first_texel = (panel * {{ columns }} + column) * {{ block_texels }};
    {{ conv.begin_block(rows) }}
    int w_at = {{ conv.panel_start() }} + column * {{ row_units // columns }};
    % if subgroups
    w_at += int(gl_SubgroupInvocationID) % {{ block_texels }};
    % endif

    for (int tap = 0; tap < {{ "taps" if slid else 1 }}; tap++) {
        {{ m.unravel("tap", "window", names("k", slid)) }}
        % for p in range(block_pixels) if not producer
        {{ conv.window_position("p%d_" % p) }}
        % endfor
        % if looped
        for (int c = 0; c < whole_texels; c += {{ depth // 4 }})
        {{ multiply("c", depth) }}
        % endif
        % if rest
        {{ multiply("whole_texels", rest) }}
        % endif
    }

    {{ conv.finish_block(rows) }}
}
