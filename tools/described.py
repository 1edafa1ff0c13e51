"""Plans models for GPUs that are only described, with the code that plans them for a real device.

With files, it reports what each would cost. With none, it checks a few networks' plans against limits.
"""

import argparse
import math
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from gcompute.backends.commands import Block, Dispatch, Pipeline, Shader, barriers, runs_within_a_submit
from gcompute.backends.info import DeviceInfo, Limits
from gcompute.backends.names import Kind
from gcompute.compiler.lower import Lowered, LoweredStage, bindings_of
from gcompute.compiler.selection import Selector
from gcompute.core import FLOAT16, FLOAT32, INT32, Shape, View
from gcompute.core.dtypes import FLOATS, as_dtype
from gcompute.core.errors import USER_ERRORS, explain
from gcompute.core.tables import table
from gcompute.engine.arguments import accepted, feed_of
from gcompute.engine.inputs import Feed, Input
from gcompute.engine.network import Network
from gcompute.engine.specialiser import Request, Specialiser
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import blocked, convolution
from gcompute.ir.ops import Attention, Convolution, Fused, Op
from gcompute.kernels.figures import Figures
from gcompute.kernels.fused import FusedPrologue
from gcompute.kernels.gemm import Modelled
from gcompute.kernels.profile import Profile
from gcompute.onnx.importer import import_network
from tools import architectures


def _gpu(name: str, kind: Kind, cores: int = 0, shared_kib: int = 32, **features: object) -> DeviceInfo:
    common = {"invocations": 1024, "subgroup_size": 32, "half_storage": True, "integer_dots": True}
    common |= {"subgroup_broadcast": True, "half_arithmetic": True}
    limits = Limits(16, shared_bytes=shared_kib << 10, binding_bytes=2**31 - 1, **common | features)  # type: ignore[arg-type]
    return DeviceInfo("vulkan", 0, name, "described", kind, limits, cores, fast_dots=limits.integer_dots)


_SQUARE = ((16, 16, 16),)
_NVIDIA = {"matrix_shapes": _SQUARE, "bfloat16_matrix_shapes": _SQUARE, "int8_matrix_shapes": ((16, 16, 32),)}
_PI = {"invocations": 256, "subgroup_size": 0, "half_storage": False, "half_arithmetic": False, "integer_dots": False}
GPUS = {
    "pi": _gpu("V3D 7.1", "integrated", 0, 16, **_PI),
    "mali": _gpu("Mali-G610", "integrated", 4, subgroup_size=16),
    "adreno": _gpu("Adreno (TM) 740", "integrated", subgroup_size=128),
    "iris-xe": _gpu("Intel(R) Iris(R) Xe Graphics", "integrated", 0, 64),
    "m1": _gpu("Apple M1", "integrated", integer_dots=False),
    "780m": _gpu(
        "AMD Radeon 780M", "integrated", 12, 64, subgroup_size=64, matrix_shapes=_SQUARE, int8_matrix_shapes=_SQUARE
    ),
    "rtx3060": _gpu("NVIDIA GeForce RTX 3060", "discrete", 28, 48, **_NVIDIA),
    "h100": _gpu("NVIDIA H100", "discrete", 132, 48, **_NVIDIA),
}
LARGE_GPU = GPUS["h100"]
INTEGRATED = "iris-xe", "m1", "adreno", "mali"
MOST_DISPATCHES = {"mobilenetv2": 40, "efficientnet_b0": 85, "resnet50": 56}
LEAST_REUSE = 4  # multiply-adds a byte, in ResNet-50
LEAST_VIT_REUSE = 6  # in ViT-base, on the large GPU
LEAST_ATTENTION_REUSE = 2
MOST_VECTOR_TRAFFIC = 1.2  # times the bytes of the weights
MOST_ITERATIONS = 16  # of a main loop, while half the cores are idle


