"""Reads ONNX files, and runs their nodes on the CPU where that is asked for. It needs the `onnx` extra."""

import os

# Left to itself, ONNX Runtime would report to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
