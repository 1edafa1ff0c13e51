"""Exports the benchmark's networks to ONNX and ncnn files in out/models. `make models` runs it.

The classifiers in PRETRAINED have timm's weights. The others have seeded random weights, with batch statistics
fitted to random pictures so that their values stay of ordinary size.
"""

import io
import shutil
import subprocess
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import pnnx
import timm
import torch
import torchvision
from torch import nn

from benchmarks.respelled import for_ncnn
from tools.zoo.detectors import ultralytics_network

FOLDER = Path(__file__).parent.parent / "out" / "models"
PRETRAINED = {
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small": "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
}


class Detector(nn.Module):
    """SSDLite up to its box offsets and class scores."""

    def __init__(self) -> None:
        super().__init__()
        ssd = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
        self.backbone, self.head = ssd.backbone, ssd.head

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        heads = self.head(list(self.backbone(image).values()))
        return torch.cat([heads["bbox_regression"], heads["cls_logits"].softmax(-1)], -1)


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image)["out"]


def espcn() -> nn.Module:
    layers = nn.Conv2d(3, 64, 5, padding=2), nn.Tanh(), nn.Conv2d(64, 32, 3, padding=1), nn.Tanh()
    return nn.Sequential(
        OrderedDict(body=nn.Sequential(*layers, nn.Conv2d(32, 27, 3, padding=1)), up=nn.PixelShuffle(3))
    )


class Yolo(nn.Module):
    """YOLO11n up to its decoded boxes and class scores."""

    def __init__(self) -> None:
        super().__init__()
        self.network = ultralytics_network("yolo11n").model
        self.network.model[-1].export, self.network.model[-1].format = True, "ncnn"

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image)


SEEDED: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "squeezenet": (torchvision.models.squeezenet1_1, 224),
    "shufflenetv2": (torchvision.models.shufflenet_v2_x1_0, 224),
    "regnety_004": (lambda: timm.create_model("regnety_004", zero_init_last=False), 224),
    "ssdlite": (Detector, 320),
    "lraspp": (Segmenter, 320),
    "espcn": (espcn, 160),
    "vit_tiny": (lambda: timm.create_model("vit_tiny_patch16_224"), 224),
    "swin_tiny": (lambda: timm.create_model("swin_tiny_patch4_window7_224"), 224),
    "yolo11n": (Yolo, 640),
}


def seeded(make: Callable[[], nn.Module], size: int) -> nn.Module:
    torch.manual_seed(0)
    model = make().train()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(8, 3, size, size))
    return model


def export(name: str, model: nn.Module, size: int) -> None:
    """NAME.onnx is from PyTorch's default exporter, with any batch and size for a pretrained classifier;
    NAME.script.onnx is from its TorchScript exporter."""
    model, image = model.eval(), torch.randn(1, 3, size, size)
    free = {"dynamic_shapes": (dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC),)} if name in PRETRAINED else {}
    sample = torch.cat([image, image]) if free else image
    torch.onnx.export(model, (sample,), FOLDER / f"{name}.onnx", input_names=["image"], verbose=False, **free)
    torch.onnx.export(model, (image,), FOLDER / f"{name}.script.onnx", input_names=["image"], dynamo=False)
    to_ncnn(for_converter(model, image), FOLDER / name, size)


def for_converter(model: nn.Module, image: torch.Tensor) -> dict[str, bytes]:
    """As ONNX from each of PyTorch's exporters: ncnn's converter fuses attention and pooling in one or the other."""
    respelled, scripted = for_ncnn(model).eval(), io.BytesIO()
    program: Any = torch.onnx.export(respelled, (image,), opset_version=20, verbose=False)
    torch.onnx.export(respelled, (image,), cast(Any, scripted), opset_version=20, dynamo=False)
    return {".script": scripted.getvalue(), "": program.model_proto.SerializeToString()}


def to_ncnn(exports: Mapping[str, bytes], stem: Path, size: int) -> None:
    """By pnnx's own program, so that several can run at once."""
    for label, exported in exports.items():
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "net.onnx").write_bytes(exported)
            command = [pnnx.EXEC_PATH, "net.onnx", f"inputshape=[1,3,{size},{size}]", "fp16=0"]
            subprocess.run(command, cwd=scratch, check=True, capture_output=True)
            for suffix in ("bin", "param"):
                shutil.copy(Path(scratch, f"net.ncnn.{suffix}"), f"{stem}{label}.{suffix}")


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or [*PRETRAINED, *SEEDED]:
        if name in PRETRAINED:
            export(name, timm.create_model(PRETRAINED[name], pretrained=True), 224)
        else:
            export(name, seeded(*SEEDED[name]), SEEDED[name][1])


if __name__ == "__main__":
    main()
