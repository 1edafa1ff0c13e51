"""Outputs that lie over the picture: classes, depth or a matte for each pixel, or another picture."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from gcompute.apps.vision.results import Mask, Outputs, Picture, Score
from gcompute.apps.vision.scores import as_probabilities, check_labels
from gcompute.apps.vision.signature import CHANNELS, Signature

STRETCHED = 0.0, 0.0  # as levels: from each output's least value to its greatest
_RANGES = {"Sigmoid": (0, 1), "HardSigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1)}
_COARSEST_MASK, _MOST_REGIONS = 8, 256  # anything coarser or deeper is a stack of features


class Planes(NamedTuple):
    name: str
    layout: str
    channels: int
    size: tuple[int, int]


def planes_of(signature: Signature) -> Planes | None:
    """The first output that can lie over the picture."""
    spec = signature.picture_input[1]
    for name, shape in signature.shapes.items():
        stated = signature.declared[name] or shape  # a narrow picture must not pass for channels
        if len(shape) == 4:
            layouts = ("nhwc", "nchw") if spec.channels_last else ("nchw", "nhwc")
            layout = max(layouts, key=lambda layout: stated[layout.index("c")] in CHANNELS)
        elif len(shape) == 3:
            layout = "hwc" if stated[2] in CHANNELS else "chw" if len(spec.shape or ()) == 3 else "nhw"
        elif len(shape) == 2 == len(spec.shape or ()):
            layout = "hw"
        else:
            continue
        sizes = {"c": 1, **dict(zip(layout, shape, strict=True))}
        size = sizes["w"], sizes["h"]
        is_list = signature.has_lists and name not in signature.batched  # such as a mask for each box
        is_map = size != (1, 1) if len(shape) == 4 else _has_the_pictures_shape(size, signature.size)
        if is_map and not is_list:
            return Planes(name, layout, sizes["c"], size)
    return None


def _has_the_pictures_shape(size: tuple[int, int], picture: tuple[int, int] | None) -> bool:
    """Else it is a sequence or a table. A network may lose a few pixels to its stride."""
    if picture is None or not all(size):
        return min(size) > 1 or not any(size)
    return size[0] * picture[1] == size[1] * picture[0] or np.allclose(size, picture, rtol=0.07)


def is_mask(signature: Signature) -> bool:
    if (planes := planes_of(signature)) is None:
        return False
    ending = signature.ending(planes.name)
    if signature.is_integer(planes.name):
        return planes.channels == 1 and (signature.network.dtypes[planes.name] != "uint8" or ending == "ArgMax")
    if planes.channels in CHANNELS:
        return ending in ("Softmax", "LogSoftmax")
    scales = np.divide(planes.size, signature.size) if signature.size and all(planes.size) else np.ones(2)
    is_fine = _COARSEST_MASK * scales.max() >= 1 and scales.max() <= 2 * scales.min()
    return bool(is_fine) and 1 < planes.channels <= _MOST_REGIONS and ending != "Relu"


def is_picture(signature: Signature, *channels: int) -> bool:
    planes = planes_of(signature)
    return planes is not None and planes.channels in channels


def _values(outputs: Outputs) -> tuple[str, np.ndarray]:
    """The output's name, and its (C, H, W)."""
    planes = planes_of(outputs.signature)
    assert planes
    array = outputs.arrays[planes.name]
    array = array[0] if "n" in planes.layout else array
    if "c" not in planes.layout:
        return planes.name, array[None]
    return planes.name, array.transpose(2, 0, 1) if planes.layout.endswith("c") else array


def read_mask(outputs: Outputs) -> Mask:
    (name, values), labels, framing = _values(outputs), outputs.options.labels, outputs.framing
    if len(values) > 1:
        check_labels(labels, len(values))
        classes = values.argmax(0)
    elif values.dtype.kind in "biu":
        classes = values[0].astype(int)
    else:
        labels = ["background", *labels] if labels and len(labels) == 1 else labels
        check_labels(labels, 2)
        classes = (values[0] > sum(_RANGES.get(outputs.signature.ending(name), ())) / 2).astype(int)
    left, top = np.maximum(np.multiply(framing.offset, classes.shape[::-1]) // framing.size, 0)
    within = classes[top : len(classes) - top, left : classes.shape[1] - left]  # without the letterbox
    numbers, counts = np.unique(within, return_counts=True)
    shares = sorted(zip((counts / within.size).tolist(), numbers.tolist(), strict=True), reverse=True)
    return Mask([Score.of(number, share, labels) for share, number in shares], framing, classes, read=[name])


def read_picture(outputs: Outputs, at_sources_size: bool = False) -> Picture:
    (name, values), advice = _values(outputs), "; --output-levels BLACK,WHITE changes that."
    is_whole, ending = values.dtype.kind in "iu", outputs.signature.ending(name)
    levels = outputs.options.levels or ((0, 255) if is_whole else _RANGES.get(ending))
    values, extremes, note = values.astype(np.float32), {}, ""
    if outputs.options.scores == "sigmoid" and ending != "Sigmoid":
        values = as_probabilities(values, "sigmoid")
    if levels is None and outputs.as_pixels and (pixels := outputs.as_pixels(values)) is not None:
        values, levels, note = pixels, (0, 1), f"The output's pixels are taken to be scaled as the input's{advice}"
    if levels is None or levels == STRETCHED:
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
        note = "" if levels else f"Each output is stretched from black to white{advice}"
        levels, extremes = (low, high if high > low else low + 1), {"black": low, "white": high}
    scaled = np.nan_to_num((values - levels[0]) * (255 / (levels[1] - levels[0]))).clip(0, 255).round()
    bands = [Image.fromarray(plane) for plane in scaled.astype(np.uint8)[:: -1 if outputs.bgr else 1]]
    made = Image.merge("RGB", bands) if len(bands) == 3 else bands[0]
    if at_sources_size:
        made = outputs.framing.map_in_source(made, Image.Resampling.BILINEAR)
    return Picture([], made, extremes, read=[name], note=note)
