"""NumPy's files, and arrays to test with."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, BinaryIO

import numpy as np

from gcompute.core import dtypes
from gcompute.core.files import MARK, file_names

ARRAY_SUFFIXES = ".npy", ".npz"


def random_array(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """The same each time for one shape."""
    rng = np.random.default_rng(shape)
    drawn = rng.integers(-128, 128, shape) if dtypes.is_integer(dtypes.as_dtype(dtype)) else rng.standard_normal(shape)
    return drawn.astype(dtypes.as_dtype(dtype))


def read_arrays(file: str | BinaryIO, name: object, first_input: str) -> dict[str, np.ndarray]:
    """A model's inputs by name. A lone array is its first."""
    try:
        loaded = np.load(file, allow_pickle=False)
        return {first_input: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{name} is not a NumPy file of numbers, or is cut short ({error})") from error


@contextmanager
def npz_writer(file: IO[bytes]) -> Iterator[Callable[[str], IO[bytes]]]:
    """Gives a function that opens an array's .npy file in the archive, by its name."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = MARK.encode()
        yield lambda name: archive.open(f"{name}.npy", "w", force_zip64=True)


def write_npz(file: IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    with npz_writer(file) as open_member:
        for stem, array in zip(file_names(arrays), arrays.values(), strict=True):
            with open_member(stem) as member:
                np.save(member, dtypes.portable(array))
