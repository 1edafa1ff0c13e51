"""How an ONNX operator is declared, and what its translation gets to see."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gcompute.core import dtypes
from gcompute.core.dtypes import FLOAT32, FLOATS, INT32, name_of
from gcompute.core.expressions import Expr
from gcompute.core.geometry import axis_index
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.layer_graph import Layer
from gcompute.ir.layers import wide
from gcompute.ir.layers.wide import Wide

Value = View | Wide | np.ndarray  # on the device, or known on the host
NUMBERS = (*FLOATS, "int32")
EVERYTHING = (*NUMBERS, "int64", "int16", "int8", "uint16", "uint8", "bool")
ANY = None
OLDEST_OPSET, NEWEST_OPSET = 7, 29  # an operator is refused in any version that none of these has


def on_device(array: np.ndarray) -> View | Wide:
    if not dtypes.is_integer(array.dtype):
        return View.lazy(array.shape, FLOAT32, partial(dtypes.convert, array, FLOAT32, "a constant"))
    if wide.fits_int32(array):
        return View.lazy(array.shape, INT32, partial(np.asarray, array))
    return Wide(*map(View.constant, wide.halves(array)))


@dataclass
class Node:
    """One use of an operator, with its inputs' shapes known."""

    graph: Graph
    opset: int
    layer: Layer
    inputs: list[Value | None]
    dtypes: Mapping[str, np.dtype]  # of values, in the file
    constant: Callable[[str, np.ndarray], View | Wide]  # puts a named array on the device

    @property
    def outputs(self) -> int:
        return len(self.layer.outputs)

    @property
    def input_dtype(self) -> str:
        """The first input's, in the file; empty if that is not known."""
        dtype = self.dtypes.get(self.layer.inputs[0])
        return "" if dtype is None else name_of(dtype)

    def value(self, index: int = 0) -> View | Wide | None:
        """An input on the device, with all its bits."""
        value = self.inputs[index] if index < len(self.inputs) else None
        return self.constant(self.layer.inputs[index], value) if isinstance(value, np.ndarray) else value

    def view(self, index: int = 0) -> View:
        view = self.optional(index)
        if view is None:
            raise ValueError(f"input {index} is missing")
        return view

    def optional(self, index: int) -> View | None:
        """An input in 32 bits. An integer that does not fit those is an error, when the model runs."""
        value = self.value(index)
        if isinstance(value, Wide):
            return wide.narrowed(self.graph, value, f"{self.layer} was given an integer that does not fit int32")
        return value

    def term(self, index: int) -> Expr | None:
        """An input for an expression: a lone constant is a plain number, and takes no buffer."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, np.ndarray) and value.size == 1 and wide.fits_int32(value):
            return int(value.item()) if dtypes.is_integer(value.dtype) else float(value.item())
        return self.optional(index)

    def get(self, name: str, default: Any = None, index: int | None = None) -> Any:
        """An attribute, or the static input that later opsets have in its place, as Python numbers."""
        value = self.inputs[index] if index is not None and index < len(self.inputs) else None
        if isinstance(value, np.ndarray):
            return (value if dtypes.is_integer(value.dtype) else value.astype(float)).tolist()
        return self.layer.attributes.get(name, default)

    def axis(self, default: int) -> int:
        return axis_index(self.get("axis", default), len(self.inputs[0].shape))  # type: ignore[union-attr]


Translation = Callable[[Node], Expr | Wide | list[Expr]]


@dataclass(frozen=True)
class Operator:
    translate: Translation
    attributes: dict[str, Collection[Any] | None]  # every one that is understood, with the values that are
    static: tuple[int, ...]  # inputs that must be known when the model is planned
    types: tuple[str, ...]  # of the other inputs
    outputs: int | None  # at most
    note: str
    moves: bool  # it only moves elements, so it can do 64-bit integers half by half


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str,
    free: str = "",
    *,
    static: tuple[int, ...] = (),
    types: tuple[str, ...] = FLOATS,
    outputs: int | None = 1,
    note: str = "",
    moves: bool = False,
    **restricted: Collection[Any],
) -> Callable[[Translation], Translation]:
    """Declare an operator. `free` lists attributes that may have any value."""

    def register(translate: Translation) -> Translation:
        known = {**dict.fromkeys(free.split(), ANY), **restricted}
        OPERATORS[name] = Operator(translate, known, static, types, outputs, note, moves)
        return translate

    return register
