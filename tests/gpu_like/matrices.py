"""Rewrites a shader's cooperative matrices as plain GLSL, so that any driver runs it at any GPU's shapes."""

import re

MAKERS = {  # a name, the subgroup's size, and the shapes for 16 and for 8 bits
    "NVIDIA": ("NVIDIA", 32, (16, 16, 16), (16, 16, 32)),
    "AMD": ("AMD Radeon", 64, (16, 16, 16), (16, 16, 16)),
    "Intel Xe2": ("Intel Arc", 16, (8, 16, 16), (8, 16, 32)),
    "Intel Alchemist": ("Intel Arc", 8, (8, 8, 16), (8, 8, 32)),
}
_ELEMENTS = {  # how many a 16-byte unit has, and the i-th of `unit`
    "float16_t": (8, "unpackHalf2x16(unit[i / 2] >> i % 2 * 16).x"),
    "bfloat16_t": (8, "uintBitsToFloat(unit[i / 2] >> i % 2 * 16 << 16)"),
    "int8_t": (16, "bitfieldExtract(int(unit[i / 4]), i % 4 * 8, 8)"),
}
_EXTENSIONS = "cooperative_matrix|memory_scope_semantics|EXT_bfloat16|arithmetic_types_int8"
# A factor only notes where it lies. Of the sums, each invocation holds every SUBGROUP-th texel.
_PLAIN = """
struct A { int start, pitch; bool by_columns; };
#define B A
struct Sums { VECTOR texels[HELD]; };
#define C Sums
#define TEXEL(held) (int(gl_LocalInvocationID.x) % SUBGROUP + (held) * SUBGROUP)

Sums filled(SCALAR value) {
    Sums sums;
    for (int held = 0; held < HELD; held++) sums.texels[held] = VECTOR(value);
    return sums;
}
SCALAR element(uvec4 unit, int i) { return ELEMENT; }
SCALAR element(uvec2 unit, int i) { return element(unit.xyxy, i); }
SCALAR of_a(A f, int line, int i) { return element(tile[f.start + line * f.pitch + i / PER_UNIT], i % PER_UNIT); }
SCALAR of_b(B f, int line, int i) { return element(WEIGHTS[f.start + line * f.pitch + i / PER_UNIT], i % PER_UNIT); }

Sums multiply_add(A a, B b, Sums sums) {
    // One loop, whose length the compiler does not know: unrolled, this would take minutes to compile.
    for (int step = 0; step < HELD * 4 * DEPTH + int(gl_WorkGroupID.z); step++) {
        int k = step % DEPTH, lane = step / DEPTH % 4, held = step / DEPTH / 4;
        int row = TEXEL(held) / (WIDTH / 4), column = TEXEL(held) % (WIDTH / 4) * 4 + lane;
        SCALAR product = of_a(a, row, k) * of_b(b, b.by_columns ? column : k, b.by_columns ? k : column);
        sums.texels[held] += mix(VECTOR(0), VECTOR(product), equal(LANES, ivec4(lane)));
    }
    return sums;
}
void store(Sums sums, uint start, uint pitch) {
    for (int held = 0; held < HELD; held++) {
        int row = TEXEL(held) / (WIDTH / 4), column = TEXEL(held) % (WIDTH / 4);
        RESULTS[int(start) + row * int(pitch) + column] = WORDS(sums.texels[held]);
    }
}
#define gl_CooperativeMatrixLayoutRowMajor false
#define gl_CooperativeMatrixLayoutColumnMajor true
#define coopMatLoad(f, memory, start, pitch, by_columns) f = A(int(start), int(pitch), by_columns)
#define coopMatStore(sums, memory, start, pitch, by_columns) store(sums, start, pitch)
#define coopMatMulAdd multiply_add
"""


def emulated(source, subgroup):
    factor, height, depth = re.search(r"#define A coopmat<(\w+), \w+, (\d+), (\d+)", source).groups()
    scalar, width = re.search(r"#define C coopmat<(\w+), \w+, \d+, (\d+)", source).groups()
    memory = "w_data" if re.search(r"coopMatLoad\(\w+, w_data", source) else "tile"
    results = re.search(r"coopMatStore\(\w+, (\w+)", source)[1]
    per_unit, element = _ELEMENTS[factor]
    per_unit //= 2 if "shared uvec2 tile" in source else 1
    words = {
        **{"SUBGROUP": subgroup, "WIDTH": width, "DEPTH": depth, "HELD": int(height) * int(width) // 4 // subgroup},
        **{"SCALAR": scalar, "VECTOR": "ivec4" if scalar == "int" else "vec4", "WORDS": f"to_{scalar}32"},
        **{"PER_UNIT": per_unit, "ELEMENT": element, "WEIGHTS": memory, "RESULTS": results},
    }
    plain = re.sub(r"\b[A-Z_]+\b", lambda match: str(words.get(match[0], match[0])), _PLAIN)
    source = re.sub(rf"#extension \w*({_EXTENSIONS}) .*\n|#define [AB] coopmat.*\n", "", source)
    source = re.sub(r"#define C coopmat.*", lambda match: plain, source).replace("= C(", "= filled(")
    return source.replace("gl_SubgroupID", f"gl_LocalInvocationID.x / {subgroup}u")
