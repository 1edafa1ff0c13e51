"""What every kind of op has."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, ClassVar, Self, dataclass_transform

from gcompute.core import Expr, Result, Shape, Storage, View
from gcompute.core import expressions as ex
from gcompute.core.dtypes import name_of
from gcompute.core.geometry import ceil_div, round_up


def identity(combine: str, integer: bool) -> float:
    """The value that leaves a sum, product, maximum or minimum unchanged."""
    if integer:
        return {"add": 0, "mul": 1, "max": -(2**31), "min": 2**31 - 1}[combine]
    return {"add": 0.0, "mul": 1.0, "max": -math.inf, "min": math.inf}[combine]


@dataclass_transform(frozen_default=True, eq_default=False, kw_only_default=True, field_specifiers=(field,))
class _Record:
    """Every subclass is a frozen dataclass that takes keywords, and equals only itself."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, kw_only=True)(cls)


class Op(_Record):
    INPUTS: ClassVar[tuple[str, ...]] = ()  # the fields, besides `epilogue`, that hold what it reads
    SLICED: ClassVar[tuple[str, ...]] = ()  # those whose axes match out's one to one, so that `part` slices them alike
    SETTINGS: ClassVar[tuple[str, ...]] = ()  # the fields that, with the shapes and dtypes, make its `signature`
    INNER_AXES: ClassVar[int] = 1  # the number of last axes that the kernel treats specially, which are never merged
    PRIORITY: ClassVar[int] = 0  # the highest is a function's or a stage's main op, whose variant is reported

    out: View
    epilogue: Expr
    label: tuple[str, ...] = ()  # the graph values that it computes; fusion joins them

    def replace(self, **changes: Any) -> Self:
        """`dataclasses.replace`, at a fifth of the cost."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    @property
    def outer(self) -> int:
        """The number of leading axes."""
        return len(self.out.shape) - 1

    @property
    def inputs(self) -> dict[str, Expr]:
        return {name: value for name in self.INPUTS if (value := getattr(self, name)) is not None}

    @property
    def reads(self) -> list[View]:
        """The operands in memory. One that two expressions use is listed, and bound, twice."""
        roots = (*self.inputs.values(), self.epilogue)
        return [view for root in roots for view in ex.views(root) if not view.storage.counting]

    @property
    def writes(self) -> list[View]:
        """Its result, and the flags that note that result's range if it is watched."""
        watch = self.out.storage.watch
        return [self.out, View(watch.flags, (4,), (1,), watch.offset)] if watch else [self.out]

    @property
    def result(self) -> Result:
        """The placeholder for its results in `epilogue`."""
        return ex.result_of(getattr(self, self.INPUTS[0]) if self.INPUTS else self.epilogue)

    @property
    def flops(self) -> int:
        return self.out.size

    @property
    def nbytes(self) -> int:
        """The least memory traffic that could do the work."""
        return sum([view.unbroadcast().size * view.storage.dtype.itemsize for view in (self.out, *self.reads)])

    @property
    def cost(self) -> int:
        """The unit of the limits that keep the GPU's watchdog quiet: operations, plus four for each byte moved."""
        return self.flops + 4 * self.nbytes

    @property
    def iterations(self) -> int:
        """The loop iterations that one output takes, unless a variant splits them among threads."""
        return 0

    @property
    def signature(self) -> str:
        """The key that tuning results are filed under: all that decides which variant is fastest."""
        operands = [(view.shape, name_of(view.dtype), view.is_constant) for view in (self.out, *self.reads)]
        settings = [getattr(self, name) for name in self.SETTINGS]
        return f"{type(self).__name__} {settings} {operands}"

    def map_views(self, change: Callable[[View], View]) -> Self:
        inputs = {name: ex.map_views(value, change) for name, value in self.inputs.items()}
        return self.replace(out=change(self.out), epilogue=ex.map_views(self.epilogue, change), **inputs)

    def relocated(self, change: Callable[[View], View]) -> Self:
        """Like `map_views`, but it also changes the operands whose axes are unrelated to the result's."""
        return self.map_views(change)

    def on_storages(self, moved: Mapping[Storage, Storage]) -> Self:
        """With some storages swapped for others of the same layout."""
        return self.relocated(lambda view: view.on(moved[view.storage]) if view.storage in moved else view)

    def reading(self, old: View, new: View) -> Self:
        """With one operand swapped for another of its shape."""
        return self.map_views(lambda view: new if view == old else view)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        return self.replace(
            epilogue=change(self.epilogue), **{name: change(value) for name, value in self.inputs.items()}
        )

    def simplified(self) -> Op:
        """The same work on as few axes as possible, which means cheaper indexing and fewer distinct shaders."""
        return self._merged([True] * (self.out.rank - self.INNER_AXES) + [False] * self.INNER_AXES)[0]

    def _merged(self, plain: Sequence[bool]) -> tuple[Self, Shape]:
        """With `plain` axes folded into their neighbours where every view allows it; and the axes that are left."""
        roots = (self.out, *self.inputs.values(), self.epilogue)
        originals = list(dict.fromkeys([view for root in roots for view in ex.views(root)]))
        layouts, left = _merged_layouts(tuple([view[1:3] for view in originals]), tuple(plain))
        if len(left) == len(plain):
            return self, left
        merged = {view: View(view.storage, *new, view.offset) for view, new in zip(originals, layouts, strict=True)}
        return self.map_views(merged.__getitem__), left

    def part(self, axis: int, start: int, stop: int) -> Self:
        """The op of outputs start to stop along a leading axis, or along the last if that is -1."""
        return self._sliced(("out", "epilogue", *self.SLICED), axis, start, stop)

    def _sliced(self, fields: Sequence[str], axis: int, start: int, stop: int) -> Self:
        cut = partial(View.slice, axis=axis, start=start, stop=stop)
        return self.replace(**{name: ex.map_views(getattr(self, name), cut) for name in fields})

    def _split_alignment(self, axis: int) -> int:
        """Along a leading axis any split will do, but one at a multiple of four leaves kernels' tiles whole."""
        return 4 if axis == -1 or self.out.shape[axis] > 8 else 1

    def halves(self, axis: int) -> list[Self] | None:
        """Two independent ops, if the axis can be split on a texel's edge."""
        n = self.out.shape[axis]
        middle = round_up(ceil_div(n, 2), self._split_alignment(axis))
        return [self.part(axis, 0, middle), self.part(axis, middle, n)] if middle < n else None

    def sequential_parts(self) -> Sequence[Op] | None:
        """Smaller ops that make the same outputs one after another, if there are such."""
        return None


