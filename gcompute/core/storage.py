"""Flat arrays that get device memory when a graph is compiled."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_MAX_DERIVED = 32  # results kept for one constant


class Watch(NamedTuple):
    """Asks a storage's writers to record, in `flags`, whether they store magnitudes below, within or above a range."""

    flags: Storage
    offset: int  # of its texel of flags, in elements
    low: float
    high: float


@dataclass(eq=False, slots=True)
class Storage:
    """Never changed once made: a pass that wants another dtype makes a new storage and new ops."""

    dtype: np.dtype
    size: int
    load: Callable[[], np.ndarray] | None = None  # gives a constant's elements, perhaps by computing them each time
    counting: bool = False  # takes no memory: element i is the number i
    watch: Watch | None = None
    _derived: dict[Hashable, Any] | None = field(default=None, init=False, repr=False)

    @property
    def nbytes(self) -> int:
        return -(-self.size // 4) * 4 * self.dtype.itemsize

    @property
    def derivatives(self) -> list[Any]:
        """What `derived` keeps."""
        return list((self._derived or {}).values())

    def derived[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, once for each key. So a model's plans all share the same folded, narrowed or packed weights."""
        if self._derived is None:
            self._derived = {}
        if key not in self._derived:
            if len(self._derived) == _MAX_DERIVED:
                del self._derived[next(iter(self._derived))]
            self._derived[key] = make()
        return self._derived[key]
