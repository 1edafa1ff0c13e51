"""GLSL that users have written: a whole kernel, or an elementwise expression."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.expressions import Call, Expr
from gcompute.core.geometry import Ints

_MAX_LINES = 9999
Sizing = Ints | Callable[..., Ints] | None  # a shape, or a function of the inputs that gives one


@dataclass(frozen=True)
class Source:
    """In a shader, its lines get numbers that no others have. That finds them in any driver's error message."""

    lines: tuple[str, ...]

    @staticmethod
    def of(text: str) -> Source:
        if not isinstance(text, str):
            raise TypeError(f"the source must be GLSL in a str; got {type(text).__name__}")
        lines = tuple(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")))
        if not text.strip() or len(lines) > _MAX_LINES:
            raise ValueError(f"the source must have 1 to {_MAX_LINES:,} lines")
        return Source(lines)

    @property
    def axes(self) -> int | None:
        """How many parameters a kernel's `compute` has, if it is defined."""
        code = re.sub(r"//.*|/\*(?s:.*?)\*/", "", "\n".join(self.lines))
        found = re.search(r"\bvoid\s+compute\s*\(([^)]*)\)", code)
        return len(re.findall(r"\bint\b", found[1])) if found else None

    @property
    def digest(self) -> int:
        return zlib.crc32(repr(self.lines).encode())

    @property
    def _base(self) -> int:
        return (100 + self.digest % 900) * (_MAX_LINES + 1)

    @property
    def numbered(self) -> str:
        """Blank lines are made comments, so that they are kept. GLSL allows only ASCII."""
        kept = [line.encode("ascii", "replace").decode() if line.strip() else "//" for line in self.lines]
        return "\n".join([f"#line {self._base + 1}", *kept, "#line 1"])

    def complaints(self, log: str) -> list[str]:
        """A compiler's messages about it, each with the line that it is about."""
        found = []
        for place in re.finditer(rf"\b{self._base // (_MAX_LINES + 1)}(\d{{4}})\b[(\d)]*\s*:\s*(.*)", log):
            number = min(int(place[1]), len(self.lines))
            found.append(f"line {number}: {place[2].strip()}\n    {self.lines[number - 1].strip()}")
        return list(dict.fromkeys(found))


def names_of(given: str | Iterable[str], what: str) -> tuple[str, ...]:
    names = tuple(given.replace(",", " ").split() if isinstance(given, str) else given)
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"(?!gl_|.*__)[A-Za-z][A-Za-z0-9_]*", name):
            raise ValueError(f"{what} must be named by GLSL identifiers; got {name!r}")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{what} must have at least one name, and none twice; got {names}")
    return names


class UserOp(str):
    """The name of an operation, with what defines it."""

    definition: Elementwise
    is_integer: bool


@dataclass(frozen=True)
class Elementwise:
    source: Source
    inputs: tuple[str, ...]

    def applied(self, operands: Sequence[Expr]) -> Call:
        """In integers if every operand holds integers, and else in floats."""
        integers = all(map(ex.is_integer, operands))
        name = UserOp(f"user{zlib.crc32(repr((self, integers)).encode()):x}")
        name.definition, name.is_integer = self, integers
        return ex.call(name, *(x if integers else float(x) if isinstance(x, int) else ex.as_float(x) for x in operands))


@dataclass(frozen=True, eq=False)
class Kernel:
    source: Source
    inputs: tuple[str, ...]
    outputs: Mapping[str, Sizing]
    grid: Sizing
    dtype: np.dtype | None


Definition = Elementwise | Kernel


def definitions_of(functions: Mapping[str, Any]) -> dict[str, Definition]:
    for name, function in functions.items():
        if not isinstance(getattr(function, "definition", None), Definition):
            raise TypeError(f"operator {name!r} must be made by custom_kernel or custom_elementwise; got {function!r}")
    return {name: function.definition for name, function in functions.items()}
