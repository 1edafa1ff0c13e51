"""What a device is, and what it allows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gcompute.backends.names import Family, Kind, family_of
from gcompute.core.checks import integer

MATRIX_LIMITS = {"float16": "matrix_shapes", "bfloat16": "bfloat16_matrix_shapes", "int8": "int8_matrix_shapes"}


@dataclass(frozen=True)
class Limits:
    """What kernels may use. The defaults are what OpenGL ES 3.1 guarantees."""

    storage_buffers: int = 4
    invocations: int = 128
    shared_bytes: int = 16 << 10
    binding_bytes: int = 128 << 20
    groups: int = 65535
    texel_buffers: bool = False  # as many and as large as the storage buffers
    half_storage: bool = False  # the device converts to float16 itself, and promises to round to nearest even
    subgroup_size: int = 0  # 0 without subgroup arithmetic
    matrix_shapes: tuple[tuple[int, int, int], ...] = ()  # (M, N, K) of float16 x float16 + float32
    bfloat16_matrix_shapes: tuple[tuple[int, int, int], ...] = ()  # of bfloat16 x bfloat16 + float32
    int8_matrix_shapes: tuple[tuple[int, int, int], ...] = ()  # of int8 x int8 + int32
    half_subnormals: bool = False  # shaders can ask it to keep float16 subnormals
    integer_dots: bool = False  # shaders may use GL_EXT_integer_dot_product's dotPacked4x8EXT
    special_values: bool = False  # shaders can ask it to respect float32's infinities, NaN and signed zeros
    pointers: bool = False  # shaders may use buffer addresses and 64-bit integers; asked only of lavapipe
    subgroup_broadcast: bool = False  # shaders may use subgroupBroadcast
    half_arithmetic: bool = False  # shaders may compute in float16, however that rounds

    def __post_init__(self) -> None:
        least = {"storage_buffers": 4, "invocations": 128, "shared_bytes": 16 << 10, "binding_bytes": 4096, "groups": 1}
        for name, minimum in least.items():
            integer(name, getattr(self, name), minimum)

    def within(self, other: Limits) -> Limits:
        least = {name: min(value, getattr(other, name)) for name, value in vars(self).items()}
        least["subgroup_size"] = other.subgroup_size if self.subgroup_size else 0
        for name in MATRIX_LIMITS.values():
            least[name] = tuple(shape for shape in getattr(self, name) if shape in getattr(other, name))
        return replace(self, **least)


@dataclass(frozen=True)
class DeviceInfo:
    backend: str
    index: int
    name: str
    driver: str
    kind: Kind  # phones and single-board computers count as "integrated"
    limits: Limits = field(default_factory=Limits)
    cores: int = 0  # NVIDIA's multiprocessors, AMD's compute units or Arm's shader cores; 0 if the driver does not say
    fast_dots: bool = False  # the driver says that it has an instruction for the dot product of four signed bytes
    fast_pointers: bool = False  # a load through a pointer that all lanes share is one plain load

    @property
    def is_software(self) -> bool:
        return self.kind == "software"

    @property
    def family(self) -> Family:
        return family_of(self.name)

    def __str__(self) -> str:
        kind = "software driver, runs on the CPU" if self.is_software else f"{self.kind} GPU"
        return f"{self.backend}:{self.index} {self.name}, {self.driver} ({kind})"
