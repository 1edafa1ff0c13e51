{# Starts every kernel: the version, parameters, operands, expressions and main(). Launch fills it in. #}
% import "common/macros.glsl" as m
% if vulkan
#version 450
% else
#version 310 es
% endif
% for extension in extensions
#extension {{ extension }} : require
% endfor
precision highp float;
precision highp int;

layout(local_size_x = {{ group }}) in;

// OpenGL numbers uniform blocks apart from buffers; Vulkan numbers them together.
layout(std140, binding = {{ bindings if vulkan else 0 }}) uniform Parameters {
% for name in divisors
    ivec4 {{ name }};
% endfor
    int items;
% for name, type in parameters
    {{ type }} {{ name }};
% endfor
};

% for array in shared
shared {{ array.type }} {{ array.name }}[{{ array.length }}];
% endfor

// Returns index % n and leaves index / n. `by` holds n, and the multiplier and shift that divide by it.
int split_off(inout int index, ivec4 by) {
    uint high, low;
    umulExtended(uint(index), uint(by.y), high, low);
    int quotient = int((high + uint(index)) >> by.z);
    int remainder = index - quotient * by.x;
    index = quotient;
    return remainder;
}

% include "common/ops.glsl"
% include "common/operands.glsl"

% for function in functions
{{ function.type }} {{ function.name }}({{ m.leading("int c", function.outer) }}int t
        {%- if function.result %}, {{ function.result }} result{% endif %}) {
    % for name in function.operands
    % set operand = operands[name]
    {{ operand.type }} {{ name }} = {{ name }}_at({{ m.leading("c", function.outer) }}t);
    % endfor
    % for name, type, op, arguments in function.lines
    {{ type }} {{ name }} = op_{{ op }}({{ arguments | join(", ") }});
    % endfor
    return {{ function.value }};
}
% endfor

% set watched = flags_binding is not none
% if watched
layout(std430, binding = {{ flags_binding }}) restrict buffer flags_buffer { int flags[]; };
uint peak = 0u;  // the bits of the largest finite magnitude that this invocation has stored
% endif

% for function in functions if function.name == "tail"
// Apply the fused expression to a result and store it. The coordinates must be in range even if not `valid`.
void finish(bool valid, {{ m.leading("int c", outer) }}int t{% if function.result %}, {{ function.result }} result{% endif %}) {
    {{ function.type }} value = tail({{ m.leading("c", outer) }}t{{ ", result" if function.result }});
    int at = y_base{{ m.steps("y", "c", range(outer)) }} + t;
    % if watched
    uvec4 size = floatBitsToUint(abs(value));
    size *= uvec4(lessThan(size, uvec4(INFINITY_BITS))) * uvec4(lessThanEqual(4 * t + LANES, ivec4(y_last)));
    peak = max(peak, max(max(size.x, size.y), max(size.z, size.w)));
    % endif
    if (valid) {
        % if lead
        // The result starts inside a texel, whose earlier lanes belong to someone else.
        if (t == 0) value = mix(value, y_texel(at), lessThan(LANES, ivec4({{ lead }})));
        % endif
        y_store(at, value);
    }
}
% endfor

void work(int item);

void main() {
    int item = int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x);
    % if not item_is_group
    item = item * {{ group }} + int(gl_LocalInvocationID.x);
    % endif
    if (item < items) {
        work(item);
        % if watched
        // Every writer stores the same 1, so no atomic is needed.
        int level = peak > floatBitsToUint(highest_peak) ? 3 : peak >= floatBitsToUint(lowest_peak) ? 2 : 1;
        if (peak != 0u && flags[level] == 0) flags[level] = 1;
        % endif
    }
}
