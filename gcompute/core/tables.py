"""Plain-text tables."""

import io
import shutil
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_NARROWEST_TEXT = 16
_REORDERING = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")  # they turn the rest of a line round


def _acts(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") or character in _REORDERING


def printable(text: object) -> str:
    """Text from a file or a model, with anything that a terminal would act on spelled out."""
    return "".join(repr(c)[1:-1] if _acts(c) else c for c in str(text))


def wrapped(text: object, indent: str = "") -> str:
    """In lines that fit the terminal."""
    width = shutil.get_terminal_size().columns
    return textwrap.fill(printable(text), width, initial_indent=indent, subsequent_indent=indent + "  ")


class _Column(NamedTuple):
    name: str
    cells: list[str]
    is_text: bool
    least: int  # width; a number is never broken
    most: int


def _column(name: str, cells: list[str], is_text: bool) -> _Column:
    from rich.cells import cell_len

    widest = max(map(cell_len, cells), default=0)
    least = max([min(widest, _NARROWEST_TEXT) if is_text else widest, 1, *map(cell_len, name.split())])
    return _Column(name, cells, is_text, least, max(widest, cell_len(name), 1))


def _ruled(widths: Sequence[int]) -> int:
    return sum(widths) + 3 * len(widths) + 1


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """A Markdown table whose first columns are text, aligned left, and the rest numbers.

    It fits the terminal, or 80 columns: text wraps, and columns that are still too many go on in a table below.
    """
    cells = [[printable(cell).replace("|", r"\|") for cell in row] for row in rows]
    first, *rest = (
        _column(name, [row[i] if i < len(row) else "" for row in cells], i < text_columns)
        for i, name in enumerate(header)
    )
    room, parts = shutil.get_terminal_size().columns, [[first]]
    for column in rest:
        if len(parts[-1]) > 1 and _ruled([each.least for each in (*parts[-1], column)]) > room:
            parts.append([first])
        parts[-1].append(column)
    return "\n\n".join(_drawn(columns, room) for columns in parts)


def _drawn(columns: Sequence[_Column], room: int) -> str:
    from rich import box, console  # slow to import
    from rich.table import Table
    from rich.text import Text

    widths = [min(column.most, max(room, column.least)) for column in columns]
    while _ruled(widths) > room and (loose := [i for i, column in enumerate(columns) if widths[i] > column.least]):
        widths[max(loose, key=lambda i: (not columns[i].is_text, widths[i]))] -= 1  # headings give way before names
    grid = Table(box=box.MARKDOWN)
    for column, width in zip(columns, widths, strict=True):
        grid.add_column(Text(column.name), justify="left" if column.is_text else "right", width=width, overflow="fold")
    for row in zip(*(column.cells for column in columns), strict=True):
        grid.add_row(*map(Text, row))
    output = io.StringIO()
    console.Console(file=output, width=_ruled(widths) + 1, color_system=None, force_jupyter=False).print(grid)
    return output.getvalue().strip()
