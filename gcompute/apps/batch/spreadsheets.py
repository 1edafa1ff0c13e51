"""Results as rows of CSV."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gcompute.apps.vision.results import SIDES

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


def rows_of(record: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """One for each box or region, or a blank one if there is none; one for anything else."""
    if "boxes" in record:
        yield from record["boxes"] or [dict.fromkeys(("class", "label", "score", *SIDES))]
    elif "regions" in record:
        yield from record["regions"]
    elif "classes" in record:
        places = enumerate(record["classes"], 1)
        yield {key + f"_{place}" * (place > 1): value for place, found in places for key, value in found.items()}
    elif "values" in record:
        yield _spread(record["values"])
    else:
        yield dict(record)


def _spread(values: Mapping[str, Any]) -> dict[str, Any]:
    flat = {name: np.array(nested, object).ravel() for name, nested in values.items()}
    if (count := sum(map(len, flat.values()))) > _MOST_COLUMNS - 2:
        raise ValueError(f"a row of {count} values is too wide for a spreadsheet; save them as .npz or .jsonl")
    return {f"{name}_{i}": value for name, row in flat.items() for i, value in enumerate(row)}
