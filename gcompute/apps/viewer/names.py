"""Shortens the names of a network's layers, keeping what tells each from the others."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise

from gcompute.core.tables import printable

_GAP = "\u2026"
_SHORT, _LONGEST = 30, 400  # characters


def _split(name: str) -> tuple[list[str], str]:
    """Its parts, and what joins them. A number stays with the word before it."""
    text = printable(re.sub(r"(_output_0|:0)$", "", name)).strip("/")[-_LONGEST:]
    joint = next((joint for joint in "/._" if joint in text), "/")
    parts = re.split(rf"{re.escape(joint)}(?!\d)", text)
    # PyTorch repeats a container's name in each of its members', as in blocks/blocks.3
    return [part for part, after in pairwise([*parts, ""]) if not after.startswith(f"{part}.")], joint


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._holders: dict[str, set[str]] = defaultdict(set)
        for name in names:
            for part in _split(name)[0]:
                self._holders[part].add(name)
        self.are_long = any(len(name) > _SHORT for holders in self._holders.values() for name in holders)
        self._forms: dict[str, list[str]] = {}

    def fitted(self, name: str, fits: Callable[[str], bool]) -> str:
        if name not in self._forms:
            self._forms[name] = list(self._shorter_and_shorter(name))
        return next(filter(fits, self._forms[name]), _GAP)

    def _shorter_and_shorter(self, name: str) -> Iterator[str]:
        """First go the parts that tell nothing more, then the ends of words, then the middle. Numbers stay longest."""
        parts, joint = _split(name)
        kept = set(range(len(parts)))

        def alike(places: set[int]) -> int:
            return len(set.intersection(*(self._holders[parts[i]] for i in places)))

        while True:
            yield (text := _joined(parts, kept, joint))
            spare = [i for i in kept if len(kept) > 1 and alike(kept - {i}) == alike(kept)]
            if not spare:
                break
            kept.remove(max(spare, key=lambda i: (len(self._holders[parts[i]]), i)))
        for letters in (6, 4, 3, 2, 1):
            yield (short := re.sub(rf"([^\W\d_]{{{letters}}})[^\W\d_]+", r"\1", text))
        for length in reversed(range(2, len(short))):
            yield short[: length // 2] + _GAP + short[length // 2 - length :]


def _joined(parts: list[str], kept: set[int], joint: str) -> str:
    runs = groupby(range(min(kept), max(kept) + 1), kept.__contains__)
    return _GAP.join(joint.join(parts[i] for i in run) for is_kept, run in runs if is_kept)
