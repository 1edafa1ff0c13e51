"""The library's own exceptions. Bad arguments raise plain ValueError and TypeError."""

import importlib
from types import ModuleType


class GComputeError(Exception):
    """Base of every gcompute exception."""


class UnsupportedError(GComputeError):
    """Valid work that the library or the device cannot do."""


class DeviceError(GComputeError):
    """A missing, closed, lost or full device."""


class StaleError(GComputeError):
    """A tensor does not hold the result that it seems to. The message says how to get that."""


USER_ERRORS = (GComputeError, ValueError, TypeError, OSError, MemoryError)  # what an application shows as a message


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"this needs gcompute's '{extra}' extra ({error}): run pip install '.[{extra}]' in the checkout"
        ) from error
