"""Border fill, resizing and indexing."""

from gcompute.core import Result
from gcompute.ir.index_maps import Table
from gcompute.ir.ops.index_mapped import IndexMapped


class Gather(IndexMapped):
    """x read through Tables on some leading axes. Only a single Table may have weights."""

    SETTINGS = ("index_maps", "fill")

    fill: float = 0

    @property
    def tables(self) -> dict[int, Table]:
        return {axis: table for axis, table in enumerate(self.index_maps) if isinstance(table, Table)}

    @property
    def taps(self) -> int:
        return max(table.index.shape[1] for table in self.tables.values())

    @property
    def empty_result(self) -> float:
        return int(self.fill) if self.result is Result.INT else float(self.fill)

    @property
    def flops(self) -> int:
        return self.out.size * self.taps

    @property
    def iterations(self) -> int:
        return self.taps
