"""Says of each model in out/zoo whether gcompute gets it right, refuses it, or gets it wrong."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from gcompute import Device, Model, UnsupportedError
from gcompute.backends import BACKENDS
from gcompute.backends.commands import Dispatch
from gcompute.core.tables import table
from tools.zoo import FOLDER
from tools.zoo.checking import TOLERANCE, Arrays, distance


def verdict(path: Path, device: Device, inputs: Arrays) -> list[object]:
    try:
        model = Model(path, device)
        given = dict(zip(model.inputs, inputs, strict=True))
        model.run(given)
    except UnsupportedError as refusal:
        print(f"{path.stem}: {refusal}", file=sys.stderr)
        return ["refused", "", "", ""]
    start, found = time.perf_counter(), list(model.run(given).values())
    seconds, off = time.perf_counter() - start, distance(path, model, given, found)
    dispatches = sum(isinstance(command, Dispatch) for stage in model.stages(given) for command in stage.commands)
    return ["right" if off <= TOLERANCE else "wrong", f"{off:.0e}", dispatches, f"{1e3 * seconds:.0f}"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.zoo", description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--device", action="append", help="such as vulkan:0; default: each back end")
    options = parser.parse_args()
    devices, rows = [Device.named(name) for name in options.device or BACKENDS], []
    for name in options.names or sorted(path.stem for path in FOLDER.glob("*.npz")):
        path, inputs = FOLDER / f"{name}.onnx", list(np.load(FOLDER / f"{name}.npz").values())
        for device in devices:
            rows.append([name, device.info.backend, *verdict(path, device, inputs)])
            print(*rows[-1], file=sys.stderr)
    if not rows:
        raise SystemExit(f"{FOLDER} is empty: run `make zoo`")
    print(*(device.info for device in devices), sep="\n")
    print(table(("model", "back end", "verdict", "error", "dispatches", "ms"), rows, text_columns=3))
    return any(row[2] != "right" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
