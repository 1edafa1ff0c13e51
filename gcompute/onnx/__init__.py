"""ONNX models. Only `model` and `infer` can be imported without the `onnx` extra."""

import os

# ONNX Runtime folds some constants here. Left to itself, it would report to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
