"""Opens a dataset, telling its format from its content."""

import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from evorl_ext.datasets import arrow
from evorl_ext.datasets.arrays import ZIP_SIGNATURES, Arrays, Store, in_memory, open_hdf5, open_npz
from evorl_ext.datasets.budget import refusing_damage
from evorl_ext.datasets.continuity import check_order, without_reset_rows
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.failures import check_readings
from evorl_ext.datasets.formats import d3rlpy, d4rl, imitation, minari, robomimic, saved
from evorl_ext.datasets.history import with_history
from evorl_ext.datasets.log import Log, to_dataset
from evorl_ext.datasets.markers import UnusedColumnError
from evorl_ext.datasets.options import MINARI_ID, ReadOptions
from evorl_ext.datasets.rules import RULES, RULES_VERSION, Options, Rules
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
_BAD_COMPRESSION = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeDecodeError)
_PICKLE = (
    "this is a pickle, which can run code and is never loaded. Save its arrays with numpy.savez where you trust it."
)


def load_dataset(source: DataSource, **options: Any) -> Dataset:
    """Reads a dataset of transitions, in whatever format its content shows.

    Args:
        source: A file, a folder, a Minari id, a DataFrame, or a dict of arrays with D4RL's keys.
        **options: The config's keys on how to read, such as `time_limit` for `data.time_limit`.

    Returns:
        A row for each transition whose next observation is known or not needed.

    Raises:
        InputError: If it is unusable. The message names the file, the key or row, and the mend.

    Examples:
        >>> steps = {"obs": [10, 11, 12], "action": [0.5, 0.1, 0.3], "reward": [1, 0, 2], "done": [0, 0, 1]}
        >>> data = load_dataset(steps)
        >>> data.next_obs[:2].tolist(), data.terminated.tolist()
        ([[11.0], [12.0]], [False, False, True])
        >>> data.episode_returns.tolist()
        [3.0]
    """
    return read_dataset(source, validate(ReadOptions, options, "data"))


def read_dataset(
    source: DataSource, options: ReadOptions, rules: Rules = RULES[RULES_VERSION], named: tuple[str, ...] | None = None
) -> Dataset:
    """As `load_dataset`, with options that have been checked.

    Args:
        source: As for `load_dataset`.
        options: How to read it.
        rules: Today's, or for a resumed run the entry of `RULES` that it began with.
        named: What a run's formulas name. A table's other columns among them are kept as `info`.

    Returns:
        Its transitions.
    """
    try:
        ruled = Options.of(options, rules, named)
        found = _read_with_every_marker(source, ruled)
        if isinstance(found, Dataset):
            dataset = _as_it_is(found, options)
        else:
            _check_keys_apply(options, found.about.format)
            dataset = _to_checked_dataset(found, ruled)
        return with_history(dataset, options.history) if options.history and not dataset.about.history else dataset
    except (InputError, OSError) as error:
        name = source if isinstance(source, str | os.PathLike) else "in memory"
        raise InputError(f"Dataset {name}: {error}") from None


def _check_keys_apply(options: ReadOptions, format: str) -> None:
    for name, formats in _ONLY_FOR.items():
        if getattr(options, name) != ReadOptions.model_fields[name].default and format not in formats:
            raise InputError(f"data.{name} is for {', '.join(formats)}, and this is {format}. Unset it.")


def _to_checked_dataset(log: Log, options: Options) -> Dataset:
    check_readings(log, options)
    if log.about.format in _FLAT:
        if options.rules.drops_reset_rows:
            log = without_reset_rows(log)
        check_order(log, options)
    if options.discrete is not None:
        log = replace(log, about=replace(log.about, discrete=options.discrete))
    return to_dataset(log, options)


def _read_with_every_marker(source: DataSource, options: Options) -> Log | Dataset:
    """Reads it again whenever a column that was left out proves to mark episodes."""
    try:
        return _read(source, options)
    except UnusedColumnError as found:
        columns = options.columns.model_copy(update={role: tuple(names) for role, names in found.keys.items()})
        if not found.is_certain or columns == options.columns:
            raise
    return _read_with_every_marker(source, options.model_copy(update={"columns": columns}))


def _read(source: DataSource, options: Options) -> Log | Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_path(os.fspath(source), options)
    if isinstance(source, Mapping):
        return d4rl.read(Arrays(in_memory(source)), options, "arrays")
    return _read_table(source, options)


def _read_table(source: DataSource, options: Options) -> Log:
    from evorl_ext.datasets.tables.read import read_table  # pandas is slow to import

    return read_table(source, options)


def _as_it_is(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Refuses the keys that would have changed how it was read."""
    history = dataset.about.history or options.history
    held = ReadOptions(obs_keys=dataset.about.obs_keys, discrete=dataset.about.discrete, history=history)
    for name, field in ReadOptions.model_fields.items():
        if getattr(options, name) not in (field.default, getattr(held, name)):
            raise InputError(f"it has been read already, so data.{name} cannot apply. Give that to load_dataset.")
    return dataset


def _read_path(name: str, options: Options) -> Log | Dataset:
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
        raise InputError(_PICKLE)
    if head.startswith(b"\x93NUMPY"):
        raise InputError("an .npy file holds one array, or a pickle. Save named arrays with numpy.savez.")
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("this is an old or a locked Excel workbook. Save it as .xlsx, with no password, or as CSV.")
    if head.startswith(arrow.SIGNATURES):
        return imitation.read_files([path], options) if imitation.matches_table(path) else _read_table(path, options)
    if head.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        with open_hdf5(path) as store:
            return _read_store(store, options, path)
    try:
        with refusing_damage("the file", *_BAD_COMPRESSION):
            return _read_zip(path, options) if head.startswith(ZIP_SIGNATURES) else _read_table(path, options)
    except (NotImplementedError, RuntimeError) as error:  # a password, or a method that Python lacks
        raise InputError(f"the archive cannot be opened ({error}). Unpack it first.") from None


def _read_zip(path: Path, options: Options) -> Log | Dataset:
    """An npz, a workbook or a zipped CSV."""
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise InputError(_PICKLE)
        if any(name.endswith(".npy") for name in archive.namelist()):
            with open_npz(archive) as store:
                return _read_store(store, options, path)
    return _read_table(path, options)


def _read_store(store: Store, options: Options, path: Path) -> Log | Dataset:
    if saved.matches(store):
        return saved.read(store)
    arrays = Arrays(store)
    if minari.matches(arrays):
        return minari.read_hdf5(arrays, options, path.parent)
    format = next((module for module in (d3rlpy, imitation, robomimic) if module.matches(arrays)), d4rl)
    return format.read(arrays, options)
