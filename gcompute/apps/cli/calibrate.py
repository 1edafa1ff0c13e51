"""Measure a device again, and print its figures and the kernels chosen."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gcompute.apps.cli.options import DEVICE_HELP
from gcompute.backends.switches import disabled
from gcompute.compiler.lower import Boundary, Options, lower
from gcompute.core import FLOAT16, FLOAT32, View, geometry
from gcompute.core.tables import table, wrapped
from gcompute.core.views import channel_order
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import convolution
from gcompute.kernels.figures import Figures
from gcompute.kernels.profile import Profile
from gcompute.runtime.calibration import calibrating, fitting, stored
from gcompute.runtime.calibration.record import Record
from gcompute.runtime.device import Device

_LAYERS = ((3, 32, 3, 112), (16, 96, 1, 112), (64, 64, 3, 56), (256, 256, 3, 14), (960, 160, 1, 7), (1280, 1000, 1, 1))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help=DEVICE_HELP)


def _figure_rows(figures: Figures) -> Iterator[tuple[str, str]]:
    model = figures.cost_model
    yield "bandwidth", f"{model.cores * model.memory_bytes_a_second / 1e9:,.1f} GB/s"
    yield "cache bandwidth", f"{model.cores * model.cached_bytes_a_second / 1e9:,.1f} GB/s"
    yield "float32 arithmetic", f"{2 * model.cores * model.multiply_adds_a_second / 1e9:,.1f} GFLOP/s"
    yield "a load", f"{model.load_cost:.1f} multiply-adds"
    yield "a load from shared memory", f"{model.shared_load_cost:.1f} multiply-adds"
    yield "a load's latency", f"{1e9 * model.iteration_seconds:,.0f} ns"
    yield "a dispatch", f"{1e6 * model.dispatch_seconds:,.1f} us"
    yield "threads to fill it", f"{figures.busy_threads:,}"
    yield "work limit of a submit", f"{figures.max_submit_cost:.1e}"
    for name, is_used in (
        ("texel buffers", figures.fetches),
        ("subgroup sums", figures.fast_subgroups),
        ("integer dot products", figures.fast_dots),
    ):
        yield name, "used" if is_used else "not used"


def _choice_rows(profile: Profile) -> Iterator[list[str]]:
    for channels, filters, window, size in _LAYERS:
        row = [f"{window}x{window}, {channels} to {filters} channels at {size}x{size}"]
        for dtype in (FLOAT32, FLOAT16):
            x, graph = View.new((1, channels, size, size), dtype, channel_order(4)), Graph()
            w = View.constant(np.ones((filters, channels, window, window), dtype))
            y = convolution.conv(graph, x, w, geometry.slides((size, size), window, 1, "same", 1), 1)
            row.append(lower(graph, Boundary([x], [y]), profile, Options()).stages[0].variant)
        yield row


def main(options: Namespace) -> int:
    with Device.named(options.device) as device:
        print(wrapped(device.info), flush=True)
        info, record, start = device.info, Record(), time.monotonic()
        figures = calibrating.measure(device, replace(info, kind="integrated") if info.is_software else info, record)
        print(f"Measured in {time.monotonic() - start:.1f} s.\n")
        used = not info.is_software and "calibration" not in disabled() and stored.save(info, record, figures)
        profile = Profile.of(info, bool(device.flushes_halves), figures if used else None)

    speeds = [(family, f"{rate / 1e9:,.1f}") for family, rate in fitting.family_speeds(record).items()]
    print(table(("figure", "value"), _figure_rows(figures)), table(("kernel family", "GFLOP/s"), speeds), sep="\n\n")
    print("", table(("convolution", "float32", "float16"), _choice_rows(profile), text_columns=3), "", sep="\n")
    if info.is_software:
        print(wrapped("These figures are a CPU's. A software driver's kernels are chosen by fixed rules."))
    elif not used:
        reason = "GCOMPUTE_DISABLE names calibration" if "calibration" in disabled() else "the cache cannot be written"
        print(wrapped(f"Built-in figures chose the kernels, as {reason}."))
    elif not record.is_steady:
        print(wrapped("The timings were noisy, so the next program to use the device will add to them."))
    if record.faulty:
        print(wrapped(calibrating.fault_report(info, record.faulty)))
    return int(bool(record.faulty))
