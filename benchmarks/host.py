"""What a model costs the host: around a run, for a new input shape, and in memory while loading."""

import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.common import MODELS, PYTHON, model_stem, ocr_model, picture, show
from gcompute import Device, Model

_TURNS = 9
_LOADING = """
import sys, gcompute, gcompute.onnx.importer, gcompute.engine.executor
def kilobytes(name): return int(open("/proc/self/status").read().split(name)[1].split()[0])
device = gcompute.Device.named(sys.argv[2])
before = kilobytes("VmRSS:")
open("/proc/self/clear_refs", "w").write("5")
model = gcompute.Model(sys.argv[1], device)
print(1024 * (kilobytes("VmHWM:") - before) / sum(w.nbytes for w in model.network.weights.values()))
"""


def _staged(device: Device) -> Device:
    """The same device, with memory that the host cannot see, as a discrete GPU has it."""
    from gcompute.backends.vulkan import backend, memory

    with mock.patch.object(backend, "memory_wishes", lambda kind: [memory.LOCAL]):
        return Device("vulkan", device.info.index)


def _stem_only() -> onnx.ModelProto:
    """A network that leaves the host's caches as a GPU would: a software driver runs on the same cores."""
    text = """<ir_version: 8, opset_import: ["" : 18]> light (float[N, 3, 224, 224] image) => (float[] scores) {
        a = Conv<strides = [224, 224]>(image, w)  b = Relu(a)  scores = Conv(b, v) }"""
    model = onnx.parser.parse_model(text)
    for name, shape in (("w", (8, 3, 1, 1)), ("v", (1000, 8, 1, 1))):
        model.graph.initializer.append(numpy_helper.from_array(np.full(shape, 0.1, np.float32), name))
    return model


def _outside_the_wait(model: Model, image: np.ndarray, rounds: int) -> tuple[float, float]:
    """The calling thread's median seconds in a run, less those in its wait; and in a plain copy of the input."""
    backend, target, waited = model.device.backend, np.empty_like(image), [0.0]
    wait = backend.wait

    def timed_wait(fence: int) -> None:
        start = time.thread_time()
        wait(fence)
        waited[0] += time.thread_time() - start

    runs, copies = [], []
    with mock.patch.object(backend, "wait", timed_wait):
        for _ in range(rounds):
            waited[0], start = 0, time.thread_time()
            model.run(image)
            middle = time.thread_time()
            np.copyto(target, image)
            runs.append(middle - start - waited[0])
            copies.append(time.thread_time() - middle)
    return statistics.median(runs), statistics.median(copies)


def _in_turns(models: list[Model], image: np.ndarray, runs: int) -> np.ndarray:
    """`_outside_the_wait` for each model. They take turns, as the machine's speed drifts."""
    return np.median([[_outside_the_wait(model, image, runs) for model in models] for _ in range(_TURNS)], 0)


def _around_a_run(devices: dict[str, Device]) -> Iterator[list[Any]]:
    sources: dict[str, Any] = {"two layers": _stem_only(), "mobilenetv2": f"{model_stem('mobilenetv2')}.onnx"}
    for network, source in sources.items():
        models, light = [Model(source, device, "float16") for device in devices.values()], network == "two layers"
        singles = _in_turns(models, picture(224, 224), 500 if light else 7)
        batches = _in_turns(models, picture(224, 224, 32), 10 if light else 1)
        for name, (single, copy), (batch, batch_copy) in zip(devices, singles, batches, strict=True):
            yield [f"{name}, {network}", 1e6 * single, 1e6 * copy, batch / batch_copy]


def _new_shapes(device: Device, dtype: str) -> list[Any]:
    model, backend, widths = Model(ocr_model("rec"), device, dtype), device.backend, range(324, 724, 8)
    model.run(picture(48, 320))
    planning = []
    with mock.patch.object(backend, "compile", wraps=backend.compile) as compiles:
        for image in (picture(48, width) for width in widths):
            start = time.thread_time()
            model.run(image)
            middle = time.thread_time()
            model.run(image)
            planning.append(2 * middle - start - time.thread_time())
    with mock.patch.object(backend, "record", wraps=backend.record) as records:
        for width in widths:
            model.run(picture(48, width))
    return [
        f"{device.info.backend}, {dtype}",
        1e3 * statistics.median(planning),
        compiles.call_count,
        records.call_count,
    ]


def _loading(device: Device, name: str) -> list[Any]:
    command = [*PYTHON, "-c", _LOADING, f"{MODELS / name}.onnx", f"{device.info.backend}:{device.info.index}"]

    return [f"{device.info.backend}, {name}", float(subprocess.check_output(command))]


def run(devices: list[Device], options: Namespace) -> None:
    named = {device.info.backend: device for device in devices}
    if "vulkan" in named:
        named["vulkan staged"] = _staged(named["vulkan"])
    show(
        "Host time outside the wait, float16",
        ["device", "µs at 1x3x224x224", "µs for a plain copy", "batch 32 / plain copy"],
        _around_a_run(named),
    )
    show(
        "Fifty new widths for PP-OCRv4's recogniser",
        ["device", "ms to plan", "new shaders", "replanned on a second pass"],
        [_new_shapes(device, dtype) for device in devices for dtype in ("float32", "float16")],
    )
    show(
        "Loading a model",
        ["device", "peak host memory / weights"],
        [_loading(device, name) for device in devices for name in ("resnet50.script", "resnet18")],
    )
