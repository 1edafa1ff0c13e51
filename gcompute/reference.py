"""The plain NumPy version of each function, in float64 or exact integers, and the check against it.

Arguments are those of `configure`. Arrays are channels-first.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gcompute.core import Slide, activations, dtypes, geometry
from gcompute.core.activations import Activation
from gcompute.core.geometry import Ints, Padding

TOLERANCES = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 1.6e-2, "int8": 0.0, "int32": 0.0, "uint8": 0.0}


def error(result: ArrayLike, expected: ArrayLike) -> float:
    """The largest difference, as a fraction of the largest finite expected magnitude.

    It is infinite if the shapes differ, or if any NaN or infinity does.
    """
    got, wanted = np.asarray(result).astype(np.float64), np.asarray(expected).astype(np.float64)
    finite = np.isfinite(wanted)
    if got.shape != wanted.shape or not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return math.inf
    worst, scale = np.abs(got[finite] - wanted[finite]).max(initial=0), np.abs(wanted[finite]).max(initial=0)
    return 0.0 if worst == 0 else float(worst / scale) if scale and not np.isnan(worst) else math.inf


def matches(result: ArrayLike, expected: ArrayLike) -> bool:
    """Whether every element is within the tolerance of the result's dtype."""
    values = np.asarray(result)
    return error(values, expected) <= TOLERANCES[values.dtype.name]


def _wide(array: ArrayLike) -> np.ndarray:
    values = np.asarray(array)
    return values.astype(np.int64 if dtypes.is_integer(values.dtype) else np.float64)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


_erf = np.vectorize(math.erf, otypes=[float])
_ACTIVATIONS: dict[str, Callable[..., np.ndarray]] = {
    "clip": np.clip,
    "leaky_relu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "hardsigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "silu": lambda x: x * _sigmoid(x),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "erf": _erf,
    "abs": np.abs,
    "neg": np.negative,
    "square": np.square,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "reciprocal": np.reciprocal,
}


def activate(x: ArrayLike, activation: Activation) -> np.ndarray:
    values = _wide(x)
    if activation is None:
        return values
    name, parameters = activations.resolve(activation)
    with np.errstate(all="ignore"):
        return np.asarray(_ACTIVATIONS[name](values, *parameters), values.dtype)


def _finish(
    sums: np.ndarray,
    bias: ArrayLike | None,
    axis: int,
    add: ArrayLike | None = None,
    activation: Activation = None,
    scale: ArrayLike | None = None,
) -> np.ndarray:
    along = (-1,) + (1,) * (sums.ndim - 1 - axis) if sums.ndim else ()
    sums = sums if bias is None else sums + _wide(bias).reshape(along)
    sums = activate(sums if add is None else sums + _wide(add), activation)
    if scale is not None:
        return (
            np.rint(sums * np.asarray(scale, np.float32).astype(float).reshape(along)).clip(-128, 127).astype(np.int8)
        )
    return sums.astype(np.int32) if sums.dtype == np.int64 else sums


def _taps(slides: tuple[Slide, ...], size: tuple[int, ...]) -> Iterator[tuple[Any, Any]]:
    """The index of each tap in the weights, and of what it meets in a padded array for `size` outputs."""
    for tap in product(*(range(slide.window) for slide in slides)):
        starts = [k * slide.dilation for k, slide in zip(tap, slides, strict=True)]
        yield (
            (..., *tap),
            (..., *(slice(a, a + n * s.stride, s.stride) for a, n, s in zip(starts, size, slides, strict=True))),
        )


def fill_border(x: ArrayLike, padding: Padding, *, mode: Any = "constant", value: float = 0) -> np.ndarray:
    values = np.asarray(x)
    pads = ((0, 0), (0, 0), *geometry.explicit_pads(padding, values.ndim - 2))
    return np.pad(values, pads, constant_values=value) if mode == "constant" else np.pad(values, pads, mode)


def conv(
    x: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = "valid",
    dilation: Ints = 1,
    groups: int = 1,
    border: str = "constant",
    **ending: Any,
) -> np.ndarray:
    """`ending` is `add`, `activation` and `scale`."""
    values, w = _wide(x), _wide(weights)
    slides = geometry.slides(values.shape[2:], w.shape[2:], stride, padding, dilation)
    size = geometry.slid_shape(values.shape[2:], slides)
    padded = fill_border(values, [(slide.before, slide.after) for slide in slides], mode=border).astype(float)
    batch, filters, channels = len(values), len(w) // groups, w.shape[1]
    sums = np.zeros((batch, groups, filters, math.prod(size)))  # float64 holds sums of int8 products exactly
    for tap, index in _taps(slides, size):
        matrix = w[tap].reshape(groups, filters, channels).astype(float)
        sums += matrix @ padded[index].reshape(batch, groups, channels, math.prod(size))
    return _finish(sums.reshape(batch, len(w), *size).astype(values.dtype), bias, 1, **ending)


