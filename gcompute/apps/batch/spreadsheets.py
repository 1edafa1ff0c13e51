"""Results as rows of CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from gcompute.apps.vision.results import SIDES

Row = dict[str, Any]
_MOST_COLUMNS = 16_384  # Excel's
_MONTH = "(jan|feb|mar(ch)?|apr(il)?|may|june?|july?|aug|sept?|oct|nov|dec)"
_NOT_TEXT = re.compile(
    rf"""  \s*[=+\-@\uff1d\uff0b\uff0d\uff20].* | [\t\r\n'].*           # a formula, or the mark of text itself
         | (?!(0|[1-9]\d{{0,10}})$) [\s$(.]*\d[\d\s.,:/%)e+-]*([ap]m)?  # a number or time that would be rewritten
         | {_MONTH}[\s/-]?\d+ | \d+[\s/-]?{_MONTH}([\s/-]?\d+)?         # a date
         | true | false""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def as_text(cell: Any) -> Any:
    """With an apostrophe first if it needs one to stay text."""
    return f"'{cell}" if isinstance(cell, str) and _NOT_TEXT.fullmatch(cell) else cell


def write_csv(file: IO[bytes], records: Callable[[], Iterable[Row]]) -> None:
    """The records are read twice: first to find every column."""
    found, is_ascii = dict[str, Any](), True
    for record in records():
        for row in _rows_of(record):
            found |= row
            is_ascii = is_ascii and all(cell.isascii() for cell in (*row, *row.values()) if isinstance(cell, str))
    columns = sorted(found, key=lambda name: {"file": -3, "frame": -2, "item": -1, "time": 1}.get(name, 0))
    # Excel reads UTF-8 only after its mark, which some programs trip on, so it is there only when it is needed.
    text = io.TextIOWrapper(file, "ascii" if is_ascii else "utf-8-sig", "backslashreplace", newline="")
    csv.writer(text).writerow(map(as_text, columns))
    rows = ([as_text(row.get(name)) for name in columns] for record in records() for row in _rows_of(record))
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    text.detach()


def _rows_of(record: Row) -> Iterator[Row]:
    """One for each box or region, or a blank one if there is none; one for anything else."""
    row = {key: value for key, value in record.items() if not isinstance(value, list | dict)}
    for place, found in enumerate(record.get("classes", ()), 1):
        suffix = f"_{place}" if place > 1 else ""
        row |= {key + suffix: value for key, value in found.items()}
    flat = {name: np.array(nested, object).ravel() for name, nested in record.get("values", {}).items()}
    if (count := sum(map(len, flat.values()))) > _MOST_COLUMNS - len(row):
        raise ValueError(f"a row of {count} values is too wide for a spreadsheet; save them as .npz or .jsonl")
    row |= {f"{name}_{i}": value for name, values in flat.items() for i, value in enumerate(values)}
    blank = dict.fromkeys(("class", "label", "score", *SIDES)) if "boxes" in record else {}
    for found in record.get("boxes") or record.get("regions") or [blank]:
        points = enumerate(found.get("keypoints", ()))
        keypoints = {f"keypoint_{i}_{key}": value for i, point in points for key, value in point.items()}
        yield row | {key: value for key, value in found.items() if key not in ("keypoints", "mask")} | keypoints
