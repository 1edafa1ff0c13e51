"""One run of a shader: its template's constants, its uniform parameters, its operands and its grid."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gcompute.backends.base import ALIGNMENT, Access, DeviceInfo, Shader
from gcompute.core import expressions as ex
from gcompute.core.expressions import Expr, Op, Result
from gcompute.core.geometry import Shape, ceil_div, round_up
from gcompute.core.packing import FLOAT16
from gcompute.core.views import Storage, View
from gcompute.ir.problems import Problem
from gcompute.kernels import templates

Parameter = int | float | tuple[int, ...]


class Operand(NamedTuple):
    binding: int
    access: Access | None  # None for a counter
    dtype: str
    type: str
    mode: str = ""  # how `<name>_at` reads: "texels", "repeated" or "lanes"; empty if there is no such function
    rank: int = 0
    axes: Shape = ()  # the leading axes along which it moves


class Expression(NamedTuple):
    name: str
    type: str
    rank: int
    result: str  # the type of the Result that it takes, if any
    operands: tuple[str, ...]
    lines: tuple[tuple[str, str, str, tuple[str, ...]], ...]  # variable, type, operation, arguments
    value: str


class Range(NamedTuple):
    """The bytes of a storage that are bound."""

    storage: Storage
    offset: int
    nbytes: int
    access: Access


def glsl_type(expr: Expr) -> str:
    return "ivec4" if ex.is_integer(expr) else "vec4"


def prefers_fetch(device: DeviceInfo) -> bool:
    """Mesa's software drivers load from a storage buffer lane by lane, and from a texel buffer all at once."""
    return device.limits.texel_buffers and device.is_software


