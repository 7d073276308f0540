"""Named arrays in HDF5, npz or memory. Each one's size is checked before it is read, and its values after."""

import math
import tokenize
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from evorl_ext.datasets.budget import Budget, refusing_damage
from evorl_ext.errors import InputError, suggest
from evorl_ext.spaces import ObsSpec, Part

ZIP_SIGNATURES = (b"PK\3\4", b"PK\5\6")  # an npz is a zip archive, and so is a workbook
_DEEPEST = 8  # groups within an observation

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
    signs = (OSError, KeyError, RuntimeError, ValueError, TypeError)  # h5py raises all of these on damage
    with refusing_damage("the file", *signs), h5py.File(path, "r") as file:
        yield _HDF5Group(file)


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
    with refusing_damage("the file", ValueError, SyntaxError, tokenize.TokenError):  # numpy parses a header as Python
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        yield {name.removesuffix(".npy"): _NpyArray(archive, name) for name in members}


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


class Arrays:
    """One group of a store, whose arrays all have a row per step. A key may be a path: `obs/object`."""

    def __init__(self, store: Store, budget: Budget | None = None, prefix: str = "") -> None:
        self.store, self._budget, self._prefix = store, budget or Budget(), prefix
        self._first: tuple[str, int, int] | None = None  # the first array that was read: its name, rows and steps

    def __contains__(self, key: str) -> bool:
        return key in self.store

    def group(self, key: str) -> "Arrays":
        """A group with its own number of rows."""
        if not isinstance(node := self.node(key), Mapping):
            raise InputError(f"{self._name(key)} must be a group of arrays.")
        return Arrays(node, self._budget, f"{self._prefix}{key}/")

    def numbered(self, stem: str) -> list[str]:
        """The keys `<stem><n>`, by number."""
        numbers = {key: key.removeprefix(stem) for key in self.store if key.startswith(stem)}
        return sorted((key for key, number in numbers.items() if number.isdecimal()), key=lambda k: int(numbers[k]))

    def first_of(self, names: Sequence[str]) -> str | None:
        """The first of `names` that is here, in any letter case."""
        here = {key.lower(): key for key in self.store}
        return next((here[name] for name in names if name in here), None)

    def alone(self) -> "Arrays":
        """The same arrays, for one whose rows are counted apart."""
        return Arrays(self.store, self._budget, self._prefix)

    def switch(self, key: str) -> bool:
        """A scalar flag; false when it is absent."""
        if key not in self or math.prod((array := self._array(key)).shape) != 1:
            return False
        if array.dtype.kind not in "fiub":
            raise InputError(f"{self._name(key)} must be true or false.")
        return bool(np.any(array[()]))

    def holds_integers(self, key: str) -> bool:
        return self._array(key).dtype.kind in "iu"

    def entries(self, key: str, chosen: Sequence[str] | None) -> tuple[str, ...] | None:
        """The entries of a dict observation to use, in order; None if `key` is one array."""
        if not isinstance(self.node(key), Mapping):
            return None
        leaves = dict(_leaves(self.node(key)))
        for name in chosen or ():
            if name not in leaves:
                raise InputError(f"data.obs_keys: {self._name(key)} has no '{name}'. {suggest(name, leaves)}")
        if not leaves:
            raise InputError(f"{self._name(key)} is empty.")
        return tuple(sorted(chosen or leaves, key=lambda name: self._part(key, name).is_bytes))  # as in an `ObsSpec`

    def spec(self, key: str, entries: Sequence[str] | None) -> ObsSpec:
        return ObsSpec(tuple(self._part(key, name) for name in entries or [""]))

    def _part(self, key: str, name: str) -> Part:
        array = self._array(f"{key}/{name}".rstrip("/"))
        return Part.of(name.replace("_index_", ""), array.shape[1:], array.dtype)  # Minari's name for a tuple's entry

    def holding(self, key: str, node: Any) -> "Arrays":
        """Only `node`, under `key`. Its rows must still agree with those that were read here."""
        other = Arrays({key: node}, self._budget, self._prefix)
        other._first = self._first
        return other

    def observations(self, key: str, entries: Sequence[str] | None, extra_rows: int = 0) -> np.ndarray:
        if entries is None:
            return self.matrix(key, extra_rows)
        return np.concatenate([self.matrix(f"{key}/{entry}", extra_rows) for entry in entries], axis=1)

    def with_final_obs(self, key: str, entries: Sequence[str] | None) -> np.ndarray:
        """An episode's observations, which should have a row more than its steps, but may lack it."""
        assert self._first is not None
        rows = self._array(key if entries is None else f"{key}/{entries[0]}").shape[:1]
        return self.observations(key, entries, 0 if rows == (self._first[2],) else 1)

    def matrix(self, key: str, extra_rows: int = 0) -> np.ndarray:
        """Finite float32 values that the caller owns, as (row, entry)."""
        array, name = self._array(key), self._name(key)
        shape, size = array.shape, math.prod(array.shape)
        if array.dtype.kind not in "fiub":
            what = "pickled objects, which are never loaded" if array.dtype.kind == "O" else f"{array.dtype} values"
            raise InputError(f"{name} holds {what}, not numbers. Store it as a plain array of numbers.")
        if not shape or not size or shape[0] <= extra_rows:
            raise InputError(f"{name} is empty: it has shape {shape}, and needs a row per step.")
        first, its_rows, steps = self._first = self._first or (name, shape[0], shape[0] - extra_rows)
        if shape[0] != steps + extra_rows:
            raise InputError(
                f"{name} has {shape[0]:,} rows but {first} has {its_rows:,}, so it should have {steps + extra_rows:,}."
            )
        self._budget.claim(f"{name}, of shape {shape},", 4 * size)

        with np.errstate(over="ignore"):  # reported below, as an infinity
            values = np.require(array[()], np.float32, ["C", "W"]).reshape(shape[0], -1)
        if not np.isfinite(values).all():
            bad = np.flatnonzero(~np.isfinite(values).all(axis=1))
            what = "NaN" if np.isnan(values[bad[0]]).any() else "an infinite value"
            more = f", and {len(bad) - 1:,} more rows are not finite" if len(bad) > 1 else ""
            raise InputError(f"{name} has {what} in row {bad[0]} (from 0){more}. Mend or remove those rows.")
        return values

    def vector(self, key: str, extra_rows: int = 0) -> np.ndarray:
        values = self.matrix(key, extra_rows)
        if values.shape[1] != 1:
            raise InputError(f"{self._name(key)} has shape {values.shape}; it must have one number per step.")
        return values[:, 0]

    def flags(self, key: str, extra_rows: int = 0) -> np.ndarray:
        values = self.vector(key, extra_rows)
        if (bad := np.flatnonzero((values != 0) & (values != 1))).size:
            raise InputError(
                f"{self._name(key)} is {values[bad[0]]:g} in row {bad[0]} (from 0); a flag must be 0 or 1."
            )
        return values == 1

    def labels(self, key: str, steps: int) -> np.ndarray:
        """A number or a name for each step, in the array's own type, as float32 would round large ones."""
        array = self._array(key)
        if array.shape not in ((steps,), (steps, 1)) or array.dtype.kind not in "fiubUS":
            raise InputError(f"{self._name(key)} must have one number or name for each of the {steps:,} steps.")
        return np.ravel(array[()])

    def count(self, key: str) -> int:
        if self._array(key).shape != () or not self.holds_integers(key):
            raise InputError(f"{self._name(key)} must be one whole number.")
        return int(self._array(key)[()])

    def counts(self, key: str) -> np.ndarray:
        """Whole numbers, which float32 would round. There may be none."""
        array = self._array(key)
        self._budget.claim(self._name(key), 8 * math.prod(array.shape))
        if len(array.shape) != 1 or (array.shape[0] and not self.holds_integers(key)):
            raise InputError(f"{self._name(key)} must be a list of whole numbers.")
        return np.asarray(array[()], np.int64)

    def _name(self, key: str) -> str:
        return f"'{self._prefix}{key}'"

    def node(self, key: str) -> Any:
        node = self.store
        for part in key.split("/"):
            if not isinstance(node, Mapping) or part not in node:
                holds = ", ".join(list(node)[:20]) if isinstance(node, Mapping) else "one array"
                raise InputError(f"there is no {self._name(key)} array, which is needed. Found: {holds or 'nothing'}.")
            node = node[part]
        return node

    def _array(self, key: str) -> Any:
        if isinstance(node := self.node(key), Mapping):
            raise InputError(f"{self._name(key)} is a group; it must be one array.")
        return node


def _leaves(group: Store, prefix: str = "") -> list[tuple[str, Any]]:
    if prefix.count("/") > _DEEPEST:
        raise InputError(f"the observation '{prefix}' is nested too deeply.")
    found = []
    for name in sorted(group):
        node = group[name]
        found += _leaves(node, f"{prefix}{name}/") if isinstance(node, Mapping) else [(prefix + name, node)]
    return found
