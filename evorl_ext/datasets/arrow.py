"""Arrow and Parquet files as numpy arrays."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from evorl_ext.datasets.budget import Budget, refusing_damage
from evorl_ext.errors import InputError, import_extra

_STREAM = b"\xff" * 4  # how Hugging Face's Arrow files start
SIGNATURES = (b"PAR1", b"ARROW1", _STREAM)


def read_table(path: Path, budget: Budget, names: Collection[str]) -> Any:
    """A pyarrow table with at least those of the `names` that a Parquet or Arrow file has."""
    with _reading(path) as arrow:
        if not is_parquet(path):
            budget.claim(path.name, path.stat().st_size)
            table = _open_ipc(path).read_all()
            table.validate(full=True)  # a wrong offset would be read past the end
            return table
        file = _parquet().ParquetFile(path)
        stored = {*file.schema_arrow.names, *file.schema_arrow.empty_table().flatten().column_names}
        chosen = [name for name in names if name in stored]
        # Asking for a damaged column's own size aborts the process, so the rest is counted as it is read.
        budget.claim(path.name, declared := 4 * max(file.metadata.num_rows, 0) * len(chosen))
        batches = []
        for batch in file.iter_batches(columns=chosen):
            budget.claim(path.name, max(batch.nbytes - declared, 0))
            declared = max(declared - batch.nbytes, 0)
            batches.append(batch)
        return arrow.Table.from_batches(batches) if batches else file.read(chosen)


def schema(path: Path) -> Any:
    with _reading(path):
        return _parquet().read_schema(path) if is_parquet(path) else _open_ipc(path).schema


def column_names(path: Path) -> list[str]:
    """A struct gives a column for each of its fields."""
    with _reading(path):
        return schema(path).empty_table().flatten().column_names


def frames(path: Path, chosen: list[str], rows: int) -> Iterator[Any]:
    """DataFrames of so many `rows`, whose `chosen` columns are numbered by their place in the file."""
    names = column_names(path)
    with _reading(path) as arrow:
        if is_parquet(path):
            batches = _parquet().ParquetFile(path).iter_batches(rows, columns=chosen)
        else:
            batches = read_table(path, Budget(), chosen).to_batches(rows)
        done = 0
        for batch in batches:
            table = arrow.Table.from_batches([batch]).flatten().replace_schema_metadata()
            table.validate(full=True)
            places = range(len(names)) if table.column_names == names else map(names.index, table.column_names)
            frame = table.rename_columns(list(map(str, places))).to_pandas()
            yield frame.rename(columns=int).set_axis(range(done, done + len(frame)))
            done += len(frame)


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    arrow = import_extra("pyarrow", "arrow")
    with refusing_damage(path.name, arrow.ArrowException, OSError, UnicodeDecodeError):
        yield arrow


def _parquet() -> Any:
    return import_extra("pyarrow.parquet", "arrow")


def _open_ipc(path: Path) -> Any:
    ipc = import_extra("pyarrow", "arrow").ipc
    with open(path, "rb") as file:
        return (ipc.open_stream if file.read(4) == _STREAM else ipc.open_file)(path)


def is_list(kind: Any) -> bool:
    types = import_extra("pyarrow", "arrow").types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def is_parquet(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def to_numpy(column: Any, name: str) -> Any:
    """A struct becomes a dict, a list a row of numbers, and a null NaN."""
    arrow = import_extra("pyarrow", "arrow")
    column = column.combine_chunks() if isinstance(column, arrow.ChunkedArray) else column
    kind = column.type
    if arrow.types.is_struct(kind):
        return {f.name: to_numpy(part, f"{name}/{f.name}") for f, part in zip(kind, column.flatten(), strict=True)}
    if arrow.types.is_binary(kind):
        return column.to_numpy(zero_copy_only=False)  # encoded images
    if is_list(kind):
        present = column.is_valid().to_numpy(zero_copy_only=False)
        lengths = column.drop_null().value_lengths().to_numpy()
        if len(set(lengths)) > 1:
            row = np.flatnonzero(present)[np.argmax(lengths != lengths[0])]
            raise InputError(f"'{name}' has a list of another length in row {row} (from 0). Give all the same length.")
        values = to_numpy(column.flatten(), name)
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "fiub":
            raise InputError(f"'{name}' holds {kind} values, not numbers.")
        values = values.reshape(len(lengths), values.size // max(len(lengths), 1))
        if present.all():
            return values
        whole = np.full((len(column), values.shape[1]), np.nan)
        whole[present] = values
        return whole
    if column.null_count and arrow.types.is_boolean(kind):
        column = column.cast(arrow.float32())
    return column.to_numpy(zero_copy_only=False)
