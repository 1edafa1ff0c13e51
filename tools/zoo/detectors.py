"""Detectors with their post-processing. DETR has its published weights, and the others seeded random ones."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision.models import detection

from tools.zoo.exporting import Calling, Export, by_dynamo, by_script, calibrated, photo, photos

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}


def ultralytics_network(name: str, size: int = 640, smooth: bool = False) -> Any:
    """Its class scores are spread out, so that a few hundred boxes pass the threshold, as in a busy picture."""
    import ultralytics

    torch.manual_seed(0)
    wrapper = (ultralytics.RTDETR if "detr" in name else ultralytics.YOLO)(f"{name}.yaml")
    network = calibrated(wrapper.model, photos(size)[:2], smooth=smooth)
    head = network.model[-1]
    for branch in (*getattr(head, "cv3", ()), *(getattr(head, "one2one_cv3", None) or ())):
        nn.init.normal_(branch[-1].weight, std=0.15)
        nn.init.constant_(branch[-1].bias, -7.0)
        if smooth:  # its features have a large mean, and vary little
            branch[-1].weight.data = 2 * (branch[-1].weight - branch[-1].weight.mean(1, keepdim=True)).detach()
            nn.init.constant_(branch[-1].bias, -4.0 if branch[-1].out_channels > 20 else -3.0)
    for branch in getattr(head, "dec_score_head", ()) if smooth else ():  # RT-DETR's
        nn.init.constant_(branch.bias, -2.0)
    return wrapper


def by_ultralytics(name: str, path: Path, size: int = 640, smooth: bool = False, **options: Any) -> Sequence[Any]:
    wrapper = ultralytics_network(name, size, smooth)
    with tempfile.TemporaryDirectory() as folder:
        wrapper.model.pt_path = f"{folder}/net.pt"
        shutil.copy(wrapper.export(format="onnx", imgsz=size, **options), path)
    return [photo(size)]


def _ssdlite(path: Path) -> Sequence[Any]:
    model = calibrated(detection.ssdlite320_mobilenet_v3_large(weights_backbone=None), list(photos(320)))
    return by_script(model, path, photo(320))


def rcnn(make: Any, path: Path) -> Sequence[Any]:
    model = calibrated(make(weights_backbone=None, num_classes=10, min_size=256, max_size=384), list(photos(256)))
    return by_script(model, path, photo(256, 320))


def _detr(export: Any, path: Path) -> Sequence[Any]:
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    mask = torch.ones(1, 256, 320, dtype=torch.int64)
    mask[:, :, 256:] = 0
    call = Calling(model, lambda model, pixels, mask: model(pixel_values=pixels, pixel_mask=mask)[:2])
    return export(call, path, (photo(256, 320) - 0.45) / 0.225, mask)


EXPORTS: dict[str, Export] = {
    "yolo11n": partial(by_ultralytics, "yolo11n"),
    "yolo11n_nms": partial(by_ultralytics, "yolo11n", nms=True),
    "yolov10n": partial(by_ultralytics, "yolov10n"),
    "yolov8n": partial(by_ultralytics, "yolov8n"),
    "rtdetr": partial(by_ultralytics, "rtdetr-l", size=320),
    "ssdlite": _ssdlite,
    "faster_rcnn": partial(rcnn, detection.fasterrcnn_resnet50_fpn),
    "detr": partial(_detr, by_dynamo),
    "detr_script": partial(_detr, by_script),
}
