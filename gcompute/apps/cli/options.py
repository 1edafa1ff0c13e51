"""Options that several commands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.presets import PRESETS, TASKS
from gcompute.apps.vision.scores import SCORES, read_labels
from gcompute.apps.vision.signature import LAYOUTS
from gcompute.core.dtypes import FLOATS

DEVICE_HELP = "such as gles or vulkan:0; default: GCOMPUTE_DEVICE, or the best"


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"must be a whole number above 0; got {text!r}")
    return int(text)


def size(text: str) -> tuple[int, int]:
    first, _, second = text.lower().partition("x")
    return positive(first), positive(second or first)


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def levels(text: str) -> tuple[float, ...]:
    values = numbers(text)
    if len(values) != 2 or values[0] == values[1] or not all(map(math.isfinite, values)):
        raise ArgumentTypeError(f"must be two different numbers, as in 0,4095; got {text!r}")
    return values


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"must be from 0 to 1; got {text!r}")
    return float(text)


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help=DEVICE_HELP)
    parser.add_argument("--dtype", choices=FLOATS, help="what inner values are stored in; default: the file's")
    parser.add_argument("--fallback", action="store_true", help="run unsupported nodes on the CPU, by ONNX Runtime")
    parser.add_argument(
        "--preset", choices=PRESETS, metavar="NAME", help="the model's family, where its file does not say: %(choices)s"
    )
    group = parser.add_argument_group("outputs", "Each overrides its part of the preset.")
    group.add_argument("--task", choices=TASKS, help="what to read them as")
    group.add_argument("--labels", help="a text file with one class name a line, from class 0")
    group.add_argument("--top", type=positive, default=Postprocessing.top, help="how many classes (%(default)s)")
    group.add_argument("--scores", choices=SCORES, help="how to make probabilities of class scores")
    group.add_argument("--threshold", type=fraction, help="the score that a box must exceed")
    group.add_argument("--iou", type=fraction, help="the overlap with a better box that suppresses one")
    group.add_argument("--output-levels", type=levels, metavar="BLACK,WHITE", help="in an output that is a picture")
    group = parser.add_argument_group("pictures", "Pixels are scaled to 0..1, then (pixel - mean) / std.")
    group.add_argument("--mean", type=numbers, help="one number or R,G,B; needs --std")
    group.add_argument("--std", type=numbers, help="one number or R,G,B; needs --mean")
    group.add_argument("--bgr", action="store_true", help="blue first; --mean and --std are then in that order too")
    group.add_argument("--layout", choices=LAYOUTS, help="of the model's input, where its shape does not say")
    group.add_argument("--levels", type=levels, metavar="BLACK,WHITE", help="in a picture of floats or deep integers")
    group.add_argument("--size", type=size, metavar="HxW", help="for a model that takes any size")
    group.add_argument("--crop", type=fraction, help="keep this much of the centre, or 0 to stretch the whole picture")


def preprocessing(options: Namespace) -> Preprocessing:
    return Preprocessing(
        options.mean, options.std, options.size, options.crop, options.bgr, options.layout, options.levels
    )


def postprocessing(options: Namespace) -> Postprocessing:
    labels = read_labels(options.labels) if options.labels else None
    limits = options.top, options.threshold, options.iou, options.output_levels
    return Postprocessing(options.preset, options.task, labels, options.scores, *limits)
