"""Rewrites GLSL to check each index into a buffer or a shared array, and to find races in shared memory.

Each shared element has a word that gathers, from one barrier to the next, how it was used, and the bits and inverted
bits of its users' numbers. A bit that is in both sets means several users. So the order of the accesses plays no part.
"""

import re

FAULTS = {1: "a stray access", 2: "a race"}
_READ, _WRITE, _ATOMIC = 1, 2, 4
_CHECKS = """
layout(std430, binding = {binding}) buffer Report {{ ivec4 report_; }};
shared uint users_[{elements}];
ivec4 fault_ = ivec4(0);  // stored once, at the end: a store at every access is slow to compile

int within_(int i, int length, int array) {{
    if (uint(i) >= uint(length)) fault_ = ivec4(1, array, i, length);
    return clamp(i, 0, length - 1);
}}
int used_(int i, int length, int array, int first, uint how) {{
    i = within_(i, length, array);
    uint own = how | gl_LocalInvocationID.x << 3 | (~gl_LocalInvocationID.x & 1023u) << 13;
    uint all = atomicOr(users_[first + i], own) | own;
    bool several = (all >> 3 & all >> 13 & 1023u) != 0u, clashing = (all & 2u) != 0u || (all & 5u) == 5u;
    if (several && clashing) fault_ = ivec4(2, array, i, length);
    return i;
}}
void barrier_() {{
    barrier();
    for (uint i = gl_LocalInvocationID.x; i < {elements}u; i += gl_WorkGroupSize.x) users_[i] = 0u;
    barrier();
}}
"""
_MAIN = """
void main() {
    plain_main_();
    if (fault_.x != 0) report_ = fault_;
}
"""


def _indexed(source, name, wrap):
    """With each `name[index]` turned into `name[wrap(index, how it is used)]`. Inner ones go first."""
    for match in reversed(list(re.finditer(rf"(?<!\w){name}\[(?!\])", source))):
        before, end, depth = source[: match.start()], match.end(), 1
        while depth:
            depth += {"[": 1, "]": -1}.get(source[end], 0)
            end += 1
        if not re.search(r"shared \w+ $", before[-20:]):
            written = re.match(r"(\.\w+)?\s*[-+*|&]?=(?!=)", source[end:])
            how = _WRITE if written else _ATOMIC if re.search(r"atomic\w+\($", before[-20:]) else _READ
            source = source[: match.end()] + wrap(source[match.end() : end - 1], how) + source[end - 1 :]
    return source


def checked(source, binding, arrays):
    """The report takes the uniforms' `binding`, and they take the next. The names that it may report join `arrays`."""

    def number_of(name):
        if name not in arrays:
            arrays.append(name)
        return arrays.index(name)

    for name in re.findall(r"(\w+)\[\];", source):
        call = f"within_(int({{}}), {name}.length(), {number_of(name)})"
        source = _indexed(source, name, lambda index, how, call=call: call.format(index))
    elements = 0
    for name, length in re.findall(r"^shared \w+ (\w+)\[(\d+)\];", source, re.MULTILINE):
        call = f"used_(int({{}}), {length}, {number_of(name)}, {elements}, {{}}u)"
        source = _indexed(source, name, call.format)
        elements += int(length)
    if elements:
        source = source.replace("barrier()", "barrier_()").replace("void main() {", "void main() { barrier_();")
    source = source.replace("void main() {", "void plain_main_() {") + _MAIN
    checks = _CHECKS.format(elements=max(elements, 1), binding=binding)
    return source.replace(f"layout(std140, binding = {binding})", f"{checks}layout(std140, binding = {binding + 1})")
