"""Products with few rows, which read their weights once and as they are stored."""

from dataclasses import dataclass

from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import BlockedProduct, ByteConvolution, Convolution, StridedProduct
from gcompute.kernels.cost_model import Work
from gcompute.kernels.gemm import Modelled, blocks, product_grid, product_launch
from gcompute.kernels.launch import Launch, Shared, glsl_type
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import why_group_too_large
from gcompute.kernels.weights import Panels
from gcompute.kernels.window import bind_slides
from gcompute.kernels.words import bind_words, per_word

_COLUMNS = 8  # texels of filters in a panel
_MAX_ROWS = 8  # of a product that is still bound by its weights
_MAX_STEP_ROWS = 32  # of a recurrent layer's step, where other kernels would need a dispatch more


@dataclass(frozen=True)
class MatVec(Modelled):
    """A group takes `pixels` rows through 32 filters, and `splits` invocations share each sum."""

    pixels: int
    splits: int

    family = "vector"

    @property
    def name(self) -> str:
        return f"vector_{self.pixels}x{self.splits}"

    @property
    def _invocations(self) -> int:
        return _COLUMNS * self.splits

    def _shared(self, op: Convolution) -> list[Shared]:
        return [Shared("partial", glsl_type(op.result), self.pixels * self._invocations)] if self.splits > 1 else []

    @staticmethod
    def _depth(op: Convolution) -> int:
        """The channels of a step."""
        return max(per_word(op), 4)

    def _registers(self, op: Convolution) -> int:
        return 40 + self.pixels * (6 + self._depth(op))

    def why_unsupported(self, op: Convolution, profile: Profile) -> str | None:
        if op.slides or not op.w.is_constant:
            return "it needs a matrix product or a 1x1 window, and constant weights"
        return why_group_too_large(self._invocations, self._shared(op), profile)

    def is_candidate(self, op: Convolution, profile: Profile) -> bool:
        """Blocked weights have few other kernels, so they may take any number of rows."""
        max_rows = _MAX_STEP_ROWS if isinstance(op, StridedProduct) else _MAX_ROWS
        if op.pixels > max_rows and not isinstance(op, BlockedProduct):
            return False
        if profile.on_cpu or self.splits == 1:
            return profile.on_cpu and self.splits == 1
        has_registers = self.pixels == 1 or self._registers(op) <= profile.registers
        return has_registers and self._invocations <= profile.max_roomy_group

    def work(self, op: Convolution, profile: Profile) -> Work:
        group, depth = self._invocations, self._depth(op)
        rows, iterations = depth // per_word(op), ceil_div(op.in_channels, depth * self.splits)
        unpacking = 3 if isinstance(op, BlockedProduct) else per_word(op) > 1  # instructions for each weight
        return Work(
            blocks(op, self.pixels, _COLUMNS),
            group,
            iterations,
            multiply_adds=group * 4 * depth * (self.pixels + unpacking),
            loads=group * (rows + isinstance(op, BlockedProduct) + self.pixels * depth / 8),
            shared_loads=2 * self.pixels * group / iterations,
            loaded_bytes=16 * group * rows + self.splits * self.pixels * depth * op.x.dtype.itemsize,
            shared_bytes=sum(array.nbytes for array in self._shared(op)),
            registers=self._registers(op),
            memory_bytes=op.nbytes,
            family=self.family,
        )

    def layout(self, op: Convolution, profile: Profile) -> Panels:
        return Panels(op.group_axes, 1, _COLUMNS, of_words=True)

    def build(self, op: Convolution, profile: Profile) -> list[Launch]:
        launch, depth = product_launch("matvec.comp", op, profile, self._invocations), self._depth(op)
        launch.constants |= {"block_pixels": self.pixels, "block_texels": 1, "splits": self.splits, "depth": depth}
        launch.constants |= {"partial_step": bool(op.in_channels % depth), "centred": isinstance(op, ByteConvolution)}
        launch.shared, launch.parameters["steps"] = self._shared(op), ceil_div(op.in_channels, depth)
        launch.iterations = ceil_div(op.in_channels, depth * self.splits)
        bind_slides(launch, op, {})
        bind_words(launch, op, self.layout(op, profile))
        if isinstance(op, ByteConvolution):
            launch.expression("zero", op.zero, op.outer)
        launch.finish(op)
        *groups, tiles, panels = product_grid(op, self.pixels, _COLUMNS)
        return [launch.grid((*groups, panels, tiles), item_is_group=True)]  # so that a panel stays in the cache


FOR_GPUS = MatVec(1, 32), MatVec(1, 8), MatVec(4, 16), MatVec(4, 8)
FOR_CPUS = MatVec(1, 1), MatVec(8, 1)
