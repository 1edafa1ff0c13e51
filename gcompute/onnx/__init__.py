"""ONNX models as graphs of problems. Needs the `onnx` extra."""

from gcompute.errors import require

require("onnx", "onnx")
