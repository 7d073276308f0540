"""Named arrays in HDF5, npz or memory, whose shapes are known before they are read."""

import tokenize
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from evorl_ext.errors import InputError

# A store maps a name to a group (another store), or to an array with `shape`, `dtype` and `[()]`.
Store = Mapping[str, Any]


class _HDF5Group(Mapping[str, Any]):
    """Never leaves its file."""

    def __init__(self, group: h5py.Group) -> None:
        self._group, self.attrs = group, group.attrs

    def __iter__(self) -> Iterator[str]:
        return iter(self._group)

    def __len__(self) -> int:
        return len(self._group)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and "/" not in name and self._group.id.links.exists(name.encode())

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        where = f"{self._group.name}/{name}".lstrip("/")
        # A soft link can lead through an external one.
        if not isinstance(self._group.get(name, getlink=True), h5py.HardLink):
            raise InputError(f"'{where}' is a link, which is never followed. Store the array itself.")
        node = self._group[name]
        if isinstance(node, h5py.Group):
            return _HDF5Group(node)
        if not isinstance(node, h5py.Dataset) or node.shape is None:
            raise InputError(f"'{where}' is not an array.")
        if node.is_virtual or node.external:
            raise InputError(f"'{where}' keeps its data in another file, which is never read. Store it here.")
        return node


@contextmanager
def open_hdf5(path: Path) -> Iterator[_HDF5Group]:
    try:
        with h5py.File(path, "r") as file:
            yield _HDF5Group(file)
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:  # h5py raises all of these on damage
        raise InputError(f"the file is cut off or damaged; get a whole copy. HDF5 says: {error}") from None


class _NpyArray:
    def __init__(self, archive: zipfile.ZipFile, member: str) -> None:
        self._archive, self._member = archive, member
        with archive.open(member) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            self.shape, _, self.dtype = header(file)

    def __getitem__(self, _: tuple[()]) -> np.ndarray:
        with self._archive.open(self._member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)


@contextmanager
def open_npz(archive: zipfile.ZipFile) -> Iterator[Store]:
    try:
        yield {own.removesuffix(".npy"): _NpyArray(archive, own) for own in archive.namelist() if own.endswith(".npy")}
    except InputError:
        raise
    except (ValueError, SyntaxError, tokenize.TokenError) as error:  # numpy parses a header as Python
        raise InputError(f"the file is cut off or damaged; get a whole copy. Reading it gave: {error}") from None


def in_memory(arrays: Mapping[str, Any]) -> Store:
    """Read-only views, so that the caller's arrays are copied and never changed."""
    store: dict[str, Any] = {}
    for name, value in arrays.items():
        if isinstance(value, Mapping):
            store[name] = in_memory(value)
            continue
        try:
            store[name] = np.asarray(value).view()
        except ValueError:  # ragged; an error only if it is used
            store[name] = np.array(["ragged"])
        store[name].flags.writeable = False
    return store


PICKLE = (
    "this is a pickle, which can run code and is never loaded. Save its arrays with numpy.savez where you trust it."
)
