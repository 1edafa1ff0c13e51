"""Plans whole networks for a GPU that is only described, and checks their dispatches and turns."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

from gcompute.backends.info import DeviceInfo, Limits
from gcompute.compiler.selection import Selector
from gcompute.core.dtypes import FLOAT32, as_dtype
from gcompute.core.tables import table
from gcompute.core.views import View
from gcompute.engine.network import Network
from gcompute.engine.traced import Draft, Settings
from gcompute.engine.tracing import Tracer
from gcompute.ir.ops.base import Op
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant
from gcompute.onnx.loading import load
from gcompute.passes.ops import precision
from gcompute.passes.ops.epilogue_fusion import optimise
from gcompute.runtime.compile import prepared
from tools import architectures

_SHAPES = ((16, 16, 16),)
LARGE_GPU = DeviceInfo(
    "vulkan",
    0,
    "a described GPU",
    "132 cores",
    "discrete",
    Limits(16, 1024, 48 << 10, 2**31 - 1, 65535, True, True, 32, _SHAPES, _SHAPES, ((16, 16, 32),), True),
    cores=132,
)
MOST_DISPATCHES = {"mobilenetv2": 40, "efficientnet_b0": 85, "resnet50": 56}
MOST_ITERATIONS = 16  # of a main loop, while half the cores are idle


class Planned(NamedTuple):
    step: Op
    variant: Variant
    launches: list[Launch]


def planned(model: onnx.ModelProto | Path, dtype: str, device: DeviceInfo, batch: int = 1) -> list[Planned]:
    """Its steps, without the input's and output's copies."""
    network, profile = Network(load(model)), Profile.of(device)
    settings = Settings(Tracer(network), as_dtype(dtype), fast_math=False, progress=None)
    draft = Draft(
        settings, dict.fromkeys(network.inputs, View.dense((batch, 3, 224, 224), FLOAT32)), (*network.outputs,)
    )
    kept = {draft.in_32_bits(name).storage for name in network.outputs}
    narrowed = precision.narrowed(optimise(draft.graph.ops, kept), draft.storing(profile))
    steps = prepared(narrowed.ops, {narrowed.moved.get(storage, storage) for storage in kept}, profile)
    selector = Selector(profile)
    chosen = [(step, selector.choose(step)) for step in steps if step.label]
    return [Planned(step, variant, selector.lower(step, variant)) for step, variant in chosen]


def dispatches(steps: Sequence[Planned]) -> int:
    return sum(len(step.launches) for step in steps)


def iterations_while_idle(steps: Sequence[Planned], cores: int) -> int:
    """The longest main loop among the launches that leave half the cores idle."""
    launches = [launch for step in steps for launch in step.launches]
    return max((launch.iterations for launch in launches if 2 * math.prod(launch.groups) <= cores), default=0)


def main() -> int:
    rows, failed = [], False
    for name, most in MOST_DISPATCHES.items():
        for dtype in ("float16", "float32"):
            steps = planned(getattr(architectures, name)(), dtype, LARGE_GPU)
            count, turns = dispatches(steps), iterations_while_idle(steps, LARGE_GPU.cores)
            failed |= count > most or turns > MOST_ITERATIONS
            rows.append((name, dtype, count, most, turns))
    print(LARGE_GPU, table(("network", "dtype", "dispatches", "at most", "turns while half idle"), rows, 2), sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
