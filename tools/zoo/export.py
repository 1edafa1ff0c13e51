"""Writes each model that is missing from out/zoo, with its inputs beside it: python -m tools.zoo.export [NAME...]"""

import sys
import traceback
import warnings

import numpy as np
import torch

from tools.zoo import FOLDER, detectors, networks, others, quantised

EXPORTS = detectors.EXPORTS | networks.EXPORTS | quantised.EXPORTS | others.EXPORTS


def main() -> int:
    FOLDER.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    failed = []
    for name in sys.argv[1:] or [name for name in EXPORTS if not (FOLDER / f"{name}.npz").exists()]:
        print(f"exporting {name}", flush=True)
        torch.manual_seed(0)
        try:
            np.savez(FOLDER / name, *EXPORTS[name](FOLDER / f"{name}.onnx"))
        except Exception:  # the exporters' exceptions share no narrower base
            traceback.print_exc(-3)
            failed.append(name)
    if failed:
        print(f"could not export {', '.join(failed)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