def _feed(name: str, spec: Input, shape: Shape | None) -> Feed:
    """An input of zeros. Left out, its shape is the file's, with 1 for a batch size that is free."""
    if spec.static:
        raise ValueError(f"the plan depends on the values of input {name!r}; make that a constant of the file")
    if shape is None:
        if spec.shape is None or not all(isinstance(n, int) for n in spec.shape[1:]):
            raise ValueError(f"input {name!r} has shape {spec.shape}; give its sizes with --shape {name}=1x...")
        shape = tuple(n if isinstance(n, int) else 1 for n in spec.shape)
    return feed_of(accepted(name, spec, np.zeros(shape, spec.dtype), None), static=False)


def lowered(
    network: Network, shapes: Mapping[str, Shape], dtype: str | None, gpu: DeviceInfo, figures: Figures | None = None
) -> tuple[Lowered, str]:
    """The plan of a first run, and the graph break that it stops at, if any."""
    if unknown := shapes.keys() - network.inputs.keys():
        raise ValueError(f"the model's inputs are named {list(network.inputs)}; got {min(unknown)!r}")
    feeds = tuple(_feed(name, spec, shapes.get(name)) for name, spec in network.inputs.items())
    specialiser = Specialiser(network, as_dtype(dtype) if dtype else None)
    traced = specialiser.trace(Request(feeds, network.outputs))
    return specialiser.lower(traced, Profile.of(gpu, figures=figures)), str(
        traced.continuation.cause
    ) if traced.continuation else ""


def costs(plan: Lowered) -> tuple[int, int, int, int]:
    """Its dispatches, the barriers between them, its submits, and the bytes that its kernels must read and write."""
    launches = plan.launches
    blocks = {bound.storage: Block(object(), 0, bound.storage.nbytes) for x in launches for bound in x.ranges}
    blocks |= plan.memory.blocks_in([Block(object(), 0, size) for size in plan.memory.arena_sizes])
    commands = []
    for launch in launches:
        uncompiled = Pipeline(Shader("", tuple(bound.access for bound in launch.ranges)), None)
        commands.append(Dispatch(uncompiled, bindings_of(launch, blocks), b"", launch.groups, launch.share))
    submits = runs_within_a_submit([command.share for command in commands])
    moved = sum(op.nbytes for op in {launch.op for launch in launches} if op)
    return len(commands), sum(barriers(commands)), len(submits), moved


def layers(
    model: onnx.ModelProto, dtype: str, gpu: DeviceInfo, batch: int = 1, figures: Figures | None = None
) -> list[LoweredStage]:
    """Of a classifier of 224x224 pictures, without the copies of its input and output."""
    network = import_network(model, narrows=True)
    plan, _ = lowered(network, dict.fromkeys(network.inputs, (batch, 3, 224, 224)), dtype, gpu, figures)
    return [stage for stage in plan.stages if stage.name]


def multiply_adds_a_byte(stages: Sequence[LoweredStage], kind: type[Op] = Convolution) -> float:
    """Over all ops of a kind: the useful multiply-adds, for each distinct byte that a group loads in an iteration."""
    multiply_adds = loaded = 0.0
    for launch in (launch for stage in stages for launch in stage.launches):
        kernel = launch.variant.kernel if isinstance(launch.variant, FusedPrologue) else launch.variant
        is_kind = isinstance(launch.op.parts[-1] if isinstance(launch.op, Fused) else launch.op, kind)
        if launch.op and is_kind and isinstance(kernel, Modelled):
            work = kernel.work(launch.op, launch.profile)
            multiply_adds += launch.op.flops / 2
            loaded += work.groups * work.iterations * work.loaded_bytes
    return multiply_adds / loaded


