"""Random functions, operators and chains, then every operator in each type at each opset: python -m tests.soak"""

import argparse
import ctypes
import gc
import math
import sys
import time
import traceback
from itertools import cycle
from pathlib import Path
from random import Random

from tests import harness, model_problems, operator_sweep, problems
from tests.dynamic_chains import Chain
from tests.operator_cases import CASES

_GROWTH = 1.15  # how far the process's size in the second half may exceed its peak in the first
_KINDS = {"functions": problems.KINDS + problems.KINDS[1:6], "models": model_problems.KINDS, "chains": [Chain]}


def resident_megabytes(devices=()):
    """Without the caches of shaders, which are bounded but take hours to fill, and without what malloc holds back."""
    gc.collect()
    for device in devices:
        device.pipelines.clear()
        device.finish()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 >> 20


def operators_pass():
    """The back ends take turns from one opset to the next."""
    devices, count, failures = cycle(map(harness.open_device, harness.BACKENDS)), 0, 0
    for op in sorted(CASES):
        for opset, device in zip(operator_sweep.opsets_of(op), devices, strict=False):
            for label, described in operator_sweep.in_every_type(op, opset).items():
                count += 1
                try:
                    operator_sweep.check(device, op, opset, described, ("none", "first", "all"))
                except Exception:
                    failures += 1
                    print(
                        f"{op} {opset} with {label} on {device.info.backend}:\n{traceback.format_exc(-2)}", flush=True
                    )
    print(f"{len(CASES)} operators in {count} types and opsets, {failures} wrong", flush=True)
    return not failures


def random_problems_pass(arguments):
    devices = {
        name: harness.open_device(name) for name in harness.setups("", "minimum", "tiny", "integrated", "discrete")
    }
    failures, memory, checker = 0, [], model_problems.Checker()
    mix = [arguments.only] if arguments.only else ["functions", "models", "chains", "chains"]
    end = time.monotonic() + 60 * arguments.minutes
    for number in range(arguments.problems):
        form = Random(f"{arguments.seed} {number // arguments.sizes}")
        name, kind, pick = (
            form.choice(list(devices)),
            form.choice(_KINDS[form.choice(mix)]),
            form.randrange(1000),
        )
        draw = problems.Draw(form, Random(f"{arguments.seed} size {number}"))
        try:
            if kind is Chain:
                Chain(Random(f"{arguments.seed} chain {number}")).check(devices[name])
            elif kind in model_problems.KINDS:
                checker.check(devices[name], kind, draw)
            else:
                function, x, args, options = kind(draw)
                harness.check(
                    devices[name], function, x, *args, variants=lambda v, i=pick: v[i % max(len(v), 1) :][:1], **options
                )
        except Exception:
            failures += 1
            print(f"problem {number}, {kind.__name__} on {name}:\n{traceback.format_exc(-2)}", flush=True)
        late = time.monotonic() > end
        if (number + 1) % max(arguments.problems // 20, 1) == 0 or late:
            memory.append(resident_megabytes(devices.values()))
            held = sum(device.allocated_bytes for device in devices.values())
            print(f"{number + 1} problems, {failures} wrong, process {memory[-1]} MB, devices {held} bytes", flush=True)
        if late:
            break
    early, peak = max(memory[: len(memory) // 2 + 1]), max(memory)
    steady = peak <= _GROWTH * early
    print(f"memory {'is steady' if steady else 'grows'}: at most {early} MB in the first half, and {peak} MB in all")
    return steady and not failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=20_000, help="how many random ones")
    parser.add_argument("--sizes", type=int, default=100, help="problems in a row that differ only in size and values")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("operators", *_KINDS))
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop the random problems after so long")
    arguments = parser.parse_args()
    passed = []
    if arguments.only != "operators":
        passed.append(random_problems_pass(arguments))
    if arguments.only in (None, "operators"):
        passed.append(operators_pass())
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
