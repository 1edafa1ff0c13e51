"""The problems that `gcompute bench` can time, each with its reference and its equivalent in PyTorch."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gcompute import reference
from gcompute.apps.arrays import random_array
from gcompute.core import dtypes, geometry
from gcompute.core.views import channel_order, check_size
from gcompute.functions.attention import Attention
from gcompute.functions.border import FillBorder
from gcompute.functions.conv import Conv, DepthwiseConv3x3
from gcompute.functions.reduce import Reduce
from gcompute.runtime.device import Device


@dataclass
class Workload:
    function: type[Any]
    plain: Callable[..., np.ndarray]
    x: np.ndarray
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    flops: Callable[[np.ndarray], int]  # from the result
    torch_call: Callable[..., Any]  # takes torch, x and the arguments; returns what to time
    tensors: bool = False  # x and the arguments are all tensors, with their last axis innermost

    @property
    def title(self) -> str:
        words = [f"{a.shape}" if isinstance(a, np.ndarray) else f"{a}" for a in (self.x, *self.arguments)]
        settings = [f"{name}={value}" for name, value in self.options.items()]
        return f"{self.function.__name__} {self.x.dtype.name} {', '.join(words + settings)}"

    def expected(self) -> np.ndarray:
        return self.plain(self.x, *self.arguments, **self.options)

    def operands(self, device: Device) -> list[Any]:
        if self.tensors:
            return [device.tensor(array, channels_last=True) for array in (self.x, *self.arguments)]
        return [device.tensor(self.x), *self.arguments]

    def in_torch(self, torch: Any, device: str) -> Callable[[], Any]:
        def moved(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            return torch.from_numpy(value.astype(np.float32)).to(device, getattr(torch, value.dtype.name))

        return self.torch_call(torch, *map(moved, (self.x, *self.arguments)))


def _random(shape: tuple[int, ...], options: Namespace) -> np.ndarray:
    check_size(shape, channel_order(len(shape)))
    return random_array(shape, options.dtype)


def _input(options: Namespace) -> np.ndarray:
    return _random((options.N, options.C, options.H, options.W), options)


def _convolution(options: Namespace, shape: tuple[int, ...], groups: int, depthwise: bool) -> Workload:
    x, w = _input(options), _random(shape, options)
    window = {"stride": options.stride, "padding": options.padding, "dilation": options.dilation}
    (top, bottom), (left, right) = geometry.pad_sizes(x.shape[2:], shape[2:], **window)
    size = geometry.output_shape(x.shape[2:], shape[2:], **window)
    check_size((len(x), *size, len(w)))

    def torch_call(torch: Any, x: Any, w: Any) -> Callable[[], Any]:
        rows, columns = min(top, bottom), min(left, right)  # cuDNN pads both sides alike; the rest is not timed
        padded = torch.nn.functional.pad(x, (left - columns, right - columns, top - rows, bottom - rows))
        conv2d = torch.nn.functional.conv2d
        return partial(conv2d, padded, w, None, options.stride, (rows, columns), options.dilation, groups)

    function, plain = (DepthwiseConv3x3, reference.depthwise_conv3x3) if depthwise else (Conv, reference.conv)
    settings = window if depthwise else window | {"groups": groups}
    return Workload(function, plain, x, (w,), settings, lambda result: 2 * result.size * w[0].size, torch_call)


def conv(options: Namespace) -> Workload:
    """Conv"""
    if options.C % options.groups or options.K % options.groups:
        raise ValueError(f"--groups must divide C ({options.C}) and K ({options.K}); got {options.groups}")
    return _convolution(options, (options.K, options.C // options.groups, options.R, options.S), options.groups, False)


def depthwise(options: Namespace) -> Workload:
    """DepthwiseConv3x3"""
    return _convolution(options, (options.C * options.multiplier, 1, 3, 3), options.C, True)


def border(options: Namespace) -> Workload:
    """FillBorder"""
    (rows, _), (columns, _) = geometry.explicit_pads(options.padding, 2)
    check_size((options.N, options.H + 2 * rows, options.W + 2 * columns, options.C))

    def torch_call(torch: Any, x: Any, padding: Any) -> Callable[[], Any]:
        mode = {"edge": "replicate", "wrap": "circular"}.get(options.mode, options.mode)
        return partial(torch.nn.functional.pad, x, (columns, columns, rows, rows), mode)

    x, settings = _input(options), {"mode": options.mode}
    return Workload(FillBorder, reference.fill_border, x, (options.padding,), settings, lambda _: 0, torch_call)


def reduce(options: Namespace) -> Workload:
    """Reduce"""
    letters = "NCHW" if options.axis == "all" else options.axis.upper().replace(",", "")
    if not letters or not set(letters) <= set("NCHW0123"):
        raise ValueError(f"--axis must be letters of NCHW, numbers from 0 to 3, or all; got {options.axis!r}")
    axes = geometry.axis_indices(["NCHW0123".index(letter) % 4 for letter in letters], 4, "--axis")
    x = _input(options)
    if not dtypes.is_integer(x.dtype):  # sums that neither cancel nor overflow float16, and products near 1
        root, values = np.prod([x.shape[axis] for axis in axes]) ** 0.5, x.astype(np.float32)
        scaled = {"prod": 1 + values / root / 4, "sum": (values + 1) / root, "mean": values + 1}
        x = scaled.get(options.op, x).astype(x.dtype)

    def torch_call(torch: Any, x: Any, op: str, axes: tuple[int, ...]) -> Callable[[], Any]:
        rows = x.movedim(sorted(axes), list(range(4 - len(axes), 4))).flatten(4 - len(axes))
        return partial(getattr(torch, {"max": "amax", "min": "amin"}.get(op, op)), rows, -1)

    return Workload(Reduce, reference.reduce, x, (options.op, axes), {}, lambda _: x.size, torch_call)


def attention(options: Namespace) -> Workload:
    """Attention"""
    keys, groups = options.keys or options.L, options.kv_heads or options.A
    if options.A % groups:
        raise ValueError(f"--kv-heads must divide A ({options.A}); got {groups}")
    check_size((options.N, options.A, options.L, keys))  # the reference stores every score
    q = _random((options.N, options.A, options.L, options.D), options)
    k, v = np.split(_random((2 * options.N, groups, keys, options.D), options), 2)
    pairs = int(np.minimum(np.arange(1, options.L + 1), keys).sum()) if options.causal else options.L * keys

    def torch_call(torch: Any, *operands: Any) -> Callable[[], Any]:
        attend = torch.nn.functional.scaled_dot_product_attention
        return partial(attend, *operands, is_causal=options.causal, enable_gqa=groups != options.A)

    flops, settings = 4 * options.N * options.A * pairs * options.D, {"causal": options.causal}
    return Workload(Attention, reference.attention, q, (k, v), settings, lambda _: flops, torch_call, tensors=True)


WORKLOADS = {"conv": conv, "depthwise": depthwise, "border": border, "reduce": reduce, "attention": attention}
