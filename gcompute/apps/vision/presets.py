"""Each family of models' preprocessing, output layout and defaults, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from PIL.Image import Resampling

from gcompute.apps.vision import detection, maps, scores
from gcompute.apps.vision.framing import Resizing, Size
from gcompute.apps.vision.options import Levels
from gcompute.apps.vision.results import Outputs, Prediction, Values
from gcompute.apps.vision.signature import TARGET_SIZES, Signature

TASKS = ("classify", "detect", "segment", "picture", "values")
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Test = Callable[[Signature], object]


@dataclass(frozen=True)
class Layout:
    """Of a model's outputs."""

    task: str
    fits: Test  # whether they can be read so
    read: Callable[[Outputs], Prediction]


@dataclass(frozen=True)
class Preset:
    layout: Layout
    resizing: Resizing
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    brightest_is_white: bool = False  # rather than 255
    threshold: float = 0.25
    iou: float = 0.5
    scores: str | None = None
    levels: Levels = None
    recognises: Test | None = None  # whether the file's metadata or names show that it is of this family
    is_distinctive: bool = False  # whether to choose it when the outputs fit no other. Not for a single table
    plain: Test | None = None  # whether it may be assumed, for a model of no known family


def _detr_size(source: Size) -> Size:
    scale = min(800 / min(source), 1333 / max(source)) + 1e-9
    shorter, longer = round(scale * min(source)), int(scale * max(source))
    return (shorter, longer) if source[0] < source[1] else (longer, shorter)


def _depth_anything_size(source: Size) -> Size:
    """Whole patches of 14 pixels, and 37 of them along the shorter side."""
    return 14 * round(37 * source[0] / min(source)), 14 * round(37 * source[1] / min(source))


def _modnet_size(source: Size) -> Size:
    scale = 1 if min(source) <= 512 <= max(source) else 512 / min(source) + 1e-9
    return int(scale * source[0]) // 32 * 32, int(scale * source[1]) // 32 * 32


def _ultralytics_task(signature: Signature) -> str | None:
    if signature.metadata.get("author") != "Ultralytics":
        return None
    about = f"{signature.metadata.get('head') or signature.metadata.get('description')}"
    return "rt-detr" if "rtdetr" in about.lower().replace("-", "") else signature.metadata.get("task")


def _is_yolov5(signature: Signature) -> bool:
    """Its forks write the same metadata, so the table must also have the width that YOLOv5 gives it."""
    width, names = signature.shapes[signature.first][2:], signature.class_names
    return bool(signature.metadata.get("stride") and names and width in ((5 + len(names),), (5 + len(names) + 32,)))


def _is_rt_detr(signature: Signature) -> bool:
    return TARGET_SIZES in signature.network.inputs


def _is_tensorflow(signature: Signature) -> bool:
    return {"detection_boxes", "num_detections"} <= {name.split(":")[0] for name in signature.shapes}


_CLASSES = Layout("classify", scores.score_outputs, scores.read_classes)
_MASK = Layout("segment", maps.planes_of, maps.read_mask)
_PICTURE = Layout("picture", lambda s: maps.is_picture(s, 1, 3), maps.read_picture)
_MAP = Layout("picture", lambda s: maps.is_picture(s, 1), partial(maps.read_picture, at_sources_size=True))
_VALUES = Layout("values", lambda _: True, lambda outputs: Values(outputs.arrays))
_OPENCV = Resizing((640, 640), filter=Resampling.BILINEAR, antialias=False)
_LETTERBOX = replace(_OPENCV, letterbox=True)
_BILINEAR = partial(Resizing, filter=Resampling.BILINEAR)
_as_imagenet = partial(Preset, mean=IMAGENET_MEAN, std=IMAGENET_STD)
_YOLOV5 = Layout("detect", detection.fits_yolov5, detection.read_yolov5)
_YOLOV7 = Layout("detect", detection.fits_yolov7, detection.read_yolov7)
_TORCHVISION = Layout("detect", detection.fits_lists, detection.read_torchvision)
_TENSORFLOW = Layout("detect", partial(detection.fits_lists, batched=True), detection.read_tensorflow)
_DETR = Layout("detect", detection.fits_detr, detection.read_detr)
_RT_DETR = Layout("detect", lambda s: _DETR.fits(s) or _TENSORFLOW.fits(s), detection.read_rt_detr)
_ULTRALYTICS_RT_DETR = Layout("detect", detection.fits_ultralytics_rt_detr, detection.read_ultralytics_rt_detr)


