"""Attention, in every variant: masks, skipped keys and split keys."""

import numpy as np
import pytest

import gcompute as gc
from gcompute import reference
from gcompute.ir.ops import Attention
from gcompute.runtime import tuning
from tests import harness
from tests.harness import check, default_only, values

LOWEST = np.finfo(np.float32).min


def qkv(queries, keys, depth, width, heads=2, groups=2, dtype="float32"):
    shapes = (2, heads, queries, depth), (2, groups, keys, depth), (2, groups, keys, width)
    return [values(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def one_of_each_kind(names):
    return [name for name in names if name in ("tiled_16x32", "matrix_32x32", "simd", "stream_1")]


def attends(device, *arrays, variants=one_of_each_kind, **options):
    return check(device, gc.Attention, *arrays, tensors=(0, 1), variants=variants, **options)


def test_every_variant(any_device):
    attends(any_device, *qkv(70, 37, 6, 10, heads=4), variants=None)


def test_deep_heads(plain_device):
    attends(plain_device, *qkv(3, 7, 70, 76))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats(plain_device, dtype):
    attends(plain_device, *qkv(20, 45, 8, 8, dtype=dtype), causal=True, scale=0.2)


def test_a_causal_mask_with_more_queries_than_keys_or_fewer(plain_device):
    attends(plain_device, *qkv(140, 101, 8, 8), causal=True)
    attends(plain_device, *qkv(70, 131, 8, 8), causal=True)


def padding(keys, *spans):
    """Each sample's unmasked keys."""
    return np.array([[[[start <= key < stop for key in range(keys)]]] for start, stop in spans])


@pytest.mark.parametrize("masked", [None, -np.inf, LOWEST])
def test_masks_at_either_end_in_the_middle_and_of_whole_rows(plain_device, masked):
    """A row of the lowest float weighs all its keys alike, so none of them may be skipped."""
    mask = padding(203, (0, 70), (97, 203)) & (values((70, 203)) > -1)
    mask[1, 0, :, 120:170] = False
    mask[0, 0, 66] = False
    mask = mask if masked is None else np.where(mask, values(mask.shape), np.float32(masked))
    attends(plain_device, *qkv(70, 203, 8, 8), mask)


def test_masked_keys_are_not_read(plain_device):
    q, k, v = qkv(5, 400, 8, 8)
    mask = padding(400, (130, 200), (160, 260))
    expected = reference.attention(q, k, v, mask)
    v[:, :, :96], v[:, :, 300:] = np.nan, np.nan
    attends(
        plain_device,
        q,
        k,
        v,
        mask,
        expected=expected,
    )


@pytest.mark.parametrize("backend", harness.BACKENDS)
@pytest.mark.parametrize("kind", ["", "-discrete"])
def test_one_query_splits_its_keys(opened, backend, kind):
    device = opened(backend + kind)
    (q, k, v), mask = qkv(1, 1500, 8, 12, heads=3, groups=1), padding(1500, (0, 1500), (20, 333))
    attends(device, q, k, v, mask)
    function = gc.Attention()
    function.configure(device.tensor(q), k, v)
    (op,) = [op for op in function.program.ops if isinstance(op, Attention)]
    assert (op.heads, op.queries) == (2, 3)
    assert len(tuning.builder(device, op)(None).stages[0].commands) == 2


def test_scores_that_are_not_finite(plain_device):
    q, k, v = qkv(6, 9, 4, 4)
    q[0, 0, 1, 0], q[0, 1, 2] = np.nan, 300
    attends(plain_device, q, k, v)


def test_a_tensor_of_integers_is_a_boolean_mask(plain_device):
    mask = values((5, 9), "int32") & 6
    check(plain_device, gc.Attention, *qkv(5, 9, 4, 4), mask, tensors=[2], causal=True, variants=default_only)


def test_tensors_with_depth_innermost_are_not_copied(plain_device):
    arrays, function = qkv(9, 11, 8, 8, heads=4), gc.Attention()
    out = function.configure(*(plain_device.tensor(x, channels_last=True) for x in arrays))
    function.run()
    assert len(function.program.ops) == 1 and reference.matches(out.numpy(), reference.attention(*arrays))


@pytest.mark.parametrize("sizes", [(0, 5, 4, 4), (3, 0, 4, 4), (3, 5, 0, 4), (3, 5, 4, 0)])
def test_empty_axes(plain_device, sizes):
    attends(plain_device, *qkv(*sizes), variants=default_only)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"k": values((2, 9, 4))}, ValueError, r"must be \(N, heads"),
        ({"v": values((2, 2, 8, 4))}, ValueError, "do not fit"),
        ({"k": values((2, 3, 9, 4)), "v": values((2, 3, 9, 4))}, ValueError, "cannot share"),
        ({"mask": np.ones((5, 9), int)}, TypeError, "booleans"),
        ({"mask": np.ones((5, 8), bool)}, ValueError, "broadcast"),
        ({"scale": "2"}, TypeError, "scale"),
    ],
)
def test_refusals(plain_device, change, error, message):
    q, k, v = qkv(5, 9, 4, 4)
    with pytest.raises(error, match=message):
        gc.Attention().configure(plain_device.tensor(q), **{"k": k, "v": v} | change)
