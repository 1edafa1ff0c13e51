"""How an ONNX operator is declared, and what its translation gets to see."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcompute.core import dtypes
from gcompute.core import expressions as ex
from gcompute.core.dtypes import FLOATS, INT64, SMALL_FLOATS, SMALL_INTEGERS
from gcompute.core.expressions import Expr
from gcompute.core.geometry import axis_index, common_shape
from gcompute.core.views import View
from gcompute.engine.values import map_views
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import indexing, int64
from gcompute.ir.lowering.int64 import Data, Int64, Operand
from gcompute.ir.nodes import Node

REALS = (*FLOATS, "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*REALS, *INTEGERS)
EVERYTHING = (*NUMBERS, "bool", *SMALL_INTEGERS, *SMALL_FLOATS)
ANY = None
OLDEST_OPSET, NEWEST_OPSET = 7, 29  # an operator is refused in any version that none of these has


@dataclass
class Context:
    """One use of an operator, with its inputs' shapes known."""

    graph: Graph
    node: Node
    inputs: list[Any]  # Values. Only an operator that is `structural` meets one whose size depends on data
    dtypes: Mapping[str, np.dtype]  # of values, in the file
    constant: Callable[[str, np.ndarray], Data]  # puts a named array on the device
    valid: Expr | None = None  # which of its indices count, if some are only padding

    @property
    def opset(self) -> int:
        return self.node.opset

    @property
    def outputs(self) -> int:
        return len(self.node.outputs)

    def wants(self, index: int) -> bool:
        return any(self.node.outputs[index : index + 1])

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def dtype(self, index: int = 0) -> np.dtype:
        """An input's, in the file."""
        value = self.inputs[index]
        if isinstance(value, np.ndarray):
            return value.dtype
        return self.dtypes.get(self.node.inputs[index]) or (ex.computed_in(value) if isinstance(value, View) else INT64)

    def value(self, index: int = 0) -> Data:
        """An input on the device, with all its bits."""
        value = self.input(index)
        if value is None:
            raise ValueError(f"input {index} is missing")
        return self.constant(self.node.inputs[index], value) if isinstance(value, np.ndarray) else value

    def view(self, index: int = 0) -> View:
        """An input in 32 bits. An integer that does not fit those is an error, when the model runs."""
        value = self.value(index)
        if isinstance(value, Int64):
            return int64.narrowed(self.graph, value, f"{self.node} was given an integer that does not fit int32")
        return value

    def optional(self, index: int) -> View | None:
        return None if self.input(index) is None else self.view(index)

    def term(self, index: int) -> Operand:
        """An input for an expression: a lone constant is a plain number, and takes no buffer."""
        value = self.input(index)
        if isinstance(value, np.ndarray) and value.size == 1 and int64.fits_int32(value):
            return int(value.item()) if dtypes.is_integer(value.dtype) else float(value.item())
        return self.value(index)

    def terms(self) -> list[Any]:
        """The inputs, broadcast together. The first is not a number unless another carries the shape."""
        present = [i for i, value in enumerate(self.inputs) if value is not None]
        shape, terms = common_shape(*[self.inputs[i].shape for i in present]), [self.term(i) for i in present]
        if not any(isinstance(term, View | Int64) for term in terms):
            terms[0] = self.value()
        return [map_views(term, lambda view: view.broadcast(shape)) for term in terms]

    def indices(self, index: Data, size: View | int) -> Expr:
        """Indices into an axis, counted from its start. One that is outside it is an error, when the model runs."""
        axis = f"an axis of {size}" if isinstance(size, int) else "its axis"
        return indexing.checked_indices(
            self.graph, index, size, f"{self.node} was given an index outside {axis}", self.valid
        )

    def get(self, name: str, default: Any = None, index: int | None = None) -> Any:
        """An attribute, or the static input that later opsets have in its place, as Python numbers."""
        value = None if index is None else self.input(index)
        if isinstance(value, np.ndarray):
            return (value if dtypes.is_integer(value.dtype) else value.astype(float)).tolist()
        return self.node.attributes.get(name, default)

    def number(self, name: str, default: Any, index: int) -> Any:
        """`get`, for an input of one element and any rank."""
        value = self.get(name, default, index)
        return value if value is None else np.asarray(value).item()

    def axis(self, default: int) -> int:
        return axis_index(self.get("axis", default), len(self.inputs[0].shape))


Translation = Callable[[Context], Any]  # gives an Expr or a Value, or a list with one for each output


@dataclass(frozen=True)
class Operator:
    translate: Translation
    attributes: dict[str, Collection[Any] | None]  # every one that is understood, with the values that are
    static: tuple[int, ...] = ()  # inputs whose values are part of the plan
    types: tuple[str, ...] = REALS  # of the other inputs
    outputs: int | None = 1  # at most
    note: str = ""
    moves: bool = False  # it only moves elements, so it can do 64-bit integers half by half
    pointwise: bool = False  # each result depends on the inputs' elements at its own place
    structural: bool = False  # it passes values on whole, whatever they are
    typed_like: int | None = None  # where ONNX has no schema: the input whose type its result has, or else float32


OPERATORS: dict[str, Operator] = {}


def operator(name: str, free: str = "", **options: Any) -> Callable[[Translation], Translation]:
    """Declare an operator. `free` lists the attributes that may have any value.

    An option is a field of Operator, or else an attribute with the values that it may have.
    """
    traits = {key: options.pop(key) for key in list(options) if key in Operator.__annotations__}

    def register(translate: Translation) -> Translation:
        OPERATORS[name] = Operator(translate, {**dict.fromkeys(free.split(), ANY), **options}, **traits)
        return translate

    return register
