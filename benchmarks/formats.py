"""What dtypes, layouts and ranks cost beside float32, channels-first and 2-D; and what the host spends on a run."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import columns, show
from gcompute import Activate, Conv, Device, Sequence
from gcompute.core.timing import race

_LAYERS = {"1x1, 96 to 96": (96, 1, 1), "3x3, 64 to 64": (64, 3, 1), "depthwise 3x3, 96": (96, 3, 96)}


class Form(NamedTuple):
    size: tuple[int, ...]
    dtype: str = "float32"
    channels_last: bool = False
    power: int = 1  # of the layer's window length


def _conv(device: Device, layer: tuple[int, int, int], form: Form) -> dict[str, Callable[[], Any]]:
    (channels, length, groups), rng = layer, np.random.default_rng(0)
    shapes = (1, channels, *form.size), (channels, channels // groups, *[length**form.power] * len(form.size))
    x, w = (np.moveaxis(rng.integers(-9, 10, shape), 1, -1 if form.channels_last else 1) for shape in shapes)
    tensor, conv = device.tensor(x, form.dtype, channels_last=form.channels_last), Conv()
    out = conv.configure(tensor, w, padding="same", groups=groups, scale=0.01 if form.dtype == "int8" else None)
    x = tensor.numpy()

    def resident() -> None:
        conv.run()
        device.finish()

    def in_to_out() -> None:
        tensor.write(x)
        conv.run()
        out.numpy()

    return {"resident": resident, "in to out": in_to_out}


def _compare(
    devices: list[Device], layer: tuple[int, int, int], forms: dict[str, Form], way: str
) -> dict[str, list[float]]:
    """Each form's time relative to the first's."""
    runs = {(name, device): _conv(device, layer, form)[way] for name, form in forms.items() for device in devices}
    times, (first, *others) = race(runs, rounds=15, seconds=1.5), forms
    return {name: [times[name, device] / times[first, device] for device in devices] for name in others}


def _host_microseconds(device: Device, run: Callable[[], None]) -> float:
    """The calling thread's own time: a software driver's workers are not counted."""
    samples = []
    for _ in range(200):
        start = time.thread_time()
        run()
        samples.append(time.thread_time() - start)
        device.finish()
    return 1e6 * statistics.median(samples)


def _overheads(device: Device) -> list[float]:
    x, functions = device.tensor(np.ones(4)), [Activate() for _ in range(60)]
    for function in functions:
        x = function.configure(x, "relu")
    return list(map(partial(_host_microseconds, device), (functions[0].run, Sequence(functions).run)))


def run(devices: list[Device], options: Namespace) -> None:
    forms = {dtype: Form((56, 56), dtype) for dtype in ("float32", "float16", "bfloat16", "int8")}
    forms["channels-last"] = Form((56, 56), channels_last=True)
    rows = []
    for title, layer in _LAYERS.items():
        resident, whole = (_compare(devices, layer, forms, way) for way in ("resident", "in to out"))
        rows += [[f"{title}, {name}", *resident[name], *whole[name]] for name in resident]
    show("Time relative to channels-first float32, 56x56", ["layer", *columns(devices, "resident", "in to out")], rows)

    ranks = {"2-D": Form((64, 64)), "3-D": Form((16, 16, 16)), "1-D": Form((4096,))}
    ranks["1-D with as many taps"] = Form((4096,), power=2)
    rows = []
    for title, layer in _LAYERS.items():
        for name, times in _compare(devices, layer, ranks, "resident").items():
            work = layer[1] ** (len(ranks[name].size) * ranks[name].power - 2)
            rows.append([f"{title}, {name}", *(work / relative for relative in times)])
    show("GFLOP/s relative to 2-D, 4,096 positions", ["layer", *columns(devices, "resident")], rows)
    show(
        "Host time, in microseconds",
        ["device", "one run()", "Sequence of 60"],
        [[d.info.backend, *_overheads(d)] for d in devices],
    )
