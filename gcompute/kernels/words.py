"""Weights as they are stored, several channels to a 32-bit word. shaders/common/words.glsl unpacks them."""

import numpy as np

from gcompute.backends.commands import Access
from gcompute.core import INT32, View
from gcompute.core.dtypes import name_of
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import BlockedProduct, Convolution
from gcompute.kernels.launch import Launch
from gcompute.kernels.weights import Panels


def per_word(op: Convolution) -> int:
    """How many channels a word of the op's weights holds."""
    return op.per_word if isinstance(op, BlockedProduct) else 4 // op.w.dtype.itemsize


def in_words(op: Convolution) -> View:
    """Its constant weights as (..., words, K). The last word is filled up with zeros."""
    if isinstance(op, BlockedProduct):
        return op.w
    source, dtype, count = op.w.unbroadcast(), op.w.dtype, per_word(op)
    *leading, channels, filters = (*source.shape[:-2], *op.w.shape[-2:])
    shape = *leading, ceil_div(channels, count), filters

    def pack(values: np.ndarray) -> np.ndarray:
        if count == 1:
            return np.broadcast_to(values.view(INT32), shape)
        padded = np.zeros((*leading, filters, count * shape[-2]), dtype)
        padded[..., :channels] = values.swapaxes(-1, -2)
        return padded.view(INT32).swapaxes(-1, -2)

    return source.transformed(("words", channels), shape, INT32, pack).broadcast((*op.w.shape[:-2], *shape[-2:]))


def bind_words(launch: Launch, op: Convolution, layout: Panels) -> None:
    """Give the shader `w` in panels of words, and any `scales` in panels too."""
    reading: Access | None = "address" if layout.by_lane else None
    launch.bind("w", layout.packed(in_words(op), launch.profile), reading=reading)
    launch.name_group_steps(op.group_axes)
    launch.constants |= {"coding": name_of(op.w.dtype), "per_word": per_word(op)}
    if isinstance(op, BlockedProduct):
        launch.bind("scales", layout.packed(op.scales, launch.profile), reading=reading)
        launch.parameters["scales_pitch"] = launch.parameters.pop("scales_step0")
        launch.constants |= {"coding": "blocks", "bits": op.bits, "zeros_vary": op.zero is None}
        launch.parameters["zero_point"] = op.zero or 0.0
        launch.space("block_size", (1, op.block))
