"""The networks that the viewer can look into."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from gcompute.apps.showcase import Settings, Showcase
from gcompute.apps.viewer.attention import Attention, sites_of
from gcompute.apps.viewer.patches import Grids, Tokens
from gcompute.apps.vision.framing import Framing, Size
from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.pipeline import Pipeline
from gcompute.apps.vision.results import Drawable, Prediction
from gcompute.apps.vision.signature import SELECTING, Arrays
from gcompute.engine.plan import Plan
from gcompute.models.model import Model
from gcompute.runtime.device import Device, Tensor

_LARGEST = 640  # pixels a side, where neither the model nor the user sets a size: every layer stays in memory
_DRAWN = 900  # pixels a side of the picture that the prediction is drawn on


@dataclass(frozen=True)
class ShownLayer:
    name: str
    operators: str
    variant: str
    ms: float
    tensor: Tensor
    channels_last: bool = False
    tokens: Tokens | None = None
    attention: Attention | None = None  # if the tensor is to hold its maps


@dataclass(frozen=True)
class Outcome:
    """What a network made of one picture."""

    picture: Image.Image
    seen: Image.Image  # the network's input
    framing: Framing  # of that in the picture, at the size at which it is drawn
    layers: list[ShownLayer]
    prediction: Prediction | None = None

    @property
    def has_result(self) -> bool:
        """Whether the prediction can be drawn."""
        return isinstance(self.prediction, Drawable)

    @cached_property
    def result(self) -> Image.Image:
        assert isinstance(self.prediction, Drawable)
        return self.prediction.overlay(self.picture.resize(self.framing.source, Image.Resampling.BILINEAR))


def _scaled(size: Size, side: int) -> Size:
    return max(round(size[0] * side / max(size)), 1), max(round(size[1] * side / max(size)), 1)


def _bounded(picture: Image.Image) -> Image.Image:
    return picture.resize(_scaled(picture.size, _LARGEST)) if max(picture.size) > _LARGEST else picture


def _dynamic_values(model: Model) -> set[str]:
    """Those whose shapes depend on the data: all that follow a detector's choice of boxes."""
    found: set[str] = set()
    for layer in model.network.nodes:
        if layer.op_type in SELECTING or found.intersection(layer.inputs):
            found.update(filter(None, layer.outputs))
    return found


class BuiltIn:
    name = "built-in network"

    def __init__(self, device: Device, settings: Settings) -> None:
        self.device, self.settings = device, settings
        self._size: tuple[int, int] | None = None

    def run(self, picture: Image.Image, postprocessing: Postprocessing) -> Outcome:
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
        return Outcome(picture, picture, Framing(*[picture.size] * 3), self._layers)


class Onnx:
    def __init__(self, path: Path, options: Mapping[str, Any], preprocessing: Preprocessing) -> None:
        self.name, self._preprocessing = path.name, preprocessing
        self.model = Model(path, **options)
        self.model.require()
        self._dynamic = _dynamic_values(self.model)
        self._sites = [site for site in sites_of(self.model) if self._dynamic.isdisjoint(site.needs)]
        self._multiplies = any(layer.op_type in ("Attention", "Einsum", "MatMul") for layer in self.model.network.nodes)
        self._postprocessing: Postprocessing | None = None
        self._names: list[str] = []
        self._plan: object = None

    def run(self, picture: Image.Image, postprocessing: Postprocessing) -> Outcome:
        model = self.model
        if postprocessing != self._postprocessing:
            self._pipeline = Pipeline(model.network, self._preprocessing, postprocessing)
            self._postprocessing = postprocessing
        preprocessor, self.notes = self._pipeline.preprocessor, self._pipeline.notes
        inputs, seen, framing = preprocessor(_bounded(picture) if preprocessor.follows_picture else picture)
        if not self._names:
            self._names = self._worth_showing(inputs)
        wanted = [*self._names, *(name for site in self._sites for name in site.needs)]
        plan = model.compute(inputs, wanted)
        if plan is not self._plan:
            with model.device.profile() as report:
                plan = model.compute(inputs, wanted)
            self._layers = self._describe(plan, [entry.ms for entry in report], seen.size[::-1])
            self._plan = plan
        for layer in self._layers:
            if layer.attention:
                layer.attention.forget()

        has_all = self._dynamic.isdisjoint(model.outputs)
        outputs = {name: plan.read(name) for name in model.outputs} if has_all else model.run(inputs)
        framing = replace(framing, source=_scaled(picture.size, _DRAWN))
        return Outcome(picture, seen, framing, self._layers, self._pipeline.read(preprocessor.part(outputs), framing))

    def _worth_showing(self, inputs: Arrays) -> list[str]:
        """The fused layers and the outputs. Dynamic shapes are left out, as each frame would need a new plan."""
        model, dynamic = self.model, self._dynamic
        values = set(model.values) - dynamic
        last = [name for layer in model.network.nodes if dynamic.intersection(layer.outputs) for name in layer.inputs]
        ends = [*(name for name in model.outputs if name not in dynamic), *(name for name in last if name in values)]
        return list(dict.fromkeys([*(layer.name for layer in model.compute(inputs, ends).layers), *ends]))

    def _describe(self, plan: Plan, times: list[float], size: tuple[int, int]) -> list[ShownLayer]:
        layers: dict[str, ShownLayer] = {}
        for fused, ms in zip(plan.layers, times, strict=False):
            name = fused.name
            if name in self._names and (tensor := plan.tensors.get(name)) and 0 not in tensor.shape:
                earlier = layers.pop(name).ms if name in layers else 0  # the parts of a concatenation
                layers[name] = ShownLayer(name, fused.operators, fused.variant, earlier + ms, tensor)
        if not layers:
            raise ValueError("the model computes nothing that could be shown")
        grids = Grids([layer.shape for layer in plan.layers if "Conv" in layer.operators], size)
        return self._with_attention([self._placed(layer, grids) for layer in layers.values()], plan, grids)

    def _placed(self, layer: ShownLayer, grids: Grids) -> ShownLayer:
        shape, spec = layer.tensor.shape, self._pipeline.signature.picture_input[1]
        from_channels_last = spec.channels_last and layer.tensor.view.order[-1:] == (3,)
        if not self._multiplies:
            return replace(layer, channels_last=from_channels_last)
        last = grids.is_channels_last(shape) or (from_channels_last and not self._sites)
        return replace(layer, channels_last=last, tokens=None if last else grids.tokens(shape))

    def _with_attention(self, layers: list[ShownLayer], plan: Plan, grids: Grids) -> list[ShownLayer]:
        """Each one's maps are a layer, in its place among the others."""
        shapes = {name: tensor.shape for name, tensor in plan.tensors.items()}
        order = {name: place for place, name in enumerate(self.model.values)}
        for site in self._sites:
            if attention := Attention.at(site, shapes, grids, plan.read):
                tensor = self.model.device.empty((1, attention.heads, *attention.tokens.grid))
                ms = sum(layer.ms for layer in layers if layer.name == site.name)
                layers = [layer for layer in layers if layer.name != site.name]
                own = order[site.layer.outputs[0]]
                place = next((i for i, layer in enumerate(layers) if order.get(layer.name, -1) >= own), len(layers))
                layers.insert(place, ShownLayer(site.name, "Attention maps", "", ms, tensor, attention=attention))
        return layers
