"""Checks of arguments, with errors that name them."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
    return value


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer; got {value!r}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}; got {number}")
    return number


def real(name: str, value: Any) -> float:
    if isinstance(value, str | bytes) or np.ndim(value) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number; got {value!r}")
    return float(value)


def integers(name: str, value: Any, minimum: int | None = None) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    return tuple(integer(name, item, minimum) for item in (value if np.iterable(value) else [value]))
