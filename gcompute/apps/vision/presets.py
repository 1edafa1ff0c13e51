"""Tells what a model does from the forms of its outputs."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gcompute.apps.vision import signature as clues
from gcompute.apps.vision.framing import Size
from gcompute.apps.vision.scores import is_scores
from gcompute.apps.vision.signature import Form
from gcompute.core.geometry import ceil_div
from gcompute.onnx.model import Model

TASKS = ("classify", "detect", "segment", "picture", "values")
_STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32)  # of the grids on which YOLO's variants look for boxes
_COARSEST_MASK, _MOST_REGIONS = 8, 256  # anything coarser or deeper is a stack of features

Forms = Mapping[str, Form]


class Head(NamedTuple):
    """How a detector gives its boxes."""

    kind: str  # lists, queries, rows, columns, anchors or unsorted; `boxes.py` reads each
    names: tuple[str, ...]


class Planes(NamedTuple):
    """An output that lies over the picture."""

    name: str
    layout: str
    channels: int


def task_of(model: Model, forms: Forms, size: Size | None = None, labelled: bool = False) -> str:
    """`size` is that of the input, once it is known. Only a segmenter's three channels are `labelled`."""
    if head_of(model, forms, size):
        return "detect"
    if score_outputs(forms):
        return "classify"
    planes = planes_of(model, forms, size)
    if planes is None:
        return "values"
    form, ending = forms[planes.name], clues.ending(model, planes.name)
    if form.is_integer and planes.channels == 1 and (form.dtype != "uint8" or ending == "ArgMax"):
        return "segment"
    if planes.channels in clues.CHANNELS:
        return "segment" if labelled or ending in ("Softmax", "LogSoftmax") else "picture"
    scales = [form.shape[planes.layout.index(axis)] / n for axis, n in zip("wh", size, strict=True)] if size else [1]
    fine = _COARSEST_MASK * max(scales) >= 1 and max(scales) <= 2 * min(scales)
    return "segment" if fine and 1 < planes.channels <= _MOST_REGIONS and ending != "Relu" else "values"


def score_outputs(forms: Forms) -> list[str]:
    return [name for name, form in forms.items() if is_scores(form.shape) and not form.is_integer]


def head_of(model: Model, forms: Forms, size: Size | None, insist: bool = False) -> Head | None:
    """With `insist`, a lone matrix is a detector's even if its length does not show that."""
    if head := _head_of_several(forms):
        return head
    (name, form), notes = next(iter(forms.items())), clues.ultralytics(model)
    if len(form.shape) != 3 or form.is_integer or notes.get("task") in ("obb", "classify"):
        return None
    _, rows, columns = form.shape
    cells = [sum(math.prod(ceil_div(n, s) for n in size) for s in strides) for strides in _STRIDES] if size else []
    if clues.is_rt_detr(notes):
        return Head("rows" if columns == 6 else "unsorted", (name,))
    if columns > 5 and rows in [3 * count for count in cells]:
        return Head("anchors", (name,))
    if rows > 4 and columns in cells:
        return Head("columns", (name,))
    if columns == 6 or notes.get("end2end") == "True" or "'nms': True" in notes.get("args", ""):
        return Head("rows", (name,))
    if (insist or notes) and all(n == 0 or n > 4 for n in (rows, columns)):
        return Head("columns" if notes or rows < columns else "anchors", (name,))
    return None


def _head_of_several(forms: Forms) -> Head | None:
    with_four = [name for name, form in forms.items() if len(form.shape) in (2, 3) and form.shape[-1] == 4]
    if not with_four:
        return None
    boxes = max(with_four[::-1], key=lambda name: "box" in name.lower())  # DETR's logits come first, and may be four
    count = forms[boxes].shape[:-1]
    lists = [name for name, form in forms.items() if form.shape == count]
    if len(lists) == 2:
        scores, classes = sorted(lists, key=lambda name: (forms[name].is_integer, "score" not in name.lower()))
        return Head("lists", (boxes, scores, classes))
    tables = [name for name, form in forms.items() if name != boxes and form.shape[:-1] == count]
    return Head("queries", (boxes, tables[0])) if tables and len(count) == 2 else None


def planes_of(model: Model, forms: Forms, size: Size | None) -> Planes | None:
    """The first output that does."""
    spec = clues.picture_input(model)[1]
    for name, (shape, _) in forms.items():
        layouts = ("nhwc", "nchw") if spec.channels_last else ("nchw", "nhwc")
        if len(shape) == 4:
            layout = max(layouts, key=lambda layout: shape[layout.index("c")] in clues.CHANNELS)
        elif len(shape) == 3:
            layout = "hwc" if shape[2] in clues.CHANNELS else "chw"  # a batch of one reads as one channel
        elif len(shape) == 2 == len(spec.shape or ()):
            layout = "hw"
        else:
            continue
        sizes = {"c": 1, **dict(zip(layout, shape, strict=True))}
        in_proportion = size is None or sizes["w"] * size[1] == sizes["h"] * size[0]  # else it may be a sequence
        if 1 not in (sizes["h"], sizes["w"]) and (len(shape) == 4 or in_proportion):
            return Planes(name, layout, sizes["c"])
    return None
