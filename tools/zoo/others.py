"""Other families and exporters. DINOv2, Whisper, SmolLM2 and PP-OCR have their published weights."""

import logging
import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
import torchvision
import transformers
from onnxruntime.quantization import QuantFormat
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import nn
from torchvision.models import detection, segmentation

from benchmarks.common import ocr_model
from tools.zoo.detectors import by_ultralytics, rcnn
from tools.zoo.exporting import Calling, Export, by_dynamo, by_script, calibrated, photo, photos
from tools.zoo.networks import from_timm


def _first_output(model: nn.Module) -> nn.Module:
    return Calling(model, lambda model, x: model(x)[0])


def _retinanet(path: Path) -> Sequence[Any]:
    model = detection.retinanet_resnet50_fpn(
        weights_backbone=None, num_classes=5, min_size=192, max_size=256, score_thresh=0.011
    )
    return by_script(calibrated(model, list(photos(192))), path, photo(192, 256))


def _deeplab(path: Path) -> Sequence[Any]:
    model = calibrated(segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None), photos(256))
    return by_dynamo(Calling(model, lambda model, x: model(x)["out"].softmax(1)), path, photo(200, 264))


def _segformer(path: Path) -> Sequence[Any]:
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19))
    return by_dynamo(_first_output(model), path, photo(256), opset_version=23)


def _dinov2(height: int, width: int, path: Path) -> Sequence[Any]:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return by_dynamo(_first_output(model), path, photo(height, width))


def _whisper(path: Path) -> Sequence[Any]:
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return by_script(_first_output(encoder), path, photo(80, 3000)[:, 0])


def _llama(path: Path) -> Sequence[Any]:
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=2, use_cache=False, **sizes)
    )
    return by_dynamo(_first_output(model), path, torch.randint(1000, (2, 19)), opset_version=23)


def _smollm2(path: Path) -> Sequence[Any]:
    """One token, with no cache: nearly all of its work is reading the weights."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    return by_dynamo(_first_output(model), path, torch.tensor([[504]]))


class Deformable(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.moves = nn.Conv2d(3, 32, 3, 2, 1), nn.Conv2d(32, 27, 3, padding=1)
        self.deformed = torchvision.ops.DeformConv2d(32, 32, 3, padding=1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features, places = nn.functional.max_pool2d(self.stem(image), 2, return_indices=True)
        moves, mask = self.moves(features).split([18, 9], 1)
        return nn.functional.max_unpool2d(self.deformed(features, 9 * moves, mask.sigmoid()), places, 2)


def _in_4_bits(export: Export, form: str, path: Path) -> Sequence[Any]:
    with tempfile.TemporaryDirectory() as folder:
        inputs = export(Path(folder, "plain.onnx"))
        plain = onnx.load(Path(folder, "plain.onnx"))
    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.WARNING)
    quantiser = MatMulNBitsQuantizer(plain, quant_format=QuantFormat[form])
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))
    return inputs


def _ocr(path: Path) -> Sequence[Any]:
    shutil.copyfile(ocr_model("rec"), path)
    return [2 * photo(48, 320) - 1]


_VIT = partial(from_timm, "vit_tiny_patch16_224", by_script)
EXPORTS: dict[str, Export] = {
    "mask_rcnn": partial(rcnn, partial(detection.maskrcnn_resnet50_fpn, box_detections_per_img=12)),
    "retinanet": _retinanet,
    "yolo11n_seg_nms": partial(by_ultralytics, "yolo11n-seg", size=320, nms=True),
    "yolo11n_obb_nms": partial(by_ultralytics, "yolo11n-obb", size=320, nms=True),
    "deeplabv3": _deeplab,
    "segformer": _segformer,
    "dinov2": partial(_dinov2, 168, 224),
    "dinov2_518": partial(_dinov2, 518, 518),
    "whisper_encoder": _whisper,
    "llama": _llama,
    "convnext": partial(from_timm, "convnext_atto", by_script),
    "maxvit": partial(from_timm, "maxvit_pico_rw_256", by_script, size=256),
    "deformable": lambda path: by_dynamo(Deformable(), path, photo(96, 128)),
    "vit_4_bits": partial(_in_4_bits, _VIT, "QOperator"),
    "vit_4_bits_qdq": partial(_in_4_bits, _VIT, "QDQ"),
    "smollm2": _smollm2,
    "smollm2_4_bits": partial(_in_4_bits, _smollm2, "QOperator"),
    "ppocr_recogniser": _ocr,
}
