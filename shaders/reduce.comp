{# Combines `terms` values of `source` for each output texel: down an axis, or `across` the channels.

   A `team` of invocations shares an output and takes the terms in turn. Teams meet through shared memory,
   after subgroup arithmetic if `subgroups`. Where `interleaved`, neighbouring invocations serve neighbouring
   outputs rather than one team, whichever makes them read neighbouring memory. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
% set teams = group // team

% if team > 1
// The team's total, for its first member.
{{ type }} meet({{ type }} total, int thread, int member) {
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
    % for level in range(team.bit_length() - 1)
    % set reach = team // 2 ** (level + 1)
    if (member >= {{ reach }} && member < {{ 2 * reach }}) partial[thread] = total;
    memoryBarrierShared();
    barrier();
    if (member < {{ reach }}) total = op_{{ combine }}(total, partial[thread + {{ reach * (teams if interleaved else 1) }}]);
    % endfor
    % endif
    % if width > 1
    barrier();  // before the next part uses the same memory
    % endif
    return total;
}
% endif

void work(int item) {
    % if team > 1
    int thread = int(gl_LocalInvocationID.x);
    int member = thread {{ "/ %d" % teams if interleaved else "%% %d" % team }};
    int wanted = item * {{ teams }} + thread {{ "%% %d" % teams if interleaved else "/ %d" % team }};
    % else
    int member = 0, wanted = item;
    % endif
    {{ m.unravel("min(wanted, outputs - 1)", "output_size", names("c", range(outer)) + ["t"]) }}

    % for h in range(width)
    {{ type }} total{{ h }} = {{ type }}(identity);
    % endfor
    % if in_runs
    int first = c0 * run, stop = min(first + run, terms);
    % else
    int first = 0, stop = terms;
    % endif
    for (int term = first + member; term < stop; term += {{ team }}) {
        {{ type }} value;
        % call(h) m.each_part(source_width)
        % if across
        value = source({{ m.leading("c", outer) }}0, term);
        value = mix({{ type }}(identity), value, lessThan(4 * {{ m.index("term", source_width) }} + LANES, ivec4(channels)));
        total0 = op_{{ combine }}(total0, value);
        % else
        total{{ h }} = op_{{ combine }}(total{{ h }}, source({{ m.leading("c", outer) }}term, t));
        % endif
        % endcall
    }

    % for h in range(width) if team > 1
    total{{ h }} = meet(total{{ h }}, thread, member);
    % endfor
    % if across
    total0 = op_{{ combine }}(total0, total0.zwxy);
    total0 = op_{{ combine }}(total0, total0.yxwz);
    % endif
    % call(h) m.each_part(width)
    finish(member == 0 && wanted < outputs, {{ m.leading("c", outer) }}t, total{{ h }});
    % endcall
}
