"""Each function against ncnn, NumPy array in to NumPy array out, and its time with the data resident."""

import statistics
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks import cases, ceilings
from benchmarks.common import columns, show
from benchmarks.peers import Runs, fastest, ncnn
from gcompute import Device, reference
from gcompute.core.timing import race


def _prepare(case: cases.Case, device: Device, expected: np.ndarray) -> tuple[Callable[[], object], Any]:
    tensors, function = [device.tensor(array) for array in case.inputs], case.function()
    out = case.call(function.configure, *tensors)

    def run() -> np.ndarray:
        for tensor, array in zip(tensors, case.inputs, strict=True):
            tensor.write(array)
        function.run()
        return out.numpy()

    if not reference.matches(run(), expected):
        raise SystemExit(f"{case.name} is wrong on {device.info}")
    return run, function


def _measure(case: cases.Case, devices: list[Device]) -> list[Any]:
    expected = case.call(case.plain, *case.inputs)
    ours = {device: _prepare(case, device, expected) for device in devices}
    with ExitStack() as cleanup:
        stem = ncnn.one_layer(case.layer, case.parameters, case.weights, len(case.inputs), cleanup)
        theirs = ncnn.contenders(stem, case.inputs, expected, devices[0].info, cleanup)
        everyone: Runs = {device: run for device, (run, _) in ours.items()}
        times = race(everyone | theirs, rounds=3, seconds=0.8)
    resident = []
    for device, (_, function) in ours.items():
        with device.profile() as report:
            for _ in range(10):
                function.run()
        resident += list(report)
    best = fastest(times, theirs)
    ratios = [best / times[device] for device in devices]
    return [
        case.name,
        resident[0].variant,
        1e3 * best,
        *ratios,
        *(e.gflops for e in resident),
        *(e.gbps for e in resident),
    ]


def run(devices: list[Device], options: Namespace) -> None:
    show(
        "Ceilings",
        ["device", "GFLOP/s", "GB/s"],
        [[d.info.backend, ceilings.gflops(d), ceilings.gbps(d)] for d in devices],
    )
    groups = {
        "MobileNetV2": cases.mobilenetv2(),
        "ResNet-18": cases.resnet18(),
        f"Odd shapes, seed {options.seed}": cases.odd(options.seed),
    }
    measured = {}
    for title, group in groups.items():
        measured[title] = [_measure(case, devices) for case in group if options.only in case.name]
        show(title, ["layer", "variant", "ncnn ms", *columns(devices, "speed-up", "GFLOP/s", "GB/s")], measured[title])
    measured["All"] = [row for rows in measured.values() for row in rows]
    summary = [
        [
            title,
            len(rows),
            *(pick([row[3 + i] for row in rows]) for pick in (statistics.median, min) for i in range(len(devices))),
        ]
        for title, rows in measured.items()
        if rows
    ]
    show("Speed-up over ncnn", ["layers", "count", *columns(devices, "median", "least")], summary)
