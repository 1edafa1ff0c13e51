{# What surrounds a user's kernel. Each tensor gets its shape, and a function to read or to set an element.
   Outside a tensor, reading gives 0 and setting does nothing. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

// What the user's source can call.
% for name, rank in tensors
% set own = "tensor%d" % loop.index0
% set operand, indices = operands[own], names("int c", range(rank))
% set scalar = operand.type | scalar
% set inside
true{% for a in range(rank) %} && uint(c{{ a }}) < uint({{ own }}_size{{ a }}){% endfor %}
% endset
% if rank
#define {{ name }}_shape int[{{ rank }}]({{ names(own ~ "_size", range(rank)) | join(", ") }})
% endif
% if operand.access == "write"
void set_{{ name }}({{ (indices + [scalar ~ " value"]) | join(", ") }}) {
    if ({{ inside | trim }}) {{ own }}_data[{{ own }}_base{{ m.steps(own, "c", operand.axes) }}] = value;
}
% else
{{ scalar }} {{ name }}({{ indices | join(", ") }}) {
    if ({{ inside | trim }}) return {{ own }}_at({{ m.leading("c", rank) }}0).x;
    return {{ scalar }}(0);
}
% endif
% endfor

% for name, kind in numbers
{{ kind }} {{ name }};
% endfor

{{ source.numbered }}

void work(int item) {
    % for name, kind in numbers
    {{ name }} = number{{ loop.index0 }};
    % endfor
    {{ m.unravel("item", "grid", names("point", range(axes))) }}
    compute({{ names("point", range(axes)) | join(", ") }});
}
