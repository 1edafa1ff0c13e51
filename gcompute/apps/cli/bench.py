"""Check one function against the reference, and time it on the CPU, each back end and cuDNN."""

import importlib.util
import json
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gcompute import reference
from gcompute.apps.cli.options import positive
from gcompute.apps.cli.workloads import WORKLOADS, Workload
from gcompute.backends import BACKENDS, parse_device
from gcompute.core import DeviceError, UnsupportedError, dtypes
from gcompute.core.geometry import BORDERS, PADDINGS
from gcompute.core.tables import table, wrapped
from gcompute.core.timing import race
from gcompute.ir.lowering.reduction import OPS
from gcompute.runtime.device import Device


def _integers(text: str) -> Any:
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def _padding(text: str) -> Any:
    return text if text in PADDINGS else _integers(text)


_SIZES = {
    "N": ("batch", 1),
    "C": ("channels", 64),
    "H": ("height", 56),
    "W": ("width", 56),
    "K": ("filters", 64),
    "R": ("window height", 3),
    "S": ("window width", 3),
    "A": ("heads", 6),
    "L": ("queries", 512),
    "D": ("depth", 64),
}
_LETTERS = {"conv": "NCHWKRS", "attention": "NALD"}
_COUNT = {"type": positive, "default": 1}
_PAIR = {"type": _integers, "default": 1, "help": "a number, or H,W (%(default)s)"}
_PADDING = {"type": _padding, "default": "same", "help": f"a number, H,W, or one of {', '.join(PADDINGS)} (same)"}
_AXIS = {"default": "HW", "help": "letters such as HW, numbers such as 2,3, or all (%(default)s)"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "conv": {"--padding": _PADDING, "--stride": _PAIR, "--dilation": _PAIR, "--groups": _COUNT},
    "depthwise": {"--padding": _PADDING, "--stride": _PAIR, "--dilation": _PAIR, "--multiplier": _COUNT},
    "border": {"--padding": _PAIR, "--mode": {"choices": BORDERS, "default": "constant"}},
    "reduce": {"--op": {"choices": OPS, "default": "sum"}, "--axis": _AXIS},
    "attention": {
        "--keys": {"type": positive, "help": "default: as many as queries"},
        "--kv-heads": {"type": positive, "help": "heads of keys and values; default: A"},
        "--causal": {"action": "store_true"},
    },
}


def add_arguments(parser: ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, dest="function")
    for name, workload in WORKLOADS.items():
        kind = kinds.add_parser(name, help=workload.__doc__)
        for letter in _LETTERS.get(name, "NCHW"):
            meaning, default = _SIZES[letter]
            kind.add_argument(letter, type=positive, nargs="?", default=default, help=f"{meaning} ({default})")
        for flag, settings in _OPTIONS[name].items():
            kind.add_argument(flag, **settings)
        kind.add_argument("--dtype", choices=dtypes.DTYPES, default="float32")
        kind.add_argument("--iterations", type=positive, default=20)
        kind.add_argument("--device", action="append", help="such as vulkan:0; default: each back end's best")
        kind.add_argument("--variants", action="store_true", help="time every variant")
        kind.add_argument("--json", action="store_true", help="print JSON instead of a table")


@dataclass(eq=False)
class Row:
    """All but `run` is in the JSON."""

    backend: str
    device: str = ""
    variant: str = ""
    status: str = "ok"
    error: float | None = None
    ms: float | None = None
    gflops: float | None = None
    gbps: float | None = None
    run: Callable[[], object] | None = None

    def checked(self, result: np.ndarray, expected: np.ndarray) -> "Row":
        error = reference.error(result, expected)
        self.error = error if math.isfinite(error) else None
        self.status = "ok" if reference.matches(result, expected) else "WRONG"
        return self


def _device_rows(work: Workload, address: str, expected: np.ndarray, every_variant: bool) -> Iterator[Row]:
    device = Device(*parse_device(address))
    operands, default = work.operands(device), work.function()
    default.configure(*operands, **work.options)

    def run(function: Any) -> None:
        function.run()
        device.finish()

    for variant in default.variants if every_variant else [default.variant]:
        function = work.function()
        out = function.configure(*operands, **work.options, variant=variant)
        function.run()
        name = f"{variant} (default)" if every_variant and variant == default.variant else variant
        row = Row(device.info.backend, str(device.info), name, run=partial(run, function))
        yield row.checked(out.numpy(), expected)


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
    return row.checked(values, expected)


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
    rows.append(_cudnn_row(work, expected))
    seconds = race({row: row.run for row in rows if row.run}, options.iterations)
    # The reference goes alone and last: the threads of NumPy's BLAS spin on after it, and would slow the others.
    cpu = Row("cpu", "the NumPy reference, in float64", error=0.0)
    seconds |= race({cpu: work.expected}, min(options.iterations, 3))
    arrays = [value for value in (work.x, *work.arguments) if isinstance(value, np.ndarray)]
    nbytes = work.x.itemsize * expected.size + sum(array.nbytes for array in arrays)
    for row, time in seconds.items():
        row.ms, row.gflops, row.gbps = 1e3 * time, work.flops(expected) / time / 1e9, nbytes / time / 1e9
    records = [{key: value for key, value in vars(row).items() if key != "run"} for row in (cpu, *rows)]
    if options.json:
        print(json.dumps({"problem": work.title, "results": records}, indent=2))
    else:
        _print_table(work.title, records)
    return int(any(row.status == "WRONG" for row in rows))
