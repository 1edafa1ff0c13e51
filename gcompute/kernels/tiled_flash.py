"""Flash attention in which a tile of queries shares each tile of keys, through shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gcompute.core import Shape
from gcompute.core.dtypes import name_of
from gcompute.core.geometry import ceil_div, round_up
from gcompute.ir.ops import Attention
from gcompute.kernels.cost_model import Work
from gcompute.kernels.flash import Flash
from gcompute.kernels.gemm import Modelled
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.matrices import fragment_shape, use_matrices
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import texels, why_group_too_large

_KEYS = 32  # of a tile
_COLUMNS = _KEYS // 4  # invocations that share a query
_SOFTMAX_COST = 24  # the multiply-adds that a score displaces
_MAX_PREFETCHED = 8  # texels
_MAX_PARTS = 64


class Tile(NamedTuple):
    """Lengths and pitches count texels."""

    queries: int
    rows: int  # queries of an invocation
    depth: int  # of a query or a key, with any padding
    width: int  # of a value, likewise
    fragment: Shape | None

    @property
    def invocations(self) -> int:
        return self.queries // self.rows * _COLUMNS

    @property
    def kept(self) -> int:
        """The texels of a query's result that an invocation has."""
        return ceil_div(self.width, _COLUMNS)

    @property
    def loads(self) -> int:
        """Of an invocation, for a tile of keys or of values."""
        return ceil_div(_KEYS * max(self.depth, self.width), self.invocations)

    @property
    def pitches(self) -> dict[str, int]:
        """Rows that are read down a column get spare texels, so that they lie in different banks."""
        rows = {"q_pitch": self.depth, "k_pitch": self.depth, "v_pitch": self.width, "p_pitch": _COLUMNS}
        if not self.fragment:
            return rows | {"k_pitch": self.depth | 1}
        return {name: length + 2 for name, length in rows.items()} | {"sum_pitch": max(self.width, _COLUMNS) + 1}

    @property
    def starts(self) -> dict[str, int]:
        pitches = self.pitches
        kv_start = self.queries * pitches["q_pitch"]
        return {"kv_start": kv_start, "p_start": kv_start + _KEYS * max(pitches["k_pitch"], pitches["v_pitch"])}

    @property
    def shared(self) -> list[Shared]:
        pitches = self.pitches
        length = self.starts["p_start"] + self.queries * pitches["p_pitch"]
        sums = [Shared("products", "uvec4", self.queries * pitches["sum_pitch"])] if self.fragment else []
        small = Shared("exchanged", "float", self.queries * _COLUMNS), Shared("reach", "int", 2 * self.queries)
        return [Shared("tile", "uvec2" if self.fragment else "vec4", length), *sums, *small]


