"""Run an ONNX model on pictures, folders, videos or arrays; with no input, time a random one."""

import os
import sys
from argparse import ArgumentParser, Namespace

import numpy as np
from PIL import Image

from gcompute.apps.arrays import ARRAY_SUFFIXES, decode_arrays, write_npz
from gcompute.apps.batch.destinations import FORMATS, is_folder
from gcompute.apps.batch.inputs import is_video, suffix_of
from gcompute.apps.cli import batch
from gcompute.apps.cli import options as shared
from gcompute.apps.cli.progress import bars
from gcompute.apps.vision import signature as clues
from gcompute.apps.vision.framing import Framing
from gcompute.apps.vision.pictures import picture_suffixes, read_picture, save_picture
from gcompute.apps.vision.pipeline import Interpreter
from gcompute.apps.vision.results import Boxes, Classes, Findings, describe
from gcompute.core import dtypes
from gcompute.core.files import replacing
from gcompute.core.tables import printable, table
from gcompute.core.timing import race
from gcompute.core.views import channel_order, check_size
from gcompute.onnx.model import Model

Arrays = dict[str, np.ndarray]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument(
        "inputs", nargs="*", metavar="input", help="pictures, videos, folders, .npy files, or .npz with inputs by name"
    )
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        help="a .csv, .jsonl, .npy or .npz file, a picture, a video, or a folder for a file each; may be repeated",
    )
    parser.add_argument(
        "--batch", type=shared.positive, help="pictures a run; default: the model's, or 1 if it takes any"
    )
    parser.add_argument("--restart", action="store_true", help="do not go on from a run that was stopped")
    parser.add_argument(
        "--ray", nargs="?", const="", metavar="ADDRESS", help="use every device of a Ray cluster, or of this machine"
    )
    parser.add_argument("--profile", action="store_true", help="time each layer")
    parser.add_argument("--check", action="store_true", help="name the first layer that departs from ONNX Runtime")
    shared.add_model_arguments(parser)


def _random_inputs(model: Model, size: tuple[int, int] | None) -> Arrays:
    arrays, rng = {}, np.random.default_rng(0)
    for name, spec in model.inputs.items():
        if spec.static or spec.shape is None:
            raise ValueError(f"input {name!r} cannot be made up at random; give a .npz file with every input")
        height, width = size or (224, 224)
        free = (1, height, width, 3) if spec.channels_last else (1, 3, height, width)
        guesses = free if len(spec.shape) == 4 else (1, *[width] * len(spec.shape))
        shape = [n if isinstance(n, int) else guess for n, guess in zip(spec.shape, guesses, strict=False)]
        check_size(shape, channel_order(len(shape), spec.channels_last))
        arrays[name] = (
            rng.integers(0, 128, shape) if dtypes.is_integer(spec.dtype) else rng.standard_normal(shape)
        ).astype(spec.dtype)
    return arrays


def _read(path: str, interpreter: Interpreter) -> tuple[Arrays, Image.Image | None, Framing | None]:
    if suffix_of(path) in ARRAY_SUFFIXES:
        with open(path, "rb") as file:
            return decode_arrays(file, path, next(iter(interpreter.model.inputs), "")), None, None
    picture = read_picture(path, interpreter.feeder.settings.levels)
    inputs, _, framing = interpreter.feeder(picture)
    if interpreter.feeder.assumption:
        print(interpreter.feeder.assumption, file=sys.stderr)
    return inputs, picture, framing


def _check_destination(path: str, options: Namespace, model: Model) -> None:
    if suffix_of(path) not in (*ARRAY_SUFFIXES, *picture_suffixes()):
        raise ValueError(f"--output must end in {', '.join(FORMATS)} or a picture's suffix, or be a folder; got {path}")
    if suffix_of(path) == ".npy" and len(model.outputs) > 1:
        raise ValueError(f"--output must end in .npz, or in .npy for a model with one output; got {path}")
    if os.path.exists(path) and any(os.path.samefile(path, name) for name in options.inputs):
        raise ValueError(f"--output {path} would overwrite the input")


def _save(path: str, outputs: Arrays, found: Findings | None, picture: Image.Image | None) -> None:
    if suffix_of(path) in ARRAY_SUFFIXES:
        with replacing(path) as file:
            if suffix_of(path) == ".npy":
                np.save(file, dtypes.portable(next(iter(outputs.values()))))
            else:
                write_npz(file, outputs)
    elif found and picture and (drawn := found.picture(picture)):
        save_picture(drawn, path)
    else:
        raise ValueError(f"--output {path} needs a picture as input, and a model that gives a picture, a mask or boxes")


def _show(found: Findings, interpreter: Interpreter, outputs: Arrays) -> None:
    for each in interpreter.rows_of_scores(outputs) if isinstance(found, Classes) else [found]:
        for i, prediction in enumerate(each.ranking()):
            place = "  at {:.0f},{:.0f} to {:.0f},{:.0f}".format(*each.corners[i]) if isinstance(each, Boxes) else ""
            print(f"  {prediction.text:>6}  {printable(prediction.label)}{place}")
        print("  no boxes" if isinstance(each, Boxes) and not len(each.scores) else "")
    if found.note:
        print(found.note, file=sys.stderr)


def _check(model: Model, inputs: Arrays, options: Namespace) -> int:
    from gcompute.onnx.comparison import first_departure

    departure, tolerance = first_departure(model, options.model, inputs)
    if not departure:
        print(f"Every layer is within {tolerance:g} of ONNX Runtime, relative to its largest value.")
        return 0
    print(f"The first layer that departs from ONNX Runtime by more than {tolerance:g}:")
    print(table(("layer", "operators", "error"), [(departure.name, departure.operators, f"{departure.error:.3g}")], 2))
    return 1


def _is_batch(options: Namespace) -> bool:
    several = len(options.inputs) > 1 or any(os.path.isdir(path) or is_video(path) for path in options.inputs)
    listed = any(is_folder(path) or suffix_of(path) in FORMATS.keys() - ARRAY_SUFFIXES for path in options.output)
    return several or listed or options.ray is not None


def main(options: Namespace) -> int:
    if _is_batch(options):
        return batch.main(options)
    asked = shared.asked(options)
    with bars() as shown:
        model = shared.model(options, shown.compiling)
        interpreter = Interpreter(model, shared.preprocessing(options), asked)
        for path in options.output:
            _check_destination(path, options, model)
        if options.inputs:
            inputs, picture, framing = _read(options.inputs[0], interpreter)
        else:
            inputs, picture, framing = _random_inputs(model, options.size), None, None
        print(model.device.info)
        outputs = model.run(inputs)
        found = interpreter.read(outputs, framing) if options.inputs else None
        for path in options.output:
            _save(path, outputs, found, picture)
        print(*(printable(describe(name, array)) for name, array in outputs.items()), sep="\n")
        if note := clues.fallback_note(model):
            print(printable(note), file=sys.stderr)
        if found:
            _show(found, interpreter, outputs)
        if not options.inputs:
            seconds = race({0: lambda: model.run(inputs)}, rounds=5, seconds=1)[0]
            shapes = ", ".join(str(array.shape) for array in inputs.values())
            print(f"{1e3 * seconds:.2f} ms a run on a random {shapes}, NumPy in to NumPy out")
        if options.profile:
            with model.device.profile() as report:
                for _ in range(5):
                    model.run(inputs)
            print(report)
        return _check(model, inputs, options) if options.check else 0
