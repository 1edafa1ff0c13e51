"""Real exports, made by their usual tools, and checked against ONNX Runtime: `make zoo`."""

from pathlib import Path

FOLDER = Path(__file__).parent.parent.parent / "out" / "zoo"
