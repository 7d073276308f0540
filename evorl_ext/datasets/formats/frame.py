"""A pandas DataFrame, read as any other table. A vector may be several columns, or one column of arrays."""

from typing import Any

import numpy as np

from evorl_ext.datasets.formats import table
from evorl_ext.datasets.formats.roles import find_roles
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError


def read(frame: Any, options: ReadOptions) -> Log:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame  # such as the episode and the step
    names = list(map(str, frame.columns))

    def numbers(name: str) -> np.ndarray:
        column = frame.iloc[:, names.index(name)]
        if column.dtype.kind in "fiub":
            return column.to_numpy(np.float64, na_value=np.nan)[:, None]
        known = column.notna().to_numpy()
        try:
            values = np.array(column[known].tolist())
        except ValueError:
            raise InputError(f"column '{name}' holds lists of different lengths. Give all the same length.") from None
        if values.dtype.kind not in "fiub":
            raise InputError(f"column '{name}' holds {column.dtype} values, not numbers. Convert it.")
        whole = np.full((len(column), values[:1].size or 1), np.nan)
        whole[known] = values.reshape(-1, whole.shape[1])
        return whole

    def labels(name: str) -> np.ndarray:
        column = frame.iloc[:, names.index(name)]
        if column.isna().any():
            raise InputError(f"{where(column.isna().argmax())}, column '{name}' is blank; it must name an episode.")
        return np.array(list(map(str, column.tolist())))

    def where(row: int) -> str:
        return f"row {row} (from 0)"

    return table.read(names, find_roles(names, options), table.Cells(numbers, labels, where), "DataFrame", options)
