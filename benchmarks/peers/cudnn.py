"""PyTorch at its best: batch norms folded, channels-last, cuDNN's fastest kernels, no TF32, in a CUDA graph."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

ON_CUDA = torch.cuda.is_available()
NAME = "cuDNN" if ON_CUDA else "PyTorch on the CPU"  # with no CUDA device, the same code runs but for the graph


def with_batch_norms_folded(model: nn.Module, image: torch.Tensor) -> nn.Module:
    """Each batch norm goes into the convolution whose result it is seen to take. timm's keep their activation."""
    model = copy.deepcopy(model)
    made: list[tuple[torch.Tensor, nn.Conv2d]] = []
    pairs: list[tuple[nn.Conv2d, Any]] = []

    def note(module: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            made.append((output, module))
        else:
            pairs.extend((conv, module) for result, conv in made if result is inputs[0])

    hooks = [m.register_forward_hook(note) for m in model.modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)]
    with torch.no_grad():
        model(image)
    for hook in hooks:
        hook.remove()
    names = {module: name for name, module in model.named_modules()}
    for conv, norm in pairs:
        model.set_submodule(names[conv], fuse_conv_bn_eval(conv, norm))
        model.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))
    return model


class Contender:
    def __init__(self, folded: nn.Module, images: np.ndarray, dtype: str) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        device, kind = "cuda" if ON_CUDA else "cpu", getattr(torch, dtype if ON_CUDA else "float32")
        self._model = copy.deepcopy(folded).to(device, kind, memory_format=torch.channels_last).requires_grad_(False)
        self._images = torch.from_numpy(images)
        self._uploaded = self._images.to(device, copy=True)
        self._input = self._uploaded.to(kind, memory_format=torch.channels_last, copy=True)
        self._replay: Callable[[], None] = self._forward
        if ON_CUDA:
            side = torch.cuda.Stream()  # a graph's work must first have run on a stream of its own
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):
                    self._forward()
            torch.cuda.synchronize()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self._forward()
            self._replay = graph.replay

    def _forward(self) -> None:
        self._output = self._model(self._input)

    def resident(self) -> None:
        self._replay()
        if ON_CUDA:
            torch.cuda.synchronize()

    def array_to_array(self) -> np.ndarray:
        self._input.copy_(self._uploaded.copy_(self._images))
        self._replay()
        return self._output.float().cpu().numpy()
