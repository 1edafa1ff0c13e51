"""What every function shares: checking operands, building, running, variants and tuning."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from gcompute.compiler.lower import Options
from gcompute.core import Expr, GComputeError, Shape, View, dtypes
from gcompute.ir.graph import Graph, broadcast
from gcompute.runtime import tuning
from gcompute.runtime.compile import compile
from gcompute.runtime.device import Tensor
from gcompute.runtime.program import Program

Operand = Tensor | ArrayLike


def not_configured(function: object) -> GComputeError:
    return GComputeError(f"this {type(function).__name__} is not set up yet: call configure() first")


class Setup(Graph):
    """The graph of one call to `configure`, and the tensors that it reads."""

    def __init__(self, x: object, name: str = "x") -> None:
        super().__init__()
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a Tensor, as made by device.tensor(array); got {type(x).__name__}")
        self.device, self.dtype, self.channels_last = x.device, x.dtype, x.channels_last
        self.is_integer = dtypes.is_integer(x.dtype)
        self.result_channels_last = x.channels_last
        self.tensors = [x]
        self.x = x.view

    @classmethod
    def of_first(cls, operands: Iterable[Operand], name: str) -> Setup:
        """The set-up whose x is the first Tensor among several operands."""
        given: list[object] = [*operands] or [None]
        return cls(next((value for value in given if isinstance(value, Tensor)), given[0]), name)

    def operand(self, name: str, value: Operand, dtype: np.dtype | None = None) -> View:
        """A Tensor as it is, or a copy of an array in `dtype`: by default, the 32 bits that x is computed in."""
        if not isinstance(value, Tensor):
            dtype = dtype or dtypes.working_dtype(self.dtype)
            return View.constant(np.array(dtypes.convert(value, dtype, name), order="C"))
        if value.device is not self.device:
            raise ValueError(f"{name} is on another Device than x; copy it with device.tensor({name}.numpy())")
        needs_integers = dtypes.is_integer(dtype or self.dtype)
        if dtypes.is_integer(value.dtype) != needs_integers:
            raise TypeError(f"{name} must hold {'integers' if needs_integers else 'floats'}; got {value}")
        self.tensors.append(value)
        return value.view

    def need_floats(self) -> None:
        if self.is_integer:
            raise TypeError(f"x must be float32, float16 or bfloat16; got {self.dtype.name}")

    def channels_first(self, view: View) -> View:
        """A view in the user's axis order as (N, C, *spatial)."""
        return view.move(-1, 1) if self.channels_last and view.rank > 2 else view

    def user_order(self, view: View) -> View:
        return view.move(1, -1) if self.channels_last and view.rank > 2 else view

    def image(self, ranks: range = range(3, 7)) -> View:
        """x as (N, C, *spatial)."""
        if self.x.rank not in ranks:
            layout = "(N, *spatial, C)" if self.channels_last else "(N, C, *spatial)"
            raise ValueError(f"x must be {layout}, of rank {ranks[0]} to {ranks[-1]}; got shape {self.x.shape}")
        return self.channels_first(self.x)

    def output(self, out: Tensor | None, shape: Shape, dtype: np.dtype) -> Tensor:
        channels_last = self.result_channels_last
        if out is None:
            return self.device.empty(shape, dtype, channels_last=channels_last)
        if not isinstance(out, Tensor):
            raise TypeError(f"out must be a Tensor, as made by device.empty(shape); got {type(out).__name__}")
        if out.device is not self.device:
            raise ValueError("out is on another Device than x")
        if (out.shape, out.dtype) != (shape, dtype) or (len(shape) > 2 and out.channels_last != channels_last):
            raise ValueError(
                f"out must have shape {shape}, dtype {dtype.name} and channels_last={channels_last}; got {out}"
            )
        if any(out.block.overlaps(tensor.block) for tensor in self.tensors):
            raise ValueError("out is also an input; no function works in place, so give it another tensor")
        return out


class Function:
    """`configure` does all the costly work and returns the output tensor; `run` only enqueues."""

    _program: Program | None = None
    _build: Callable[[str | None], Program]  # the configured work, in the named variant

    def _install(
        self, setup: Setup, result: Expr, out: Tensor | None, variant: str | None, dtype: np.dtype | None = None
    ) -> Tensor:
        """Finish a `configure`. If this fails, the earlier set-up stays."""
        out = setup.output(out, broadcast(result)[1].shape, dtype or setup.dtype)
        setup.write(out.view, result)
        self._compile(setup, [out], variant)
        return out

    def _compile(self, setup: Setup, outputs: list[Tensor], variant: str | None) -> None:
        name = type(self).__name__

        def build(variant: str | None) -> Program:
            return compile(setup.device, setup, setup.tensors, outputs, Options(lambda _: name, variant))

        self._adopt(build(variant))
        self._build = build

    def _adopt(self, program: Program) -> None:
        program.record()
        self._program = program

    @property
    def program(self) -> Program:
        if self._program is None:
            raise not_configured(self)
        return self._program

    def run(self) -> None:
        """Enqueue the work. Later functions and reads see its result."""
        self.program.run()

    @property
    def variants(self) -> list[str]:
        """The names of the variants that can run the configured op."""
        return [variant.name for variant in tuning.able_variants(self.program)] if self.program.ops else ["none"]

    @property
    def variant(self) -> str:
        return self.program.stages[0].variant

    def tune(self, *, fast_math: bool = False) -> dict[str, float]:
        """Time every variant, keep the fastest and remember it on disk. Returns each one's seconds.

        Winograd on floats and sums in float16 take part only with `fast_math`. This runs the function, so it
        overwrites the output.
        """
        best, seconds = tuning.tune(self.program, self._build, fast_math)
        self._adopt(best)
        if best.device.log.in_use:
            best.device.log.note_run(best)
        return seconds


class Sequence:
    """Configured functions of one device, recorded together and run in order with one submit.

    It follows its functions: after one is configured again or tuned, the next run records anew.
    """

    def __init__(self, functions: Iterable[Function | Sequence]) -> None:
        self.functions: tuple[Function, ...] = ()
        for function in functions:
            if not isinstance(function, Function | Sequence):
                raise TypeError(f"functions must be function objects such as Conv(); got {function!r}")
            self.functions += function.functions if isinstance(function, Sequence) else (function,)
        self._record()

    def _record(self) -> None:
        parts = [function.program for function in self.functions]
        if len({part.device for part in parts}) > 1:
            raise ValueError("functions must all be on one Device")
        joined = Program.joined(parts) if parts else None
        if joined:
            joined.record()
        self._program = joined

    def run(self) -> None:
        if self._program and [function.program for function in self.functions] != self._program.parts:
            self._record()
        if self._program:
            self._program.run()
