"""gcompute's benchmarks. Run nothing else meanwhile."""

import argparse
import importlib
import os
import shlex
import subprocess
import sys

import gcompute
from benchmarks.common import RESTARTED_AS
from gcompute.backends import BACKENDS, parse_device, preference
from tools.real_drivers import mesa

SUITES = {
    "layers": "layers.run",
    "networks": "networks.run",
    "zoo": "zoo.run",
    "operators": "operators.run",
    "models": "models.run",
    "batches": "batches.run",
    "scaling": "networks.scaling",
    "errors": "networks.float16_errors",
    "startup": "startup.run",
    "formats": "formats.run",
    "bandwidth": "bandwidth.run",
    "calibration": "calibration.run",
    "viewer": "viewer.run",
    "host": "host.run",
    "gpu": "gpu.run",
    "variants": "variants.run",
}


def _restart_on_current_mesa() -> None:
    """An old Mesa stalls on the peers' shaders, and would flatter gcompute several times over."""
    try:
        python, environment = mesa.python_on_software()
    except subprocess.CalledProcessError as error:
        raise SystemExit("A current Mesa could not be unpacked, which needs Debian: try --system-drivers") from error
    arguments = [*python, "-m", "benchmarks", *sys.argv[1:]]
    os.execve(python[0], arguments, environment | {RESTARTED_AS: shlex.join(python)})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="layers")
    parser.add_argument(
        "--device", action="append", type=parse_device, help="such as vulkan:0; default: each back end's best"
    )
    parser.add_argument("--only", default="", help="only layers or networks whose name contains this")
    parser.add_argument("--seed", type=int, default=0, help="of the odd shapes")
    parser.add_argument("--dtype", choices=("float32", "float16"), default="float32", help="of the networks")
    parser.add_argument("--chart", help="save the networks' chart here")
    parser.add_argument("--batch", type=int, action="append", help="for gpu and variants; default: 1 and 32")
    parser.add_argument("--json", default="out/variants.json", help="where variants writes (%(default)s)")
    parser.add_argument(
        "--system-drivers", action="store_true", help="with no GPU, use the installed drivers, not a current Mesa"
    )
    options = parser.parse_args()
    found = sorted(gcompute.devices(), key=preference)
    if all(info.is_software for info in found) and not options.system_drivers and RESTARTED_AS not in os.environ:
        _restart_on_current_mesa()
    module, function = SUITES[options.suite].split(".")
    suite = getattr(importlib.import_module(f"benchmarks.{module}"), function)

    best = [
        (backend,)
        for backend in BACKENDS
        if any((info.backend, info.kind) == (backend, found[0].kind) for info in found)
    ]
    devices = [gcompute.Device(*address) for address in options.device or best or [()]]
    for device in devices:
        print(device.info)
    suite(devices, options)


if __name__ == "__main__":
    main()
