"""Times every variant of every layer of three networks, and writes that beside the tile model's figures as JSON."""

import json
from argparse import Namespace
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.common import picture, show
from gcompute import Device, Model
from gcompute.compiler import selection
from gcompute.ir.ops import Fused, Op
from gcompute.runtime import tuning
from gcompute.runtime.compile import profile_for
from tools import architectures

NETWORKS = "mobilenetv2", "efficientnet_b0", "resnet50"


def _record(device: Device, step: Op) -> dict[str, Any]:
    build, profile = tuning.builder(device, step), profile_for(device, [step])
    default = build(None)
    known: dict[str, Any] = {variant.name: variant for variant in selection.variants(step)}
    variants = {}
    for name, seconds in tuning.race(default, build, fast_math=False)[1].items():
        variants[name] = {"seconds": seconds}
        if hasattr(known[name], "work"):
            work = known[name].work(step, profile)
            variants[name] |= {"expected_seconds": profile.cost_model.seconds(work), **work._asdict()}
    facts = {"signature": step.signature, "flops": step.flops, "bytes": step.nbytes}
    return facts | {"default": default.stages[0].variant, "variants": variants}


def _layers(device: Device, network: str, dtype: str, batch: int, only: str) -> list[dict[str, Any]]:
    model = Model(getattr(architectures, network)(), device, dtype)
    steps = [step for step in model.compute(picture(224, 224, batch)).program.ops if step.label]
    parts = [part.simplified() for step in steps if isinstance(step, Fused) for part in step.parts]
    distinct = {step.signature: step for step in (*steps, *parts) if only in f"{network} {step.signature}"}
    return [{"network": network, "dtype": dtype, "batch": batch} | _record(device, step) for step in distinct.values()]


def run(devices: list[Device], options: Namespace) -> None:
    results, rows = [], []
    for device in devices:
        layers = []
        for network, dtype, batch in product(NETWORKS, ("float16", "float32"), options.batch or (1, 32)):
            if found := _layers(device, network, dtype, batch, options.only):
                default = sum(layer["variants"][layer["default"]]["seconds"] for layer in found)
                best = sum(min(variant["seconds"] for variant in layer["variants"].values()) for layer in found)
                rows.append([f"{device.info.backend} {network} {dtype} batch {batch}", len(found), default / best])
                layers += found
        results.append({"device": str(device.info), "chip": vars(profile_for(device, []).cost_model), "layers": layers})
        Path(options.json).parent.mkdir(parents=True, exist_ok=True)
        Path(options.json).write_text(json.dumps(results, indent=1))
    show(f"Distinct layers, written to {options.json}", ["network", "layers", "defaults / fastest"], rows)
