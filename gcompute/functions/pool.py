"""Pooling."""

from gcompute.core import dtypes, geometry
from gcompute.core.checks import one_of, real
from gcompute.core.geometry import Ints, Padding
from gcompute.functions.base import Function, Setup
from gcompute.ir.lowering import pooling
from gcompute.runtime.device import Tensor


class Pool(Function):
    """The "max", "average" or "lp" norm of each window."""

    def configure(
        self,
        x: Tensor,
        op: str,
        window: Ints | None = None,
        *,
        stride: Ints | None = None,
        padding: Padding = "valid",
        dilation: Ints = 1,
        ceil_mode: bool = False,
        count_padding: bool = False,
        p: float = 2,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """With no window, pool each whole map. The stride defaults to the window. Padding never wins a maximum."""
        setup = Setup(x)
        image = setup.image()
        window = image.shape[2:] if window is None else window
        slides = geometry.slides(image.shape[2:], window, window if stride is None else stride, padding, dilation)
        if not real("p", p) > 0:
            raise ValueError(f"p must be above 0; got {p}")
        result = pooling.pool(setup, image, one_of("op", op, pooling.KINDS), slides, ceil_mode, count_padding, float(p))
        dtype = dtypes.FLOAT32 if setup.is_integer and op != "max" else None
        return self._install(setup, setup.user_order(result), out, variant, dtype)
