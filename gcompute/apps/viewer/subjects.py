"""The networks that the viewer can look into."""

from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from gcompute.apps.preprocessing import Preprocessing
from gcompute.apps.scores import Prediction, Reading, is_scores
from gcompute.apps.showcase import Settings, Showcase
from gcompute.onnx.model import Model
from gcompute.onnx.plan import Plan
from gcompute.runtime.device import Device
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.tensor import Tensor

_LARGEST = 640  # pixels a side, where neither the model nor the user sets a size: every layer stays in memory


@dataclass(frozen=True)
class ShownLayer:
    name: str
    operators: str
    variant: str
    ms: float
    tensor: Tensor
    channels_last: bool = False


@dataclass(frozen=True)
class Outcome:
    """What a network made of one picture."""

    seen: Image.Image
    layers: list[ShownLayer]
    predictions: list[Prediction]


def _bounded(picture: Image.Image) -> Image.Image:
    picture = picture.copy()
    picture.thumbnail((_LARGEST, _LARGEST))
    return picture


class BuiltIn:
    name = "built-in network"

    def __init__(self, device: Device, settings: Settings) -> None:
        self.device, self.settings = device, settings
        self._size: tuple[int, int] | None = None

    def run(self, picture: Image.Image, labels: list[str] | None, scores: str | None) -> Outcome:
        picture = _bounded(picture)
        if picture.size == self._size:
            self._network.run(picture)
        else:
            network = Showcase(self.device, picture.size, self.settings)
            network.run(picture)
            with self.device.profile() as report:
                network.run(picture)
            self._layers = [
                ShownLayer(step.name, type(step.function).__name__, step.function.variant, entry.ms, step.output)
                for step, entry in zip(network.steps, report, strict=True)
            ]
            self._network: Showcase = network
            self._size = picture.size
        return Outcome(picture, self._layers, [])


class Onnx:
    def __init__(
        self, path: Path, device: Device, dtype: str | None, preprocessing: Preprocessing, progress: Progress | None
    ) -> None:
        self.name, self.preprocessing = path.name, preprocessing
        self.model = Model(path, device, dtype, progress=progress)
        self._names: list[str] = []
        self._plan: object = None

    def run(self, picture: Image.Image, labels: list[str] | None, scores: str | None) -> Outcome:
        model, spec = self.model, next(iter(self.model.inputs.values()), None)
        free = spec and not all(isinstance(n, int) for n in (spec.shape or "?")[-3:]) and not self.preprocessing.size
        array, seen = self.preprocessing.for_model(_bounded(picture) if free else picture, model)
        if not self._names:
            self._names = list(dict.fromkeys([*(layer.name for layer in model.compute(array).layers), *model.outputs]))
        plan = model.compute(array, self._names)
        if plan is not self._plan:
            with model.device.profile() as report:
                plan = model.compute(array, self._names)
            self._layers = self._describe(plan, [entry.ms for entry in report], bool(spec and spec.channels_last))
            self._plan = plan
        rows = [name for name in model.outputs if name in plan.tensors and is_scores(plan.tensors[name].shape)]
        if not rows:
            return Outcome(seen, self._layers, [])
        values = np.atleast_2d(plan.read(rows[0]))[0]
        fitting = labels if labels and len(labels) == values.size else None  # they may be another model's
        reading = Reading(scores) if scores else Reading.of(model, rows[0], values)
        return Outcome(seen, self._layers, reading.top_classes(values, fitting))

    @staticmethod
    def _describe(plan: Plan, times: list[float], from_channels_last: bool) -> list[ShownLayer]:
        layers: dict[str, ShownLayer] = {}
        for (name, operators, _, variant), ms in zip(map(astuple, plan.layers), times, strict=False):
            if (tensor := plan.tensors.get(name)) and 0 not in tensor.shape:
                last = from_channels_last and tensor.view.order[-1:] == (3,)
                earlier = layers.pop(name).ms if name in layers else 0  # the parts of a concatenation
                layers[name] = ShownLayer(name, operators, variant, earlier + ms, tensor, last)
        if not layers:
            raise ValueError("the model computes nothing that could be shown")
        return list(layers.values())
