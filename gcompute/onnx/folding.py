"""Evaluates, on the host, the nodes that depend only on constants and shapes."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from gcompute.core.errors import UnsupportedError
from gcompute.core.packing import FLOAT32
from gcompute.core.views import View
from gcompute.onnx.registry import Value, attributes

MEASURING = ("Shape", "Size")  # need only the shape of their input

_GROWING: dict[str, Callable[..., Any]] = {  # the shapes of results that may be far larger than their inputs
    "ConstantOfShape": lambda shape: shape,
    "Expand": lambda x, shape: np.broadcast_shapes(x.shape, shape.tolist()),
    "Range": lambda start, stop, step: [max((stop.item() - start.item()) / (step.item() or 1), 0)],
    "Tile": lambda x, repeats: (*x.shape, *repeats),
}


def can_fold(node: onnx.NodeProto) -> bool:
    random = node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial")
    nested = any(attribute.HasField("g") for attribute in node.attribute)
    return node.domain in ("", "ai.onnx") and not random and not nested


def fold(node: onnx.NodeProto, inputs: list[Value | None], opset: int) -> list[np.ndarray]:
    given, first = attributes(node), inputs[0] if inputs else None
    # The commonest nodes are done here, as loading the evaluator takes longer than planning a small model.
    if node.op_type == "Constant" and "value" in given:
        return [numpy_helper.to_array(given["value"])]
    if node.op_type == "Identity" and isinstance(first, np.ndarray):
        return [first]
    if node.op_type in MEASURING and first is not None:
        shape = np.array(first.shape, np.int64)
        return [shape[given.get("start") : given.get("end")] if node.op_type == "Shape" else np.array(shape.prod())]
    if node.op_type in _GROWING:
        shape = _GROWING[node.op_type](*(np.asarray(value) for value in inputs))
        View.new([math.prod(map(int, shape))], FLOAT32)  # refuses what is too large
    from onnx.reference import ReferenceEvaluator

    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    untyped = onnx.helper.make_empty_tensor_value_info
    graph = onnx.helper.make_graph([node], "fold", list(map(untyped, feeds)), list(map(untyped, node.output)))
    try:
        with warnings.catch_warnings(action="ignore"):
            return [
                np.asarray(result) for result in ReferenceEvaluator(graph, opsets={node.domain: opset}).run(None, feeds)
            ]
    except NotImplementedError as error:
        raise UnsupportedError(f"it cannot be evaluated as a constant ({error})") from error
    except (RuntimeError, IndexError) as error:
        raise ValueError(str(error)) from error
