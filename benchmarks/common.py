"""What the suites share."""

import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gcompute import Device
from gcompute.compiler import memory
from gcompute.core.tables import table
from gcompute.engine.plan import Plan

MODELS = Path(__file__).parent.parent / "out" / "models"
RESTARTED_AS = "GCOMPUTE_BENCHMARK_PYTHON"  # the variable that holds the command, once they run on their own Mesa
PYTHON = shlex.split(os.environ[RESTARTED_AS]) if RESTARTED_AS in os.environ else [sys.executable]


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [
        [
            f"{cell:.3g}"
            if isinstance(cell, float) and cell < 100
            else f"{cell:.0f}"
            if isinstance(cell, float)
            else cell
            for cell in row
        ]
        for row in rows
    ]
    print(f"\n## {title}\n\n{table(header, cells)}", flush=True)


def columns(devices: list[Device], *labels: str) -> list[str]:
    return [f"{device.info.backend} {label}" for label in labels for device in devices]


def model_stem(name: str) -> Path:
    if not (MODELS / f"{name}.param").exists():
        raise SystemExit(f"{MODELS / name}.param is missing: run `make models` first")
    return MODELS / name


def picture(height: int, width: int, batch: int = 1) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((batch, 3, height, width), np.float32)


def ocr_model(part: str) -> Path:
    """PP-OCRv4's "det" or "rec"."""
    path = MODELS / "ocr" / "rapidocr_onnxruntime" / "models" / f"ch_PP-OCRv4_{part}_infer.onnx"
    if not path.exists():
        raise SystemExit(f"{path} is missing: run `make models` first")
    return path


def live_bytes(plan: Plan) -> int:
    """The bytes of the most tensors that its ops need at once, which no memory plan can go below."""
    uses = [[view.storage for view in (op.out, *op.reads) if not view.is_constant] for op in plan.program.ops]
    return memory.peak_bytes(memory.lifetimes(uses))
