"""NumPy's files."""

import zipfile
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from gcompute.core import dtypes
from gcompute.core.files import MARK, file_names

ARRAY_SUFFIXES = ".npy", ".npz"


def read_arrays(file: str | BinaryIO, name: object, first_input: str) -> dict[str, np.ndarray]:
    """A model's inputs by name. A lone array is its first."""
    try:
        loaded = np.load(file, allow_pickle=False)
        return {first_input: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{name} is not a NumPy file of numbers, or is cut short ({error})") from error


def write_npz(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = MARK.encode()
        for stem, array in zip(file_names(arrays), arrays.values(), strict=True):
            with archive.open(f"{stem}.npy", "w", force_zip64=True) as member:
                np.save(member, dtypes.portable(array))
