"""Real exports, made by their usual tools, and checked against ONNX Runtime: `make zoo`."""

import os
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

FOLDER = Path(__file__).parent.parent.parent / "out" / "zoo"
