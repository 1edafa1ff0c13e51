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

% if native_half
// The execution modes RoundingModeRTE, SignedZeroInfNanPreserve and DenormPreserve, for 16 bits.
% for mode in ([4462, 4461, 4459] if half_subnormals else [4462, 4461])
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [{{ mode + 5 }}], {{ mode }}, 16);
% endfor
% endif
% if special_values
// SignedZeroInfNanPreserve for 32 bits. Without it, Vulkan may assume that no value is infinite or NaN.
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);
% endif

layout(local_size_x = {{ group }}) in;

// OpenGL numbers uniform blocks apart from buffers; Vulkan numbers them together.
layout(std140, binding = {{ bindings if vulkan else 0 }}) uniform Parameters {
% for name, operand in operands.items() if operand.access == "address"
    uint64_t {{ name }}_address, {{ name }}_padding;
% endfor
% for name in divisors
    ivec4 {{ name }};
% endfor
    int items;
% for name, type in parameters
    {{ type }} {{ "given_" if hides_uniforms }}{{ name }};
% endfor
};
% if hides_uniforms
// Given a loop that a uniform bounds, lavapipe may compile the shader anew for every dispatch, and free none of them.
// The grid has one layer, so this adds 0; but the sum is no uniform.
% for name, type in parameters
{{ type }} {{ name }} = given_{{ name }}{{ " + int(gl_WorkGroupID.z)" if type == "int" }};
% endfor
% endif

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

// Which texel of a unit is being worked on. Kernels set it to constants, so a unit's loads merge into one.
int part = 0;
#define LAST_UNIT (y_last >> {{ width.bit_length() + 1 }})

% include "common/ops.glsl"
% include "common/operands.glsl"

% for function in functions
{{ function.type }} {{ function.name }}({{ m.leading("int c", function.outer) }}int t
        {%- if function.result %}, {{ function.result }} result{% endif %}) {
    % for name in function.operands
    % set operand = operands[name]
    {{ operand.type }} {{ name }} = {{ name }}_at({{ m.leading("c", function.outer) }}{{ m.index("t", function.width, operand) }});
    % endfor
    % for name, type, op, arguments in function.lines
    {{ type }} {{ name }} = op_{{ op }}({{ arguments | join(", ") }});
    % endfor
    return {{ function.value }};
}
% endfor

% for name, binding in watches.items()
layout(std430, binding = {{ binding }}) restrict buffer {{ name }}_flags_buffer { int {{ name }}_flags[]; };
uint {{ name }}_peak = 0u;  // the bits of the largest finite magnitude that this invocation has met

void note_{{ name }}(vec4 value) {
    uvec4 size = floatBitsToUint(abs(value));
    size = mix(uvec4(0), size, lessThan(size, uvec4(INFINITY_BITS)));
    {{ name }}_peak = max({{ name }}_peak, max(max(size.x, size.y), max(size.z, size.w)));
}

// Every writer stores the same 1, so no atomic is needed.
void flag_{{ name }}() {
    int level = {{ name }}_peak > floatBitsToUint({{ name }}_highest) ? 3 : {{ name }}_peak >= floatBitsToUint({{ name }}_lowest) ? 2 : 1;
    if ({{ name }}_peak != 0u && {{ name }}_flags[level] == 0) {{ name }}_flags[level] = 1;
}
% endfor

% for function in functions if function.name == "epilogue"
// Apply the epilogue to a result and store it. The coordinates must be in range even if not `valid`.
void finish(bool valid, {{ m.leading("int c", outer) }}int t{% if function.result %}, {{ function.result }} result{% endif %}) {
    {{ function.type }} value = epilogue({{ m.leading("c", outer) }}t{{ ", result" if function.result }});
    int at = y_base{{ m.steps("y", "c", range(outer)) }} + {{ m.index("t", width, operands.y) }};
    % if "y" in watches
    note_y(mix(ZERO, value, lessThanEqual(4 * {{ m.index("t", width) }} + LANES, ivec4(y_last))));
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
    % if vector_loads and not item_is_group
    // lavapipe divides for each lane's gl_LocalInvocationID.
    item = item * {{ group }} + int(gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID);
    % elif not item_is_group
    item = item * {{ group }} + int(gl_LocalInvocationID.x);
    % endif
    % if groups_repeat
    for (; item < items; item += int(gl_NumWorkGroups.x * gl_NumWorkGroups.y)) {
        barrier();  // the last item is done with the shared memory
    % else
    if (item < items) {
    % endif
        work(item);
        % for name in watches
        flag_{{ name }}();
        % endfor
    }
}
