"""The optional features, which GCOMPUTE_DISABLE or calibration can turn off."""

import os
from collections.abc import Collection
from dataclasses import replace

from gcompute.backends.info import MATRIX_LIMITS, Limits

_MATRICES = tuple(MATRIX_LIMITS.values())
FEATURES = {  # and the limits that go with each
    "matrices": _MATRICES,
    "subgroups": ("subgroup_size", "subgroup_broadcast", "pointers", *_MATRICES),
    "float16": ("half_storage", "half_arithmetic", "matrix_shapes"),
    "dots": ("integer_dots",),
    "texel_buffers": ("texel_buffers",),
    "pointers": ("pointers",),
}


def disabled() -> frozenset[str]:
    """What GCOMPUTE_DISABLE names."""
    known = (*FEATURES, "transfer_queue", "calibration")
    names = frozenset(os.environ.get("GCOMPUTE_DISABLE", "").lower().replace(",", " ").split())
    if unknown := names.difference(known):
        raise ValueError(f"GCOMPUTE_DISABLE must list some of {', '.join(known)}; got {min(unknown)!r}")
    return names


def without(limits: Limits, features: Collection[str]) -> Limits:
    """Names that are no feature's are ignored."""
    plain = Limits()
    return replace(limits, **{name: getattr(plain, name) for each in features for name in FEATURES.get(each, ())})
