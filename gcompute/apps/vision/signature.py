"""What a model's file shows of the pictures that it takes, and of what it gives."""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gcompute.ir.layer_graph import Layer
from gcompute.onnx.inputs import Input
from gcompute.onnx.model import Model

LAYOUTS = ("nchw", "nhwc", "chw", "hwc", "nhw", "hw")
CHANNELS = 1, 3
_MOVING = ("Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_UNBATCHING = ("Gather", "Split")  # how torchvision's detectors take their list of pictures
_POOLING = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean")


class Form(NamedTuple):
    """An output's shape, in which 0 is a size that the file leaves open, and the kind of its numbers."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "biu"


def forms_of(outputs: Mapping[str, np.ndarray]) -> dict[str, Form]:
    return {name: Form(array.shape, array.dtype) for name, array in outputs.items()}


def declared_forms(model: Model) -> dict[str, Form]:
    return {
        value.name: Form(
            tuple(max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim),
            model.network.dtypes.get(value.name, np.dtype("float32")),
        )
        for value in model.network.loaded.model.graph.output
    }


def batched_outputs(model: Model) -> set[str]:
    """Those whose first axis is the batch, rather than a count of boxes or steps of a sequence."""
    batches = {spec.shape[0] for spec in model.inputs.values() if spec.shape}
    forms = declared_forms(model)
    has_lists = len(forms) > 1 and any(len(form.shape) == 1 for form in forms.values())
    found = set()
    for value in model.network.loaded.model.graph.output:
        for first in value.type.tensor_type.shape.dim[:1]:
            if (first.dim_value or first.dim_param) in batches or not (first.dim_value or has_lists):
                found.add(value.name)
    return found


def ultralytics(model: Model) -> dict[str, str]:
    """What Ultralytics's exporter has noted in the file; nothing for any other maker's."""
    notes = {entry.key: entry.value for entry in model.network.loaded.model.metadata_props}
    return notes if notes.get("author") == "Ultralytics" else {}


def is_rt_detr(notes: Mapping[str, str]) -> bool:
    return "rtdetr" in (notes.get("head", "") + notes.get("description", "")).lower().replace("-", "")


def class_names(model: Model) -> list[str] | None:
    with suppress(ValueError, SyntaxError, TypeError, LookupError):
        names = ast.literal_eval(ultralytics(model)["names"])
        return [str(names[number]) for number in range(len(names))]
    return None


def trained_size(model: Model) -> tuple[int, int] | None:
    with suppress(ValueError, SyntaxError, TypeError, LookupError):
        height, width = ast.literal_eval(ultralytics(model)["imgsz"])
        return int(height), int(width)
    return None


def fallback_note(model: Model) -> str:
    counts = Counter(node.split()[0] for node in model.on_cpu)
    return f"On the CPU: {', '.join(f'{count} {op}' for op, count in counts.items())}." if counts else ""


def ending(model: Model, output: str) -> str:
    """The last operator that gives an output's values their range."""
    producers, pooled = model.network.producers, False
    layer = producers.get(output)
    while layer and (layer.op in (*_MOVING, *_POOLING, "Resize") or (pooled and layer.op == "Relu")):  # SqueezeNet's
        pooled |= layer.op in _POOLING
        layer = producers.get(layer.inputs[0])
    return layer.op if layer else ""


def picture_input(model: Model) -> tuple[str, Input]:
    """The only input, but for masks such as DETR's, which say which of its pixels count."""
    inputs = model.inputs
    masks = [n for n, spec in inputs.items() if len(spec.shape or ()) == 3 and (spec.dtype.kind in "bi" or "mask" in n)]
    names = [name for name in inputs if name not in masks or len(inputs) == 1]
    if len(names) != 1:
        raise ValueError(f"a picture needs a model with one input; this one has {list(inputs)}")
    return names[0], inputs[names[0]]


def _first_reader(model: Model, past: Sequence[str] = ()) -> Layer | None:
    """The one layer that reads the picture's values, looking past some operators."""
    name = picture_input(model)[0]
    while True:
        readers = [layer for layer in model.network.layers if name in layer.inputs and layer.op != "Shape"]
        if len(readers) != 1 or readers[0].op not in past:
            return readers[0] if len(readers) == 1 else None
        name = readers[0].outputs[0]


def first_filters(model: Model) -> int | None:
    """How many channels the model convolves its input as, if that is the first thing that it does."""
    conv = _first_reader(model, ("Cast", "Identity", "Pad"))
    weights = model.network.weights.get(conv.inputs[1]) if conv and conv.op == "Conv" else None
    if conv is None or weights is None or weights.ndim != 4:
        return None
    return weights.shape[1] * conv.attributes.get("group", 1)


def layout(model: Model) -> str:
    name, spec = picture_input(model)
    shape = spec.shape or ()
    choices: tuple[str, ...] = LAYOUTS
    if first_filters(model):
        return "nchw"
    if len(shape) == 4:
        choices = tuple(layout for layout, n in (("nchw", shape[1]), ("nhwc", shape[3])) if n in CHANNELS)
        choices = choices or (("nchw", "nhwc") if isinstance(shape[1], str) or isinstance(shape[3], str) else ())
    elif len(shape) == 3:
        choices = tuple(layout for layout, n in (("chw", shape[0]), ("hwc", shape[2])) if n in CHANNELS)
        choices = choices or (("nhw",) if isinstance(shape[1], int) else ("chw", "hwc", "nhw"))
    elif spec.shape is not None:
        choices = ()
    if not choices:
        raise ValueError(
            f"input {name!r} has shape {spec.shape}, which does not take a picture unless --layout says how"
        )
    if len(choices) > 1:
        raise ValueError(f"input {name!r} has shape {spec.shape}; say which it is with --layout {' or '.join(choices)}")
    return choices[0]


def pixel_range(model: Model) -> int | None:
    """The value of white, 1 or 255, if the model starts by normalising its pixels itself or its maker is known."""
    if ultralytics(model):
        return 1
    first, weights = _first_reader(model, (*_MOVING, *_UNBATCHING)), model.network.weights
    constants = [weights[name] for name in first.inputs if name in weights] if first else []
    if first is None or len(constants) != 1 or constants[0].size not in CHANNELS:
        return None
    numbers = constants[0].astype(float)
    if first.op in ("Mul", "Div"):
        steps = numbers if first.op == "Mul" else 1 / np.maximum(numbers, 1e-30)
        return 255 if ((steps >= 1 / 256) & (steps <= 1 / 127)).all() else None
    if first.op in ("Sub", "Add"):
        means = numbers if first.op == "Sub" else -numbers
        return next((white for white in (1, 255) if ((means > 0.35 * white) & (means < 0.55 * white)).all()), None)
    return None
