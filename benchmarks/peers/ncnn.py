"""ncnn's Vulkan back end, NumPy array in to NumPy array out."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import ncnn
import numpy as np

from benchmarks.peers import RIGHT, Runs, tries_float16
from gcompute import DeviceInfo, reference

SETTINGS = {"fp32": (False, False), "fp16 storage": (True, False), "fp16 arithmetic": (True, True)}


def gpu_index(device: DeviceInfo) -> int:
    """ncnn's number for the same GPU. OpenGL adds details to the name that Vulkan gives it."""
    for index in range(ncnn.get_gpu_count()):
        if ncnn.get_gpu_info(index).device_name().split(" (")[0] in device.name:
            return index
    raise SystemExit(f"ncnn has no Vulkan device that matches {device}")


def load(stem: Path, setting: str, device: DeviceInfo) -> ncnn.Net:
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_storage, net.opt.use_fp16_arithmetic = SETTINGS[setting]
    net.opt.use_fp16_packed = net.opt.use_fp16_storage
    if device.is_software:
        net.opt.num_threads = 1  # its idle OpenMP threads would spin on the cores that the driver needs
    net.set_vulkan_device(gpu_index(device))
    if net.load_param(f"{stem}.param") or net.load_model(f"{stem}.bin"):
        raise SystemExit(f"ncnn could not load {stem}")
    return net


def infer(net: ncnn.Net, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """ncnn has no batch axis, so the inputs' is 1."""
    with net.create_extractor() as extractor:
        for i, array in enumerate(inputs):
            extractor.input(f"in{i}", ncnn.Mat(array[0]).clone())
        return np.array(extractor.extract("out0")[1])


def contenders(
    stem: Path, inputs: Sequence[np.ndarray], expected: np.ndarray, device: DeviceInfo, cleanup: ExitStack
) -> Runs:
    return {
        setting: partial(infer, net, inputs) for setting, net in nets(stem, inputs, expected, device, cleanup).items()
    }


def nets(
    stem: Path, inputs: Sequence[np.ndarray], expected: np.ndarray, device: DeviceInfo, cleanup: ExitStack
) -> dict[str, ncnn.Net]:
    """Each conversion of the network, in the settings that give the right result."""
    right = {}
    conversions = [path.with_suffix("") for path in sorted(stem.parent.glob(f"{stem.name}.*param"))]
    for conversion, setting in product(conversions, SETTINGS if tries_float16(device) else ["fp32"]):
        net = load(conversion, setting, device)
        cleanup.callback(net.clear)
        if on_cpu := {layer.type for layer in net.layers() if not layer.support_vulkan}:
            print(f"ncnn runs {', '.join(on_cpu)} on the CPU")
        if reference.error(infer(net, inputs).ravel(), expected.ravel()) <= RIGHT:
            right[f"{setting} {conversion.name}"] = net
    return right


def one_layer(
    kind: str, parameters: str, weights: Sequence[np.ndarray | bytes], inputs: int, cleanup: ExitStack
) -> Path:
    """Write a network of one layer."""
    stem = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "layer")
    names = [f"in{i}" for i in range(inputs)]
    lines = ["7767517", f"{inputs + 1} {inputs + 1}", *(f"Input {name} 0 1 {name}" for name in names)]
    stem.with_suffix(".param").write_text(
        "\n".join([*lines, f"{kind} layer {inputs} 1 {' '.join(names)} out0 {parameters}\n"])
    )
    stem.with_suffix(".bin").write_bytes(b"".join(bytes(part) for part in weights))
    return stem
