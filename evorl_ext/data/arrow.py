"""Arrow and Parquet files as numpy arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from evorl_ext.data.budget import Budget
from evorl_ext.errors import InputError, import_extra


def read_table(path: Path, budget: Budget, columns: list[str] | None = None) -> Any:
    """A pyarrow table of a Parquet or Arrow file."""
    arrow = import_extra("pyarrow", "arrow")
    try:
        if is_parquet(path):
            file = import_extra("pyarrow.parquet", "arrow").ParquetFile(path)
            groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
            values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
            budget.claim(f"{path.name}, with {values:,} values,", 4 * values)
            return file.read(columns)
        budget.claim(path.name, path.stat().st_size)
        return arrow.ipc.open_file(path).read_all()
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path.name} is cut off or damaged; get a whole copy. Arrow says: {error}") from None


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
        return np.empty((len(column), 0, 0, 0), np.uint8)  # encoded images: refused if they are used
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
