"""The race for a GPU: checks the default kernels, then whole networks against ncnn, WebGPU and cuDNN.

It needs no network: the models are made on the spot, with seeded random weights, and kept in out/models/race.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import timm
import torch

from benchmarks import bandwidth, cases, export
from benchmarks.common import MODELS, picture, show
from benchmarks.peers import RIGHT, TOLERANCES, Runs, cudnn, fastest, ncnn, tries_float16
from gcompute import Device, Infer, Model, reference
from gcompute.core.timing import race

NETWORKS = {
    "mobilenetv2": "mobilenetv2_100",
    "efficientnet_b0": "efficientnet_b0",
    "resnet18": "resnet18",
    "resnet50": "resnet50",
    "vit_small": "vit_small_patch16_224",
}
_FOLDER = MODELS / "race"
_DTYPES = "float16", "float32"
_STREAK = 9  # runs in a row: the first pays for the GPU's switch from another contender's context


def _check_kernels(device: Device) -> None:
    """On MobileNetV2's layers, ResNet-18's and the odd shapes."""
    used = []
    for case, dtype in product((*cases.mobilenetv2(), *cases.resnet18(), *cases.odd(0)), _DTYPES):
        inputs, function = [array.astype(dtype) for array in case.inputs], case.function()
        out = case.call(function.configure, *map(device.tensor, inputs))
        function.run()
        with np.errstate(over="ignore"):  # a long sum is rightly infinite in float16
            expected = case.call(case.plain, *inputs).astype(out.dtype)
        if not reference.matches(out.numpy(), expected):
            raise SystemExit(f"{case.name} in {dtype} is wrong with {function.variant} on {device.info}")
        used.append(function.variant)
    print(f"\n{len(used)} layers match the reference on {device.info.backend}, in {', '.join(sorted(set(used)))}")


def _made(name: str, converters: ThreadPoolExecutor) -> tuple[torch.nn.Module, Any]:
    """The network with its batch norms folded, which all contenders get; and its conversion for ncnn, under way."""
    options = {"zero_init_last": False} if name.startswith("resnet") else {}
    model = export.seeded(partial(timm.create_model, NETWORKS[name], **options), 224).eval()
    image = torch.from_numpy(picture(224, 224))
    folded, stem = cudnn.with_batch_norms_folded(model, image), _FOLDER / name
    if stem.with_suffix(".param").exists():
        return folded, converters.submit(bool)
    batch = {"image": {0: "batch"}}
    torch.onnx.export(folded, (image,), f"{stem}.onnx", input_names=["image"], dynamic_axes=batch, dynamo=False)
    return folded, converters.submit(export.to_ncnn, export.for_converter(folded, image), stem, 224)


def _ours(model: Model, images: np.ndarray, expected: np.ndarray, dtype: str) -> Runs:
    error = reference.error(model.run(images)[model.outputs[0]][: len(expected)], expected)
    if error > TOLERANCES[dtype]:
        raise SystemExit(f"a network is wrong by {error:.2g} in {dtype} on {model.device.info}")
    infer = Infer()
    infer.configure(model, model.device.tensor(images, dtype))

    def resident() -> None:
        infer.run()
        model.device.finish()

    return {"arrays": partial(model.run, images), "resident": resident}


def _one_by_one(infer: Callable[..., object], images: np.ndarray) -> None:
    for image in images:  # ncnn has no batch axis
        infer([image[None]])


def _on_webgpu(path: str, images: np.ndarray, expected: np.ndarray, allow_float16: bool) -> Runs:
    """The race goes on without it, if it is not installed or does not start."""
    try:
        from benchmarks.peers import webgpu

        return webgpu.contenders(path, images, expected, allow_float16)
    except (ImportError, SystemExit) as error:
        print(f"WebGPU is left out: {error}")
        return {}


def _race(name: str, folded: torch.nn.Module, devices: list[Device], batches: Sequence[int]) -> Iterator[list[Any]]:
    first, path = picture(224, 224), f"{_FOLDER / name}.onnx"
    with torch.no_grad():
        expected = folded(torch.from_numpy(first)).numpy()
    with ExitStack() as cleanup:
        right = ncnn.nets(_FOLDER / name, [first], expected, devices[0].info, cleanup)
        for dtype in _DTYPES:
            models = [Model(path, device, dtype) for device in devices]
            nets = {setting: net for setting, net in right.items() if dtype == "float16" or "fp32" in setting}
            for images in (picture(224, 224, batch) for batch in batches):
                torch_side = cudnn.Contender(folded, images, dtype)
                if reference.error(torch_side.array_to_array()[:1], expected) > RIGHT:
                    raise SystemExit(f"{cudnn.NAME} is wrong on {name} in {dtype}")
                in_halves = dtype == "float16" and tries_float16(devices[0].info)
                on_webgpu = _on_webgpu(path, images, expected, in_halves)
                runs: Runs = {"arrays": torch_side.array_to_array, "resident": torch_side.resident, **on_webgpu}
                runs |= {key: partial(_one_by_one, partial(ncnn.infer, net), images) for key, net in nets.items()}
                for model in models:
                    runs |= {(model, way): run for way, run in _ours(model, images, expected, dtype).items()}
                times = race(runs, rounds=3, seconds=0.5, streak=_STREAK if len(images) == 1 else 2)
                peers = fastest(times, nets), fastest(times, on_webgpu), times["arrays"]
                for model in models:
                    arrays, resident = times[model, "arrays"], times[model, "resident"]
                    ratios = *(seconds / arrays for seconds in peers), times["resident"] / resident
                    title = f"{name} {dtype} batch {len(images)} {model.device.info.backend}"
                    yield [title, 1e3 * arrays, 1e3 * resident, *ratios]


def run(devices: list[Device], options: Namespace) -> None:
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as converters:
        made = {name: _made(name, converters) for name in NETWORKS if options.only in name}
        for device in devices:
            _check_kernels(device)
        for _, converted in made.values():
            converted.result()
    bandwidth.run(devices, options)
    header = ["network", "ms, arrays", "ms, resident", "x ncnn", "x WebGPU"]
    header += [f"x {cudnn.NAME}, arrays", f"x {cudnn.NAME}, resident"]
    for name, (folded, _) in made.items():
        show(name, header, _race(name, folded, devices, options.batch or (1, 32)))
