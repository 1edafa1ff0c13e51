"""Models of the zoo that lean on other kernels than float convolutions, against WebGPU."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import columns, show
from benchmarks.networks import native
from benchmarks.peers import Runs, fastest, tries_float16, webgpu
from gcompute import Device, Model
from gcompute.core.timing import race
from tools.zoo import FOLDER, checking

MODELS = "dinov2_518", "whisper_encoder", "resnet18_qdq", "crnn", "yolo11n_nms"


def exported(name: str) -> tuple[Path, list[np.ndarray]]:
    """The file, and its inputs."""
    if not (FOLDER / f"{name}.npz").exists():
        raise SystemExit(f"{FOLDER / name}.onnx is missing: run `make zoo` first")
    return FOLDER / f"{name}.onnx", list(np.load(FOLDER / f"{name}.npz").values())


def _measure(name: str, devices: list[Device]) -> list[Any]:
    path, (x,) = exported(name)
    session, models = native(str(path)), [Model(path, device) for device in devices]
    given = dict.fromkeys(models[0].inputs, x)
    for model in models:
        if (error := checking.distance(path, model, given, list(model.run(given).values()))) > checking.TOLERANCE:
            raise SystemExit(f"{name} is wrong by {error:.2g} on {model.device.info}")
    expected, halves = session.run(None, given)[0], tries_float16(devices[0].info)
    on_webgpu = webgpu.contenders(str(path), x, expected, halves, lambda found, right: checking.error([found], [right]))
    everyone: Runs = {model: partial(model.run, given) for model in models}
    times = race(everyone | on_webgpu | {"native": partial(session.run, None, given)}, rounds=1, seconds=10)
    peer, ours = fastest(times, on_webgpu), [times[model] for model in models]
    return [name, *(peer / seconds for seconds in ours), *(1e3 * each for each in (peer, *ours, times["native"]))]


def run(devices: list[Device], options: Namespace) -> None:
    header = ["model", *columns(devices, "speed-up"), "WebGPU ms", *columns(devices, "ms"), "native CPU ms"]
    show("Models of the zoo", header, [_measure(name, devices) for name in MODELS if options.only in name])
