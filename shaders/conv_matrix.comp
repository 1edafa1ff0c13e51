{# Implicit GEMM on cooperative matrices, with 32-bit sums. The group's subgroups form a WM x WN x WK grid, and each
   keeps RM x RN fragments of FM x FN and takes RK steps of FK along the reduction in each iteration. So with WK above 1
   a small layer's sum is split inside the group (split-K).

   `tile` holds 16-byte units: x as [pixel][unit], and from `w_start` packed weights as [filter][unit] or others
   as [k][unit of filters]. At the end the sums pass through it, a strip of fragments at a time.
   Where each fragment of weights is used only once, it is loaded `direct` from memory, together with the iteration's x:
   such an iteration has too little arithmetic to hide a load behind. #}
% import "common/macros.glsl" as m
% import "common/conv.glsl" as conv with context
% import "common/tiles.glsl" as tiles with context
% import "common/words.glsl" as words with context
% include "common/prelude.glsl"
% set per_unit = 4 * U
% set w_units = units if packed else BN // per_unit
% set w_count = BN if packed else units * per_unit
% set w_rows = [] if direct else range(0, w_count, group // w_units)
{{ m.define_fragments(factors, type | scalar, FM, FN, FK) }}
{{ conv.define_producer() }}
{{ words.define_unpacking() if coding }}

{% macro fetch(iteration) %}
{{ tiles.fetch_x(iteration) }}
% for h in range(U) if coding
{{ words.fetch_blocks("next_w%d" % h, w_rows | length, "(%s) * %d + w_row" % (iteration, w_count), "tile_column * %d + w_unit * %d + %d" % (BN // 4, U, h)) }}
% endfor
% for r in w_rows if not coding
% if packed
next_w{{ r }} = w_data[w_at{{ r }} + min(({{ iteration }}) * {{ units }} + w_unit, zero_unit)];
% else
% for h in range(U)
{{ tiles.fetch_tensor_w("next_w%d_%d" % (r, h), "(%s) * %d + w_row + %d" % (iteration, w_count, r),
    "tile_column * %d + w_unit * %d + %d" % (BN // 4, U, h)) }}
% endfor
% endif
% endfor
{% endmacro %}

void work(int item) {
    {{ tiles.enter() }}
    int w_unit = thread % {{ w_units }}, w_row = thread / {{ w_units }}{{ " * %d" % w_rows | length if coding }};
    % for h in range(U) if coding
    {{ words.declare_blocks("next_w%d" % h, w_rows | length) }}
    % endfor
    % for r in w_rows if not coding
    % if packed
    int w_at{{ r }} = w_base{{ m.steps("w", "g", group_axes) }} + min(tile_column * {{ BN }} + w_row + {{ r }}, y_last) * w_pitch;
    uvec4 next_w{{ r }};
    % else
    w_WORDS {{ names("next_w%d_" % r, range(U)) | join(", ") }};
    % endif
    % endfor
    int subgroup_id = int(gl_SubgroupID), wn = subgroup_id % {{ WN }}, wm = subgroup_id / {{ WN }} % {{ WM }}, wk = subgroup_id / {{ WN * WM }};
    % for j in range(RN) if direct
    int w_at{{ j }} = w_base{{ m.steps("w", "g", group_axes) }}
        + min(tile_column * {{ BN }} + (wn * {{ RN }} + {{ j }}) * {{ FN }}, y_last & {{ -FN }}) * w_pitch;
    % endfor
    % for i in range(RM)
    % for j in range(RN)
    C sum{{ i }}_{{ j }} = C({{ type | scalar }}(0));
    % endfor
    % endfor

    % if not direct
    {{ fetch("first") }}
    % endif
    for (int iteration = first; {{ "iteration < stop" if not split }}; iteration++) {
        % if direct
        {{ fetch("iteration") }}
        int first_unit = min(iteration * {{ units }} + wk * {{ units // WK }}, zero_unit);
        % for k in range(RK)
        % for j in range(RN)
        B w{{ j }}_{{ k }};
        coopMatLoad(w{{ j }}_{{ k }}, w_data, uint(w_at{{ j }} + first_unit + {{ k * FK // per_unit }}), uint(w_pitch), COLUMNS);
        % endfor
        % endfor
        % endif
        % for r in tiles.x_rows
        {% if group // units > BM %}if (x_row < {{ BM }}) {% endif %}tile[(x_row + {{ r }}) * {{ x_pitch }} + x_unit] =
            {{ tiles.x_factors(r, factors) }};
        % endfor
        % for r in w_rows
        {% if group // w_units > w_count %}if (w_row < {{ w_count }}) {% endif %}tile[{{ w_start }} + (w_row + {{ loop.index0 if coding else r }}) * {{ w_tile_pitch }} + w_unit] =
            % if packed
            next_w{{ r }};
            % elif coding
            % set i = loop.index0
            uvec4({% for h in range(U) %}{{ ", " if h }}to_{{ factors }}({{ words.fetched_block("next_w%d" % h, w_rows | length, "w_row", i) }}){% endfor %});
            % else
            uvec4({% for h in range(U) %}{{ ", " if h }}to_{{ factors }}(w_decode(next_w{{ r }}_{{ h }})){% endfor %});
            % endif
        % endfor
        barrier();
        % if not direct
        if (iteration + 1 < stop) {  // without this branch, compilers move the loads down to the next iteration's start
            {{ fetch("iteration + 1") }}
        }
        % endif
        % for k in range(RK)
        {
            int k_index = (wk * {{ RK }} + {{ k }}) * {{ FK }};
            % for j in range(RN) if not direct
            B w{{ j }}_{{ k }};
            % if packed
            coopMatLoad(w{{ j }}_{{ k }}, tile, uint({{ w_start }} + (wn * {{ RN }} + {{ j }}) * {{ FN * w_tile_pitch }}
                + (wk * {{ RK }} + {{ k }}) * {{ FK // per_unit }}), {{ w_tile_pitch }}u, COLUMNS);
            % else
            coopMatLoad(w{{ j }}_{{ k }}, tile, uint({{ w_start }} + k_index * {{ w_tile_pitch }}
                + (wn * {{ RN }} + {{ j }}) * {{ FN // per_unit }}), {{ w_tile_pitch }}u, ROWS);
            % endif
            % endfor
            % for i in range(RM)
            A x{{ i }};
            coopMatLoad(x{{ i }}, tile, uint((wm * {{ RM }} + {{ i }}) * {{ FM * x_pitch }}
                + (wk * {{ RK }} + {{ k }}) * {{ FK // per_unit }}), {{ x_pitch }}u, ROWS);
            % for j in range(RN)
            sum{{ i }}_{{ j }} = coopMatMulAdd(x{{ i }}, w{{ j }}_{{ k }}, sum{{ i }}_{{ j }});
            % endfor
            % endfor
        }
        % endfor
        barrier();
        % if split
        if (iteration + 1 == stop) break;  // with the test here, AMD's compiler moves fewer registers about
        % endif
    }

    % set columns, own = BN // 4 // width, RN * FN // 4
    % for i in range(RM)
    % if i
    barrier();
    % endif
    % for j in range(RN)
    coopMatStore(sum{{ i }}_{{ j }}, tile, uint(subgroup_id * {{ FM * sum_pitch }} + {{ j * FN // 4 }}), {{ sum_pitch }}u, ROWS);
    % endfor
    barrier();
    for (int index = thread; index < {{ WM * FM * columns }}; index += {{ group }}) {
        int column = index % {{ columns }}, line = index / {{ columns }}, t = column * {{ width }};
        int at = ((line / {{ FM }} * {{ WN }} + t / {{ own }}) * {{ FM }} + line % {{ FM }}) * {{ sum_pitch }} + t % {{ own }};
        {% call(h) tiles.store("line / %d * %d + %d + line %% %d" % (FM, RM * FM, i * FM, FM), "column") %}
            {%- for k in range(WK) %}{{ " + " if k }}from_{{ "int32" if type == "ivec4" else "float32" }}(tile[at + {{ h + k * WM * WN * FM * sum_pitch }}]){% endfor %}
        {%- endcall %}
    }
    % endfor
    {{ tiles.add_parts() }}
}
