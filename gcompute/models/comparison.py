"""Compares a model's layers with ONNX Runtime's."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from gcompute import reference
from gcompute.core import UnsupportedError
from gcompute.core.errors import require
from gcompute.models.model import Model
from gcompute.onnx.fallback import as_declared, plain_session

TOLERANCES = {"float32": 1e-3, "float16": 5e-2, "bfloat16": 3e-1}  # rounding builds up from layer to layer


class Departure(NamedTuple):
    name: str
    operators: str
    error: float


def _with_outputs(model: Model, names: Iterable[str]) -> onnx.ModelProto:
    light, weights, _ = model.loaded
    proto = onnx.ModelProto()
    proto.CopyFrom(light)
    graph, fed = proto.graph, [value for value in light.graph.input if value.name not in weights]
    for name in ("input", "initializer", "value_info"):
        graph.ClearField(name)
    graph.input.extend(fed)
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in model.outputs)
    proto.ir_version = max(proto.ir_version, 4)  # the first whose initializers need not be inputs
    return proto


def first_departure(
    model: Model, path: str | os.PathLike[str], inputs: Mapping[str, np.ndarray]
) -> tuple[Departure | None, float]:
    """The first layer whose value is too far from ONNX Runtime's, if there is one; and how far that is."""
    require("onnxruntime", "onnxruntime")
    operators = {layer.name: layer.operators for layer in model.compute(inputs).layers}
    names = [name for name in model.values if name in operators or name in model.outputs]
    plan = model.compute(inputs, names)
    tolerance = (
        max((TOLERANCES.get(tensor.dtype.name, 0) for tensor in plan.tensors.values()), default=0)
        or TOLERANCES["float32"]
    )

    try:
        expected = plain_session(_with_outputs(model, names)).run(
            names, {name: np.array(inputs[name], spec.dtype, order="C") for name, spec in model.inputs.items()}
        )
    except Exception as error:  # its exceptions share no narrower base
        raise UnsupportedError(
            f"ONNX Runtime cannot run {path}, so there is nothing to check against: {error}"
        ) from error
    declared = map(as_declared, expected, map(model.network.dtypes.get, names))
    errors = (
        Departure(name, operators.get(name, ""), reference.error(plan.read(name), value))
        for name, value in zip(names, declared, strict=False)
    )
    return next((departure for departure in errors if departure.error > tolerance), None), tolerance
