{# Combines `terms` values of `source` for each output texel: down an axis, or `across` the channels.

   A `team` of invocations shares an output and takes the terms in turn. Teams meet through shared memory,
   after subgroup arithmetic if `subgroups`. Where `interleaved`, neighbouring invocations serve neighbouring
   outputs rather than one team, whichever makes them read neighbouring memory. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
% set teams = group // team

void work(int item) {
    % if team > 1
    int thread = int(gl_LocalInvocationID.x);
    int member = thread {{ "/ %d" % teams if interleaved else "%% %d" % team }};
    int wanted = item * {{ teams }} + thread {{ "%% %d" % teams if interleaved else "/ %d" % team }};
    % else
    int member = 0, wanted = item;
    % endif
    {{ m.unravel("min(wanted, outputs - 1)", "output_size", names("c", range(outer)) + ["t"]) }}

    {{ type }} total = {{ type }}(identity);
    % if in_runs
    int first = c0 * run, stop = min(first + run, terms);
    % else
    int first = 0, stop = terms;
    % endif
    for (int term = first + member; term < stop; term += {{ team }}) {
        % if across
        {{ type }} value = source({{ m.leading("c", outer) }}0, term);
        value = mix({{ type }}(identity), value, lessThan(4 * term + LANES, ivec4(channels)));
        % else
        {{ type }} value = source({{ m.leading("c", outer) }}term, t);
        % endif
        total = op_{{ combine }}(total, value);
    }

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
    % elif team > 1
    % for level in range(team.bit_length() - 1)
    % set reach = team // 2 ** (level + 1)
    if (member >= {{ reach }} && member < {{ 2 * reach }}) partial[thread] = total;
    memoryBarrierShared();
    barrier();
    if (member < {{ reach }}) total = op_{{ combine }}(total, partial[thread + {{ reach * (teams if interleaved else 1) }}]);
    % endfor
    % endif

    % if across
    total = op_{{ combine }}(total, total.zwxy);
    total = op_{{ combine }}(total, total.yxwz);
    % endif
    finish(member == 0 && wanted < outputs, {{ m.leading("c", outer) }}t, total);
}
