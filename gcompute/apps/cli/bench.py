"""Check one function against the reference, and time it on the CPU, each back end and cuDNN."""

import importlib.util
import json
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gcompute import reference
from gcompute.apps.cli.options import positive
from gcompute.apps.cli.workloads import WORKLOADS, Workload
from gcompute.backends import BACKENDS, parse_device
from gcompute.core import dtypes
from gcompute.core.errors import DeviceError, UnsupportedError
from gcompute.core.geometry import BORDERS, PADDINGS
from gcompute.core.tables import table, wrapped
from gcompute.core.timing import race
from gcompute.ir.lowering.reduction import OPS
from gcompute.runtime.device import Device

_DEFAULTS = {"N": 1, "C": 64, "H": 56, "W": 56, "K": 64, "R": 3, "S": 3}
_MEANINGS = {
    "N": "batch",
    "C": "channels",
    "H": "height",
    "W": "width",
    "K": "filters",
    "R": "window height",
    "S": "window width",
}


def _integers(text: str) -> Any:
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def _padding(text: str) -> Any:
    return text if text in PADDINGS else _integers(text)


def add_arguments(parser: ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, dest="function")
    for name in WORKLOADS:
        kind = kinds.add_parser(name, help=WORKLOADS[name].__doc__)
        for letter in "NCHWKRS" if name == "conv" else "NCHW":
            kind.add_argument(
                letter, type=positive, nargs="?", default=_DEFAULTS[letter], help=f"{_MEANINGS[letter]} (%(default)s)"
            )
        if name == "reduce":
            kind.add_argument("--op", choices=OPS, default="sum")
            kind.add_argument(
                "--axis", default="HW", help="letters such as HW, numbers such as 2,3, or all (%(default)s)"
            )
        elif name == "border":
            kind.add_argument("--padding", type=_integers, default=1, help="a number, or H,W (%(default)s)")
            kind.add_argument("--mode", choices=BORDERS, default="constant")
        else:
            kind.add_argument(
                "--padding",
                type=_padding,
                default="same",
                help=f"a number, H,W, or one of {', '.join(PADDINGS)} (%(default)s)",
            )
            kind.add_argument("--stride", type=_integers, default=1, help="a number, or H,W")
            kind.add_argument("--dilation", type=_integers, default=1, help="a number, or H,W")
            kind.add_argument("--groups" if name == "conv" else "--multiplier", type=positive, default=1)
        kind.add_argument("--dtype", choices=dtypes.DTYPES, default="float32")
        kind.add_argument("--iterations", type=positive, default=20)
        kind.add_argument("--device", action="append", help="such as vulkan:0; default: each back end's best")
        kind.add_argument("--variants", action="store_true", help="time every variant")
        kind.add_argument("--json", action="store_true", help="print JSON instead of a table")


@dataclass
class Row:
    backend: str
    device: str = ""
    variant: str = ""
    status: str = "ok"
    error: float | None = None
    run: Callable[[], object] | None = field(default=None, repr=False)

    def judged(self, result: np.ndarray, expected: np.ndarray) -> "Row":
        self.error, self.status = (
            reference.error(result, expected),
            "ok" if reference.matches(result, expected) else "WRONG",
        )
        return self


def _device_rows(work: Workload, address: str, expected: np.ndarray, every_variant: bool) -> Iterator[Row]:
    device = Device(*parse_device(address))
    x, default = device.tensor(work.x), work.function()
    default.configure(x, *work.arguments, **work.options)

    def run(function: Any) -> None:
        function.run()
        device.finish()

    for variant in default.variants if every_variant else [default.variant]:
        function = work.function()
        out = function.configure(x, *work.arguments, **work.options, variant=variant)
        function.run()
        name = variant + " (default)" * (every_variant and variant == default.variant)
        yield Row(device.info.backend, str(device.info), name, run=partial(run, function)).judged(out.numpy(), expected)


def _cudnn_row(work: Workload, expected: np.ndarray) -> Row:
    if not importlib.util.find_spec("torch"):
        return Row("cudnn", status="not available: PyTorch is not installed")
    import torch

    if not torch.cuda.is_available():
        return Row("cudnn", status="not available: PyTorch finds no CUDA device")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    try:
        compute = work.in_torch(torch, "cuda")
        result = compute()
    except (RuntimeError, NotImplementedError) as error:
        return Row("cudnn", status=f"not available: {str(error).splitlines()[0]}")
    values = result.double().cpu().numpy().astype(work.x.dtype if result.is_floating_point() else np.int32)
    row = Row("cudnn", torch.cuda.get_device_name(), run=lambda: (compute(), torch.cuda.synchronize()))
    return row.judged(values, expected)


def _print_table(title: str, records: list[dict[str, Any]]) -> None:
    devices = dict.fromkeys(record["device"] for record in records[1:] if record["device"])
    print(wrapped(title), *(wrapped(device, "  ") for device in devices), "", sep="\n")
    formats = {"error": ".0e", "ms": ".3f", "gflops": ".1f", "gbps": ".1f"}
    cells, reasons = [], []
    for record in records:
        status, _, reason = record["status"].partition(": ")
        figures = ("" if record[key] is None else format(record[key], form) for key, form in formats.items())
        cells.append([record["backend"], record["variant"], status, *figures])
        if reason:
            reasons.append(wrapped(f"{record['backend']} is {status}: {reason}"))
    print(table(("back end", "variant", "result", "error", "ms", "GFLOP/s", "GB/s"), cells, 3), *reasons, sep="\n\n")


def main(options: Namespace) -> int:
    work = WORKLOADS[options.function](options)
    expected = work.expected()
    rows: list[Row] = []
    for address in options.device or BACKENDS:
        try:
            rows += _device_rows(work, address, expected, options.variants)
        except DeviceError as error:
            if options.device:
                raise
            rows.append(Row(address, status=f"not available: {error}"))
    if not any(row.run for row in rows):
        raise UnsupportedError("no device could run it: " + "; ".join(row.status for row in rows))
    rows = [
        Row("cpu", "the NumPy reference, in float64", error=0.0, run=work.expected),
        *rows,
        _cudnn_row(work, expected),
    ]

    # The reference goes alone and last: the threads of NumPy's BLAS spin on after it, and would slow the others.
    seconds = race({i: row.run for i, row in enumerate(rows) if row.run and i}, options.iterations)
    seconds |= race({0: work.expected}, min(options.iterations, 3))
    nbytes = work.x.itemsize * expected.size + sum(
        a.nbytes for a in (work.x, *work.arguments) if isinstance(a, np.ndarray)
    )
    records = []
    for i, row in enumerate(rows):
        time = seconds.get(i)
        figures = {
            "ms": time and 1e3 * time,
            "gflops": time and work.flops(expected) / time / 1e9,
            "gbps": time and nbytes / time / 1e9,
        }
        finite = row.error if row.error is not None and math.isfinite(row.error) else None
        records.append(
            {key: getattr(row, key) for key in ("backend", "device", "variant", "status")} | {"error": finite} | figures
        )
    if options.json:
        print(json.dumps({"problem": work.title, "results": records}, indent=2))
    else:
        _print_table(work.title, records)
    return int(any(row.status == "WRONG" for row in rows))
