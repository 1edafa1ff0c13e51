"""ONNX Runtime's WebGPU provider, NumPy array in to NumPy array out."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxruntime_ep_webgpu
from onnxruntime.transformers.float16 import convert_float_to_float16

from benchmarks.peers import RIGHT, Runs
from gcompute import reference

Judge = Callable[[np.ndarray, np.ndarray], float]  # the error of a result
_NAME = onnxruntime_ep_webgpu.get_ep_name()
_UNCHECKED = {"validationMode": "disabled", "enableRobustness": "0"}  # as gcompute and ncnn run


@cache
def _provider() -> Any:
    """It is listed only if the system shows a GPU, which a container may hide. Dawn then takes the best it finds."""
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    onnxruntime.set_default_logger_severity(3)
    onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    return next(device for device in onnxruntime.get_ep_devices() if device.ep_name == _NAME)


def _session(model: onnx.ModelProto, images: np.ndarray, captured: bool) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # idle ones would spin on the cores that a software driver needs
    settings.enable_mem_pattern = not captured
    for dimension, size in zip(model.graph.input[0].type.tensor_type.shape.dim, images.shape, strict=True):
        if dimension.dim_param:  # with fixed sizes, it folds the arithmetic on shapes
            settings.add_free_dimension_override_by_name(dimension.dim_param, size)
    settings.add_provider_for_devices([_provider()], _UNCHECKED | {"enableGraphCapture": str(int(captured))})
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, enable_fallback=False)
    if _NAME not in session.get_providers():
        raise SystemExit("ONNX Runtime's WebGPU provider does not start on this driver")
    return session


def _plain(model: onnx.ModelProto, images: np.ndarray, output_shape: tuple[int, ...]) -> Callable[[], np.ndarray]:
    session, feeds = _session(model, images, captured=False), {model.graph.input[0].name: images}
    return lambda: session.run(None, feeds)[0]


def _captured(model: onnx.ModelProto, images: np.ndarray, output_shape: tuple[int, ...]) -> Callable[[], np.ndarray]:
    """Its commands are recorded once, on buffers that stay bound."""
    session = _session(model, images, captured=True)
    x, y = (
        session.create_ortvalue_from_shape_and_type(shape, np.float32, "webgpu")
        for shape in (images.shape, output_shape)
    )
    binding, on_host = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(images)
    binding.bind_ortvalue_input(model.graph.input[0].name, x)
    binding.bind_ortvalue_output(model.graph.output[0].name, y)

    def run() -> np.ndarray:
        onnxruntime.copy_tensors([on_host], [x])
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]

    return run


def contenders(
    path: str, images: np.ndarray, expected: np.ndarray, allow_float16: bool, judge: Judge = reference.error
) -> Runs:
    """`expected` is the output for the first of the images."""
    models = {"float32": onnx.load(path)}
    right: Runs = {}
    if allow_float16:
        models["float16"] = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    for dtype, model in models.items():
        for way, prepare in (("plain", _plain), ("captured", _captured)):
            setting = f"WebGPU {dtype} {way}"
            try:
                run = prepare(model, images, (len(images) * len(expected), *expected.shape[1:]))
                run()
                error = judge(run()[: len(expected)], expected)
            except Exception as failure:  # ONNX Runtime's errors share no other base
                print(f"{setting} does not run: {str(failure)[-160:]}")
                continue
            if error <= RIGHT:
                right[setting] = run
            else:
                print(f"{setting} is wrong by {error:.2g}")
    return right
