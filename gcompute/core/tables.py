"""Plain-text tables."""

import io
import shutil
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_MIN_TEXT_WIDTH = 16
_REORDERING = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")  # they turn the rest of a line round


def _is_control(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") or character in _REORDERING


def printable(text: object) -> str:
    """Text from a file or a model, with anything that a terminal would act on escaped."""
    return "".join(repr(c)[1:-1] if _is_control(c) else c for c in str(text))


def wrapped(text: object, indent: str = "") -> str:
    """In lines that fit the terminal."""
    width = shutil.get_terminal_size().columns
    return textwrap.fill(printable(text), width, initial_indent=indent, subsequent_indent=indent + "  ")


class _Column(NamedTuple):
    name: str
    cells: list[str]
    is_text: bool
    min_width: int  # a number is never broken
    max_width: int


def _column(name: str, cells: list[str], is_text: bool) -> _Column:
    from rich.cells import cell_len

    widest = max(map(cell_len, cells), default=0)
    min_width = max([min(widest, _MIN_TEXT_WIDTH) if is_text else widest, 1, *map(cell_len, name.split())])
    return _Column(name, cells, is_text, min_width, max(widest, cell_len(name), 1))


def _total_width(widths: Sequence[int]) -> int:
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
    terminal, parts = shutil.get_terminal_size().columns, [[first]]
    for column in rest:
        if len(parts[-1]) > 1 and _total_width([each.min_width for each in (*parts[-1], column)]) > terminal:
            parts.append([first])
        parts[-1].append(column)
    return "\n\n".join(_drawn(columns, terminal) for columns in parts)


def _drawn(columns: Sequence[_Column], terminal: int) -> str:
    from rich import box, console  # slow to import
    from rich.table import Table
    from rich.text import Text

    widths = [min(column.max_width, max(terminal, column.min_width)) for column in columns]
    while _total_width(widths) > terminal and (loose := [i for i, c in enumerate(columns) if widths[i] > c.min_width]):
        widths[max(loose, key=lambda i: (not columns[i].is_text, widths[i]))] -= 1  # headings give way before names
    grid = Table(box=box.MARKDOWN)
    for column, width in zip(columns, widths, strict=True):
        grid.add_column(Text(column.name), justify="left" if column.is_text else "right", width=width, overflow="fold")
    for row in zip(*(column.cells for column in columns), strict=True):
        grid.add_row(*map(Text, row))
    output = io.StringIO()
    console.Console(file=output, width=_total_width(widths) + 1, color_system=None, force_jupyter=False).print(grid)
    return output.getvalue().strip()