def depthwise_conv3x3(x: ArrayLike, weights: ArrayLike, bias: ArrayLike | None = None, **options: Any) -> np.ndarray:
    return conv(x, np.reshape(weights, (-1, 1, 3, 3)), bias, groups=np.shape(x)[1], **options)


def conv_transpose(
    x: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = "valid",
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    **ending: Any,
) -> np.ndarray:
    values, w = _wide(x), _wide(weights)
    batch, _, *size = values.shape
    slides = geometry.transposed_slides(tuple(size), w.shape[2:], stride, padding, dilation, output_padding)
    full = [(n - 1) * s.stride + s.reach - min(s.after, 0) for n, s in zip(size, slides, strict=True)]
    sums = np.zeros((batch, groups * w.shape[1], *full), values.dtype)
    for tap, index in _taps(slides, tuple(size)):
        matrix = w[tap].reshape(groups, -1, w.shape[1]).swapaxes(1, 2)
        sums[index] += (matrix @ values.reshape(batch, groups, matrix.shape[2], -1)).reshape(batch, -1, *size)
    kept: Any = ..., *(slice(s.before, n - max(s.after, 0)) for n, s in zip(full, slides, strict=True))
    return _finish(sums[kept], bias, 1, **ending)


def reduce(x: ArrayLike, op: str, axis: Ints | None = None, *, keepdims: bool = False) -> np.ndarray:
    values = _wide(x)
    axes = sorted(geometry.axis_indices(axis, values.ndim))
    kept = [n for a, n in enumerate(values.shape) if a not in axes]
    rows = np.moveaxis(values, axes, range(len(kept), values.ndim)).reshape(
        *kept, math.prod(values.shape[a] for a in axes)
    )
    with np.errstate(all="ignore"):
        result = np.asarray(getattr(np, op)(rows, axis=-1))
    result = result.astype(np.int32) if result.dtype == np.int64 else result
    return np.expand_dims(result, axes) if keepdims else result


