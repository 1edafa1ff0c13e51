"""Builds and submits typical layers and whole networks on Mesa's drivers for real GPUs, without the GPUs.

It fails if a default shader spills, or takes over ten times the median of its GPU's to compile.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Sequence

from gcompute.core.tables import table
from tools.real_drivers import mesa
from tools.real_drivers.gpus import GPUS
from tools.real_drivers.measure import PARTS, Measured

_SLOWEST = 10  # times the median
_PATIENCE = 3600  # seconds, for all of one GPU's work


def _run_on(gpu: str, module: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command, environment = mesa.python_on(GPUS[gpu])
    with tempfile.TemporaryDirectory() as cache:  # a cached pipeline would not be compiled
        return subprocess.run(
            [*command, "-m", f"tools.real_drivers.{module}", gpu, *arguments],
            env=environment | {"XDG_CACHE_HOME": cache},
            capture_output=True,
            text=True,
            timeout=_PATIENCE,
        )


def _measured(gpu: str, parts: Sequence[str]) -> list[Measured]:
    run = _run_on(gpu, "measure", *parts)
    if run.returncode:
        sys.exit(f"{gpu} failed with status {run.returncode}:\n{run.stdout[-300:]}\n{run.stderr[-3000:]}")
    device, *rows = map(json.loads, run.stdout.splitlines())
    print(f"{gpu}: {device}", flush=True)
    return [Measured(*row) for row in rows]


def _listing(shaders: Sequence[Measured]) -> str:
    rows = [
        (s.work + " (tuning)" * (not s.default), s.kernel, s.registers, s.spills, f"{s.seconds:.2f}") for s in shaders
    ]
    return table(("work", "shader", "registers", "spills", "s"), rows, 2)


def _judge(gpu: str, shaders: Sequence[Measured], listed: bool) -> tuple[tuple[object, ...], bool]:
    """The GPU's row of the summary, and whether its defaults pass. It lists the shaders that spill or are slow."""
    defaults, tuned = [s for s in shaders if s.default], [s for s in shaders if not s.default]
    median = statistics.median(shader.seconds for shader in defaults)
    faulty = [shader for shader in shaders if shader.spills or shader.seconds > _SLOWEST * median]
    if listed or faulty:
        print(_listing(shaders if listed else faulty), "\n", flush=True)
    row = (
        gpu,
        len(defaults),
        max(shader.registers for shader in defaults),
        sum(bool(shader.spills) for shader in defaults),
        f"{median:.2f}",
        *(f"{max(shader.seconds for shader in group) / median:.1f}x" if group else "" for group in (defaults, tuned)),
    )
    return row, not any(shader.default for shader in faulty)


def main() -> int:
    parser = ArgumentParser(prog="python -m tools.real_drivers", description=__doc__)
    parser.add_argument("gpus", nargs="*", metavar="GPU", help=f"some of {', '.join(GPUS)}; default: all")
    parser.add_argument("--only", action="append", choices=PARTS, help="do only this part of the work")
    parser.add_argument("--list", action="store_true", help="list every shader, not only those that spill or are slow")
    options = parser.parse_args()
    if unknown := set(options.gpus) - set(GPUS):
        parser.error(f"unknown GPU {min(unknown)}: choose from {', '.join(GPUS)}")

    rows, good = [], True
    for gpu in options.gpus or GPUS:
        row, passed = _judge(gpu, _measured(gpu, options.only or [*PARTS]), options.list)
        rows.append(row)
        good &= passed
        if gpu in ("amd-renoir", "amd-navi31", "intel-tgl") and not options.only:
            loops = _run_on(gpu, "main_loops")
            print(loops.stdout, loops.stderr[-3000:] if loops.returncode else "")
            good &= not loops.returncode
    print(table(("GPU", "shaders", "registers", "spilling", "median s", "slowest", "in tuning"), rows))
    return int(not good)


if __name__ == "__main__":
    sys.exit(main())
