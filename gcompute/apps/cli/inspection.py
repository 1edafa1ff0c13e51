"""What `gcompute run` can tell of a model itself: its time, its profile, and where it departs from ONNX Runtime."""

from argparse import Namespace

import numpy as np

from gcompute.apps.batch.inputs import Item
from gcompute.apps.batch.worker import Result, fallback_note
from gcompute.apps.vision.results import describe
from gcompute.apps.vision.signature import Arrays
from gcompute.core import dtypes
from gcompute.core.tables import table
from gcompute.core.timing import race
from gcompute.core.views import channel_order, check_size
from gcompute.models.model import Model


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
        drawn = rng.integers(0, 128, shape) if dtypes.is_integer(spec.dtype) else rng.standard_normal(shape)
        arrays[name] = drawn.astype(spec.dtype)
    return arrays


def timed_at_random(model: Model, size: tuple[int, int] | None) -> Result:
    inputs = _random_inputs(model, size)
    outputs, seconds = model.run(inputs), race({0: lambda: model.run(inputs)}, rounds=5, seconds=1)[0]
    shapes = ", ".join(str(array.shape) for array in inputs.values())
    lines = [describe(name, array) for name, array in outputs.items()]
    lines.append(f"{1e3 * seconds:.2f} ms a run on a random {shapes}, NumPy in to NumPy out")
    return Result(Item(""), notes=[fallback_note(model)], summary=lines, inputs=inputs, arrays=outputs)


def profile(model: Model, inputs: Arrays) -> None:
    with model.device.profile() as report:
        for _ in range(5):
            model.run(inputs)
    print(report)


def check(model: Model, inputs: Arrays, options: Namespace) -> int:
    from gcompute.models.comparison import first_departure

    departure, tolerance = first_departure(model, options.model, inputs)
    if not departure:
        print(f"Every layer is within {tolerance:g} of ONNX Runtime, relative to its largest value.")
        return 0
    print(f"The first layer that departs from ONNX Runtime by more than {tolerance:g}:")
    print(table(("layer", "operators", "error"), [(departure.name, departure.operators, f"{departure.error:.3g}")], 2))
    return 1