class Launch:
    """Constants are compiled in; parameters are not, so problems that differ only in size share a shader."""

    def __init__(self, shader: str, problem: Problem | None, device: DeviceInfo, group: int, **constants: Any) -> None:
        self.shader, self.device = shader, device
        self.constants: dict[str, Any] = {"group": group, "lead": 0, "type": "", **constants}
        if problem:
            self.constants |= {"rank": problem.rank, "lead": problem.out.offset % 4}
            self.constants["type"] = glsl_type(problem.result) if problem.sources else ""
        self.parameters: dict[str, Parameter] = {"items": 0}
        self.operands: dict[str, Operand] = {}
        self.expressions: list[Expression] = []
        self.ranges: list[Range] = []
        self.ops: set[str] = set()
        self.extensions: set[str] = set()
        self.groups = (1, 1)

    def bind(self, name: str, view: View, *, write: bool = False, mode: str = "") -> None:
        """Give the shader `<name>_texel(i)` or `<name>_store(i, v)`, with `<name>_base` and `<name>_step<axis>`."""
        access: Access | None = "write" if write else "fetch" if prefers_fetch(self.device) else "read"
        binding, start, itemsize = len(self.ranges), 0, view.dtype.itemsize
        if view.storage.counting:
            access = None
        elif access:
            start, stop = view.span[0] * itemsize // ALIGNMENT * ALIGNMENT, round_up(view.span[1], 4) * itemsize
            self.ranges.append(Range(view.storage, start, stop - start, access))
        unit = 4 if mode in ("", "texels") else 1
        axes = tuple(a for a in range(view.rank - 1) if view.strides[a]) if mode else ()
        self.parameters[f"{name}_base"] = (view.offset - start // itemsize) // unit
        self.parameters |= {
            f"{name}_step{a}": view.strides[a] // unit for a in (axes if mode else range(view.rank - 1))
        }
        if mode == "lanes":
            self.parameters |= {f"{name}_lane": view.strides[-1], f"{name}_last": view.shape[-1] - 1}
        rank = view.rank - 1 if mode else 0
        self.operands[name] = Operand(binding, access, view.dtype.name, glsl_type(view), mode, rank, axes)

    def expression(self, name: str, root: Expr, rank: int, result: str = "") -> None:
        """Give the shader a function `name(c0, ..., t)`. Numbers become parameters."""
        variables: dict[Op | View | Result, str] = dict.fromkeys(Result, "result")

        def refer(expr: Expr) -> str:
            if not isinstance(expr, float | int):
                return variables[expr]
            number = f"number{len(self.parameters)}"
            self.parameters[number] = expr
            return f"{glsl_type(expr)}({number})"

        operands, lines = [], []
        for i, node in enumerate(ex.nodes(root)):
            if isinstance(node, View):
                variables[node] = f"{name}{i}"
                whole = node.is_packed and not self.constants["lead"] and not node.storage.counting
                self.bind(
                    variables[node], node, mode="texels" if whole else "lanes" if node.strides[-1] else "repeated"
                )
                operands.append(variables[node])
            elif isinstance(node, Op):
                variables[node] = f"value{i}"
                self.ops.add(node.name)
                lines.append((variables[node], glsl_type(node), node.name, tuple(map(refer, node.args))))
        self.expressions.append(
            Expression(name, glsl_type(root), rank, result, tuple(operands), tuple(lines), refer(root))
        )

    def finish(self, problem: Problem) -> None:
        """Give the shader `finish(...)`, which applies the problem's tail and stores to its output."""
        self.expression("tail", problem.tail, problem.rank, self.constants["type"])
        self.bind("y", problem.out, write=True)
        self.parameters["y_last"] = self.constants["lead"] + problem.out.shape[-1] - 1
        if problem.out.storage.peak:
            self.bind("peaks", problem.out.storage.peak, write=True)

    def sizes(self, name: str, view: View) -> None:
        self.parameters |= {f"{name}_size{a}": n for a, n in enumerate(view.shape[:-1])}

    def space(self, name: str, sizes: Sequence[int]) -> None:
        """What the `unravel` macro needs to take a flat index apart without dividing."""
        for i, n in enumerate(sizes[1:], 1):
            shift = (n - 1).bit_length()
            self.parameters[f"{name}{i}"] = n, (((1 << shift) - n) << 32) // n + 1, shift, 0

    def grid(self, sizes: Sequence[int], *, item_is_group: bool = False) -> Launch:
        """Call the shader's `work(item)` for each point of a space: in one invocation, or in a whole group."""
        self.space("grid", sizes)
        self.parameters["items"] = items = math.prod(sizes)
        self.constants["item_is_group"] = item_is_group
        count = items if item_is_group else ceil_div(items, self.constants["group"])
        rows = ceil_div(count, self.device.limits.groups)
        self.groups = ceil_div(count, rows), rows
        return self

    def uniforms(self) -> bytes:
        """The parameters in std140 layout. The first word is the number of items."""
        data = b""
        for value in self.parameters.values():
            if isinstance(value, tuple):
                data = data.ljust(round_up(len(data), 16), b"\0") + struct.pack("4I", *value)
            elif isinstance(value, float):
                with np.errstate(over="ignore"):
                    data += np.float32(value).tobytes()
            else:
                data += struct.pack("i", value)
        return data.ljust(round_up(len(data), 16), b"\0")

    def to_shader(self) -> Shader:
        source = templates.render(self.shader, self.context())
        return Shader(source, tuple(bound.access for bound in self.ranges), full_subgroups="matrix" in self.constants)

    def context(self) -> dict[str, Any]:
        """Everything that the shader's source depends on."""
        device, extensions = self.device, set(self.extensions)
        vulkan, dtypes = device.backend == "vulkan", {operand.dtype for operand in self.operands.values()}
        native_half = FLOAT16.name in dtypes and device.limits.half_storage and device.kind == "discrete"
        if native_half:
            extensions.add("GL_EXT_shader_16bit_storage")
        if prefers_fetch(device) and not vulkan:
            extensions.add("GL_EXT_texture_buffer")
        types = {int: "int", float: "float", tuple: "ivec4"}
        return self.constants | {
            "vulkan": vulkan,
            "extensions": sorted(extensions),
            "native_half": native_half,
            "parameters": [(name, types[type(value)]) for name, value in self.parameters.items()],
            "bindings": len(self.ranges),
            "operands": self.operands,
            "dtypes": sorted(dtypes),
            "functions": self.expressions,
            "ops": sorted(self.ops),
            "watched": "peaks" in self.operands,
        }
