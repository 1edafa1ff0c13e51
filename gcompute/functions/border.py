"""Border fill."""

from gcompute.core import dtypes
from gcompute.core.checks import one_of, real
from gcompute.core.geometry import BORDERS, Padding, explicit_pads
from gcompute.functions.base import Function, Setup
from gcompute.ir.lowering.borders import pad
from gcompute.runtime.device import Tensor


class FillBorder(Function):
    """`numpy.pad` on the spatial axes, at any width."""

    def configure(
        self,
        x: Tensor,
        padding: Padding,
        *,
        mode: str = "constant",
        value: float = 0,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        setup = Setup(x)
        image = setup.image()
        pads = explicit_pads(0 if isinstance(padding, str) and padding == "valid" else padding, image.rank - 2)
        fill = float(dtypes.convert(real("value", value), x.dtype, "value"))
        result = pad(setup, image, ((0, 0), (0, 0), *pads), one_of("mode", mode, BORDERS), fill)
        return self._install(setup, setup.user_order(result), out, variant)
