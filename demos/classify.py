"""Classifies a photo with timm's MobileNetV2, built by hand from Conv, DepthwiseConv3x3 and Reduce."""

import argparse
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gcompute import Conv, DepthwiseConv3x3, Device, Function, Reduce, Sequence, Tensor
from gcompute.apps.cli import guarded
from gcompute.apps.vision.pictures import read_picture
from gcompute.apps.vision.presets import PRESETS
from gcompute.apps.vision.scores import read_labels, top_classes
from gcompute.core.errors import require
from gcompute.core.tables import printable
from gcompute.core.timing import race

WEIGHTS = "timm/mobilenetv2_100.ra_in1k"
CLASS_NAMES = "microsoft/resnet-50"  # its configuration lists ImageNet's classes; timm's does not
STAGES = (1, 1), (2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)  # blocks, and the first one's stride


class MobileNetV2:
    def __init__(self, image: Tensor, weights: Mapping[str, np.ndarray]) -> None:
        self.weights = weights
        self.functions: list[Function] = []
        x = self.layer(Conv(), image, "conv_stem", "bn1", stride=2, padding=1, activation="relu6")
        for stage, (blocks, stride) in enumerate(STAGES):
            for block in range(blocks):
                name, inner = f"blocks.{stage}.{block}", x
                norms = (f"{name}.bn{i}" for i in (1, 2, 3))
                if stage:
                    inner = self.layer(Conv(), inner, f"{name}.conv_pw", next(norms), activation="relu6")
                window = {"stride": 1 if block else stride, "padding": 1}
                inner = self.layer(
                    DepthwiseConv3x3(), inner, f"{name}.conv_dw", next(norms), activation="relu6", **window
                )
                projection = f"{name}.conv_pwl" if stage else f"{name}.conv_pw"
                x = self.layer(Conv(), inner, projection, next(norms), add=x if block else None)
        x = self.layer(Conv(), x, "conv_head", "bn2", activation="relu6")
        x = self.add(Reduce(), x, "mean", (2, 3), keepdims=True)
        self.scores = self.add(Conv(), x, weights["classifier.weight"][:, :, None, None], weights["classifier.bias"])
        self.sequence = Sequence(self.functions)

    def classify(self) -> np.ndarray:
        self.sequence.run()
        return self.scores.numpy()

    def add(self, function: Any, *arguments: Any, **options: Any) -> Tensor:
        self.functions.append(function)
        return function.configure(*arguments, **options)

    def layer(self, function: Function, x: Tensor, conv: str, norm: str, **options: Any) -> Tensor:
        """A convolution with the batch norm that follows it folded in."""
        gamma, beta, mean, variance = (
            self.weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + 1e-5)
        return self.add(
            function, x, self.weights[f"{conv}.weight"] * scale[:, None, None, None], beta - mean * scale, **options
        )


def download(repository: str, name: str) -> str:
    try:
        return require("huggingface_hub", "bench").hf_hub_download(repository, name)
    except OSError as error:
        raise ValueError(f"{repository} could not be fetched ({error}); pass --weights and --labels files") from error


def read_weights(path: str) -> dict[str, np.ndarray]:
    safetensors = require("safetensors", "bench")
    try:
        return require("safetensors.numpy", "bench").load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a safetensors file: {error}") from error


def class_names() -> list[str] | None:
    try:
        names = json.loads(Path(download(CLASS_NAMES, "config.json")).read_text())["id2label"]
    except ValueError as error:
        print(f"Classes will be numbered, not named: {error}", file=sys.stderr)
        return None
    return [names[str(i)] for i in range(len(names))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="default: scikit-image's cat")
    parser.add_argument("--weights", help=f"a local model.safetensors; default: {WEIGHTS} from the Hugging Face hub")
    parser.add_argument("--labels", help="a text file with one class name a line; default: from the hub")
    options = parser.parse_args()
    photo = read_picture(options.photo) if options.photo else Image.fromarray(require("skimage.data", "bench").cat())
    weights = read_weights(options.weights or download(WEIGHTS, "model.safetensors"))
    labels = read_labels(options.labels) if options.labels else class_names()
    preset = PRESETS["imagenet"]
    cropped = preset.resizing.apply(photo, preset.resizing.framing(photo.size, (224, 224)))
    pixels = ((np.asarray(cropped) / 255 - preset.mean) / preset.std).transpose(2, 0, 1)[None]

    with Device() as device:
        print(device.info)
        for dtype in ("float32", "float16"):
            try:
                network = MobileNetV2(device.tensor(pixels, dtype), weights)
            except KeyError as error:
                raise ValueError(f"{options.weights} is not {WEIGHTS}: it has no {error}") from error
            seconds = race({0: network.classify}, rounds=5)[0]
            print(f"\n{dtype}, {1e3 * seconds:.1f} ms")
            for found in top_classes(network.classify(), "softmax", labels):
                print(f"  {found.text:>6}  {printable(found.label)}")
    return 0


if __name__ == "__main__":
    sys.exit(guarded(main))
