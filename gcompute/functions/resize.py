"""Resizing."""

import math
from collections.abc import Sequence

import numpy as np

from gcompute.core.checks import one_of, real
from gcompute.core.geometry import Ints, per_axis
from gcompute.functions.base import Function, Setup
from gcompute.ir.lowering.resizing import COORDINATES, MODES, Sampling, Stretch, as_fraction, resize
from gcompute.runtime.device import Tensor


class Resize(Function):
    """Resamples the spatial axes: "nearest", "linear" or "cubic"."""

    def configure(
        self,
        x: Tensor,
        size: Ints | None = None,
        *,
        scale: float | Sequence[float] | None = None,
        mode: str = "nearest",
        coordinates: str = "half_pixel",
        antialias: bool = False,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """Give `size` or `scale`. `coordinates` are ONNX's; "asymmetric" rounds down, and the rest to nearest."""
        setup = Setup(x)
        image = setup.image()
        old = image.shape[2:]
        if size is not None and scale is None:
            stretches = [Stretch.to_size(n, m) for m, n in zip(per_axis("size", size, len(old)), old, strict=True)]
        elif scale is not None and size is None:
            factors = [real("scale", factor) for factor in (np.ravel(scale) if np.ndim(scale) else [scale] * len(old))]
            if len(factors) != len(old) or not all(0 < factor < math.inf for factor in factors):
                raise ValueError(f"scale must be a positive number, or {len(old)} of them; got {scale!r}")
            stretches = [
                Stretch(int(n * factor), as_fraction(factor, np.dtype(float)))
                for factor, n in zip(factors, old, strict=True)
            ]
        else:
            raise ValueError(f"give exactly one of size and scale; got size={size!r} and scale={scale!r}")
        if one_of("mode", mode, MODES) != "nearest":
            setup.need_floats()
        rounding = "floor" if one_of("coordinates", coordinates, COORDINATES) == "asymmetric" else "round_prefer_ceil"
        sampling = Sampling(mode, coordinates, rounding, antialias, exclude_outside=antialias)
        result = resize(setup, image, dict(enumerate(stretches, 2)), sampling)
        return self._install(setup, setup.user_order(result), out, variant)
