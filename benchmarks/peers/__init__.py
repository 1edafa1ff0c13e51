"""The runtimes that gcompute is raced against. Each is timed in all its settings that give the right result."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gcompute import DeviceInfo

Runs = dict[Any, Callable[[], object]]
RIGHT = 5e-2  # of the largest output: 25 times what gcompute allows itself in float16
TOLERANCES = {"float32": 1e-3, "float16": RIGHT}  # of a whole network


def tries_float16(device: DeviceInfo) -> bool:
    """On a software driver it is slower for both peers, and ncnn's emulated matrices take minutes to compile."""
    return not device.is_software


def fastest(times: Mapping[Any, float], settings: Iterable[Any]) -> float:
    """A peer's seconds in its best setting; NaN if it has none that is right."""
    return min((times[setting] for setting in settings), default=np.nan)
