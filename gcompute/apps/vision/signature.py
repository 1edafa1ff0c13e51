"""What a model's file states about the pictures that it takes and the outputs that it gives."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gcompute.apps.vision.framing import Size
from gcompute.engine.inputs import Input
from gcompute.ir.nodes import Node

if TYPE_CHECKING:
    from gcompute.engine.network import Network

Arrays = dict[str, np.ndarray]
LAYOUTS = ("nchw", "nhwc", "chw", "hwc", "nhw", "hw")
CHANNELS = 1, 3
SELECTING = "Compress", "NonMaxSuppression", "NonZero", "Unique"  # the sizes of their results depend on the data
_MOVING = ("Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_UNBATCHING = ("Gather", "Split")  # how torchvision's detectors take their list of pictures
_POOLING = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean")
TARGET_SIZES = "orig_target_sizes"  # RT-DETR's second input: the width and height that its boxes are scaled to


def _literal(text: str) -> Any:
    """Ultralytics and YOLOv5 write their metadata as Python's literals, or as plain text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text


@dataclass(frozen=True)
class Signature:
    network: Network
    metadata: Mapping[str, Any]
    shapes: Mapping[str, tuple[int, ...]]  # of the outputs; 0 is a size that the file leaves open
    declared: Mapping[str, tuple[int, ...]]  # the same, even once `shapes` are those of a run
    batched: frozenset[str]  # the outputs whose first axis is the batch, rather than a count of boxes or of steps
    has_lists: bool  # whether some outputs may be as long as the data make them
    size: Size | None = None  # of the input picture, if that is known
    channels: int = 3  # of the input picture

    @staticmethod
    def of(network: Network) -> Signature:
        dims = {name: output.shape or () for name, output in network.model.outputs.items()}
        shapes = {name: tuple(n if isinstance(n, int) else 0 for n in dims[name]) for name in dims}
        batches = {1} | {spec.shape[0] for spec in network.inputs.values() if spec.shape}
        has_lists = any(layer.op_type in SELECTING for layer in network.nodes)
        if all(isinstance(n, int) for n in batches):
            has_lists |= len(shapes) > 1 and any(len(shape) == 1 for shape in shapes.values())
        firsts = {name: dims[name][0] for name in dims if dims[name]}
        batched = [
            name for name, n in firsts.items() if (n != "?" and n in batches) or not (shapes[name][0] or has_lists)
        ]
        metadata = {key: _literal(text) for key, text in network.model.metadata.items()}
        return Signature(network, metadata, shapes, shapes, frozenset(batched), has_lists)

    def of_run(self, outputs: Arrays, size: Size | None = None) -> Signature:
        return replace(self, shapes={name: array.shape for name, array in outputs.items()}, size=size)

    @property
    def first(self) -> str:
        return next(iter(self.shapes))

    def is_integer(self, output: str) -> bool:
        return self.network.dtypes.get(output, np.dtype("float32")).kind in "biu"

    def __str__(self) -> str:
        return ", ".join(f"{name} ({', '.join(str(n or '?') for n in shape)})" for name, shape in self.shapes.items())

    @property
    def class_names(self) -> list[str] | None:
        names = self.metadata.get("names")
        if isinstance(names, dict) and set(names) == set(range(len(names))):
            names = [names[number] for number in range(len(names))]
        return list(map(str, names)) if names and isinstance(names, list) else None

    def ending(self, output: str) -> str:
        """The last operator that gives an output's values their range."""
        producers, pooled = self.network.producers, False
        layer = producers.get(output)
        while layer and (layer.op_type in (*_MOVING, *_POOLING, "Resize") or (pooled and layer.op_type == "Relu")):
            pooled |= layer.op_type in _POOLING  # SqueezeNet pools a Relu of its logits
            layer = producers.get(layer.inputs[0])
        if (
            layer
            and layer.op_type == "Add"
            and "MatMul" in [producers[n].op_type for n in layer.inputs if n in producers]
        ):
            return "Gemm"
        return layer.op_type if layer else ""

    @property
    def picture_input(self) -> tuple[str, Input]:
        """The only input, but for DETR's mask of the pixels that count and RT-DETR's sizes."""
        inputs = self.network.inputs
        masks = [n for n, s in inputs.items() if len(s.shape or ()) == 3 and (s.dtype.kind in "bi" or "mask" in n)]
        names = [name for name in inputs if name not in (*masks, TARGET_SIZES) or len(inputs) == 1]
        if len(names) != 1:
            raise ValueError(f"a picture needs a model with one input; this one has {list(inputs)}")
        return names[0], inputs[names[0]]

    def _first_reader(self, past: Sequence[str]) -> Node | None:
        """The one layer that reads the picture's values, looking past some operators."""
        name = self.picture_input[0]
        while True:
            readers = [layer for layer in self.network.nodes if name in layer.inputs and layer.op_type != "Shape"]
            if len(readers) != 1 or readers[0].op_type not in past:
                return readers[0] if len(readers) == 1 else None
            name = readers[0].outputs[0]

    def _first_filters(self) -> int | None:
        """How many channels the model convolves its input as, if that is the first thing that it does."""
        conv = self._first_reader(("Cast", "Identity", "Pad"))
        weights = self.network.weights.get(conv.inputs[1]) if conv and conv.op_type == "Conv" else None
        if conv is None or weights is None or weights.ndim != 4:
            return None
        return weights.shape[1] * conv.attributes.get("group", 1)

    def _layouts(self) -> list[str]:
        """Those that the input's shape allows."""
        shape = self.picture_input[1].shape
        if self._first_filters():
            return ["nchw"]
        if shape is None:
            return list(LAYOUTS)
        coloured = [layout for layout in LAYOUTS if len(layout) == len(shape) and "c" in layout]
        certain = [layout for layout in coloured if shape[layout.index("c")] in CHANNELS]
        if len(shape) == 3:
            return certain or (["nhw"] if isinstance(shape[1], int) else [*coloured, "nhw"])
        return certain or [layout for layout in coloured if isinstance(shape[layout.index("c")], str)]

    def input_axes(self, layout: str | None) -> tuple[str, dict[str, int]]:
        """The picture input's layout, and the size of each of n, c, h and w. 0 stands for any."""
        name, spec = self.picture_input
        about, layouts = f"input {name!r} has shape {spec.shape}", [layout] if layout else self._layouts()
        if not layouts:
            raise ValueError(f"{about}, which does not take a picture unless --layout says how")
        if len(layouts) > 1:
            raise ValueError(f"{about}; say which it is with --layout {' or '.join(layouts)}")
        shape = [n if isinstance(n, int) else 0 for n in spec.shape or layouts[0]]
        if len(shape) != len(layouts[0]):
            raise ValueError(f"{about}, which is not {layout}")
        sizes = {"n": 1, "c": 1, **dict(zip(layouts[0], shape, strict=True))}
        sizes["c"] = sizes["c"] or self._first_filters() or 3
        if sizes["c"] not in CHANNELS:
            raise ValueError(f"{about}, which does not take a picture")
        return layouts[0], sizes

    def own_white(self) -> int | None:
        """The value of a white pixel, 1 or 255, if the model starts by normalising its pixels itself."""
        first, weights = self._first_reader((*_MOVING, *_UNBATCHING)), self.network.weights
        constants = [weights[name] for name in first.inputs if name in weights] if first else []
        if first is None or len(constants) != 1 or constants[0].size not in CHANNELS:
            return None
        numbers = constants[0].astype(float)
        if first.op_type in ("Mul", "Div"):
            steps = numbers if first.op_type == "Mul" else 1 / np.maximum(numbers, 1e-30)
            return 255 if ((steps >= 1 / 256) & (steps <= 1 / 127)).all() else None
        if first.op_type in ("Sub", "Add"):
            means = numbers if first.op_type == "Sub" else -numbers
            return next((white for white in (1, 255) if ((means > 0.35 * white) & (means < 0.55 * white)).all()), None)
        return None
