"""What the kernels on cooperative matrices share."""

import numpy as np

from gcompute.backends.info import MATRIX_LIMITS
from gcompute.core import Shape
from gcompute.core.dtypes import name_of
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile

_EXTENSIONS = {"GL_KHR_cooperative_matrix", "GL_KHR_memory_scope_semantics", "GL_KHR_shader_subgroup_basic"}
_TYPE_EXTENSIONS = {
    "float16": "GL_EXT_shader_explicit_arithmetic_types_float16",
    "bfloat16": "GL_EXT_bfloat16",
    "int8": "GL_EXT_shader_explicit_arithmetic_types_int8",
}


def fragment_shape(factors: np.dtype, profile: Profile, b_in_rows: bool) -> Shape | None:
    """The largest (m, n, k) that the device has, whose rows in memory are whole 16-byte units."""
    name, unit = name_of(factors), 16 // factors.itemsize
    if name not in MATRIX_LIMITS or not profile.limits.subgroup_size or (name == "float16" and profile.flushes_halves):
        return None
    shapes = getattr(profile.limits, MATRIX_LIMITS[name])
    fitting = [(m, n, k) for m, n, k in shapes if {m, n} <= {8, 16} and k in (unit, 2 * unit)]
    return max((shape for shape in fitting if not b_in_rows or shape[1] >= unit), default=None)


def use_matrices(launch: Launch, factors: np.dtype) -> None:
    launch.extensions |= {*_EXTENSIONS, _TYPE_EXTENSIONS[name_of(factors)]}
    launch.subgroup_size = launch.profile.limits.subgroup_size
