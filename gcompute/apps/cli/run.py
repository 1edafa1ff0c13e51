"""Run an ONNX model on a picture or an array; with no input, time a random one."""

import sys
import zipfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from gcompute.apps.cli import options as shared
from gcompute.apps.pictures import read_picture
from gcompute.apps.scores import Reading, is_scores
from gcompute.core import dtypes
from gcompute.core.files import file_names, replacing
from gcompute.core.tables import printable, table
from gcompute.core.timing import race
from gcompute.core.views import channel_order, check_size
from gcompute.onnx.model import Model

Arrays = dict[str, np.ndarray]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument("input", nargs="?", help="a picture, a .npy file, or a .npz file with each input by name")
    parser.add_argument("-o", "--output", help="save the outputs: .npy for one, .npz for all by name")
    parser.add_argument("--top", type=shared.positive, default=5, help="how many classes to print")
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


def _read_inputs(model: Model, options: Namespace) -> Arrays:
    path, name = options.input, next(iter(model.inputs), "")
    if Path(path).suffix.lower() not in (".npy", ".npz"):
        preparing = shared.preprocessing(options)
        array = preparing.for_model(read_picture(path, preparing.levels), model)[0]
        if assumption := preparing.assumption(model):
            print(assumption, file=sys.stderr)
        return {name: array}
    try:
        loaded = np.load(path, allow_pickle=False)
        return {name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a NumPy file of numbers, or is cut short ({error})") from error


def _check_destination(options: Namespace, model: Model) -> None:
    path = Path(options.output)
    if path.suffix.lower() not in (".npy", ".npz")[len(model.outputs) > 1 :]:
        raise ValueError(f"--output must end in .npz, or in .npy for a model with one output; got {path}")
    if options.input and path.exists() and path.samefile(options.input):
        raise ValueError(f"--output {path} would overwrite the input")


def _save(outputs: Arrays, path: str) -> None:
    arrays = {name: dtypes.portable(array) for name, array in outputs.items()}
    with replacing(path) as file:
        if path.lower().endswith(".npy"):
            np.save(file, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:
            for stem, array in zip(file_names(arrays), arrays.values(), strict=True):
                with archive.open(f"{stem}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _describe(model: Model, outputs: Arrays, labels: list[str] | None, count: int, kind: str | None) -> None:
    classes = [name for name, array in outputs.items() if is_scores(array.shape) and not dtypes.is_integer(array.dtype)]
    if labels:  # of several rows of scores, the one that they fit
        classes.sort(key=lambda name: len(labels) not in outputs[name].shape[:2])
    if labels and not classes:
        raise ValueError(
            f"--labels needs an output of class scores; the shapes are {[a.shape for a in outputs.values()]}"
        )
    for name, array in outputs.items():
        extremes = f", from {float(array.min()):.4g} to {float(array.max()):.4g}" if array.size else ""
        print(f"{printable(name)}: {array.dtype.name} {array.shape}{extremes}")
        if name in classes[:1] and count:
            for scores in array.reshape(-1, array.shape[min(array.ndim - 1, 1)]):
                reading = Reading(kind) if kind else Reading.of(model, name, scores)
                best = reading.top_classes(scores, labels, count)
                print(*(f"  {score:>6}  {printable(label)}" for label, score, _ in best), "", sep="\n")
            if array.size and reading.note:
                print(reading.note, file=sys.stderr)


def _check(model: Model, inputs: Arrays, options: Namespace) -> int:
    from gcompute.onnx.comparison import first_departure

    departure, tolerance = first_departure(model, options.model, inputs)
    if not departure:
        print(f"Every layer is within {tolerance:g} of ONNX Runtime, relative to its largest value.")
        return 0
    print(f"The first layer that departs from ONNX Runtime by more than {tolerance:g}:")
    print(table(("layer", "operators", "error"), [(departure.name, departure.operators, f"{departure.error:.3g}")], 2))
    return 1


def main(options: Namespace) -> int:
    labels = shared.labels(options)
    with shared.compile_progress() as progress:
        model = Model(options.model, options.device, options.dtype, progress=progress)
        if options.output:
            _check_destination(options, model)
        inputs = _read_inputs(model, options) if options.input else _random_inputs(model, options.size)
        print(model.device.info)
        outputs = model.run(inputs)
        _describe(model, outputs, labels, options.top if options.input else 0, options.scores)
        if options.output:
            _save(outputs, options.output)
        if not options.input:
            seconds = race({0: lambda: model.run(inputs)}, rounds=5, seconds=1)[0]
            shapes = ", ".join(str(array.shape) for array in inputs.values())
            print(f"{1e3 * seconds:.2f} ms a run on a random {shapes}, NumPy in to NumPy out")
        if options.profile:
            with model.device.profile() as report:
                for _ in range(5):
                    model.run(inputs)
            print(report)
        return _check(model, inputs, options) if options.check else 0
