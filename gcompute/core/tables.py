"""Plain-text tables."""

import io
import unicodedata
from collections.abc import Iterable, Sequence

_REORDERING = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")  # they turn the rest of a line round


def _acts(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") or character in _REORDERING


def printable(text: object) -> str:
    """Text from a file or a model, with anything that a terminal would act on spelled out."""
    return "".join(repr(c)[1:-1] if _acts(c) else c for c in str(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """A Markdown table whose first columns are aligned left, and the rest right."""
    from rich import box, console, text  # slow to import
    from rich.table import Table

    grid = Table(box=box.MARKDOWN)
    for i, name in enumerate(header):
        grid.add_column(text.Text(name), justify="left" if i < text_columns else "right")
    for row in rows:
        grid.add_row(*(text.Text(printable(cell).replace("|", r"\|")) for cell in row))
    output = io.StringIO()
    console.Console(file=output, width=10_000, color_system=None, force_jupyter=False).print(grid)
    return output.getvalue().strip()
