"""Whole networks against ncnn and WebGPU, with ONNX Runtime on the CPU for scale and as the check."""

from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import skimage.data
from PIL import Image

from benchmarks.common import columns, live_bytes, model_stem, ocr_model, picture, show
from benchmarks.peers import TOLERANCES, Runs, fastest, ncnn, tries_float16, webgpu
from gcompute import Device, Model, reference
from gcompute.core.timing import race

NETWORKS = [
    *((name, 224, 224) for name in ("mobilenetv2", "mobilenetv3_small", "efficientnet_b0", "resnet18", "resnet50")),
    ("mobilenetv2", 131, 173),
    ("resnet18", 301, 397),
    *((name, 224, 224) for name in ("squeezenet", "shufflenetv2", "regnety_004")),
    ("ssdlite", 320, 320),
    ("lraspp", 320, 320),
    ("espcn", 160, 160),
    ("vit_tiny", 224, 224),
    ("swin_tiny", 224, 224),
    ("yolo11n", 640, 640),
]


def native(path: str | bytes) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or it takes cores from the others
    return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def _error(model: Model, image: np.ndarray, expected: np.ndarray, dtype: str) -> float:
    error = reference.error(model.run(image)[model.outputs[0]], expected)
    if error > TOLERANCES[dtype]:
        raise SystemExit(f"a network is wrong by {error:.2g} on {model.device.info}")
    return error


def _measure(name: str, height: int, width: int, devices: list[Device], dtype: str) -> list[Any]:
    stem, image = model_stem(name), picture(height, width)
    session = native(f"{stem}.onnx")
    expected = session.run(None, {"image": image})[0]
    models = [Model(f"{stem}.onnx", device, dtype) for device in devices]
    checked = [*models, *(Model(f"{stem}.script.onnx", device, dtype) for device in devices if height == width)]
    error = max(_error(model, image, expected, dtype) for model in checked)
    with ExitStack() as cleanup:
        on_ncnn = ncnn.contenders(stem, [image], expected, devices[0].info, cleanup)
        on_webgpu = webgpu.contenders(f"{stem}.onnx", image, expected, tries_float16(devices[0].info))
        everyone: Runs = {model: partial(model.run, image) for model in models}
        everyone["native"] = partial(session.run, None, {"image": image})
        times = race(everyone | on_ncnn | on_webgpu, rounds=3, seconds=5)
    best, peers = fastest(times, on_ncnn | on_webgpu), (fastest(times, on_ncnn), fastest(times, on_webgpu))
    plan, ours = models[0].compute(image), [times[model] for model in models]
    milliseconds = [1e3 * seconds for seconds in (*peers, *ours, times["native"])]
    memory = plan.activation_bytes / live_bytes(plan)
    return [f"{name} {height}x{width}", *(best / seconds for seconds in ours), *milliseconds, f"{error:.0e}", memory]


def _chart(rows: list[list[Any]], devices: list[Device], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 5), layout="constrained")
    axes, positions, height = figure.subplots(), np.arange(len(rows)), 0.8 / len(devices)
    for i, device in enumerate(devices):
        bars = axes.barh(
            positions + (i + 0.5) * height - 0.4, [row[1 + i] for row in rows], height, label=device.info.backend
        )
        axes.bar_label(bars, fmt=" %.1f", fontsize=8)
    axes.axvline(1, color="black", linewidth=1, label="the faster peer")
    axes.set_yticks(positions, [row[0] for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as the faster of ncnn and ONNX Runtime's WebGPU provider")
    figure.suptitle(str(devices[0].info), fontsize=8)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def run(devices: list[Device], options: Namespace) -> None:
    rows = [_measure(*network, devices, options.dtype) for network in NETWORKS if options.only in network[0]]
    header = [
        "network",
        *columns(devices, "speed-up"),
        "ncnn ms",
        "WebGPU ms",
        *columns(devices, "ms"),
        "native CPU ms",
        "error",
        "memory",
    ]
    show(f"Networks, {options.dtype}", header, rows)
    if options.chart:
        _chart(rows, devices, options.chart)


def scaling(devices: list[Device], options: Namespace) -> None:
    """Time per pixel, relative to batch 1 at 224x224."""
    images, rows = [picture(224, 224), picture(224, 224, batch=8), picture(708, 708)], []
    for name in (name for name, *_ in NETWORKS[:4] if options.only in name):
        models = [Model(f"{model_stem(name)}.onnx", device, options.dtype) for device in devices]
        times = race({(m, i): partial(m.run, image) for m in models for i, image in enumerate(images)}, rounds=15)
        per_pixel = {(m, i): seconds / images[i].size for (m, i), seconds in times.items()}
        rows.append([name, *(per_pixel[m, i] / per_pixel[m, 0] for i in (1, 2) for m in models)])
    show("Time per pixel, relative to batch 1 at 224x224", ["network", *columns(devices, "batch 8", "708x708")], rows)


def float16_errors(devices: list[Device], options: Namespace) -> None:
    page = Image.fromarray(skimage.data.page()).convert("RGB").resize((768, 384))
    inputs = {f"{model_stem(name)}.onnx": picture(height, width) for name, height, width in NETWORKS[:5]}
    inputs[str(ocr_model("det"))] = np.asarray(page, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1
    rows = []
    for path, image in inputs.items():
        models = [Model(path, device, "float16") for device in devices]
        expected = native(path).run(None, dict.fromkeys(models[0].inputs, image))[0]
        errors = [reference.error(model.run(image)[model.outputs[0]], expected) for model in models]
        rows.append([Path(path).stem, *(f"{error:.0e}" for error in errors)])
    show("Error in float16", ["network", *columns(devices, "error")], rows)
