"""What `Device.profile` collects."""

from collections.abc import Iterator
from dataclasses import dataclass

from gcompute.core.tables import table


@dataclass
class Entry:
    """One function, or one layer of a model, over all its runs."""

    name: str
    variant: str
    flops: int  # of one run
    nbytes: int  # that one run must read and write
    runs: int = 0
    seconds: float = 0.0  # in all

    @property
    def ms(self) -> float:
        """The mean time of a run."""
        return 1e3 * self.seconds / self.runs

    @property
    def gflops(self) -> float:
        return self.flops / self.ms / 1e6 if self.seconds else 0.0

    @property
    def gbps(self) -> float:
        return self.nbytes / self.ms / 1e6 if self.seconds else 0.0


class Report:
    """Entries in the order of their first run. `print(report)` is a table."""

    def __init__(self) -> None:
        self._entries: dict[object, Entry] = {}

    def add(self, key: object, blank: Entry, seconds: float) -> None:
        entry = self._entries.setdefault(key, blank)
        entry.runs += 1
        entry.seconds += seconds

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __str__(self) -> str:
        rows = [(e.name, e.variant, e.runs, f"{e.ms:.3f}", f"{e.gflops:.1f}", f"{e.gbps:.1f}") for e in self]
        total = "total", "", "", f"{sum(entry.ms for entry in self):.3f}", "", ""
        return table(("function", "variant", "runs", "ms", "GFLOP/s", "GB/s"), [*rows, total], text_columns=2)
