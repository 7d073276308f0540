"""Opens a dataset, telling its format from its content."""

import os
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from evorl_ext.datasets import archives, arrow, stores
from evorl_ext.datasets.autoreset import without_reset_rows
from evorl_ext.datasets.checks import check_order, check_readings
from evorl_ext.datasets.columns import Columns
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.formats import csv, d3rlpy, d4rl, excel, frame, imitation, minari, parquet, robomimic, saved
from evorl_ext.datasets.formats.unused import UnusedColumnError
from evorl_ext.datasets.history import with_history
from evorl_ext.datasets.log import Log, to_dataset
from evorl_ext.datasets.options import MINARI_ID, ReadOptions
from evorl_ext.errors import InputError, refuse_url
from evorl_ext.validation import validate

DataSource = Any  # a path, a dict of arrays, a DataFrame or a `Dataset`
_TABLES = ("csv", "xlsx", "parquet", "arrow", "DataFrame")
_FLAT = ("d4rl", "d3rlpy-1", "arrays", *_TABLES)  # their episodes are not stored apart
_ONLY_FOR = {
    "columns": ("d4rl", "arrays", *_TABLES),
    **dict.fromkeys(("reward", "where", "time_format", "max_gap", "max_dropped"), _TABLES),
    "decimal": ("csv", "xlsx"),
    "delimiter": ("csv",),
    "sheet": ("xlsx",),
    "terminals_reset": _FLAT,
}


def load_dataset(source: DataSource, **options: Any) -> Dataset:
    """Read a file, a folder, a Minari id, a DataFrame, or a dict of arrays in D4RL's layout.

    `options` are the config's keys on how to read, such as `time_limit` and `columns` for `data.time_limit`.
    Raises `InputError`, naming the file, if it is unusable.
    """
    return read_dataset(source, validate(ReadOptions, options, "data"))


def read_dataset(source: DataSource, options: ReadOptions) -> Dataset:
    try:
        log = _with_every_marker(source, options)
        if isinstance(log, Dataset):
            return _stacked(_as_it_is(log, options), options)
        for name, formats in _ONLY_FOR.items():
            if getattr(options, name) != ReadOptions.model_fields[name].default and log.about.format not in formats:
                raise InputError(f"data.{name} is for {', '.join(formats)}, and this is {log.about.format}. Unset it.")
        if options.VERSION > 2:
            check_readings(log, options)
        if options.VERSION > 2 and log.about.format in _FLAT:
            log = without_reset_rows(log)
            check_order(log, options)
        if options.discrete is not None:
            log = replace(log, about=replace(log.about, discrete=options.discrete))
        return _stacked(to_dataset(log, options), options)
    except (InputError, OSError) as error:
        raise InputError(
            f"Dataset {source if isinstance(source, str | os.PathLike) else 'in memory'}: {error}"
        ) from None


def _with_every_marker(source: DataSource, options: ReadOptions) -> Log | Dataset:
    """Reads it again whenever a column that was left out proves to mark episodes."""
    try:
        return _read(source, options)
    except UnusedColumnError as found:
        columns = options.columns.model_copy(update={role: tuple(names) for role, names in found.keys.items()})
        if not found.is_certain or columns == options.columns:
            raise
    return _with_every_marker(source, options.model_copy(update={"columns": columns}))


def _stacked(dataset: Dataset, options: ReadOptions) -> Dataset:
    return with_history(dataset, options.history) if options.history and not dataset.about.history else dataset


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
    history = dataset.about.history or options.history
    held = ReadOptions(obs_keys=dataset.about.obs_keys, discrete=dataset.about.discrete, history=history)
    for name, field in ReadOptions.model_fields.items():
        if getattr(options, name) not in (field.default, getattr(held, name)):
            raise InputError(f"it has been read already, so data.{name} cannot apply. Give that to load_dataset.")
    return dataset


def _read_path(name: str, options: ReadOptions) -> Log | Dataset:
    path = Path(os.path.expanduser(name))
    if not path.exists():
        refuse_url(name, "it")
        if not MINARI_ID.fullmatch(name):
            raise InputError("there is no such file.")
        path = minari.locate(name)
    if path.is_dir():
        return (imitation if (path / imitation.STATE).is_file() else minari).read_folder(path, options)
    with open(path, "rb") as file:
        head = file.read(8)
    if not head:
        raise InputError("the file is empty.")
    if (head[0] == 0x80 and head[1:2] in b"\2\3\4\5") or path.suffix in (".pkl", ".pickle"):
        raise InputError(stores.PICKLE)
    if head.startswith(b"\x93NUMPY"):
        raise InputError("an .npy file holds one array, or a pickle. Save named arrays with numpy.savez.")
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("this is an old or a locked Excel workbook. Save it as .xlsx, with no password, or as CSV.")
    if head.startswith((b"PAR1", b"ARROW1", arrow.STREAM)):
        return parquet.read(path, options)
    if head.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        with stores.open_hdf5(path) as store:
            return _read_store(store, options, path)
    with archives.unpacking():
        if head.startswith(archives.ZIP):
            with zipfile.ZipFile(path) as archive:
                return _read_zip(archive, options, path)
        unpack = next((own for magic, own in archives.COMPRESSED.items() if head.startswith(magic)), None)
        with unpack(path) if unpack else open(path, "rb") as file:
            return csv.read(file, options)


def _read_zip(archive: zipfile.ZipFile, options: ReadOptions, path: Path) -> Log | Dataset:
    names = archive.namelist()
    if any(name.endswith(".pkl") for name in names):
        raise InputError(stores.PICKLE)
    if excel.MARK in names:
        return excel.read(path, archive, options)
    if any(name.endswith(".npy") for name in names):
        with stores.open_npz(archive) as store:
            return _read_store(store, options, path)
    with archive.open(archives.only_member(archive)) as file:
        return csv.read(file, options)


def _read_store(store: stores.Store, options: ReadOptions, path: Path) -> Log | Dataset:
    if saved.matches(store):
        return saved.read(store)
    columns = Columns(store)
    if minari.matches(columns):
        return minari.read_hdf5(columns, options, path.parent)
    format = next((module for module in (d3rlpy, imitation, robomimic) if module.matches(columns)), d4rl)
    return format.read(columns, options)