@dataclass(frozen=True)
class TiledFlash(Flash, Modelled):
    queries: int
    rows: int  # of those, that an invocation has where registers are plenty
    matrices: bool = False

    @property
    def name(self) -> str:
        return f"{'matrix' if self.matrices else 'tiled'}_{self.queries}x{_KEYS}"

    @property
    def family(self) -> str:
        return "matrix attention" if self.matrices else "tiled attention"

    def _fragment(self, op: Attention, profile: Profile) -> Shape | None:
        is_narrow = self.matrices and op.q.dtype == op.k.dtype == op.v.dtype and op.q.dtype.itemsize == 2
        return fragment_shape(op.q.dtype, profile, b_in_rows=True) if is_narrow else None

    def _tile(self, op: Attention, profile: Profile) -> Tile:
        """Where registers are short, more invocations have fewer queries each."""
        tile = Tile(self.queries, self.rows, texels(op.q), texels(op.out), self._fragment(op, profile))
        if tile.fragment:
            tile = tile._replace(
                rows=max(min(self.rows, tile.fragment[0] * _COLUMNS // profile.limits.subgroup_size), 1)
            )
        while tile.rows > 1 and self._registers(tile, profile) > profile.registers:
            tile = tile._replace(rows=tile.rows // 2)
        if not tile.fragment:
            return tile
        _, n, k = tile.fragment
        width = round_up(tile.width, n // 4 * max(self._subgroups_across(tile, profile), 1))
        return tile._replace(depth=round_up(tile.depth, k // 4), width=width)

    @staticmethod
    def _subgroups_across(tile: Tile, profile: Profile) -> int:
        assert tile.fragment
        return tile.fragment[0] * _COLUMNS // (tile.rows * profile.limits.subgroup_size)

    @staticmethod
    def _prefetches(tile: Tile, profile: Profile) -> bool:
        return not profile.few_registers and tile.loads <= _MAX_PREFETCHED

    def _registers(self, tile: Tile, profile: Profile) -> int:
        prefetched = tile.loads if self._prefetches(tile, profile) else 0
        fragments = 8 + 4 * tile.rows * tile.kept if tile.fragment else 0
        return 36 + tile.rows * (12 + 4 * tile.kept) + fragments + 4 * prefetched

    def why_unsupported(self, op: Attention, profile: Profile) -> str | None:
        tile = self._tile(op, profile)
        if self.matrices and not tile.fragment:
            return "it needs 16-bit queries, keys and values, and Vulkan cooperative matrices of their dtype"
        if tile.fragment and not 1 <= self._subgroups_across(tile, profile) <= _KEYS // tile.fragment[1]:
            return "the device's subgroups and matrices do not fit its tile"
        return why_group_too_large(tile.invocations, tile.shared, profile) or super().why_unsupported(op, profile)

    def is_candidate(self, op: Attention, profile: Profile) -> bool:
        tile = self._tile(op, profile)
        has_registers = (tile.rows == 1 and tile.kept <= 2) or self._registers(tile, profile) <= profile.registers
        return not profile.on_cpu and has_registers and tile.invocations <= profile.max_roomy_group

    def iterations(self, op: Attention, profile: Profile) -> int:
        return ceil_div(op.keys, _KEYS) * (texels(op.q) + 5 * _COLUMNS + 2 * self._tile(op, profile).loads + 8)

    def _unsplit_work(self, op: Attention, profile: Profile) -> Work:
        """An iteration is half of a tile of keys: their product with the queries, or the shares' with the values."""
        tile = self._tile(op, profile)
        staged = _KEYS * (tile.depth + tile.width) / 2
        products = 4 * self.queries * staged
        if tile.fragment:
            shared_loads = staged + self.queries * (tile.width + 2 * _COLUMNS)
        else:
            reads = tile.depth * (tile.rows + 4) + _COLUMNS * (tile.rows + 4 * tile.kept)
            shared_loads = staged + tile.invocations * reads / 2
        return Work(
            op.heads * ceil_div(op.queries, self.queries),
            tile.invocations,
            2 * ceil_div(op.keys, _KEYS),
            multiply_adds=_SOFTMAX_COST * self.queries * _KEYS / 2 + (0 if tile.fragment else products),
            matrix_multiply_adds=2 * products if tile.fragment else 0,
            loads=staged,
            shared_loads=shared_loads,
            loaded_bytes=4 * staged * op.k.dtype.itemsize,
            shared_bytes=sum(array.nbytes for array in tile.shared),
            registers=self._registers(tile, profile),
            memory_bytes=op.nbytes,
            family="matrix" if self.matrices else "tiled",
        )

    def _seconds(self, work: Work, parts: int, op: Attention, profile: Profile) -> float:
        model = profile.cost_model
        if parts == 1:
            return model.seconds(work)
        merging = Work(ceil_div(op.out.size, 4 * profile.group), profile.group, parts, loads=2 * profile.group)
        return model.seconds(work.split(parts)) + model.seconds(merging)

    def parts_to_fill(self, op: Attention, profile: Profile) -> int:
        work = self._unsplit_work(op, profile)
        most = min(work.iterations // 2, _MAX_PARTS, 8 * profile.cost_model.cores // work.groups)
        counts = [1 << power for power in range(max(most, 1).bit_length())]
        return min(counts, key=lambda parts: self._seconds(work, parts, op, profile))

    def work(self, op: Attention, profile: Profile) -> Work:
        return self._unsplit_work(op, profile).split(self.parts(op, profile))

    def seconds(self, op: Attention, profile: Profile) -> float:
        return self._seconds(self._unsplit_work(op, profile), self.parts(op, profile), op, profile)

    def launch(self, op: Attention, profile: Profile, parts: int) -> Launch:
        tile = self._tile(op, profile)
        launch = Launch("attention_tiled.comp", op, profile, tile.invocations, **tile.pitches, **tile.starts)
        launch.constants |= {"BQ": self.queries, "BK": _KEYS, "TQ": tile.rows, "TV": tile.kept, "factors": ""}
        launch.constants |= {
            "depth": tile.depth,
            "value_width": tile.width,
            "prefetch": self._prefetches(tile, profile),
        }
        launch.constants["partial_texel"] = op.q.shape[-1] != 4 * tile.depth
        launch.constants["in_flight"], launch.parameters["one"] = 4 if profile.unrolls else 1, 1
        if tile.fragment:
            launch.constants |= dict(zip(("FM", "FN", "FK"), tile.fragment, strict=True))
            launch.constants |= {"factors": name_of(op.q.dtype), "WN": self._subgroups_across(tile, profile)}
            use_matrices(launch, op.q.dtype)
        for name in "qkv":
            launch.bind(name, getattr(op, name))
        launch.shared, launch.iterations = tile.shared, ceil_div(op.keys, _KEYS)
        return launch.grid((*op.out.shape[:-2], parts, ceil_div(op.queries, self.queries)), item_is_group=True)


VARIANTS = (
    TiledFlash(64, 4, matrices=True),
    TiledFlash(32, 2, matrices=True),
    TiledFlash(64, 4),
    TiledFlash(32, 4),
    TiledFlash(16, 2),
    TiledFlash(8, 1),
)
