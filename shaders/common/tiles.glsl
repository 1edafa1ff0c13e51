{# What the kernels that stage tiles in shared memory share. A group makes BM pixels x BN filters. Each iteration takes
   `units` units of the reduction. A unit is U texels of x, and the reduction runs over all taps and input channels.

   Coordinates are worked out once, before the loop. Loads are prefetched into registers one iteration ahead, as raw
   words, and nothing looks at them until they are stored in the tile: so no load is awaited early.

   With `split`, a tile's reduction is shared by `parts` groups, and the last of them to finish adds up the parts. #}
% import "common/macros.glsl" as m
% import "common/conv.glsl" as conv with context
% set x_rows = range(0, BM, group // units)

{# Declare the group's place, its iterations from `first` to `stop`, and each invocation's part in loading x: one
   unit of a few rows. #}
{% macro enter() %}
{{ m.unravel("item", "grid", names("g", group_axes) + ["tile_row", "tile_column"] + (["k_part"] if split else [])) }}
int first = {{ "k_part * iterations" if split else 0 }}, stop = first + iterations;
int thread = int(gl_LocalInvocationID.x), x_unit = thread % {{ units }}, x_row = thread / {{ units }};
% for r in x_rows
% set line = "min(x_row + %d, %d)" % (r, BM - 1) if r + group // units > BM else "x_row + %d" % r
{{ conv.coordinates("p%d_" % r, "tile_row * %d + %s" % (BM, line)) }}
% if not producer
% for a in slid
p{{ r }}_{{ a }} = p{{ r }}_{{ a }} * stride{{ a }} - before{{ a }};
% endfor
int p{{ r }}_at = x_base{{ m.steps("x", "p%d_" % r, range(outer)) }};
% endif
% for h in range(loads)
{{ type if producer else "uvec4" if x_width > 1 else "x_WORDS" }} next_x{{ r }}_{{ h }};
int next_mask{{ r }}_{{ h }};
% endfor
% endfor
% for h in range(loads) if partial_texel
int next_live{{ h }};
% endfor
% if centred
uint padding = uint(zero({{ m.leading("p0_", outer) }}0).x & 0xFF) * 0x01010101u;
% endif
{% endmacro %}

{% macro fetch_x(iteration) %}
% for h in range(U // x_width)
{
    int k_index = (({{ iteration }}) * {{ units }} + x_unit) * {{ U // x_width }} + {{ h }};
    {{ m.unravel("min(k_index, reduction_length - 1)" if producer else "k_index", "reduction_size", names("k", slid) + ["c"]) }}
    % if producer
    % for r in x_rows
    % call(j) m.each_part(x_width)
    next_x{{ r }}_{{ h + j }} = produce({{ m.leading("p%d_" % r, outer) }}c);
    next_x{{ r }}_{{ h + j }} = mix({{ type }}(0), next_x{{ r }}_{{ h + j }},
        lessThan(4 * {{ m.index("c", x_width) }} + LANES, ivec4(k_index < reduction_length ? channels : 0)));
    % if "produced" in watches
    note_produced(next_x{{ r }}_{{ h + j }});
    % endif
    % endcall
    % endfor
    % else
    % for a in slid
    k{{ a }} *= dilation{{ a }};
    % endfor
    int offset = c{{ m.steps("x", "k", slid) }};
    % for a in padded[:1]
    k{{ a }} = k_index < reduction_length ? k{{ a }} : 1 << 30;  // past the reduction's end is outside the input too
    % endfor
    % for r in x_rows
    next_mask{{ r }}_{{ h }} = {% for a in padded %}{{ " && " if not loop.first }}uint(p{{ r }}_{{ a }} + k{{ a }}) < uint(x_size{{ a }}){% else %}k_index < reduction_length{% endfor %} ? -1 : 0;
    next_x{{ r }}_{{ h }} = {{ ("x_data[%s]" if x_width > 1 else "x_words(%s)") % ("(p%d_at + offset) & next_mask%d_%d" % (r, r, h)) }};
    % endfor
    % if partial_texel
    next_live{{ h }} = channels - 4 * c;
    % endif
    % endif
}
% endfor
{% endmacro %}

{# The words of load h of row r's unit, or 0 outside the input. `centred` bytes are made signed, and are their zero
   point outside. #}
{% macro x_loaded(r, h) -%}
{% set words, mask = "next_x%d_%d" % (r, h), "uint(next_mask%d_%d)" % (r, h) -%}
{{ "((%s ^ padding) & %s ^ padding%s)" % (words, mask, " ^ 0x80808080u" if operands.x.dtype == "uint8" else "") if centred else "(%s & %s)" % (words, mask) }}
{%- endmacro %}

{# Row r's unit as 16 bytes of `factors`. Bytes past the last channel meet weights of 0. #}
{% macro x_factors(r, factors) -%}
% if x_width > 1 and not producer
{{ x_loaded(r, 0) }}
% else
uvec4({% for h in range(U) %}{{ ", " if h }}{{ x_loaded(r, h) if factors == "int8" else "to_%s(%s)" % (factors, x_value(r, h)) }}{% endfor %})
% endif
{% endmacro %}

{# The value of texel h of row r's unit. The lanes past the last channel may hold anything, so they are cleared. #}
{% macro x_value(r, h) %}
% set value = "x_decode(x_masked(next_x%d_%d, next_mask%d_%d))" % (r, h, r, h)
{%- if producer %}next_x{{ r }}_{{ h }}
{%- elif centred %}from_int8({{ x_loaded(r, h) }})
{%- elif partial_texel %}mix({{ type }}(0), {{ value }}, lessThan(LANES, ivec4(next_live{{ h }})))
{%- else %}{{ value }}
{%- endif %}
{%- endmacro %}

{# Weights that are a tensor, (..., C, K): the words of texel t in the row of the sum's `index`-th element. #}
{% macro fetch_tensor_w(target, index, t) %}
{
    int k_index = ({{ index }}) >> 2;
    {{ m.unravel("k_index", "w_reduction_size", names("k", slid) + ["c"]) }}
    int channel = 4 * c + (({{ index }}) & 3);
    {{ target }} = w_WORDS(0);
    if (k_index < w_reduction_length && channel < channels) {{ target }} = w_words(w_base{{ m.steps("w", "g", group_axes) }}
        {{- m.steps("w", "k", slid) }} + channel * w_step{{ outer }} + min({{ t }}, y_last >> 2));
}
{% endmacro %}

{# Finish unit `column` of the tile's row `line`. The caller gives the sum of each of its texels. #}
{% macro finish_unit(line, column) %}
% set sum_of = caller
{
    int pixel = tile_row * {{ BM }} + {{ line }}, t = tile_column * {{ BN // 4 // width }} + {{ column }};
    {{ conv.coordinates("o_", "pixel") }}
    % call(h) m.each_part(width)
    finish(pixel < pixels && t <= LAST_UNIT, {{ m.leading("o_", outer) }}min(t, LAST_UNIT), {{ sum_of(h) }});
    % endcall
}
{% endmacro %}

{# Hand over this group's sums for such a unit: as the result, or as a part of it. #}
{% macro store(line, column) %}
% set sum_of = caller
% if split
{
    % for h in range(width)
    partials_data[item * {{ BM * BN // 4 }} + ({{ line }}) * {{ BN // 4 }} + ({{ column }}) * {{ width }} + {{ h }}] = {{ sum_of(h) }};
    % endfor
}
% else
{% call(h) finish_unit(line, column) %}{{ sum_of(h) }}{% endcall %}
% endif
{% endmacro %}

{# No group waits for another. The parts are added in order, so the result does not depend on which came last. #}
{% macro add_parts() %}
% if split
% set columns = BN // 4 // width
int first_item = item - k_part, counter = first_item / parts;
memoryBarrierBuffer();
barrier();
if (thread == 0) {
    memoryBarrierBuffer();
    tile[0] = {{ shared[0].type }}(atomicAdd(arrivals_data[counter].x, 1));
    memoryBarrierBuffer();
}
memoryBarrierShared();
barrier();
if (int(tile[0].x) == parts - 1) {
    memoryBarrierBuffer();
    if (thread == 0) arrivals_data[counter].x = 0;
    % set starts = range(0, BM * columns, group)
    % for start in starts
    int unit{{ start }} = min({{ start }} + thread, {{ BM * columns - 1 }});
    % for h in range(width)
    {{ type }} total{{ start }}_{{ h }} = {{ type }}(0);
    % endfor
    % endfor
    for (int other = first_item; other < first_item + parts; other++) {
        % for start in starts
        % for h in range(width)
        total{{ start }}_{{ h }} += partials_data[other * {{ BM * BN // 4 }} + unit{{ start }} * {{ width }} + {{ h }}];
        % endfor
        % endfor
    }
    % for start in starts
    if (unit{{ start }} == {{ start }} + thread)
    {% call(h) finish_unit("unit%d / %d" % (start, columns), "unit%d %% %d" % (start, columns)) %}total{{ start }}_{{ h }}{% endcall %}
    % endfor
}
% endif
{% endmacro %}
