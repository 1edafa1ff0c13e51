"""What detectors, transformers, quantised files and large photos cost. It needs `make zoo`."""

from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.common import picture, show
from benchmarks.networks import native
from benchmarks.zoo import exported
from gcompute import Attention, Device, Model, reference
from gcompute.backends.commands import Dispatch
from gcompute.core.timing import race


def _loaded(name: str, device: Device) -> tuple[Model, np.ndarray]:
    path, (x,) = exported(name)
    return Model(path, device), x


def _dispatches(name: str, device: Device) -> int:
    model, image = _loaded(name, device)
    return sum(isinstance(command, Dispatch) for stage in model.stages(image) for command in stage.commands)


def _time_over(name: str, other: str, device: Device) -> float:
    runs = {key: partial(model.run, image) for key in (name, other) for model, image in [_loaded(key, device)]}
    times = race(runs, rounds=9, seconds=3)
    return times[name] / times[other]


def _weight_bytes(name: str, device: Device) -> int:
    """The device's memory for a model, less that for its values."""
    before, (model, image) = device.allocated_bytes, _loaded(name, device)
    plan = model.compute(image)
    return device.allocated_bytes - before - plan.activation_bytes - image.nbytes


def _new_plans(name: str, device: Device) -> str:
    """Over frames with other counts of boxes, after one to warm up."""
    model, image = _loaded(name, device)
    model.run(image)
    before = model.executor.plans_made
    frames = (np.roll(image, 37 * i, -1) * np.float32(1 - i / 9) for i in range(1, 7))
    counts = {int(next(iter(model.run(frame).values())).any(-1).sum()) for frame in frames}
    return f"{model.executor.plans_made - before} in {len(counts)} counts"


def _from_text(text: str, device: Device, **weights: np.ndarray) -> tuple[Model, bytes]:
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> net {text}')
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return Model(proto, device), proto.SerializeToString()


def _attention_growth(device: Device) -> float:
    model, _ = _from_text("(float[1, 3, N, 64] x) => (float[] y) { y = Attention(x, x, x) }", device)
    short, long = (model.compute(picture(n, 64)).activation_bytes for n in (256, 4096))
    return long / short


def _causal_share(device: Device) -> float:
    x, runs = device.tensor(picture(2048, 64), channels_last=True), {}
    for causal in (True, False):
        function = Attention()
        function.configure(x, x, x, causal=causal)
        runs[causal] = partial(_finished, function, device)
    times = race(runs, rounds=9, seconds=3)
    return times[True] / times[False]


def _finished(function: Attention, device: Device) -> None:
    function.run()
    device.finish()


def _memory_over_file(name: str, device: Device) -> float:
    before, (model, x) = device.allocated_bytes, _loaded(name, device)
    model.run(x)
    return (device.allocated_bytes - before) / exported(name)[0].stat().st_size


def _photo(device: Device) -> str:
    """Checked on a strip, across which bands meet."""
    rng, padded = np.random.default_rng(0), "<pads = [1, 1, 1, 1]>"
    shapes = {"a": (64, 3, 3, 3), "b": (64, 64, 1, 1), "c": (3, 64, 3, 3)}
    weights = {name: rng.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}
    nodes = f"p = Conv{padded}(x, a)  q = Relu(p)  r = Conv(q, b)  s = Relu(r)  y = Conv{padded}(s, c)"
    before, image = device.allocated_bytes, picture(3000, 4000)
    model, data = _from_text(f"(float[1, 3, H, W] x) => (float[] y) {{ {nodes} }}", device, **weights)
    seconds = race({0: partial(model.run, image)}, rounds=1)[0]
    expected = native(data).run(None, {"x": image[..., :66].copy()})[0][..., :64]
    if reference.error(model.run(image)["y"][..., :64], expected) > 1e-5:
        raise SystemExit(f"the photo is wrong on {device.info}")
    return f"{seconds:.0f} s, {(device.allocated_bytes - before) >> 20} MiB"


def run(devices: list[Device], options: Namespace) -> None:
    measures: dict[str, Any] = {
        "ViT-tiny: dispatches": partial(_dispatches, "vit"),
        "Attention: memory at 16x the tokens": _attention_growth,
        "Attention: time if causal / if not, at 2,048 tokens": _causal_share,
        "SmolLM2-135M in 4 bits: time / float32": partial(_time_over, "smollm2_4_bits", "smollm2"),
        "SmolLM2-135M in 4 bits: memory / file": partial(_memory_over_file, "smollm2_4_bits"),
        "SSDLite: dispatches": partial(_dispatches, "ssdlite"),
        "YOLO11n: time with NMS / without": partial(_time_over, "yolo11n_nms", "yolo11n"),
        "YOLO11n with NMS: new plans": partial(_new_plans, "yolo11n_nms"),
        **{
            f"ResNet-18 {form}: time / float32": partial(_time_over, f"resnet18_{form.lower()}", "resnet18")
            for form in ("QDQ", "QOperator", "dynamic")
        },
        "ResNet-18 QDQ: weights / float32": lambda d: _weight_bytes("resnet18_qdq", d) / _weight_bytes("resnet18", d),
        "12 megapixels, 64 channels": _photo,
    }
    rows = [[name, *map(measure, devices)] for name, measure in measures.items() if options.only in name]
    show("Models", ["measure", *(device.info.backend for device in devices)], rows)
