"""How an ONNX operator is declared, and what its translation gets to see."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from gcompute.core import packing
from gcompute.core.expressions import Expr
from gcompute.core.geometry import axis_index
from gcompute.core.packing import FLOATS
from gcompute.core.views import View
from gcompute.ir.graph import Graph

Value = View | np.ndarray  # on the device, or known on the host
NUMBERS = (*FLOATS, "int32")
EVERYTHING = (*NUMBERS, "int64", "int16", "int8", "uint16", "uint8", "bool")  # integers are held as int32
ANY = None


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: v.decode(errors="replace") if isinstance(v, bytes) else v for name, v in values.items()}


def on_device(value: Value) -> View:
    if isinstance(value, View):
        return value
    dtype = packing.INT32 if packing.is_integer(value.dtype) else packing.FLOAT32
    return View.constant(np.asarray(packing.convert(value, dtype, "a constant"), order="C"))


@dataclass
class Node:
    """One use of an operator, with its inputs' shapes known."""

    graph: Graph
    opset: int
    inputs: list[Value | None]
    attributes: dict[str, Any]
    dtypes: list[str]  # the inputs' types in the file
    outputs: int
    op_type: str
    source: "Node | None"  # what computes its first input

    def view(self, index: int = 0) -> View:
        view = self.optional(index)
        if view is None:
            raise ValueError(f"input {index} is missing")
        return view

    def optional(self, index: int) -> View | None:
        value = self.inputs[index] if index < len(self.inputs) else None
        return None if value is None else on_device(value)

    def term(self, index: int) -> Expr | None:
        """An input for an expression: a lone constant is a plain number, and takes no buffer."""
        view = self.optional(index)
        return view.array().item() if view and view.is_constant and view.size == 1 else view

    def get(self, name: str, default: Any = None, index: int | None = None) -> Any:
        """An attribute, or the static input that later opsets have in its place, as Python numbers."""
        value = self.inputs[index] if index is not None and index < len(self.inputs) else None
        if isinstance(value, np.ndarray):
            return (value if packing.is_integer(value.dtype) else value.astype(float)).tolist()
        return self.attributes.get(name, default)

    def axis(self, default: int) -> int:
        return axis_index(self.get("axis", default), self.view().rank)


Translation = Callable[[Node], Expr | Sequence[Expr]]


@dataclass(frozen=True)
class Operator:
    translate: Translation
    attributes: dict[str, Collection[Any] | None]  # every one that is understood, with the values that are
    static: tuple[int, ...]  # inputs that must be known when the model is planned
    types: tuple[str, ...]  # of the other inputs
    outputs: int | None  # at most
    note: str


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str,
    free: str = "",
    *,
    static: tuple[int, ...] = (),
    types: tuple[str, ...] = FLOATS,
    outputs: int | None = 1,
    note: str = "",
    **restricted: Collection[Any],
) -> Callable[[Translation], Translation]:
    """Declare an operator. `free` lists attributes that may have any value."""

    def register(translate: Translation) -> Translation:
        known = {**dict.fromkeys(free.split(), ANY), **restricted}
        OPERATORS[name] = Operator(translate, known, static, types, outputs, note)
        return translate

    return register
