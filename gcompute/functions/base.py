"""What every function shares: checking operands, building, running, variants and tuning."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gcompute.core import packing
from gcompute.core.errors import GComputeError, UnsupportedError
from gcompute.core.expressions import Expr
from gcompute.core.geometry import Shape, one_of
from gcompute.core.views import View
from gcompute.ir.graph import Graph, broadcast
from gcompute.ir.problems import Problem
from gcompute.kernels import lowering
from gcompute.kernels.variant import Variant
from gcompute.passes.fusion import optimise
from gcompute.runtime import program
from gcompute.runtime.program import Program
from gcompute.runtime.tensor import Tensor

Operand = Tensor | ArrayLike
_TUNING_ROUNDS = 5


def not_configured(function: object) -> GComputeError:
    return GComputeError(f"this {type(function).__name__} is not set up yet: call configure() first")


class Setup(Graph):
    """The graph of one call to `configure`, and the tensors that it reads."""

    def __init__(self, x: object, name: str = "x") -> None:
        super().__init__()
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a Tensor, as made by device.tensor(array); got {type(x).__name__}")
        self.device, self.dtype, self.channels_last = x.device, x.dtype, x.channels_last
        self.is_integer = packing.is_integer(x.dtype)
        self.tensors = [x]
        self.x = x._view

    @classmethod
    def of_first(cls, operands: Iterable[Operand], name: str) -> Setup:
        """The set-up whose x is the first Tensor among several operands."""
        given: list[object] = [*operands] or [None]
        return cls(next((value for value in given if isinstance(value, Tensor)), given[0]), name)

    def operand(self, name: str, value: Operand, dtype: np.dtype | None = None) -> View:
        """A Tensor as it is, or a copy of an array in `dtype`: by default, the 32 bits that x is computed in."""
        if not isinstance(value, Tensor):
            dtype = dtype or (packing.INT32 if self.is_integer else packing.FLOAT32)
            return View.constant(np.array(packing.convert(value, dtype, name), order="C"))
        if value.device is not self.device:
            raise ValueError(f"{name} is on another Device than x; copy it with device.tensor({name}.numpy())")
        if packing.is_integer(value.dtype) != packing.is_integer(dtype or self.dtype):
            raise TypeError(
                f"{name} must hold {'integers' if packing.is_integer(dtype or self.dtype) else 'floats'}; got {value}"
            )
        self.tensors.append(value)
        return value._view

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
        if out is None:
            return self.device.empty(shape, dtype, channels_last=self.channels_last)
        if not isinstance(out, Tensor):
            raise TypeError(f"out must be a Tensor, as made by device.empty(shape); got {type(out).__name__}")
        if out.device is not self.device:
            raise ValueError("out is on another Device than x")
        if (out.shape, out.dtype) != (shape, dtype) or (len(shape) > 2 and out.channels_last != self.channels_last):
            raise ValueError(
                f"out must have shape {shape}, dtype {dtype.name} and channels_last={self.channels_last}; got {out}"
            )
        if any(out._block is tensor._block for tensor in self.tensors):
            raise ValueError("out is also an input; no function works in place, so give it another tensor")
        return out


@dataclass(frozen=True)
class _Work:
    """A configured function, less the choice of variant."""

    name: str
    steps: list[Problem]
    tensors: list[Tensor]

    def refusals(self) -> dict[Variant, str | None]:
        if not self.steps:
            return {}
        main, info = program.main_step(self.steps), self.tensors[0].device.info
        return {variant: variant.refusal(main, info) for variant in lowering.variants(main)}

    def build(self, variant: Variant | None) -> Program:
        device = self.tensors[0].device
        stages = program.build(self.steps, program.Memory(device, self.tensors), variant)
        return Program(device, [program.join(self.name, self.steps, stages)])


class Function:
    """`configure` does all the costly work and returns the output tensor; `run` only enqueues."""

    _work: _Work | None = None
    _program: Program | None = None

    def _install(
        self, setup: Setup, result: Expr, out: Tensor | None, variant: str | None, dtype: np.dtype | None = None
    ) -> Tensor:
        """Finish a `configure`. If this fails, the earlier set-up stays."""
        out = setup.output(out, broadcast(result)[1].shape, dtype or setup.dtype)
        setup.write(out._view, result)
        steps = [lowering.normalised(step) for step in optimise(setup.steps, {out._view.storage})]
        work, wanted = _Work(type(self).__name__, steps, [*setup.tensors, out]), None
        if variant is not None and steps:
            refusals = work.refusals()
            one_of("variant", variant, [known.name for known in refusals])
            wanted = next(known for known in refusals if known.name == variant)
            if refusals[wanted]:
                raise UnsupportedError(f"variant {variant!r} cannot run this problem: {refusals[wanted]}")
        self._program, self._work = work.build(wanted), work
        return out

    def _configured(self) -> tuple[_Work, Program]:
        if self._work is None or self._program is None:
            raise not_configured(self)
        return self._work, self._program

    def run(self) -> None:
        """Enqueue the work. Later functions and reads see its result."""
        (self._program or self._configured()[1]).run()

    @property
    def variants(self) -> list[str]:
        """The names of the variants that can run the configured problem."""
        return [variant.name for variant, reason in self._configured()[0].refusals().items() if not reason] or ["none"]

    @property
    def variant(self) -> str:
        return self._configured()[1].stages[0].variant

    def tune(self) -> dict[str, float]:
        """Time every variant, keep the fastest and remember it on disk. Returns each one's seconds.

        This runs the function, so it overwrites the output.
        """
        work, _ = self._configured()
        programs = {variant: work.build(variant) for variant, reason in work.refusals().items() if not reason}
        rounds = [{variant: sum(p.time()) for variant, p in programs.items()} for _ in range(_TUNING_ROUNDS)]
        seconds = {variant: min(times[variant] for times in rounds) for variant in programs}
        if seconds:
            best = min(seconds, key=seconds.__getitem__)
            self._program = programs[best]
            for step in work.steps:
                if best in lowering.variants(step):
                    lowering.remember_choice(step, self._program.device.info, best)
        return {variant.name: time for variant, time in seconds.items()}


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
        parts = [function._configured()[1] for function in self.functions]
        if len({part.device for part in parts}) > 1:
            raise ValueError("functions must all be on one Device")
        self._program = Program(parts[0].device, [stage for part in parts for stage in part.stages]) if parts else None
        self._parts = parts

    def run(self) -> None:
        if [function._program for function in self.functions] != self._parts:
            self._record()
        if self._program:
            self._program.run()
