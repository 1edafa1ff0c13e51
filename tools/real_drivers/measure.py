"""Runs on the driver: builds and submits the work, and prints a line of JSON for each shader."""

import json
import sys
import time
from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from gcompute import Device, Model
from gcompute.backends.commands import Binding, Dispatch, Pipeline
from gcompute.ir.ops import Attention, BlockedProduct, ByteConvolution, Op, Rows
from gcompute.kernels.launch import Launch
from gcompute.runtime import tuning
from gcompute.runtime.pipelines import Pipelines, Progress
from gcompute.runtime.program import Program
from tools import architectures, described, typical
from tools.real_drivers.capture import printed
from tools.real_drivers.gpus import GPUS, Figures, Gpu

_NETWORKS = "efficientnet_b0", "resnet50", "vit_tiny", "quantised_blocks", "assorted"
_TUNED = "3x3", "medium 1x1", "depthwise", "5x5 depthwise", "pool", "border", "sum over HW"
_TUNED_STEPS = (
    ("vit_tiny", Attention),
    ("vit_tiny", Rows),
    ("quantised_blocks", ByteConvolution),
    ("assorted", BlockedProduct),
)


class Measured(NamedTuple):
    work: str
    kernel: str
    default: bool
    registers: int
    spills: int
    seconds: float


class _Measuring(Pipelines):
    """Compiles shaders one at a time, and notes what each took."""

    def __init__(self, device: Device, gpu: Gpu) -> None:
        super().__init__(device.backend)
        self._gpu = gpu
        self._made: dict[Hashable, Pipeline] = {}
        self.unreported: list[tuple[str, Figures, float]] = []  # each one's template, and its seconds

    def dispatches(
        self, launches: Sequence[Launch], bindings: Sequence[tuple[Binding, ...]], progress: Progress | None
    ) -> list[Dispatch]:
        for launch, bound in zip(launches, bindings, strict=True):
            if launch.key() not in self._made:
                self._measure(launch, bound)
        return super().dispatches(launches, bindings, progress)

    def _measure(self, launch: Launch, bound: tuple[Binding, ...]) -> None:
        source = launch.to_shader().source  # these steps are cached, and so stay out of the driver's time
        if self._gpu.backend == "vulkan":
            from gcompute.backends.vulkan import glslang

            glslang.spirv(source)
        with printed() as log:
            start = time.process_time()
            self._made[launch.key()] = super().dispatches([launch], [bound], None)[0].pipeline
            seconds = time.process_time() - start
        if figures := self._gpu.compiler.figures(log.getvalue()):  # else the driver had it already
            self.unreported.append((launch.template.removesuffix(".comp"), figures, seconds))


class _Bench:
    def __init__(self, gpu: Gpu) -> None:
        self.device = device = Device(gpu.backend, 0)
        device.flushes_halves = gpu.flushes_halves
        if gpu.backend == "gles":  # the no-op kernel leaves its count of resets unset
            device.gl_backend.reset_status = lambda: 0
        device.pipelines = self._pipelines = _Measuring(device, gpu)

    def _report(self, work: str, default: bool = True) -> None:
        self.device.finish()
        for kernel, figures, seconds in self._pipelines.unreported:
            print(json.dumps(Measured(work, kernel, default, *figures, seconds)), flush=True)
        self._pipelines.unreported.clear()

    def _run(self, problem: Op, variant: str | None = None) -> Program:
        program = tuning.builder(self.device, problem)(variant)
        program.run()
        return program

    def warm_up(self) -> None:
        """A compiler's first shaders pay for its own start, most of all under an emulator."""
        for name in ("pool", "strided 3x3", "argmax over C"):
            self._run(typical.problems(name, "int32")[0])
        self._pipelines.unreported.clear()

    def layers(self) -> None:
        for dtype, name in product(("float32", "float16", "bfloat16", "int8"), typical.LAYERS):
            for problem in typical.problems(name, dtype):
                self._report(f"{name}, {dtype}, {self._run(problem).stages[0].variant}")

    def networks(self) -> None:
        for name, dtype in product(_NETWORKS, ("float32", "float16")):
            Model(getattr(architectures, name)(), self.device, dtype).run(np.zeros((1, 3, 224, 224), np.float32))
            self._report(f"{name}, {dtype}")

    def _tuned(self, dtype: str) -> Iterator[tuple[str, Op]]:
        for name in _TUNED:
            yield f"{name}, {dtype}", typical.problems(name, dtype)[0]
        for network, kind in _TUNED_STEPS:
            layers = described.layers(getattr(architectures, network)(), dtype, self.device.info)
            yield f"{kind.__name__}, {dtype}", next(op for layer in layers for op in layer.ops if isinstance(op, kind))

    def tuning(self) -> None:
        """Every variant that `tune()` would time."""
        for name, problem in (*self._tuned("float32"), *self._tuned("float16")):
            program = self._run(problem)
            self._report(f"{name}, {program.stages[0].variant}")
            for variant in tuning.contenders(program, fast_math=True):
                self._run(problem, variant)
                self._report(f"{name}, {variant}", default=False)


PARTS = {"layers": _Bench.layers, "networks": _Bench.networks, "tuning": _Bench.tuning}


def main(gpu: str, *parts: str) -> None:
    bench = _Bench(GPUS[gpu])
    print(json.dumps(str(bench.device.info)), flush=True)
    bench.warm_up()
    for part in parts:
        PARTS[part](bench)


if __name__ == "__main__":
    main(*sys.argv[1:])
