"""Models of the presets' families, each with its own library's predictions for a photo.

Each function exports a model to the path that it is given, and returns what predicts. A prediction is a list of
dictionaries with the keys of `gcompute run`'s JSON, or a picture. DETR and ResNet-18 have their published weights.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torchvision.models import detection

from gcompute.apps.vision.results import SIDES
from tools.zoo.detectors import by_ultralytics
from tools.zoo.exporting import Calling, by_script, calibrated, photo, photos

Predict = Callable[[Path], Any]


def _boxes(corners: Any, scores: Any, classes: Any, **more: Any) -> list[dict[str, Any]]:
    return [
        {"class": int(classes[i]), "score": float(scores[i]), **dict(zip(SIDES, corners[i].tolist(), strict=True))}
        | {key: np.asarray(values[i]) for key, values in more.items()}
        for i in range(len(scores))
    ]


def _classes(probabilities: torch.Tensor) -> list[dict[str, Any]]:
    return [{"class": int(n), "score": float(score)} for score, n in zip(*probabilities.topk(5), strict=True)]


def _from_ultralytics(result: Any) -> Any:
    if result.probs is not None:
        return _classes(result.probs.data)
    if result.depth is not None:
        depth = np.asarray(result.depth.data)
        return Image.fromarray((255 * (depth - depth.min()) / np.ptp(depth)).round().astype(np.uint8))
    if result.semantic_mask is not None:
        return Image.fromarray(np.asarray(result.semantic_mask.data, np.uint8)).convert("P")
    if (turned := result.obb) is not None:
        corners = turned.xyxy.numpy().clip(0, result.orig_shape[::-1] * 2)
        return _boxes(
            corners,
            turned.conf,
            turned.cls,
            **dict(zip(("x", "y", "width", "height", "angle"), turned.xywhr.T, strict=True)),
        )
    more = {"keypoints": result.keypoints.xy} if result.keypoints is not None else {}
    more |= {"mask": result.masks.data} if result.masks is not None else {}
    return _boxes(result.boxes.xyxy, result.boxes.conf, result.boxes.cls, **more)


def _ultralytics(name: str, path: Path, **options: Any) -> Predict:
    import ultralytics

    by_ultralytics(name, path, 320, smooth=True, **options)
    model = (ultralytics.RTDETR if "detr" in name else ultralytics.YOLO)(path)
    return lambda file: _from_ultralytics(model.predict(file, retina_masks=True)[0])


def _torchvision(make: Any, path: Path, **options: Any) -> Predict:
    model = calibrated(make(weights_backbone=None, **options), list(photos(256)), smooth=True)
    by_script(model, path, photo(256, 320), input_names=["x"], dynamic_axes={"x": {2: "height", 3: "width"}})

    def predict(file: Path) -> Any:
        (found,) = model([detection.SSDLite320_MobileNet_V3_Large_Weights.DEFAULT.transforms()(Image.open(file))])
        more = {"mask": found["masks"][:, 0] > 0.5} if "masks" in found else {}
        more |= {"keypoints": found["keypoints"][..., :2]} if "keypoints" in found else {}
        return _boxes(found["boxes"], found["scores"], found["labels"], **more)

    return predict


def _transformers(model: Any, processor: Any, path: Path, **export: Any) -> Predict:
    call = Calling(model, lambda model, pixels: tuple(map(model(pixel_values=pixels).get, ("logits", "pred_boxes"))))
    by_script(call, path, photo(640), input_names=["x"], output_names=["logits", "pred_boxes"], **export)

    def predict(file: Path) -> Any:
        picture = Image.open(file)
        outputs = model(processor(picture, return_tensors="pt").pixel_values)
        (found,) = processor.post_process_object_detection(outputs, target_sizes=[picture.size[::-1]])
        return _boxes(found["boxes"].numpy().clip(0, picture.size * 2), found["scores"], found["labels"])

    return predict


def _detr(path: Path) -> Predict:
    name, any_size = "facebook/detr-resnet-50", {"x": {2: "height", 3: "width"}}
    model = transformers.DetrForObjectDetection.from_pretrained(name)
    return _transformers(model, transformers.DetrImageProcessor.from_pretrained(name), path, dynamic_axes=any_size)


def _rt_detr(path: Path) -> Predict:
    backbone = transformers.RTDetrResNetConfig(
        depths=[1] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone, encoder_in_channels=[128, 256, 512], decoder_layers=1, num_labels=20, num_queries=30
    )
    model = calibrated(transformers.RTDetrForObjectDetection(config), photos(640)[:2], smooth=True)
    return _transformers(model, transformers.RTDetrImageProcessor(), path)


def _timm(path: Path) -> Predict:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    by_script(model, path, photo(224))
    transform = timm.data.create_transform(224, interpolation="bicubic")
    return lambda file: _classes(model(transform(Image.open(file))[None])[0].softmax(0))


_SMALL: dict[str, Any] = {
    "min_size": 256,
    "max_size": 384,
    "rpn_post_nms_top_n_test": 40,
    "box_detections_per_img": 10,
    "box_score_thresh": 0,
}
_WITHOUT_AND_WITH_NMS: tuple[dict[str, Any], ...] = {}, {"nms": True}
# What makes each, and the options that `gcompute run` needs for it.
FAMILIES: dict[str, tuple[Callable[[Path], Predict], str]] = {
    "resnet18": (_timm, ""),
    **{
        f"{name}{' with suppression' * bool(options)}": (partial(_ultralytics, name, **options), "")
        for name in ("yolo11n", "yolo11n-seg", "yolo11n-pose", "yolo11n-obb")
        for options in _WITHOUT_AND_WITH_NMS
    },
    **{name: (partial(_ultralytics, name), "") for name in ("yolo11n-cls", "yolo26n-sem", "yolo26n-depth", "rtdetr-l")},
    "yolo26n, end to end": (partial(_ultralytics, "yolo26n", nms=False), ""),
    "faster_rcnn": (partial(_torchvision, detection.fasterrcnn_resnet50_fpn, num_classes=3, **_SMALL), "--threshold 0"),
    "mask_rcnn": (partial(_torchvision, detection.maskrcnn_resnet50_fpn, num_classes=3, **_SMALL), "--threshold 0"),
    "keypoint_rcnn": (partial(_torchvision, detection.keypointrcnn_resnet50_fpn, **_SMALL), "--threshold 0"),
    "detr": (_detr, "--preset detr"),
    "rt_detr": (_rt_detr, "--preset rt-detr"),
}
