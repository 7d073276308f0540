"""Opens a dataset, telling its format from its content."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from evorl_ext.datasets import stores
from evorl_ext.datasets.columns import Columns
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.formats import csv, d3rlpy, d4rl, frame, imitation, minari, parquet, robomimic, saved
from evorl_ext.datasets.log import Log, to_dataset
from evorl_ext.datasets.options import MINARI_ID, ReadOptions, TableColumns
from evorl_ext.errors import InputError
from evorl_ext.validation import validate

DataSource = Any  # a path, a dict of arrays, a DataFrame or a `Dataset`


def load_dataset(source: DataSource, **options: Any) -> Dataset:
    """Read a file, a Minari folder or id, a DataFrame, or a dict of arrays in D4RL's layout.

    `options` are the config's `data.obs_keys`, `data.time_limit`, `data.discrete` and `data.columns`.
    Raises `InputError`, naming the file, if it is unusable.
    """
    return read_dataset(source, validate(ReadOptions, options, "data"))


def read_dataset(source: DataSource, options: ReadOptions) -> Dataset:
    try:
        log = _read(source, options)
        if isinstance(log, Dataset):
            return _as_it_is(log, options)
        if options.columns != TableColumns() and not log.about.columns:
            raise InputError(f"data.columns is for CSV and Parquet tables, and this is {log.about.format}. Unset it.")
        if options.discrete is not None:
            log = replace(log, about=replace(log.about, discrete=options.discrete))
        return to_dataset(log, options.time_limit)
    except (InputError, OSError) as error:
        raise InputError(
            f"Dataset {source if isinstance(source, str | os.PathLike) else 'in memory'}: {error}"
        ) from None


def _read(source: DataSource, options: ReadOptions) -> Log | Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_path(os.fspath(source), options)
    if isinstance(source, Mapping):
        return d4rl.read(Columns(stores.in_memory(source)), options, "arrays")
    import pandas as pd  # it is slow to import

    if isinstance(source, pd.DataFrame):
        return frame.read(source, options)
    raise InputError(f"it is a {type(source).__name__}. Give a path, a dict of arrays, a DataFrame or a Dataset.")


def _as_it_is(dataset: Dataset, options: ReadOptions) -> Dataset:
    held = ReadOptions(obs_keys=dataset.about.obs_keys, discrete=dataset.about.discrete)
    for name, field in ReadOptions.model_fields.items():
        if getattr(options, name) not in (field.default, getattr(held, name)):
            raise InputError(f"it has been read already, so data.{name} cannot apply. Give that to load_dataset.")
    return dataset


def _read_path(name: str, options: ReadOptions) -> Log | Dataset:
    path = Path(os.path.expanduser(name))
    if not path.exists():
        if not MINARI_ID.fullmatch(name):
            raise InputError("there is no such file.")
        path = minari.locate(name)
    if path.is_dir():
        return minari.read_folder(path, options)
    with open(path, "rb") as file:
        head = file.read(8)
    if not head:
        raise InputError("the file is empty.")
    if (head[0] == 0x80 and head[1:2] in b"\2\3\4\5") or path.suffix in (".pkl", ".pickle"):
        raise InputError(stores.PICKLE)
    if head.startswith(b"\x93NUMPY"):
        raise InputError("an .npy file holds one array, or a pickle. Save named arrays with numpy.savez.")
    if head.startswith(b"\x1f\x8b"):
        raise InputError("the file is compressed with gzip. Unpack it first.")
    if head.startswith((b"PAR1", b"ARROW1")):
        return parquet.read(path, options)
    is_hdf5 = head.startswith(b"\x89HDF") or h5py.is_hdf5(path)
    if not (is_hdf5 or head.startswith(b"PK\3\4") or head.startswith(b"PK\5\6")):
        return csv.read(path, options)
    with stores.open_hdf5(path) if is_hdf5 else stores.open_npz(path) as store:
        if saved.matches(store):
            return saved.read(store)
        columns = Columns(store)
        if minari.matches(columns):
            return minari.read_hdf5(columns, options, path.parent)
        format = next((module for module in (d3rlpy, imitation, robomimic) if module.matches(columns)), d4rl)
        return format.read(columns, options)