def softmax(x: ArrayLike, axis: Ints = -1, *, log: bool = False) -> np.ndarray:
    shifted = _wide(x) - reduce(x, "max", axis, keepdims=True)
    logs = shifted - np.log(reduce(np.exp(shifted), "sum", axis, keepdims=True))
    return logs if log else np.exp(logs)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> np.ndarray:
    queries = _wide(q)
    keys, values = (np.repeat(_wide(x), queries.shape[1] // np.shape(x)[1], 1) for x in (k, v))
    scores = queries @ keys.swapaxes(2, 3) * (max(queries.shape[3], 1) ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if dtypes.is_integer(np.asarray(mask).dtype) else scores + _wide(mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[2:]), scores, -np.inf)
    all_masked = (scores == -np.inf).all(3, keepdims=True)
    shares = softmax(np.where(all_masked, 0, scores)) if scores.size else scores
    return np.where(all_masked, 0, shares) @ values


def pool(
    x: ArrayLike,
    op: str,
    window: Ints | None = None,
    *,
    stride: Ints | None = None,
    padding: Padding = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    p: float = 2,
) -> np.ndarray:
    values = np.asarray(x).astype(float)
    window = values.shape[2:] if window is None else window
    slides = geometry.slides(values.shape[2:], window, window if stride is None else stride, padding, dilation)
    size = geometry.slid_shape(values.shape[2:], slides, ceil_mode)
    pads, overhang = [(s.before, s.after) for s in slides], [(0, s.stride) for s in slides]

    def windows(array: np.ndarray, padding: float, beyond: float) -> np.ndarray:
        padded = fill_border(fill_border(array, pads, value=padding), overhang, value=beyond)
        return np.stack([padded[index] for _, index in _taps(slides, size)])

    if op == "max":
        lowest = np.iinfo(np.asarray(x).dtype).min if _wide(x).dtype == np.int64 else -np.inf
        return windows(values, lowest, lowest).max(0)
    if op == "lp":
        return (np.abs(windows(values, 0, 0)) ** p).sum(0) ** (1 / p)
    with np.errstate(invalid="ignore"):
        return windows(values, 0, 0).sum(0) / windows(np.ones_like(values), count_padding, 0).sum(0)


def arithmetic(x: ArrayLike, op: str, y: ArrayLike, *, activation: Activation = None) -> np.ndarray:
    a, b = _wide(x), _wide(y)
    operations: dict[str, Callable[..., np.ndarray]] = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide if a.dtype == float else lambda a, b: np.sign(a * b) * (abs(a) // np.maximum(abs(b), 1)),
        "pow": np.power,
        "min": np.minimum,
        "max": np.maximum,
        "absdiff": lambda a, b: np.abs(a - b),
        "prelu": _ACTIVATIONS["leaky_relu"],
    }
    with np.errstate(all="ignore"):
        result = activate(operations[op](a, b), activation)
    dtype = np.asarray(x).dtype
    return result.clip(np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in (np.int8, np.uint8) else result


def cast(x: ArrayLike, dtype: Any, *, scale: ArrayLike = 1, offset: ArrayLike = 0) -> np.ndarray:
    factor, shift = (_by_channel(value, x) if np.ndim(value) else _wide(value) for value in (scale, offset))
    result, target = _wide(x) * factor + shift, dtypes.as_dtype(dtype)
    if not dtypes.is_integer(target):
        return result.astype(np.float64)
    return np.rint(np.nan_to_num(result)).clip(np.iinfo(target).min, np.iinfo(target).max).astype(target)


def matmul(x: ArrayLike, y: ArrayLike, bias: ArrayLike | None = None, **ending: Any) -> np.ndarray:
    sums = np.asarray(_wide(x) @ _wide(y))
    return _finish(sums, bias, sums.ndim - 1, **ending)


def fully_connected(x: ArrayLike, weights: ArrayLike, bias: ArrayLike | None = None, **ending: Any) -> np.ndarray:
    return matmul(np.reshape(x, (np.shape(x)[0], -1)), np.transpose(weights), bias, **ending)


def _standardise(x: np.ndarray, axes: Any, epsilon: float) -> np.ndarray:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def _by_channel(values: ArrayLike, x: ArrayLike) -> np.ndarray:
    return np.reshape(_wide(values), (-1,) + (1,) * (np.ndim(x) - 2))


def batch_norm(
    x: ArrayLike,
    scale: ArrayLike,
    bias: ArrayLike,
    mean: ArrayLike,
    variance: ArrayLike,
    *,
    epsilon: float = 1e-5,
    activation: Activation = None,
) -> np.ndarray:
    standard = (_wide(x) - _by_channel(mean, x)) / np.sqrt(_by_channel(variance, x) + epsilon)
    return activate(standard * _by_channel(scale, x) + _by_channel(bias, x), activation)


def group_norm(
    x: ArrayLike,
    groups: int,
    scale: ArrayLike = 1,
    bias: ArrayLike = 0,
    *,
    epsilon: float = 1e-5,
    activation: Activation = None,
) -> np.ndarray:
    standard = _standardise(_wide(x).reshape(np.shape(x)[0], groups, -1), 2, epsilon).reshape(np.shape(x))
    return activate(standard * _by_channel(scale, x) + _by_channel(bias, x), activation)


def instance_norm(x: ArrayLike, *operands: ArrayLike, **options: Any) -> np.ndarray:
    return group_norm(x, np.shape(x)[1], *operands, **options)


def layer_norm(
    x: ArrayLike,
    scale: ArrayLike = 1,
    bias: ArrayLike = 0,
    *,
    axis: Ints = -1,
    epsilon: float = 1e-5,
    activation: Activation = None,
) -> np.ndarray:
    axes = geometry.axis_indices(axis, np.ndim(x))
    shape = [n if a in axes else 1 for a, n in enumerate(np.shape(x))]
    factor, shift = (_wide(v).reshape(shape if np.ndim(v) else ()) for v in (scale, bias))
    return activate(_standardise(_wide(x), axes, epsilon) * factor + shift, activation)


def local_response_norm(
    x: ArrayLike, size: int, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> np.ndarray:
    values = _wide(x)
    near = (values[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(values.shape[1]))
    return values / (bias + alpha / size * np.stack([(part**2).sum(1) for part in near], 1)) ** beta


def resize(
    x: ArrayLike, size: Ints | None = None, *, scale: Any = None, mode: str = "nearest", coordinates: str = "half_pixel"
) -> np.ndarray:
    """Nearest and linear, with half-pixel, asymmetric or corner-aligned coordinates."""
    values = _wide(x)
    old = np.array(values.shape[2:])
    new = (old * np.asarray(scale)).astype(int) if size is None else np.broadcast_to(size, old.shape)
    factors = np.broadcast_to(scale, old.shape) if size is None else new / old
    for axis, (n, m, factor) in enumerate(zip(old, new, factors, strict=True), 2):
        i = np.arange(m)
        rules = {
            "half_pixel": (i + 0.5) / factor - 0.5,
            "asymmetric": i / factor,
            "align_corners": i * (n - 1) / max(m - 1, 1),
        }
        position = rules[coordinates].clip(0, n - 1)
        if mode == "nearest":
            values = values.take((position + 1e-9 + 0.5 * (coordinates != "asymmetric")).astype(int), axis)
        else:
            shares = {"linear": np.maximum(1 - np.abs(position[:, None] - np.arange(n)), 0)}[mode]
            values = np.moveaxis(np.tensordot(shares, values, (1, axis)), 0, axis)
    return values


concat, transpose, reshape = np.concatenate, np.transpose, np.reshape
