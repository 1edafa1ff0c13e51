"""A model's preprocessing and postprocessing: a preset, with the user's overrides."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gcompute.apps.vision import presets, scores
from gcompute.apps.vision.framing import Framing
from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.preprocessing import Preprocessor
from gcompute.apps.vision.presets import PRESETS
from gcompute.apps.vision.results import Outputs, Picture, Prediction, Values
from gcompute.apps.vision.signature import Arrays, Signature

_NO_PICTURE = Framing((1, 1), (1, 1), (1, 1))


class Pipeline:
    """It needs no device, and threads may share it. A preset is chosen only once pictures are to be prepared."""

    def __init__(self, network: Any, preprocessing: Preprocessing, options: Postprocessing) -> None:
        self.signature, self._preprocessing, self._overrides = Signature.of(network), preprocessing, options
        if options.preset not in (None, *PRESETS):
            raise ValueError(f"the preset must be one of {', '.join(PRESETS)}; got {options.preset!r}")
        if names := self.signature.class_names:
            scores.check_labels(options.labels, len(names))
        self._options, self._confirmed = replace(options, labels=options.labels or names), ""

    def _task(self, signature: Signature) -> str | None:
        """With --labels, an output that would be read as a picture is read as a mask."""
        is_labelled_picture = self._overrides.labels and presets.plain_preset(signature) in ("picture", "map")
        return self._overrides.task or ("segment" if is_labelled_picture else None)

    @cached_property
    def _choice(self) -> tuple[str, str]:
        sizes = self.signature.input_axes(self._preprocessing.layout)[1]
        size = (sizes["w"], sizes["h"]) if sizes["w"] and sizes["h"] else None
        signature = self.signature = replace(self.signature, size=size, channels=sizes["c"])
        if self._overrides.preset is None:
            return presets.choose(signature, self._task(signature))
        if all(shape and all(shape[1:]) for shape in signature.shapes.values()):  # else only a run can tell
            self._layout(self._overrides.preset, signature)
        return self._overrides.preset, "option"

    @cached_property
    def preprocessor(self) -> Preprocessor:
        name, reason = self._choice
        return Preprocessor(self.signature, PRESETS[name], self._preprocessing, reason == "assumption")

    @cached_property
    def notes(self) -> list[str]:
        """What was chosen and assumed for pictures."""
        name, reason = self._choice
        others = [other for other in presets.fitting(self.signature, PRESETS[name].layout.task) if other != name]
        others = [other for other in others if not PRESETS[other].recognises]  # their files would say so
        alternatives = f"; --preset also takes {', '.join(others)}" if others and not self._overrides.task else ""
        messages = {
            "metadata": f"Using the preset {name}, by what the file says of itself.",
            "signature": f"Using the preset {name}, the only one that the outputs fit.",
            "assumption": f"Assuming the preset {name}{alternatives}.",
        }
        return [messages.get(reason, ""), self.preprocessor.assumption]

    def _layout(self, name: str, signature: Signature) -> presets.Layout:
        """The preset's, unless --task asks for another kind. It must be able to read the outputs."""
        layout, task, of_any_size = PRESETS[name].layout, self._overrides.task, replace(signature, size=None)
        if task not in (None, layout.task):
            layout = PRESETS[presets.plain_preset(of_any_size, task)].layout
            if layout.task != task:
                raise ValueError(f"--task {task} needs other outputs than {signature}")
        if not layout.fits(of_any_size):
            fitting = ", ".join(presets.fitting(signature, None))
            raise ValueError(f"the preset {name} does not fit the outputs, {signature}; these do: {fitting}")
        return layout

    def _confirm(self, signature: Signature) -> str:
        """The file may have left its shapes open, so the first picture's outputs confirm or correct an assumption."""
        name, reason = self._choice
        if reason != "assumption" or self._overrides.task == "values":
            return name
        if name != "values":
            return presets.plain_preset(signature, self._task(signature))
        name, reason = presets.choose(signature, self._task(signature))
        if reason != "assumption":
            raise ValueError(f"the outputs turn out to be {signature}; give --preset {name}, or --task values")
        return name

    def read(self, arrays: Arrays, framing: Framing) -> Prediction:
        """One picture's outputs."""
        preprocessor, signature = self.preprocessor, self.signature.of_run(arrays, framing.size)
        name = self._confirmed = self._confirmed or self._confirm(signature)
        preset, given = PRESETS[name], self._options
        defaults = {key: getattr(preset, key) for key in ("threshold", "iou", "scores", "levels")}
        options = replace(given, preset=name, **{k: v for k, v in defaults.items() if getattr(given, k) is None})

        def as_pixels(planes: np.ndarray) -> np.ndarray | None:
            return planes * preprocessor.std + preprocessor.mean if len(planes) == preprocessor.channels else None

        outputs = Outputs(arrays, replace(signature, size=None), options, framing, as_pixels, self._preprocessing.bgr)
        return self._checked(self._layout(name, signature).read(outputs))

    def read_items(self, arrays: Arrays) -> list[Prediction]:
        """The outputs for an array: scores or values for each item of its batch. With no picture there are no boxes."""
        signature, task, preset = self.signature.of_run(arrays), self._overrides.task, self._overrides.preset
        if task not in (None, "values") and not (task == "classify" and scores.score_outputs(signature)):
            raise ValueError(f"--task {task} needs a picture, and outputs that suit it; they are {signature}")
        if task is None and preset:
            task = self._layout(preset, signature).task if PRESETS[preset].layout.task == "classify" else "values"
        is_classifier = task == "classify" if task else scores.is_classifier(signature)
        counts = {
            len(array) if name in signature.batched or (is_classifier and array.ndim > 1) else 1
            for name, array in arrays.items()
        }
        items = [arrays]
        if len(counts) == 1 and (count := counts.pop()) > 1:
            items = [{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)]
        if is_classifier:
            return [scores.read_classes(Outputs(item, signature, self._options, _NO_PICTURE)) for item in items]
        return [self._checked(Values(item)) for item in items]

    def _checked(self, prediction: Prediction) -> Prediction:
        if self._overrides.labels and isinstance(prediction, Values | Picture):
            raise ValueError(f"--labels needs an output of class scores, boxes or a mask; they are {self.signature}")
        return prediction
