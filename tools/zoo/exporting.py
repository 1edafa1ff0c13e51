"""What the exports share. Each one writes a model to the path that it is given, and returns inputs for it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
from PIL import Image
from torch import nn

Export = Callable[[Path], Sequence[Any]]


def photo(height: int, width: int | None = None, subject: str = "astronaut") -> torch.Tensor:
    """(1, 3, height, width), from 0 to 1."""
    pixels = Image.fromarray(getattr(skimage.data, subject)()).resize((width or height, height))
    return torch.tensor(np.asarray(pixels)).permute(2, 0, 1)[None].contiguous() / 255


def photos(height: int, width: int | None = None) -> torch.Tensor:
    return torch.cat([photo(height, width, subject) for subject in ("astronaut", "chelsea", "coffee", "rocket")])


def calibrated[Module: nn.Module](model: Module, *batch: Any, smooth: bool = False) -> Module:
    """Random weights get batch statistics fitted to some inputs, so that values stay of ordinary size.

    A deep random network makes something quite different of pixels that are one level off. A `smooth` one does not,
    as its activations work where they are nearly straight.
    """
    model.eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
            if smooth:
                nn.init.constant_(module.weight, 0.5)
                nn.init.constant_(module.bias, 1.5)
    with torch.no_grad():
        model(*batch)
    return model.eval()


def by_dynamo(model: nn.Module, path: Path, *inputs: Any, **options: Any) -> Sequence[Any]:
    torch.onnx.export(model.eval(), inputs, path, verbose=False, **options)
    return inputs


def by_script(model: nn.Module, path: Path, *inputs: Any, **options: Any) -> Sequence[Any]:
    torch.onnx.export(model.eval(), inputs, path, dynamo=False, **options)
    return inputs


class Calling(nn.Module):
    """`call(model, *inputs)` as a module."""

    def __init__(self, model: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)
