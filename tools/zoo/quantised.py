"""Files from onnxruntime.quantization with its default settings, and a published one."""

import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

from tools.zoo.detectors import by_ultralytics
from tools.zoo.exporting import Export, by_script, photo, photos
from tools.zoo.networks import sentences


class _Pictures(quantization.CalibrationDataReader):
    def __init__(self, name: str, size: int) -> None:
        self._batches = ({name: picture[None].numpy()} for picture in photos(size))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def _resnet18(path: Path) -> Sequence[Any]:
    return by_script(timm.create_model("resnet18.a1_in1k", pretrained=True), path, photo(224))


def _quantised(export: Export, form: str, path: Path, **options: Any) -> Sequence[Any]:
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "plain.onnx")
        inputs = export(plain)
        if form == "dynamic":
            quantization.quantize_dynamic(plain, path, **options)
        else:
            pictures = _Pictures(onnx.load(plain).graph.input[0].name, inputs[0].shape[-1])
            quantization.quantize_static(plain, path, pictures, quantization.QuantFormat[form], **options)
    return inputs


def _published_minilm(path: Path) -> Sequence[Any]:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)
    return sentences()


_FLOAT: dict[str, Export] = {"resnet18": _resnet18, "yolov8n": partial(by_ultralytics, "yolov8n", size=320)}
EXPORTS: dict[str, Export] = {
    "resnet18": _resnet18,
    **{
        f"{name}_{form.lower()}": partial(_quantised, export, form)
        for name, export in _FLOAT.items()
        for form in ("QDQ", "QOperator", "dynamic")
    },
    "resnet18_per_channel": partial(_quantised, _resnet18, "QDQ", per_channel=True),
    "minilm_quantized": _published_minilm,
}
