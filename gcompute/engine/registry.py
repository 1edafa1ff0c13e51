"""The operator registry: `operator` declares an ONNX operator, and its function is given a `Context`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcompute.core import INT64, Expr, View, dtypes
from gcompute.core import expressions as ex
from gcompute.core.dtypes import FLOATS, SMALL_FLOATS, SMALL_INTEGERS
from gcompute.core.geometry import axis_index, common_shape
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import indexing, int64
from gcompute.ir.lowering.int64 import Data, Int64, Operand
from gcompute.ir.nodes import Node

REALS = (*FLOATS, "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*REALS, *INTEGERS)
EVERYTHING = (*NUMBERS, "bool", *SMALL_INTEGERS, *SMALL_FLOATS)
OLDEST_OPSET, NEWEST_OPSET = 7, 29  # an operator is refused in any version that none of these has


@dataclass
class Context:
    """One node, while it is traced: its inputs, whose shapes are known, and the graph that it adds its ops to."""

    graph: Graph
    node: Node
    inputs: list[Any]  # each is a values.Value. A dynamic size only reaches an operator that is `structural`
    dtypes: Mapping[str, np.dtype]  # by a value's name, as the model declares them
    constant: Callable[[str, np.ndarray], Data]  # puts a named array on the device
    valid: Expr | None = None  # if its indices are a padded tensor: which of them are not padding

    @property
    def opset(self) -> int:
        return self.node.opset

    def has_input(self, index: int) -> bool:
        return self.input(index) is not None

    def has_output(self, index: int) -> bool:
        return any(self.node.outputs[index : index + 1])

    def input(self, index: int) -> Any:
        """An input as it was traced, such as an array if it is constant. None if the node omits it."""
        return self.inputs[index] if index < len(self.inputs) else None

    def dtype(self, index: int = 0) -> np.dtype:
        """An input's dtype in the model. The device may hold it in another."""
        value = self.inputs[index]
        if isinstance(value, np.ndarray):
            return value.dtype
        return self.dtypes.get(self.node.inputs[index]) or (ex.computed_in(value) if isinstance(value, View) else INT64)

    def value(self, index: int = 0) -> Data:
        """An input on the device: a View, or an Int64 if its integers may not fit 32 bits."""
        value = self.input(index)
        if value is None:
            raise ValueError(f"input {index} is missing")
        return self.constant(self.node.inputs[index], value) if isinstance(value, np.ndarray) else value

    def view(self, index: int = 0) -> View:
        """An input on the device, as one View. An integer that does not fit int32 fails a device assertion."""
        value = self.value(index)
        if isinstance(value, Int64):
            return int64.narrowed(self.graph, value, f"{self.node} was given an integer that does not fit int32")
        return value

    def optional(self, index: int) -> View | None:
        """Like `view`, but None if the node omits the input."""
        return self.view(index) if self.has_input(index) else None

    def operand(self, index: int) -> Operand:
        """Like `value`, but a constant of one element is a Python number, which needs no buffer."""
        value = self.input(index)
        if isinstance(value, np.ndarray) and value.size == 1 and int64.fits_int32(value):
            return int(value.item()) if dtypes.is_integer(value.dtype) else float(value.item())
        return self.value(index)

    def operands(self) -> list[Any]:
        """Every input as an `operand`, broadcast together. At least one is a tensor, to give the result its shape."""
        present = [i for i, value in enumerate(self.inputs) if value is not None]
        shape = common_shape(*[self.inputs[i].shape for i in present])
        operands = [self.operand(i) for i in present]
        if not any(isinstance(x, Data) for x in operands):
            operands[0] = self.value()
        return [x.broadcast(shape) if isinstance(x, Data) else x for x in operands]

    def indices(self, index: Data, size: View | int) -> Expr:
        """Indices into an axis of `size`, made non-negative. One that is out of range fails a device assertion."""
        axis = f"an axis of {size}" if isinstance(size, int) else "its axis"
        message = f"{self.node} was given an index outside {axis}"
        return indexing.checked_indices(self.graph, index, size, message, self.valid)

    def static(self, index: int, default: Any = None) -> Any:
        """One of the operator's `static` inputs, as a Python number or a list of them."""
        value = self.input(index)
        if not isinstance(value, np.ndarray):
            return default
        return (value if dtypes.is_integer(value.dtype) else value.astype(float)).tolist()

    def scalar(self, index: int, default: Any = None) -> Any:
        """A `static` input that has one element, at any rank, as a Python number."""
        value = self.static(index, default)
        return None if value is None else np.asarray(value).item()

    def attr(self, name: str, default: Any = None, *, index: int | None = None) -> Any:
        """An attribute. `index` is the `static` input that takes its place in later opsets, if there is one."""
        value = self.node.attributes.get(name, default)
        return value if index is None else self.static(index, value)

    def axis(self, default: int) -> int:
        """The "axis" attribute, as a non-negative axis of the first input."""
        return axis_index(self.attr("axis", default), len(self.inputs[0].shape))


Translation = Callable[[Context], Any]  # returns an Expr or a Value, or a list with one for each output


@dataclass(frozen=True)
class Operator:
    """How to trace an operator, and which uses of it are supported. docs/operators.md is generated from these."""

    translate: Translation
    attributes: dict[str, Collection[Any] | None]  # the supported ones, each with its supported values; None is any
    static: tuple[int, ...] = ()  # inputs whose values the host needs while tracing, such as Reshape's shape
    types: tuple[str, ...] = REALS  # the dtypes that the other inputs may have
    outputs: int | None = 1  # how many are supported; None is any number
    note: str = ""  # for docs/operators.md
    moves: bool = False  # it only moves elements, so the tracer runs it on each half of an Int64
    pointwise: bool = False  # it is elementwise, so it runs on padded tensors without a rule in engine/dynamic
    structural: bool = False  # it passes values on without reading their elements, as control flow does
    typed_like: int | None = None  # if ONNX has no schema: the input whose dtype the result has (float32 if omitted)


OPERATORS: dict[str, Operator] = {}


def operator(name: str, attributes: str = "", **options: Any) -> Callable[[Translation], Translation]:
    """Register a function as an operator, as in `@operator("Pad", "pads value", static=(1,), mode=("edge", "wrap"))`.

    `attributes` names those that may have any value. An option is a field of Operator, or else an attribute with the
    values that it may have. A node with any other attribute or value is refused.
    """
    fields = {key: options.pop(key) for key in list(options) if key in Operator.__annotations__}
    fields.setdefault("typed_like", 0 if "::" in name else None)  # ONNX cannot infer types outside its own domain

    def register(translate: Translation) -> Translation:
        OPERATORS[name] = Operator(translate, dict.fromkeys(attributes.split()) | options, **fields)
        return translate

    return register
