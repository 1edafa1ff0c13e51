"""Which operators are furthest from their share of the arithmetic or the bandwidth, over all the zoo's models.

They are timed on the device, and estimated by the cost model for two described GPUs. An operator's *excess* is the time
that it takes beyond its share, as a part of its model's time. That is averaged over the models.
"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import ceilings
from benchmarks.common import show
from benchmarks.zoo import exported
from gcompute import Device, Model
from gcompute.engine.network import Network
from gcompute.engine.registry import OPERATORS
from gcompute.ir.ops import Op
from gcompute.ir.ops.base import main_op
from gcompute.kernels.fused import FusedPrologue
from gcompute.kernels.gemm import Modelled
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from tools import described
from tools.zoo import FOLDER

_PLANNED = "iris-xe", "h100"
_SHOWN = 10


class Step(NamedTuple):
    operator: str
    seconds: float
    share: float  # the seconds that its arithmetic or its bytes would take at the device's best


def _steps(network: Network, timed: Iterable[tuple[Sequence[Op], float]], flops: float, bandwidth: float) -> list[Step]:
    """Fused nodes go by the first that is not elementwise."""
    kinds = {name: node.op_type for node in network.nodes for name in node.outputs}
    steps = []
    for ops, seconds in timed:
        op = main_op(ops)
        names = [kinds[value] for value in op.label if value in kinds]
        own = [name for name in names if name in OPERATORS and not OPERATORS[name].pointwise]
        operator = own[0] if own else "elementwise" if names else "copies and branches"
        work = sum(each.flops for each in ops if each.PRIORITY > 1)
        steps.append(Step(operator, seconds, max(work / flops, op.nbytes / bandwidth)))
    return steps


def _timed(model: Model, given: dict[str, np.ndarray]) -> Iterator[tuple[Sequence[Op], float]]:
    stages, backend = model.stages(given), model.device.backend
    with backend.active():
        seconds = np.min([backend.time([stage.commands for stage in stages]) for _ in range(2)], 0)
    return ((stage.ops, each) for stage, each in zip(stages, seconds, strict=True) if stage.ops)


def _estimate(launch: Launch) -> float:
    """A kernel that the cost model does not know is taken to stream its bytes, and to wait in each iteration."""
    model, kernel = launch.profile.cost_model, launch.variant
    assert launch.op
    kernel = kernel.kernel if isinstance(kernel, FusedPrologue) else kernel
    if isinstance(kernel, Modelled) and "merge" not in launch.template:
        return model.seconds(kernel.work(launch.op, launch.profile))
    return model.streaming_seconds(launch.op.nbytes) + (launch.iterations - 1) * model.iteration_seconds


def _planned(network: Network, given: dict[str, np.ndarray], gpu: str) -> list[Step]:
    plan, _ = described.lowered(network, {name: x.shape for name, x in given.items()}, None, described.GPUS[gpu])
    timed = [(stage.ops, sum(map(_estimate, stage.launches))) for stage in plan.stages if stage.ops]
    model = Profile.of(described.GPUS[gpu]).cost_model
    flops, bandwidth = 2 * model.multiply_adds_a_second, model.memory_bytes_a_second
    return _steps(network, timed, model.cores * flops, model.cores * bandwidth)


def _show(title: str, by_model: dict[str, list[Step]]) -> None:
    excess: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for name, steps in by_model.items():
        total = sum(step.seconds for step in steps)
        for step in steps:
            excess[step.operator][name] += 100 * max(step.seconds - step.share, 0) / total
    rows = []
    for operator, parts in sorted(excess.items(), key=lambda item: -sum(item[1].values()))[:_SHOWN]:
        own = [step for steps in by_model.values() for step in steps if step.operator == operator]
        ratio = sum(step.seconds for step in own) / sum(step.share for step in own)
        worst = ", ".join(f"{name} {parts[name]:.0f}" for name in sorted(parts, key=parts.__getitem__)[:-4:-1])
        rows.append([operator, sum(parts.values()) / len(by_model), ratio, worst])
    show(title, ["operator", "excess, %", "times its share", "most excess in"], rows)


def run(devices: list[Device], options: Namespace) -> None:
    device, names = devices[0], sorted(path.stem for path in FOLDER.glob("*.npz") if options.only in path.stem)
    flops, bandwidth = 1e9 * ceilings.gflops(device), 1e9 * ceilings.gbps(device)
    found: dict[str, dict[str, list[Step]]] = defaultdict(dict)
    for name in names:
        path, inputs = exported(name)
        model = Model(path, device)
        given = dict(zip(model.inputs, inputs, strict=True))
        found[f"Timed on {device.info.backend}"][name] = _steps(model.network, _timed(model, given), flops, bandwidth)
        for gpu in _PLANNED:
            found[f"Estimated for {gpu}"][name] = _planned(model.network, given, gpu)
    for title, by_model in found.items():
        _show(title, by_model)
