"""Where a patch looks: one row of a transformer's attention, for each head."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gcompute.apps.viewer.patches import Grids, Tokens
from gcompute.apps.vision.scores import as_probabilities
from gcompute.core import Shape
from gcompute.ir.nodes import Node
from gcompute.models.model import Model

Patch = tuple[int, int]  # row and column


class Site(NamedTuple):
    """An Attention node, or a Softmax that weights a product."""

    layer: Node

    @property
    def name(self) -> str:
        return f"{self.layer.outputs[0]} weights" if self.layer.op_type == "Attention" else self.layer.outputs[0]

    @property
    def needs(self) -> list[str]:
        """The weights themselves; or the queries, the keys and any mask."""
        layer = self.layer
        return (
            [*layer.inputs[:2], *filter(None, layer.inputs[3:4])]
            if layer.op_type == "Attention"
            else [layer.outputs[0]]
        )


def sites_of(model: Model) -> list[Site]:
    layers, values = model.network.nodes, set(model.values)
    weighting = {name for layer in layers if layer.op_type in ("MatMul", "Einsum") for name in layer.inputs}
    for layer in reversed(layers):
        if (
            layer.op_type in ("Cast", "Dropout", "Expand", "Identity", "Reshape", "Where")
            and layer.outputs[0] in weighting
        ):
            weighting.update(layer.inputs)
    return [
        Site(layer)
        for layer in layers
        if layer.outputs[0] in values
        if (layer.op_type == "Attention" and not any(layer.inputs[4:]))
        or (layer.op_type == "Softmax" and layer.outputs[0] in weighting)
    ]


class Attention:
    """Among the patches of one grid."""

    def __init__(self, site: Site, heads: int, tokens: Tokens, read: Callable[[str], np.ndarray]) -> None:
        self.site, self.heads, self.tokens, self._read = site, heads, tokens, read
        self._values: list[np.ndarray] = []

    @classmethod
    def at(
        cls, site: Site, shapes: Mapping[str, Shape], grids: Grids, read: Callable[[str], np.ndarray]
    ) -> "Attention | None":
        """None if it is within windows, or between other things than patches."""
        if not all(name in shapes for name in site.needs[:2]):
            return None
        first, last = shapes[site.needs[0]], shapes[site.needs[:2][-1]]
        if site.layer.op_type == "Attention":
            heads, count = first[1] if len(first) == 4 else site.layer.attributes["q_num_heads"], last[-2]
            is_whole = first[0] == 1
        else:
            heads, count = int(np.prod(first[:-2])), first[-1]
            is_whole = len(first) == 3 or (len(first) == 4 and first[0] == 1)
        tokens = grids.tokens((1, count, 2)) if is_whole and first[-2] == count else None
        return cls(site, heads, tokens, read) if tokens else None

    def forget(self) -> None:
        """The network has run again."""
        self._values = []

    def maps(self, patch: Patch | None) -> np.ndarray:
        """(heads, rows, columns). With no patch, it is the class token's attention, or else the middle patch's."""
        _, special, (rows, columns) = self.tokens
        row, column = patch or (rows // 2, columns // 2)
        token = 0 if patch is None and special else special + row * columns + column
        self._values = self._values or [self._read(name) for name in self.site.needs]
        weights = self._row(token) if self.site.layer.op_type == "Attention" else self._values[0][..., token, :]
        return weights.reshape(self.heads, -1)[:, special:].reshape(self.heads, rows, columns).astype(np.float32)

    def _row(self, token: int) -> np.ndarray:
        attributes, (queries, keys, *masks) = self.site.layer.attributes, self._values
        queries = _by_head(queries, self.heads)
        keys = _by_head(keys, attributes.get("kv_num_heads", self.heads))
        keys = keys.repeat(self.heads // len(keys), 0)
        scores = np.einsum("hd,htd->ht", queries[:, token], keys) * attributes.get("scale", keys.shape[2] ** -0.5)
        if cap := attributes.get("softcap"):
            scores = cap * np.tanh(scores / cap)
        for mask in masks:
            row = np.broadcast_to(mask, (1, self.heads, keys.shape[1], keys.shape[1]))[0, :, token]
            scores = np.where(row, scores, -np.inf) if row.dtype == bool else scores + row
        if attributes.get("is_causal"):
            scores[:, token + 1 :] = -np.inf
        return as_probabilities(scores, "softmax")


def _by_head(values: np.ndarray, heads: int) -> np.ndarray:
    """(heads, tokens, size)."""
    first = values[0].astype(np.float32)
    return first if first.ndim == 3 else first.reshape(len(first), heads, -1).swapaxes(0, 1)
