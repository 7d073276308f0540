"""Arrow and Parquet files as numpy arrays."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from evorl_ext.datasets.budget import Budget
from evorl_ext.errors import InputError, import_extra

STREAM = b"\xff" * 4  # how Hugging Face's Arrow files start


def read_table(path: Path, budget: Budget, choose: Callable[[list[str]], Collection[str]]) -> Any:
    """A pyarrow table of the columns that `choose` picks, from the names in a Parquet or Arrow file."""
    with _reading(path) as arrow:
        if not is_parquet(path):
            budget.claim(path.name, path.stat().st_size)
            table = _open_ipc(path).read_all()
            table.validate(full=True)  # a wrong offset would be read past the end
            choose(table.flatten().column_names)
            return table
        file = import_extra("pyarrow.parquet", "arrow").ParquetFile(path)
        chosen = choose(file.schema_arrow.empty_table().flatten().column_names)
        # Asking for a damaged column's own size aborts the process, so the rest is counted as it is read.
        budget.claim(path.name, declared := 4 * max(file.metadata.num_rows, 0) * len(chosen))
        batches = []
        for batch in file.iter_batches(columns=list(chosen)):
            budget.claim(path.name, max(batch.nbytes - declared, 0))
            declared = max(declared - batch.nbytes, 0)
            batches.append(batch)
        return arrow.Table.from_batches(batches) if batches else file.read(list(chosen))


def column_names(path: Path) -> list[str]:
    with _reading(path):
        parquet = import_extra("pyarrow.parquet", "arrow")
        schema = parquet.read_schema(path) if is_parquet(path) else _open_ipc(path).schema
        return schema.empty_table().flatten().column_names


def frames(path: Path, names: list[str], chosen: list[str], rows: int) -> Iterator[Any]:
    """DataFrames of so many `rows`, whose `chosen` columns are numbered by their place among `names`."""
    with _reading(path) as arrow:
        if is_parquet(path):
            batches = import_extra("pyarrow.parquet", "arrow").ParquetFile(path).iter_batches(rows, columns=chosen)
        else:
            batches = read_table(path, Budget(), lambda _: chosen).to_batches(rows)
        done = 0
        for batch in batches:
            table = arrow.Table.from_batches([batch]).flatten().replace_schema_metadata()
            table.validate(full=True)
            places = range(len(names)) if table.column_names == names else map(names.index, table.column_names)
            frame = table.rename_columns(list(map(str, places))).to_pandas()
            yield frame.rename(columns=int).set_axis(range(done, done := done + len(frame)))


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    arrow = import_extra("pyarrow", "arrow")
    try:
        yield arrow
    except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path.name} is cut off or damaged; get a whole copy. Arrow says: {error}") from None


def _open_ipc(path: Path) -> Any:
    ipc = import_extra("pyarrow", "arrow").ipc
    with open(path, "rb") as file:
        return (ipc.open_stream if file.read(4) == STREAM else ipc.open_file)(path)


def holds_lists(path: Path, name: str) -> bool:
    """False for a damaged file, which `read_table` then names."""
    arrow = import_extra("pyarrow", "arrow")
    try:
        parquet = import_extra("pyarrow.parquet", "arrow")
        schema = parquet.read_schema(path) if is_parquet(path) else _open_ipc(path).schema
        return schema.names.count(name) == 1 and hasattr(schema.field(name).type, "value_field")
    except (arrow.ArrowException, OSError, UnicodeDecodeError):
        return False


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
    if arrow.types.is_list(kind) or arrow.types.is_large_list(kind) or arrow.types.is_fixed_size_list(kind):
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
