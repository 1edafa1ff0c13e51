{# Reduces `reduction_length` values of `source` for each output texel: down an axis, or `across` the channels.

   `threads` invocations cooperate on an output. They combine their totals through shared memory, after subgroup
   arithmetic if `subgroups`. Where `interleaved`, neighbouring invocations serve neighbouring outputs rather than
   the same one: whichever makes them read neighbouring memory. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

% if threads > 1
// The total over an output's threads. Only the thread of rank 0 gets it.
{{ type }} combine_threads({{ type }} total, int thread, int rank) {
    % if subgroups
    % if type == "vec4" and combine in ("max", "min")
    total = mix(subgroup{{ combine | capitalize }}(total), NAN, bvec4(subgroupMax(uvec4(is_nan(total)))));
    % else
    total = subgroup{{ combine | capitalize }}(total);
    % endif
    if (subgroupElect()) partial[gl_SubgroupID] = total;
    memoryBarrierShared();
    barrier();
    total = partial[0];
    for (uint other = 1u; other < gl_NumSubgroups; other++) total = op_{{ combine }}(total, partial[other]);
    % else
    % for level in range(threads.bit_length() - 1)
    % set reach = threads // 2 ** (level + 1)
    if (rank >= {{ reach }} && rank < {{ 2 * reach }}) partial[thread] = total;
    memoryBarrierShared();
    barrier();
    if (rank < {{ reach }}) total = op_{{ combine }}(total, partial[thread + {{ reach * (group // threads if interleaved else 1) }}]);
    % endfor
    % endif
    % if width > 1
    barrier();  // before the next part uses the same memory
    % endif
    return total;
}
% endif

void work(int item) {
    {{ m.cooperate(group, threads, interleaved) }}
    {{ m.unravel("min(wanted, outputs - 1)", "output_size", names("c", range(outer)) + ["t"]) }}

    % for h in range(width)
    {{ type }} total{{ h }} = {{ type }}(identity);
    % endfor
    % if in_runs
    int first = c0 * run, stop = min(first + run, reduction_length);
    % else
    int first = 0, stop = reduction_length;
    % endif
    for (int input_index = first + rank; input_index < stop; input_index += {{ threads }}) {
        {{ type }} value;
        % call(h) m.each_part(source_width)
        % if across
        value = source({{ m.leading("c", outer) }}0, input_index);
        value = mix({{ type }}(identity), value, lessThan(4 * {{ m.index("input_index", source_width) }} + LANES, ivec4(channels)));
        total0 = op_{{ combine }}(total0, value);
        % else
        total{{ h }} = op_{{ combine }}(total{{ h }}, source({{ m.leading("c", outer) }}input_index, t));
        % endif
        % endcall
    }

    % for h in range(width) if threads > 1
    total{{ h }} = combine_threads(total{{ h }}, thread, rank);
    % endfor
    % if across
    total0 = op_{{ combine }}(total0, total0.zwxy);
    total0 = op_{{ combine }}(total0, total0.yxwz);
    % endif
    % call(h) m.each_part(width)
    finish(rank == 0 && wanted < outputs, {{ m.leading("c", outer) }}t, total{{ h }});
    % endcall
}
