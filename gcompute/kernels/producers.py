"""An op that is fused in front of a convolution, and makes each value of x as it is needed."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from gcompute.core import Slide
from gcompute.core.geometry import with_item
from gcompute.ir.ops import Convolution, Op, PrologueFusion, Window
from gcompute.kernels.launch import Launch
from gcompute.kernels.variant import texels
from gcompute.kernels.weights import Rows
from gcompute.kernels.window import bind_slides


class Operands(NamedTuple):
    """A convolution, and the op that is fused in front of it, if any."""

    conv: Convolution
    producer: Op | None

    @staticmethod
    def of(op: Op) -> Operands:
        producer, conv = op.parts if isinstance(op, PrologueFusion) else (None, op)
        assert isinstance(conv, Convolution)
        return Operands(conv, producer)


def bind_producer(launch: Launch, producer: Op, unit: int = 1, by_rows: bool = False) -> int:
    """Give the shader what `define_producer` needs. Returns how many texels one load takes: `unit`, or else one.

    With `by_rows`, a window is read one row at a time.
    """
    width = unit if not texels(producer.out) % unit else 1
    launch.constants["producer"] = "map"
    if isinstance(producer, Window) and producer.w:
        filters = Rows().packed(producer.w, launch.profile)
        width = width if producer.x.is_aligned(4 * width) and filters.is_aligned(4 * width) else 1
        slides = dict.fromkeys(range(producer.outer), Slide(1)) | producer.slides
        bind_slides(launch, producer, slides, width)
        launch.bind_weights(filters, "filter", width)
        window, looped = tuple(slide.window for slide in slides.values()), None
        if by_rows and producer.slides:
            looped = min(producer.slides)
            launch.parameters["producer_rows"], window = window[looped], with_item(window, looped, 1)
        launch.constants["producer_looped"] = looped
        taps = tuple(product(*map(range, window)))
        launch.constants |= {"producer": "window", "producer_window": window, "producer_taps": taps}
    result = launch.type if isinstance(producer, Window) else ""
    launch.expression("source", producer.epilogue, producer.outer, result, width)
    return width