def _ultralytics(task: str, layout: Layout | None = None, resizing: Resizing = _LETTERBOX) -> dict[str, Preset]:
    fits, read = partial(detection.fits_ultralytics, task=task), partial(detection.read_ultralytics, task=task)
    layout = layout or Layout("detect", fits, read)
    return {f"ultralytics-{task}": Preset(layout, resizing, recognises=lambda s: _ultralytics_task(s) == task)}


PRESETS = {
    "imagenet": _as_imagenet(_CLASSES, Resizing(crop=0.875), plain=scores.is_classifier),
    "segmenter": _as_imagenet(_MASK, Resizing(), plain=maps.is_mask),
    "map": _as_imagenet(_MAP, Resizing(), plain=lambda s: _MAP.fits(s) and s.channels == 3),
    "picture": Preset(_PICTURE, Resizing(), plain=_PICTURE.fits),
    "values": _as_imagenet(_VALUES, Resizing(), plain=_VALUES.fits),
    **_ultralytics("classify", _CLASSES, _BILINEAR(crop=1)),
    **_ultralytics("detect"),
    **_ultralytics("segment"),
    **_ultralytics("pose"),
    **_ultralytics("obb"),
    **_ultralytics("rt-detr", _ULTRALYTICS_RT_DETR, _OPENCV),
    **_ultralytics("semantic", _MASK),
    **_ultralytics("depth", _MAP, _OPENCV),
    "yolov5": Preset(_YOLOV5, _LETTERBOX, iou=0.45, recognises=_is_yolov5),
    "yolov7": Preset(_YOLOV7, _LETTERBOX, iou=0.45, is_distinctive=True),
    "torchvision": Preset(_TORCHVISION, _BILINEAR(), is_distinctive=True),
    "detr": _as_imagenet(_DETR, _BILINEAR(_detr_size), threshold=0.5, scores="softmax"),
    "rt-detr": Preset(_RT_DETR, _BILINEAR((640, 640)), threshold=0.5, scores="sigmoid", recognises=_is_rt_detr),
    "tensorflow": Preset(_TENSORFLOW, _BILINEAR(), std=(1 / 255,), threshold=0.5, recognises=_is_tensorflow),
    "depth-anything": _as_imagenet(_MAP, Resizing(_depth_anything_size, antialias=False), levels=maps.STRETCHED),
    "midas": Preset(_MAP, Resizing((384, 384), antialias=False), levels=maps.STRETCHED),
    "modnet": Preset(_MAP, _BILINEAR(_modnet_size), mean=(0.5,), std=(0.5,), levels=(0, 1)),
    "u2net": _as_imagenet(_MAP, _BILINEAR((320, 320)), brightest_is_white=True, levels=maps.STRETCHED),
    "birefnet": _as_imagenet(_MAP, _BILINEAR((1024, 1024)), scores="sigmoid", levels=(0, 1)),
    "upscaler": Preset(_PICTURE, Resizing(), levels=(0, 1)),
}


def fitting(signature: Signature, task: str | None) -> list[str]:
    return [name for name, p in PRESETS.items() if task in (None, p.layout.task) and p.layout.fits(signature)]


def plain_preset(signature: Signature, task: str | None = None) -> str:
    """The one to assume for a model of no known family. A task that is asked for need only be possible, not evident."""
    possible = [name for name in fitting(signature, task) if PRESETS[name].plain]
    evident = [name for name in possible if (test := PRESETS[name].plain) and test(signature)]
    return next(iter(evident or possible), "values")


def choose(signature: Signature, task: str | None) -> tuple[str, str]:
    """A preset's name, and the reason for it: metadata, signature or assumption."""
    for name, preset in PRESETS.items():
        if preset.recognises and preset.recognises(signature):
            return name, "metadata"
    plain = plain_preset(signature, None if task == "values" else task)
    candidates = fitting(signature, "detect")
    if candidates and plain != "values" and not (_TORCHVISION.fits(signature) or _DETR.fits(signature)):
        candidates += fitting(signature, PRESETS[plain].layout.task)
    if len(candidates) == 1 and PRESETS[candidates[0]].is_distinctive:
        return candidates[0], "signature"
    if task == "detect":
        candidates = candidates or fitting(replace(signature, size=None), "detect")
    elif task or not candidates:
        return plain, "assumption"
    if not candidates:
        raise ValueError(f"--task detect needs outputs that one of the presets fits; they are {signature}")
    raise ValueError(
        f"the file does not say how to read its outputs, {signature}. Give --preset with the model's family; "
        f"these fit: {', '.join(candidates)}. For the plain numbers, give --task values"
    )
