"""Checked reading of a file's named arrays. Errors name the key and the row."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from evorl_ext.errors import InputError


class Columns:
    """The top-level arrays of an HDF5 file, which must all have the same number of rows."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self._first: tuple[str, int] | None = None

    def __contains__(self, key: str) -> bool:
        return key in self.keys()

    def keys(self) -> list[str]:
        return list(self._file)

    def switch(self, key: str) -> bool:
        """A scalar flag; false when it is absent."""
        return key in self and bool(np.any(self._array(key)[()]))

    def holds_integers(self, key: str) -> bool:
        return self._array(key).dtype.kind in "iu"

    def matrix(self, key: str) -> np.ndarray:
        """Finite float32 values, as (row, entry)."""
        array = self._array(key)
        if array.dtype.kind not in "fiub":
            raise InputError(f"'{key}' holds {array.dtype} values, not numbers.")
        if array.ndim not in (1, 2):
            raise InputError(f"'{key}' has shape {array.shape}; it must have one number or vector per step.")
        if array.size == 0:
            raise InputError(f"'{key}' is empty.")
        first_key, rows = self._first = self._first or (key, len(array))
        if len(array) != rows:
            raise InputError(f"'{key}' has {len(array):,} rows but '{first_key}' has {rows:,}.")

        with np.errstate(over="ignore"):  # reported below, as an infinity
            values = np.asarray(array[()], np.float32).reshape(rows, -1)
        if not np.isfinite(values).all():
            bad = np.flatnonzero(~np.isfinite(values).all(axis=1))
            what = "NaN" if np.isnan(values[bad[0]]).any() else "an infinite value"
            more = f", and {len(bad) - 1:,} more rows are not finite" if len(bad) > 1 else ""
            raise InputError(f"'{key}' has {what} in row {bad[0]} (from 0){more}. Mend or remove those rows.")
        return values

    def vector(self, key: str) -> np.ndarray:
        values = self.matrix(key)
        if values.shape[1] != 1:
            raise InputError(f"'{key}' has shape {values.shape}; it must have one number per step.")
        return values[:, 0]

    def flags(self, key: str) -> np.ndarray:
        values = self.vector(key)
        if (bad := np.flatnonzero((values != 0) & (values != 1))).size:
            raise InputError(f"'{key}' is {values[bad[0]]:g} in row {bad[0]} (from 0); a flag must be 0 or 1.")
        return values == 1

    def _array(self, key: str) -> h5py.Dataset:
        if key not in self:
            raise InputError(f"there is no '{key}' array. The file holds: {', '.join(self.keys()) or 'nothing'}.")
        if not isinstance(self._file.get(key, getlink=True), h5py.HardLink):
            raise InputError(f"'{key}' is a link, which is never followed. Store the array itself.")
        array = self._file[key]
        if not isinstance(array, h5py.Dataset):
            raise InputError(f"'{key}' is a group; it must be one array.")
        if array.is_virtual or array.external:
            raise InputError(f"'{key}' keeps its data in another file, which is never read. Store it here.")
        return array


@contextmanager
def open_hdf5(path: Path) -> Iterator[Columns]:
    if not h5py.is_hdf5(path):
        raise InputError("this is not an HDF5 file. D4RL and d3rlpy 1.x HDF5 files can be read.")
    try:
        with h5py.File(path, "r") as file:
            yield Columns(file)
    except (OSError, KeyError, RuntimeError) as error:  # h5py raises all three on damage
        raise InputError(f"the file is cut off or damaged; get a whole copy. HDF5 says: {error}") from None
