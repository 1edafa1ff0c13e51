"""Reduces each watched value's range flags to one bit: whether it left its range.

The flags say whether it held magnitudes (1) below, (2) within or (3) above its range. It is out of range if any was
above, or if all but zeros were below.
"""

import numpy as np

from gcompute.core import View
from gcompute.ir.ops import Custom
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import texels


def raised(flags: np.ndarray) -> np.ndarray:
    """On the host, from one run's (values, pitch) flags."""
    return flags[:, 3] | (flags[:, 1] > flags[:, 2])


def latch_op(flags: View, latches: View) -> Custom:
    """On the device, for runs that the host may never look at: a latch stays set, and the flags are cleared."""

    def launches(profile: Profile) -> list[Launch]:
        launch = Launch("latch_flags.comp", None, profile, profile.group)
        launch.bind("flags", flags, write=True, reread=True)
        launch.bind("latches", latches, write=True, reread=True)
        launch.parameters["values"] = flags.shape[0]
        return [launch.grid([texels(latches)])]

    return Custom(out=latches, more_out=(flags,), operands=(flags,), launches=launches)
