"""Exports a PyTorch module."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gcompute.core.errors import require

_OPSET = 23  # the first with Attention


def exported(module: Any, examples: Sequence[Any], dynamic_shapes: Any) -> Any:
    """Its ONNXProgram. The module is left in the mode that it was in."""
    torch = require("torch", "torch")
    require("onnxscript", "torch")
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be a torch.nn.Module; got {type(module).__name__}")
    if not examples:
        raise TypeError("give an example of each of the module's inputs, as in Model.from_torch(module, image)")
    # Each gets a copy of its own: the exporter would take one tensor that is given twice for one input.
    tree_map_only = require("torch.utils._pytree", "torch").tree_map_only
    inputs = tree_map_only((np.ndarray, torch.Tensor), lambda x: torch.asarray(x, copy=True).detach(), tuple(examples))
    modes = {part: part.training for part in module.modules()}
    try:
        return torch.onnx.export(
            module.eval(), inputs, dynamo=True, dynamic_shapes=dynamic_shapes, opset_version=_OPSET, verbose=False
        )
    finally:
        for part, training in modes.items():
            part.training = training
