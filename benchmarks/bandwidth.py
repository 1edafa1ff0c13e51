"""The memory-bound functions against a plain copy, on a tensor too large for the caches."""

from argparse import Namespace
from typing import Any

import numpy as np

from benchmarks.common import show
from gcompute import Activate, DepthwiseConv3x3, Device, FillBorder, Pool, Reduce, Reshape
from gcompute.core import dtypes

_ROUNDS = 15


def _shares(device: Device, dtype: np.dtype) -> list[Any]:
    """A float32 copy's GB/s, and each function's share of that. They take turns, and each is scored by its best."""
    batch = 1 if device.info.is_software else 32
    x, flat = device.tensor(np.ones((batch, 128, 192, 192), dtype)), device.tensor(np.ones(batch << 22, np.float32))
    functions: list[tuple[Any, tuple[Any, ...]]] = [
        (Reshape(), (flat, -1)),
        (Activate(), (x, "relu")),
        (DepthwiseConv3x3(), (x, np.ones((128, 3, 3), dtype))),
        (Pool(), (x, "max", 2)),
        (FillBorder(), (x, 1)),
        (Reduce(), (x, "mean", (2, 3))),
    ]
    for function, arguments in functions:
        function.configure(*arguments)
    programs = [function.program for function, _ in functions]
    seconds = np.min([[sum(program.time()) for program in programs] for _ in range(_ROUNDS)], 0)
    copy, *rates = [sum(op.nbytes for op in program.ops) for program in programs] / seconds / 1e9
    return [float(copy), *(f"{rate / copy:.0%}" for rate in rates)]


def run(devices: list[Device], options: Namespace) -> None:
    rows = [
        [f"{device.info.backend}, {name}", *_shares(device, dtypes.as_dtype(name))]
        for device in devices
        for name in ("float32", "float16", "bfloat16", "int8")
    ]
    header = ["device, dtype", "copy GB/s", "relu", "depthwise 3x3", "max pool", "border", "mean"]
    show("Share of a copy's bandwidth", header, rows)
