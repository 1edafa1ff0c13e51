"""One run of a shader: its template's constants, its uniform parameters, its operands and its grid."""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from gcompute.backends.commands import ALIGNMENT, Access, Shader
from gcompute.core import Expr, Result, Shape, Storage, View
from gcompute.core import expressions as ex
from gcompute.core.dtypes import name_of
from gcompute.core.geometry import ceil_div, round_up
from gcompute.core.user_code import Source, UserOp
from gcompute.ir.ops import Op
from gcompute.kernels import templates
from gcompute.kernels.profile import Profile

_TEXEL_FORMATS = {1: "r32ui", 2: "rg32ui", 4: "rgba32ui"}  # by the bytes of an element
_MAX_RESERVING_GROUPS = 128  # enough to fill the largest Mali
_MAX_DISPATCHES = 4096  # in one submit, however little each does
HALF_ARITHMETIC = "GL_EXT_shader_explicit_arithmetic_types_float16"
INTEGER_DOTS = "GL_EXT_integer_dot_product"
SUBGROUP_BROADCAST = "GL_KHR_shader_subgroup_ballot"
_FOR_POINTERS = {"GL_EXT_buffer_reference", "GL_EXT_shader_explicit_arithmetic_types_int64", SUBGROUP_BROADCAST}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)

# How a shader addresses an operand:
#   ""          it works out texel indices itself
#   "texels"    `<name>_at(c0, ..., t)` loads a whole, aligned texel
#   "repeated"  `<name>_at` loads one element, and repeats it in all four lanes
#   "lanes"     `<name>_at` loads four elements one by one, at any stride
#   "words"     it has only the array `<name>_data`, of 32-bit elements
#   "coherent"  it has only the array `<name>_data`, of texels that other groups of the dispatch also use
Mode = Literal["", "texels", "repeated", "lanes", "words", "coherent"]


class Accessor(NamedTuple):
    """How the shader reaches an operand. shaders/common/operands.glsl makes functions of it."""

    binding: int
    access: Access | None  # None for a counter
    dtype: str
    type: str
    mode: Mode
    outer: int
    axes: Shape  # the leading axes that it has a step for
    by_hand: bool  # the shader decodes its float16 subnormals, which the driver would read as zero
    reread: bool  # it is read as well as written
    width: int  # its indices count units of this many texels


class Formula(NamedTuple):
    """An expression, as a function of the shader."""

    name: str
    type: str
    outer: int
    result: str  # the type of the Result that it takes, if any
    operands: tuple[str, ...]
    lines: tuple[tuple[str, str, str, tuple[str, ...]], ...]  # variable, type, operation, arguments
    value: str
    width: int


class Shared(NamedTuple):
    """An array in a group's shared memory. The prelude declares it."""

    name: str
    type: str  # a scalar or a vector, of 32 bits a lane
    length: int

    @property
    def nbytes(self) -> int:
        return 4 * (int(self.type[-1]) if "vec" in self.type else 1) * self.length


class Range(NamedTuple):
    """The bytes of a storage that are bound."""

    storage: Storage
    offset: int
    nbytes: int
    access: Access
    texel: str


def glsl_type(expr: Expr) -> str:
    return "ivec4" if ex.is_integer(expr) else "vec4"


def _aligned_width(view: View, width: int) -> int:
    return width if width > 1 and view.is_aligned(4 * width) else 1


@cache
def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(count))


