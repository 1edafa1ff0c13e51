"""Turns a model's outputs into findings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from gcompute.apps.vision import presets as tasks
from gcompute.apps.vision import signature as clues
from gcompute.apps.vision.detection import BoxReader
from gcompute.apps.vision.framing import Framing
from gcompute.apps.vision.preprocessing import Feeder, Preprocessing
from gcompute.apps.vision.results import Classes, Findings, Labels, Mask, Picture, Values
from gcompute.apps.vision.scores import Reading, check_labels
from gcompute.onnx.model import Model

Outputs = Mapping[str, np.ndarray]
_RANGES = {"Sigmoid": (0, 1), "HardSigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1)}
_NEEDS = {
    "classify": "class scores",
    "detect": "boxes",
    "segment": "a map of classes",
    "picture": "a map of one or three channels",
}


@dataclass(frozen=True)
class Asked:
    """What the user has said of the outputs. None leaves it to the model."""

    labels: Labels = None
    task: str | None = None
    scores: str | None = None
    top: int = 5
    threshold: float = 0.25  # the least score of a box
    levels: tuple[float, float] | None = None  # black and white in an output that is a picture


class Interpreter:
    """Both ends of a model. Threads may share it."""

    def __init__(self, model: Model, preprocessing: Preprocessing, asked: Asked) -> None:
        self.model, self.asked, self._preprocessing = model, asked, preprocessing
        self._labels = asked.labels or clues.class_names(model)
        self._boxes = BoxReader(model, self._labels, asked.scores, asked.threshold)

    @cached_property
    def feeder(self) -> Feeder:
        declared = clues.declared_forms(self.model)
        task = self.asked.task or tasks.task_of(self.model, declared, labelled=bool(self.asked.labels))
        return Feeder(self.model, self._preprocessing, task)

    def read(self, outputs: Outputs, framing: Framing | None) -> Findings:
        """With no framing, the input was an array, in which nothing has a place."""
        forms, task = clues.forms_of(outputs), self.asked.task
        if task is None and framing:
            task = tasks.task_of(self.model, forms, framing.size, bool(self.asked.labels))
        elif task is None:
            task = "values" if tasks.head_of(self.model, forms, None) else "classify"

        found: Findings | None = None
        if task == "classify":
            found = self._classes(outputs)
        elif task == "detect" and framing:
            head = tasks.head_of(self.model, forms, framing.size, insist=True)
            found = self._boxes(head, outputs, framing) if head else None
        elif task != "values" and framing and (planes := tasks.planes_of(self.model, forms, framing.size)):
            values = _as_planes(outputs[planes.name], planes.layout)
            ending = clues.ending(self.model, planes.name)
            found = self._mask(values, ending, framing) if task == "segment" else self._picture(values, ending)

        shapes = [array.shape for array in outputs.values()]
        if found is None and self.asked.task in _NEEDS:
            raise ValueError(f"--task {task} needs a picture, and an output of {_NEEDS[task]}; the shapes are {shapes}")
        if found is None and self.asked.labels:
            raise ValueError(f"--labels needs an output of class scores, boxes or a mask; the shapes are {shapes}")
        return found or Values(dict(outputs))

    def rows_of_scores(self, outputs: Outputs) -> list[Classes]:
        """For each item of the batch. Of several outputs, it takes the one that the labels fit."""
        names, labels = tasks.score_outputs(clues.forms_of(outputs)), self._labels
        if not names:
            return []
        name = max(names, key=lambda name: len(labels or ()) in outputs[name].shape[:2])
        array, found = outputs[name], []
        for scores in array.reshape(-1, array.shape[min(array.ndim - 1, 1)]):
            reading = Reading(self.asked.scores) if self.asked.scores else Reading.of(self.model, name, scores)
            found.append(Classes(reading.top_classes(scores, labels, self.asked.top), reading.note))
        return found

    def _classes(self, outputs: Outputs) -> Classes | None:
        return next(iter(self.rows_of_scores(outputs)), None)

    def _mask(self, values: np.ndarray, ending: str, framing: Framing) -> Mask:
        if len(values) > 1:
            check_labels(self._labels, len(values))
            return Mask(values.argmax(0), self._labels, framing)
        if values.dtype.kind in "biu":
            return Mask(values[0].astype(int), self._labels, framing)
        labels = ["background", *self._labels] if len(self._labels or ()) == 1 and self._labels else self._labels
        return Mask((values[0] > sum(_RANGES.get(ending, ())) / 2).astype(int), labels, framing)

    def _picture(self, values: np.ndarray, ending: str) -> Picture | None:
        if len(values) not in clues.CHANNELS:
            return None
        black, white, note = self._levels(values, ending)
        levels = (values.astype(np.float32) - black) * (255 / (white - black))
        pixels = np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)
        pixels = pixels[::-1] if self.feeder.settings.bgr else pixels
        bands = [Image.fromarray(plane) for plane in pixels]
        return Picture(Image.merge("RGB", bands) if len(bands) == 3 else bands[0], note)

    def _levels(self, values: np.ndarray, ending: str) -> tuple[float | np.ndarray, float | np.ndarray, str]:
        """Black and white in a picture-shaped output, and what was assumed for them."""
        feeder, advice = self.feeder, "; --output-levels BLACK,WHITE changes that."
        if known := self.asked.levels or ((0, 255) if values.dtype.kind in "iu" else _RANGES.get(ending)):
            return known[0], known[1], ""
        if len(values) == feeder.channels:
            mean, std = (0, 1 / 255) if feeder.takes_bytes else (feeder.mean[:, None, None], feeder.std[:, None, None])
            return -mean / std, (1 - mean) / std, f"The output's pixels are taken to be scaled as the input's{advice}"
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
        return low, high if high > low else low + 1, f"Each output is stretched from black to white{advice}"


def _as_planes(array: np.ndarray, layout: str) -> np.ndarray:
    """(C, H, W), of the first of a batch."""
    array = array[0] if "n" in layout else array if "c" in layout else array[None]
    return array.transpose(2, 0, 1) if layout.endswith("c") else array