def vector_traffic(gpu: DeviceInfo, size: int = 4096) -> dict[str, float]:
    """For a vector times a square matrix in each format: the bytes that its launches bind, over the bytes stored."""
    selector, ratios = Selector(Profile.of(gpu)), {}
    for name, bits in (("float32", 32), ("float16", 16), ("int8", 8), ("4 bits", 4)):
        graph, x = Graph(), View.new((1, size), FLOAT16 if name == "float16" else FLOAT32)
        stored = size * size * bits // 8
        if bits > 8:
            convolution.matmul(graph, x, _unread((size, size), x.dtype))
        else:
            block = 32 if bits == 4 else size
            scales = View.constant(np.ones((size // block, size), FLOAT32))
            blocked.matmul(
                graph, x, blocked.Blocked(_unread((size * bits // 32, size), INT32), bits, block, scales, 0.0)
            )
            stored += scales.storage.nbytes
        op = graph.ops[0].simplified()
        launches = selector.lower(op, selector.choose(op))
        ratios[name] = sum(bound.nbytes for launch in launches for bound in launch.ranges) / stored
    return ratios


def _unread(shape: Shape, dtype: np.dtype) -> View:
    return View.lazy(shape, dtype, partial(np.zeros, shape, dtype))


def dispatches(stages: Sequence[LoweredStage]) -> int:
    return sum(len(stage.launches) for stage in stages)


def iterations_while_idle(stages: Sequence[LoweredStage], cores: int) -> int:
    """The longest main loop among the launches that leave half the cores idle."""
    launches = [launch for stage in stages for launch in stage.launches]
    return max((launch.iterations for launch in launches if 2 * math.prod(launch.groups) <= cores), default=0)


def _check_limits() -> int:
    rows, failed = [], False
    for name, most in MOST_DISPATCHES.items():
        for dtype in ("float16", "float32"):
            stages = layers(getattr(architectures, name)(), dtype, LARGE_GPU)
            count, iterations = dispatches(stages), iterations_while_idle(stages, LARGE_GPU.cores)
            failed |= count > most or iterations > MOST_ITERATIONS
            rows.append((name, dtype, count, most, iterations))
    print(LARGE_GPU, table(("network", "dtype", "dispatches", "at most", "iterations while idle"), rows, 2), sep="\n")

    networks = architectures.resnet50(), architectures.vit_base(), architectures.mobilenetv2()
    reuse = []
    for name in (*INTEGRATED, "h100"):
        resnet, vit, mobilenet = (layers(network, "float32", GPUS[name]) for network in networks)
        failed |= name in INTEGRATED and multiply_adds_a_byte(resnet) < LEAST_REUSE
        failed |= GPUS[name] is LARGE_GPU and multiply_adds_a_byte(vit) < LEAST_VIT_REUSE
        attention, traffic = multiply_adds_a_byte(vit, Attention), max(vector_traffic(GPUS[name]).values())
        failed |= attention < LEAST_ATTENTION_REUSE or traffic > MOST_VECTOR_TRAFFIC
        ratios = (f"{each:.1f}" for each in (multiply_adds_a_byte(resnet), multiply_adds_a_byte(vit), attention))
        reuse.append((name, *ratios, dispatches(mobilenet), f"{traffic:.2f}"))
    print("\nMultiply-adds a byte that a group loads, and dispatches, in float32")
    print(
        table(
            ("GPU", "ResNet-50", "ViT-base", "its attention", "MobileNetV2's dispatches", "vector products' bytes"),
            reuse,
        )
    )
    return int(failed)


def _report(path: Path, options: argparse.Namespace) -> None:
    network, rows = import_network(path, narrows=bool(options.dtype)), []
    for name in options.gpu or GPUS:
        plan, graph_break = lowered(network, dict(options.shape), options.dtype, GPUS[name])
        *counts, moved = costs(plan)
        rows.append((name, *counts, f"{moved / 1e6:.1f}"))
    print(path, table(("GPU", "dispatches", "barriers", "submits", "MB moved"), rows), sep="\n")
    if graph_break:
        print(f"That is up to the first graph break, where the host reads {graph_break}. The rest depends on the data.")


def _shape(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    return name, tuple(map(int, sizes.split("x")))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tools.described", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL.onnx")
    parser.add_argument("--shape", action="append", default=[], type=_shape, metavar="INPUT=1x3x224x224")
    parser.add_argument("--dtype", choices=FLOATS)
    parser.add_argument("--gpu", action="append", choices=GPUS, help="by default, all of them")
    options = parser.parse_args(arguments)
    try:
        for path in options.models:
            _report(path, options)
    except USER_ERRORS as error:
        parser.error(explain(error))
    return 0 if options.models else _check_limits()


if __name__ == "__main__":
    sys.exit(main())
