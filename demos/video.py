"""Classifies every frame of a video. A frame goes up once, as bytes, and only the number of its class comes down."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from gcompute import Cast, Infer, Model, Reduce, Resize, Sequence, Transpose
from gcompute.apps.cli import guarded
from gcompute.apps.vision.presets import IMAGENET_MEAN, IMAGENET_STD
from gcompute.apps.vision.scores import is_classifier, read_labels
from gcompute.apps.vision.signature import Signature
from gcompute.apps.vision.videos import read_frames
from gcompute.core.tables import printable


class Classifier:
    """For frames of one size."""

    def __init__(self, model: Model, height: int, width: int) -> None:
        self.size = width, height
        self._frame = model.device.empty((1, height, width, 3), "uint8", channels_last=True)
        mean, std = np.array(IMAGENET_MEAN), np.array(IMAGENET_STD)
        declared = next(iter(model.inputs.values())).shape or ()
        size = [n for n in declared[2:] if isinstance(n, int)] or [224, 224]

        cast, resize, turn, infer, top = Cast(), Resize(), Transpose(), Infer(), Reduce()
        floats = cast.configure(self._frame, "float16", scale=1 / (255 * std), offset=-mean / std)
        small = resize.configure(floats, size, mode="linear", antialias=True)
        scores = infer.configure(model, turn.configure(small, (0, 3, 1, 2)))[model.outputs[0]]
        self._best = top.configure(scores, "argmax", 1)
        self._everything = Sequence([cast, resize, turn, infer, top])

    def __call__(self, pixels: np.ndarray) -> int:
        self._frame.write(pixels[None])
        self._everything.run()
        return int(self._best.numpy().item())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an .onnx classifier that takes (N, 3, H, W), normalised as for ImageNet")
    parser.add_argument("video", type=Path)
    parser.add_argument("--labels", help="a text file with one class name a line")
    options = parser.parse_args()
    names = dict(enumerate(read_labels(options.labels))) if options.labels else {}
    model = Model(options.model, dtype="float16")
    if not is_classifier(Signature.of(model.network)):
        raise ValueError(f"{options.model} is not a classifier: its output is not a row of scores")
    print(model.device.info)

    classifier, shown, seconds = None, None, []
    for number, frame in enumerate(frame.picture() for frame in read_frames(options.video)):
        if classifier is None or classifier.size != frame.size:
            classifier = Classifier(model, frame.height, frame.width)
        start = time.perf_counter()
        best = classifier(np.asarray(frame))
        seconds.append(time.perf_counter() - start)
        if best != shown:
            print(f"from frame {number}: {printable(names.get(best, f'class {best}'))}")
            shown = best
    print(f"{len(seconds)} frames, {1e3 * np.median(seconds):.2f} ms each without decoding")
    return 0


if __name__ == "__main__":
    sys.exit(guarded(main))