class Launch:
    """Constants are compiled in; parameters are not, so ops that differ only in size share a shader."""

    def __init__(self, template: str, op: Op | None, profile: Profile, group: int, **constants: Hashable) -> None:
        self.template, self.profile, self.group = template, profile, group
        self.constants: dict[str, Hashable] = constants  # for the kernel's own template; nothing here reads them
        self.outer = op.outer if op else 0
        self.lead = op.out.offset % 4 if op else 0  # the lanes of its first texel that come before the result
        self.type = glsl_type(op.result) if op and op.INPUTS else ""  # of its results, before the epilogue
        self.parameters: dict[str, int | float] = {}
        self.divisors: dict[str, int] = {}
        self.accessors: dict[str, Accessor] = {}
        self.formulas: list[Formula] = []
        self.ranges: list[Range] = []
        self.shared: Sequence[Shared] = ()
        self.calls: set[str] = set()
        self.extensions: set[str] = set()
        self.subgroup_size = 0  # if it needs full subgroups of just that size
        self.watches: dict[str, int] = {}  # the binding of the flags of each value whose range it notes
        self.iterations = 1  # of an invocation's longest loop
        self.op: Op | None = None  # that it computes, or helps to
        self.variant: Any = None  # that made it
        self.width = 1  # the texels in a unit, which is what the shader stores at a time
        self.moves_bits = False  # its 16-bit floats are only moved, so they are neither decoded nor rounded
        self.items, self.item_is_group, self.groups = 0, False, (1, 1)

    def width_for(self, views: Iterable[View], count: int, max_width: int = 4) -> int:
        """How many of a row's `count` texels make a *unit*, so that these operands move 16 bytes at once."""
        if self.lead:
            return 1
        wanted = max([4 // view.dtype.itemsize for view in views if view.is_packed], default=1)
        return math.gcd(min(wanted, max_width), count)

    def bind(
        self,
        name: str,
        view: View,
        *,
        write: bool = False,
        reread: bool = False,
        mode: Mode = "",
        normal: bool = False,
        width: int = 1,
        reading: Access | None = None,
    ) -> None:
        """Give the shader `<name>_texel(i)` or `<name>_store(i, v)`, with `<name>_base` and `<name>_step<axis>`.

        With `write` and `reread` it gets both. With `normal`, the caller knows that no float16 subnormal matters.
        With a `width`, to which the view must be aligned, i counts units and the shader's `part` picks the texel.
        `reading` overrides the device's usual way. By "address", `<name>_texel` takes a `<name>_Pointer` first.
        """
        dtype, binding, offset = name_of(view.dtype), len(self.ranges), view.offset
        dtype = "bits16" if self.moves_bits and view.dtype.itemsize == 2 else dtype
        by_hand = self.profile.flushes_halves and dtype == "float16" and not normal
        access: Access | None = None
        if not view.storage.counting:
            access = "write" if write else reading or ("fetch" if self.profile.fetches else "read")
            sampled = dtype == "float16" and not by_hand and width == 1
            texel_format = "rgba16f" if sampled else _TEXEL_FORMATS[min(view.dtype.itemsize * width, 4)]
            offset -= self._add_range(view, access, texel_format, width)
        axes = self._add_steps(name, view, offset, mode, width)
        self.accessors[name] = Accessor(
            binding, access, dtype, glsl_type(view), mode, view.rank - 1, axes, by_hand, reread, width
        )

    def _add_range(self, view: View, access: Access, texel_format: str, width: int) -> int:
        """Bind the bytes that a view spans, from an aligned start. Returns that start, in elements."""
        (first, stop), itemsize = view.span, view.dtype.itemsize
        start, end = first * itemsize // ALIGNMENT * ALIGNMENT, round_up(stop, 4 * width) * itemsize
        self.ranges.append(Range(view.storage, start, end - start, access, texel_format))
        return start // itemsize

    def _add_steps(self, name: str, view: View, offset: int, mode: Mode, width: int) -> Shape:
        """Pass a view's offset and strides as parameters. Returns the axes that have a step."""
        unit = 4 * width if mode in ("", "texels") else 1  # elements
        # Generated accessors skip broadcast axes. A shader that indexes for itself expects every step.
        axes = tuple([axis for axis, stride in enumerate(view.strides[:-1]) if stride or not mode])
        self.parameters[f"{name}_base"] = offset // unit
        for axis in axes:
            self.parameters[f"{name}_step{axis}"] = view.strides[axis] // unit
        if mode == "lanes":
            self.parameters |= {f"{name}_lane": view.strides[-1], f"{name}_last": view.shape[-1] - 1}
        return axes

    def bind_weights(self, w: View, name: str = "w", width: int = 1) -> None:
        # Where subnormals are flushed, constant weights have been scaled up.
        self.bind(name, w, normal=w.is_constant, width=width)

    def name_group_steps(self, group_axes: Shape) -> None:
        """Packed weights have only the group axes, and then rows that are `w_pitch` apart."""
        *steps, pitch = [self.parameters.pop(f"w_step{axis}") for axis in range(len(group_axes) + 1)]
        self.parameters |= {f"w_step{axis}": step for axis, step in zip(group_axes, steps, strict=True)}
        self.parameters["w_pitch"] = pitch

    def expression(self, name: str, root: Expr, outer: int, result: str = "", width: int = 1) -> None:
        """Give the shader a function `name(c0, ..., t)`, where t counts units of `width`. Numbers become parameters."""
        views = ex.views(root)
        operands = _numbered(name, len(views))
        variables: dict[Expr, str] = {Result.FLOAT: "result", Result.INT: "result"}
        for view, operand in zip(views, operands, strict=True):
            variables[view] = operand
            whole = view.is_packed and not self.lead and not view.storage.counting
            mode: Mode = "texels" if whole else "lanes" if view.strides[-1] else "repeated"
            self.bind(operand, view, mode=mode, width=_aligned_width(view, width) if whole else 1)

        lines = []
        for i, node in enumerate(ex.operations(root)):
            arguments = tuple([variables.get(arg) or self._number(arg) for arg in node.args])
            variables[node] = f"value{i}"
            lines.append((variables[node], "ivec4" if node.is_integer else "vec4", node.name, arguments))
            self.calls.add(node.name)
        value = variables.get(root) or self._number(root)
        self.formulas.append(Formula(name, glsl_type(root), outer, result, operands, tuple(lines), value, width))

    def _number(self, value: Any) -> str:
        name = f"number{len(self.parameters)}"
        self.parameters[name] = value
        return f"vec4({name})" if isinstance(value, float) else f"ivec4({name})"

    def finish(self, op: Op, width: int = 1) -> None:
        """Give the shader `finish(...)`, which applies the op's epilogue and stores to its output.

        With a `width`, it must be called for each `part` of a unit in turn.
        """
        self.width, out = width, op.out
        self.expression("epilogue", op.epilogue, op.outer, self.type, width)
        self.bind("y", out, write=True, reread=bool(self.lead), width=_aligned_width(out, width))
        self.parameters["y_last"] = self.lead + out.shape[-1] - 1
        self.watch("y", out)

    def watch(self, name: str, view: View) -> None:
        """If the view's range is watched, give the shader `note_<name>(value)`."""
        if watch := view.storage.watch:
            self.watches[name] = len(self.ranges)
            self.ranges.append(Range(watch.flags, 4 * watch.offset, 16, "write", ""))
            self.parameters |= {f"{name}_lowest": watch.low, f"{name}_highest": watch.high}

    def sizes(self, name: str, view: View) -> None:
        self.parameters.update(zip(_numbered(f"{name}_size", view.rank - 1), view.shape, strict=False))

    def space(self, name: str, sizes: Sequence[int]) -> None:
        """What the `unravel` macro needs to take a flat index apart without dividing."""
        self.divisors.update(zip(_numbered(name, len(sizes))[1:], sizes[1:], strict=True))

    def grid(self, sizes: Sequence[int], *, item_is_group: bool = False) -> Launch:
        """Call the shader's `work(item)` for each point of a space: in one invocation, or in a whole group."""
        self.space("grid", sizes)
        self.items, self.item_is_group = math.prod(sizes), item_is_group
        count = self.items if item_is_group else ceil_div(self.items, self.group)
        count = min(count, _MAX_RESERVING_GROUPS) if self._groups_repeat else count
        rows = ceil_div(count, self.profile.limits.groups)
        self.groups = ceil_div(count, rows), rows
        return self

    def cooperative_grid(self, outputs: int, threads: int) -> Launch:
        """`threads` invocations share each output. The shader's `cooperate` macro tells each which one it has."""
        items = outputs if threads == 1 else ceil_div(outputs, self.group // threads)
        return self.grid([items], item_is_group=threads > 1)

    @property
    def _groups_repeat(self) -> bool:
        """Whether a few groups take the items in turn, since the driver may reserve shared memory for every one."""
        return self.item_is_group and bool(self.shared) and not self.profile.true_shared_memory

    @property
    def share(self) -> float:
        """Its share of the work that one submit may hold."""
        return max((self.op.cost if self.op else 0) / self.profile.max_submit_cost, 1 / _MAX_DISPATCHES)

    def _codes(self) -> str:
        return "".join(["f" if isinstance(value, float) else "i" for value in self.parameters.values()])

    def uniforms(self, idle: bool = False) -> bytes:
        """The divisors, the number of items and the parameters, in std140 layout. An `idle` run has no items."""
        values = [
            value if -_LARGEST_FLOAT <= value <= _LARGEST_FLOAT else value * math.inf
            for value in self.parameters.values()
        ]
        data = b"".join(map(_divisor, self.divisors.values()))
        data += struct.pack(f"i{self._codes()}", 0 if idle else self.items, *values)
        return data.ljust(round_up(len(data), 16), b"\0")

    def key(self) -> Hashable:
        """Equal for launches of one device that have the same shader."""
        return (
            (self.template, self.profile, self.group, self.outer, self.lead, self.type, self.item_is_group),
            (tuple(self.constants.items()), tuple(self.parameters), self._codes(), tuple(self.divisors)),
            (tuple(self.accessors.items()), tuple(self.formulas), tuple(self.shared)),
            (frozenset(self.calls), frozenset(self.extensions), self.subgroup_size, tuple(self.watches), self.width),
        )

    @property
    def _user_ops(self) -> list[UserOp]:
        return sorted(name for name in self.calls if isinstance(name, UserOp))

    @property
    def user_sources(self) -> list[Source]:
        kernels = [value for value in self.constants.values() if isinstance(value, Source)]
        return [*kernels, *(name.definition.source for name in self._user_ops)]

    def to_shader(self) -> Shader:
        source = templates.render(self.template, self._context())
        return Shader(source, tuple(bound.access for bound in self.ranges), self.subgroup_size)

    def _context(self) -> dict[str, Any]:
        profile, extensions = self.profile, set(self.extensions)
        dtypes = {accessor.dtype for accessor in self.accessors.values()}
        dtypes |= {op.removeprefix("round_") for op in self.calls & {"round_float16", "round_bfloat16"}}
        native_half = profile.native_half and "float16" in dtypes
        if native_half:
            extensions |= {HALF_ARITHMETIC, "GL_EXT_spirv_intrinsics"}
        if profile.limits.special_values:
            extensions.add("GL_EXT_spirv_intrinsics")
        if profile.vector_loads or any(bound.access == "address" for bound in self.ranges):
            extensions |= _FOR_POINTERS
        if profile.fetches and not profile.vulkan:
            extensions.add("GL_EXT_texture_buffer")
        types = ({"f": "float", "i": "int"}[code] for code in self._codes())
        return {
            **self.constants,
            **{name: getattr(self, name) for name in ("group", "outer", "lead", "type", "item_is_group")},
            "watches": self.watches,
            "groups_repeat": self._groups_repeat,
            "width": self.width,
            "half_subnormals": profile.limits.half_subnormals,
            "special_values": profile.limits.special_values,
            "vulkan": profile.vulkan,
            "hides_uniforms": profile.vulkan and (profile.on_cpu or profile.limits.pointers),
            "vector_loads": profile.vector_loads,
            "extensions": sorted(extensions),
            "native_half": native_half,
            "flushes_halves": profile.flushes_halves,
            "divisors": list(self.divisors),
            "parameters": list(zip(self.parameters, types, strict=True)),
            "bindings": len(self.ranges),
            "operands": self.accessors,
            "dtypes": sorted(dtypes),
            "functions": self.formulas,
            "shared": list(self.shared),
            "ops": sorted(self.calls),
            "user_ops": [(name, name.definition, "ivec4" if name.is_integer else "vec4") for name in self._user_ops],
        }


@lru_cache(maxsize=4096)
def _divisor(n: int) -> bytes:
    """n, and the multiplier and shift that divide by it."""
    shift = (n - 1).bit_length()
    return struct.pack("4I", n, (((1 << shift) - n) << 32) // n + 1, shift, 0)
