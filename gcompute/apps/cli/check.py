"""Test the default kernels on a device, and print a report to paste into a bug."""

import platform
import textwrap
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from importlib.metadata import version

from gcompute.apps import selftest
from gcompute.apps.cli.options import DEVICE_HELP, positive
from gcompute.core.errors import explain
from gcompute.core.tables import printable
from gcompute.runtime.compile import profile_for
from gcompute.runtime.device import Device


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help=DEVICE_HELP)
    parser.add_argument("--seconds", type=positive, default=60, help="start no test after so long (%(default)s)")


def _wrapped(text: object, indent: str = "") -> str:
    return textwrap.fill(printable(text), 80, initial_indent=indent, subsequent_indent="    ")


def _describe(device: Device) -> None:
    info = device.info
    facts = {**vars(info.limits), "cores": info.cores, "fast_dots": info.fast_dots}
    for line in (
        f"gcompute {version('gcompute')}, NumPy {version('numpy')}, Python {platform.python_version()}",
        platform.platform(),
        info,
        " ".join(f"{name}={value}".replace(" ", "") for name, value in facts.items()),
    ):
        print(_wrapped(line), flush=True)  # before calibration, in case the driver crashes
    if faulty := profile_for(device, []).faulty:
        print(_wrapped(f"Turned off for wrong results: {', '.join(sorted(faulty))}"))


def _try(case: selftest.Case, device: Device) -> str:
    """Print one row, and return its verdict. The name goes out first, in case the driver crashes or hangs."""
    print(f"{case.name:24}{case.dtype:10}", end="", flush=True)
    try:
        variant, error, tolerance = case.run(device)
    except Exception as failure:  # whatever it is, it belongs in the report
        print(f"{'':28}FAILED", _wrapped(f"{type(failure).__name__}: {explain(failure)}", "    "), sep="\n")
        return "failed"
    right = error <= tolerance
    print(f"{variant:20}{error:<8.0e}{'ok' if right else 'WRONG'}")
    return "right" if right else "wrong"


def main(options: Namespace) -> int:
    start, cases = time.monotonic(), list(selftest.cases())
    verdicts: Counter[str] = Counter()
    with Device.named(options.device) as device:
        _describe(device)
        print(f"\n{'test':24}{'dtype':10}{'variant':20}{'error':8}result")
        for case in cases:
            verdicts[_try(case, device)] += 1
            if time.monotonic() - start > options.seconds:
                break
    counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("right", "wrong", "failed"))
    print(f"\n{counts}, in {time.monotonic() - start:.0f} s.")
    if left := len(cases) - verdicts.total():
        print(f"Time ran out before the last {left} tests: --seconds allows more.")
    return int(verdicts["right"] < verdicts.total())