Layout = tuple[Shape, Shape]  # a shape and its strides


@lru_cache(maxsize=1024)
def _merged_layouts(layouts: tuple[Layout, ...], plain: tuple[bool, ...]) -> tuple[tuple[Layout, ...], Shape]:
    """The first layout is the result's."""
    sizes, left = layouts[0][0], list(range(len(plain)))
    for axis in reversed(range(len(plain) - 1)):
        if plain[axis] and (sizes[axis] == 1 or plain[left[axis + 1]]):
            merged = [new for layout in layouts if (new := _with_axes_merged(*layout, axis))]
            if len(merged) == len(layouts):
                layouts = tuple(merged)
                del left[axis]
    return layouts, tuple(left)


def _with_axes_merged(shape: Shape, strides: Shape, axis: int) -> Layout | None:
    (outer, inner), (far, near) = shape[axis : axis + 2], strides[axis : axis + 2]
    if outer > 1 and inner > 1 and far != near * inner:
        return None
    stride = far if inner == 1 else near
    return (*shape[:axis], outer * inner, *shape[axis + 2 :]), (*strides[:axis], stride, *strides[axis + 2 :])


def chained(whole: Op, first: Op, second: Op, combine: str) -> list[Op]:
    """A reduction in two halves: the first writes to scratch, and the second combines that with its own result."""
    carry = View.new(whole.out.shape, ex.computed_in(whole.result))
    epilogue = ex.with_result(whole.epilogue, ex.call(combine, carry, whole.result))
    return [first.replace(out=carry, epilogue=whole.result), second.replace(epilogue=epilogue)]


def main_op(ops: Sequence[Op]) -> Op:
    return ops[0] if len(ops) == 1 else max(ops, key=lambda op: (op.PRIORITY, op.flops))


def values_of(ops: Sequence[Op]) -> tuple[str, ...]:
    """The model's values that the ops compute, in order and once each."""
    return tuple(dict.fromkeys(value for op in ops for value in op.label))


def storages_read(op: Op) -> set[Storage]:
    return {view.storage for view in op.reads}


def live(ops: Sequence[Op], kept: Collection[Storage]) -> list[Op]:
    """The ops that the `kept` storages depend on."""
    needed, found = set(kept), []
    for op in reversed(ops):
        if any(view.storage in needed for view in op.writes):
            needed |= storages_read(op)
            found.append(op)
    return found[::-1]
