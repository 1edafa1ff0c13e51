{# Softmax, its logarithm, and layer and RMS normalisation, in one dispatch. A row is read three times: for its
   `centre`, for its `spread`, and to be written. It runs `down` an axis, or `across` the channels, or both.
   `threads` invocations cooperate on it. If that leaves each at most `held` texels, they load those once, all together,
   and keep them. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"
const vec4 LOWEST = vec4(-3.4028235e38);  // not infinity, which a compiler may assume away
% set softmax = "softmax" in kind

{# Combine `value` over the row's threads, and over the lanes if the row runs across them. #}
{% macro all_reduce(value, combine) %}
% if across
{{ value }} = op_{{ combine }}({{ value }}, {{ value }}.zwxy);
{{ value }} = op_{{ combine }}({{ value }}, {{ value }}.yxwz);
% endif
% if threads > 1
partial[thread] = {{ value }};
% for level in range(threads.bit_length() - 1)
% set reach = threads // 2 ** (level + 1)
memoryBarrierShared();
barrier();
if (rank < {{ reach }}) partial[thread] = op_{{ combine }}(partial[thread], partial[thread + {{ reach }}]);
% endfor
memoryBarrierShared();
barrier();
{{ value }} = partial[thread - rank];
barrier();
% endif
{% endmacro %}

{# Declare the coordinates `r` and `t` of a `position` in the row, and which of its lanes are `live`. #}
{% macro locate() %}
% if across and not down
int r = 0, t = position;
% else
{{ m.unravel("position", "position_size", ["r", "t"] if across else ["r"]) }}
% endif
bvec4 live = {{ "lessThanEqual(4 * t + LANES, ivec4(y_last))" if across else "bvec4(true)" }};
{% endmacro %}

{# The caller's statements for each `value` of the row that is this invocation's. #}
{% macro sweep() %}
% for i in range(held)
if (rank + {{ i * threads }} < row_texels) {
    int position = rank + {{ i * threads }};
    {{ locate() }}
    vec4 value = held{{ i }};
    {{ caller() }}
}
% else
for (int position = rank; position < row_texels; position += {{ threads }}) {
    {{ locate() }}
    vec4 value = source({{ m.leading("c", outer - 1) }}r, t);
    {{ caller() }}
}
% endfor
{% endmacro %}

void work(int item) {
    {{ m.cooperate(group, threads) }}
    {{ m.unravel("min(wanted, rows - 1)", "row_size", names("c", range(outer - 1)) + ([] if across else ["t"])) }}
    % for i in range(held)
    vec4 held{{ i }};
    {
        int position = min(rank + {{ i * threads }}, row_texels - 1);
        {{ locate() }}
        held{{ i }} = source({{ m.leading("c", outer - 1) }}r, t);
    }
    % endfor

    vec4 centre = {{ "LOWEST" if softmax else "ZERO" }}, spread = ZERO;
    % if softmax
    {% call sweep() %}centre = op_max(centre, mix(LOWEST, value, live));{% endcall %}
    {{ all_reduce("centre", "max") }}
    centre = op_finite_or(centre, ZERO);
    % elif kind == "layer"
    {% call sweep() %}centre += mix(ZERO, value, live);{% endcall %}
    {{ all_reduce("centre", "add") }}
    centre /= count;
    % endif

    % if kind == "log_softmax"
    // The maxima are counted apart, as their 1 would swamp a sum of tiny terms.
    vec4 ties = ZERO;
    % call sweep()
    vec4 tie = op_is_zero(value - centre);
    ties += mix(ZERO, tie, live);
    spread += mix(ZERO, op_exp(value - centre) * (1.0 - tie), live);
    % endcall
    {{ all_reduce("ties", "add") }}
    % elif softmax
    {% call sweep() %}spread += mix(ZERO, op_exp(value - centre), live);{% endcall %}
    % else
    {% call sweep() %}spread += mix(ZERO, (value - centre) * (value - centre), live);{% endcall %}
    % endif
    {{ all_reduce("spread", "add") }}

    % if kind == "log_softmax"
    spread = op_log1p(ties - 1.0 + spread);
    % else
    spread = 1.0 / {{ "spread" if softmax else "op_sqrt(spread / count + epsilon)" }};
    % endif
    % call sweep()
    value -= centre;
    finish(wanted < rows, {{ m.leading("c", outer - 1) }}r, t,
        {{ "value - spread" if kind == "log_softmax" else "op_exp(value) * spread" if softmax else "value * spread" }});
    % endcall
}
