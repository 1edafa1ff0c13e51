"""Plain-text tables."""

import io
from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Text from a file or a model, with anything that a terminal would act on spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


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
