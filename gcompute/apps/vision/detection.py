"""The output layouts of the families of detectors: whether a model's outputs fit each, and how to read it."""

import math
from collections.abc import Callable

import numpy as np

from gcompute.apps.vision.boxes import Candidates, corners_of, kept_boxes
from gcompute.apps.vision.results import Boxes, Outputs
from gcompute.apps.vision.scores import as_probabilities, check_labels
from gcompute.apps.vision.signature import Signature
from gcompute.core.geometry import ceil_div

_STRIDES = (8, 16, 32), (16, 32), (8, 16, 32, 64), (4, 8, 16, 32)  # of the grids on which YOLOs look for boxes


def _floats(outputs: Outputs, name: str) -> np.ndarray:
    return outputs.arrays[name].astype(np.float32, copy=False)


def _best(scores: np.ndarray, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
    """Each row's greatest score, and its class where that is high enough to matter."""
    check_labels(outputs.options.labels, scores.shape[1])
    best, classes = scores.max(1), np.zeros(len(scores), int)
    likely = best > outputs.options.threshold
    classes[likely] = scores[likely].argmax(1)
    return best, classes


def _table_shape(signature: Signature) -> tuple[int, ...]:
    """The rows and columns of the first output, if that is a batch of tables with the boxes in them."""
    shape, has_boxes_apart = signature.shapes[signature.first], fits_detr(signature) or fits_lists(signature)
    return shape[1:] if len(shape) == 3 and not (signature.is_integer(signature.first) or has_boxes_apart) else (0, 0)


def _is_grid(signature: Signature, count: int, anchors: int) -> bool:
    """Whether YOLO could look for so many boxes in the input."""
    if not (signature.size and count):
        return True
    cells = (sum(math.prod(ceil_div(n, stride) for n in signature.size) for stride in each) for each in _STRIDES)
    return any(count == anchors * each for each in cells)


def _prototypes(signature: Signature) -> list[str]:
    """The output whose maps a YOLO segmenter mixes into each box's mask, if there is one."""
    return [name for name, shape in list(signature.shapes.items())[1:2] if len(shape) == 4]


def _mixed(outputs: Outputs, coefficients: np.ndarray) -> Callable[[int], np.ndarray]:
    maps = _floats(outputs, _prototypes(outputs.signature)[0])[0]
    return lambda row: np.tensordot(coefficients[row], maps, 1)


def _extra_columns(signature: Signature, task: str) -> int:
    if task == "pose":
        return math.prod(signature.metadata.get("kpt_shape") or (17, 3))
    if task == "segment":
        return sum(signature.shapes[name][1] for name in _prototypes(signature))
    return int(task == "obb")


def fits_ultralytics(signature: Signature, task: str) -> bool:
    (rows, columns), extra = _table_shape(signature), _extra_columns(signature, task)
    is_raw = rows > 4 + extra and _is_grid(signature, columns, 1)
    return (is_raw or columns == 6 + extra) and (task != "segment" or bool(_prototypes(signature)))


def read_ultralytics(outputs: Outputs, task: str) -> Boxes:
    """After suppression, rows of a box, its score and its class. Before it, columns of a centred box and all scores.

    Either ends with the task's own numbers: a mask's coefficients, keypoints, or an angle.
    """
    signature = outputs.signature
    table, extra, read = _floats(outputs, signature.first)[0], _extra_columns(signature, task), [signature.first]
    if table.shape[1] == 6 + extra:
        found = Candidates(corners_of(table) if task == "obb" else table[:, :4], table[:, 4], table[:, 5])
    else:
        table = table.T
        found = Candidates(corners_of(table), *_best(table[:, 4 : table.shape[1] - extra], outputs), overlapping=True)
    rest = table[:, table.shape[1] - extra :]
    if task == "segment":
        found, read = found._replace(mask=_mixed(outputs, rest)), read + _prototypes(signature)
    elif task == "pose":
        found = found._replace(keypoints=rest.reshape(len(rest), *signature.metadata.get("kpt_shape") or (17, 3)))
    elif task == "obb":
        found = found._replace(angles=rest[:, 0])
    return kept_boxes(found, outputs, read)


def fits_ultralytics_rt_detr(signature: Signature) -> bool:
    columns, names = _table_shape(signature)[1], signature.class_names
    return columns == 6 or (names is not None and columns == 4 + len(names))


def read_ultralytics_rt_detr(outputs: Outputs) -> Boxes:
    """Centred fractions, then a score and a class; or all the scores, in files with no `head` in their metadata."""
    signature = outputs.signature
    table = _floats(outputs, signature.first)[0]
    has_all = table.shape[1] != 6 or (len(signature.class_names or ()) == 2 and not signature.metadata.get("head"))
    scores, classes = _best(table[:, 4:], outputs) if has_all else table[:, 4:].T
    corners = corners_of(table) * np.tile(outputs.framing.size, 2)
    return kept_boxes(Candidates(corners, scores, classes), outputs, [signature.first])


def fits_yolov5(signature: Signature) -> bool:
    rows, columns = _table_shape(signature)
    return columns > 5 + _extra_columns(signature, "segment") and _is_grid(signature, rows, 3)


def read_yolov5(outputs: Outputs) -> Boxes:
    """Rows of a centred box, the score of its being an object, each class's score, and any mask's coefficients."""
    signature = outputs.signature
    table, extra = _floats(outputs, signature.first)[0], _extra_columns(signature, "segment")
    scores, rest = np.split(table[:, 5:], [table.shape[1] - 5 - extra], 1)
    if scores.shape[1] == 1 and outputs.options.preset == "yolov7":  # which does not train a lone class's score
        scores = np.ones_like(scores)
    found = Candidates(corners_of(table), *_best(scores * table[:, 4:5], outputs), overlapping=True)
    return kept_boxes(found._replace(mask=_mixed(outputs, rest) if extra else None), outputs, signature.shapes)


def fits_yolov7(signature: Signature) -> bool:
    weighs = any(layer.op_type in ("Conv", "Gemm", "MatMul", "Softmax") for layer in signature.network.nodes)
    has_seven_classes = weighs and signature.first in signature.batched and not signature.has_lists
    return (signature.shapes[signature.first][1:] == (7,) and not has_seven_classes) or fits_yolov5(signature)


def read_yolov7(outputs: Outputs) -> Boxes:
    """YOLOv5's table; or after suppression, rows of a picture's number, a box, its class and its score."""
    table = _floats(outputs, outputs.signature.first)
    if table.ndim == 3:
        return read_yolov5(outputs)
    table = table[table[:, 0] == 0]  # a larger batch holds copies of the picture
    return kept_boxes(Candidates(table[:, 1:5], table[:, 6], table[:, 5]), outputs, [outputs.signature.first])


def _queries(signature: Signature) -> list[str]:
    """DETR's logits and boxes, in that order."""
    tables = [name for name, shape in signature.shapes.items() if len(shape) == 3 and not signature.is_integer(name)]
    pair = sorted(tables[:2], key=lambda name: ("box" in name.lower(), signature.shapes[name][2] == 4))
    shapes = [signature.shapes[name] for name in pair]
    return pair if len(pair) == 2 and shapes[0][:2] == shapes[1][:2] and shapes[1][2] == 4 else []


def fits_detr(signature: Signature) -> bool:
    return bool(_queries(signature))


def read_detr(outputs: Outputs) -> Boxes:
    """Under a softmax, a query has one class, and the last is "nothing". Under sigmoids it may have several."""
    read, kind = _queries(outputs.signature), outputs.options.scores
    logits, centred = (_floats(outputs, name)[0] for name in read)
    scores, corners = as_probabilities(logits, kind), corners_of(centred) * np.tile(outputs.framing.size, 2)
    if kind == "softmax" or (kind == "raw" and outputs.options.preset == "detr"):
        check_labels(outputs.options.labels, scores.shape[1] - 1, scores.shape[1])
        return kept_boxes(Candidates(corners, scores[:, :-1].max(1), scores[:, :-1].argmax(1)), outputs, read)
    check_labels(outputs.options.labels, scores.shape[1])
    rows, classes = np.divmod(np.argsort(-scores, None, kind="stable")[: len(scores)], scores.shape[1])
    return kept_boxes(Candidates(corners[rows], scores[rows, classes], classes), outputs, read)


def _lists(signature: Signature) -> list[str]:
    """The outputs that list the boxes, their scores and their classes. Only the classes may be integers."""
    for boxes, shape in signature.shapes.items():
        lists = [name for name, other in signature.shapes.items() if other == shape[:-1] and "num" not in name]
        lists = [name for name in lists if "anchor" not in name]  # TensorFlow also gives their indices
        if len(shape) in (2, 3) and shape[-1] == 4 and len(lists) == 2 and not boxes.startswith("raw"):
            lists.sort(key=lambda name: (signature.is_integer(name), "score" not in name.lower()))
            return [boxes, *lists] if signature.is_integer(lists[1]) or "score" in lists[0].lower() else []
    return []


def fits_lists(signature: Signature, batched: bool = False) -> bool:
    names = _lists(signature)
    return bool(names) and (len(signature.shapes[names[0]]) == 3 or not batched)


def _background_note(outputs: Outputs) -> str:
    labels = None if outputs.options.preset == "rt-detr" else outputs.options.labels
    return f"Class 0 is the background, and has the first label, {labels[0]!r}." if labels else ""


def read_torchvision(outputs: Outputs) -> Boxes:
    """After the lists may come a mask of the input for each box, or its keypoints and their scores."""
    read = _lists(outputs.signature)
    boxes, scores, classes = (_floats(outputs, name).ravel() for name in read)
    found = Candidates(boxes.reshape(-1, 4), scores, classes)
    others = {name: _floats(outputs, name) for name in outputs.arrays if name not in read}
    rest, count = list(others.values()), len(found.scores)
    if [array.shape[:2] for array in rest] == [(count, 1)] and rest[0].ndim == 4:
        found, read = found._replace(mask=lambda row: rest[0][row, 0] - 0.5), [*read, *others]
    elif len(rest) == 2 and rest[0].shape == (*rest[1].shape, 3) and len(rest[0]) == count:
        found, read = found._replace(keypoints=np.dstack([rest[0][..., :2], rest[1]])), [*read, *others]
    return kept_boxes(found, outputs, read, _background_note(outputs))


def read_rt_detr(outputs: Outputs) -> Boxes:
    """As transformers exports it, or with the lists that its authors' own export gives."""
    return read_torchvision(outputs) if _lists(outputs.signature) else read_detr(outputs)


def read_tensorflow(outputs: Outputs) -> Boxes:
    """Fractions, with y before x. Each mask spans its box."""
    boxes, scores, classes = (_floats(outputs, name)[0] for name in _lists(outputs.signature))
    named, size = {name.split(":")[0]: _floats(outputs, name) for name in outputs.arrays}, outputs.framing.size
    is_listed = np.arange(len(scores)) < named.get("num_detections", np.array(np.inf)).flat[0]
    found = Candidates(boxes[:, [1, 0, 3, 2]] * np.tile(size, 2), scores * is_listed, classes, masks_span_boxes=True)
    if "detection_masks" in named:
        found = found._replace(mask=lambda row: named["detection_masks"][0, row] - 0.5)
    if "detection_keypoints" in named:
        their_scores = [named[name][0] for name in named if name == "detection_keypoint_scores"]
        found = found._replace(keypoints=np.dstack([named["detection_keypoints"][0, ..., ::-1] * size, *their_scores]))
    return kept_boxes(found, outputs, outputs.arrays, _background_note(outputs))
