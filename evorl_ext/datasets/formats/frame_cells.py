"""A pandas column as numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evorl_ext.datasets.formats.numbers import NumberReader
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError


def numbers(column: Any, name: str) -> np.ndarray:
    """As (row, entry), with NaN for a blank. A cell may hold an array."""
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


def quantities(column: Any, name: str, where: Callable[[int], str], units: dict[str, str]) -> np.ndarray | None:
    """As `numbers`, for a column of text such as `41.5%`, whose unit is added to `units`. None for any other."""
    if not any(isinstance(cell, str) for cell in column.dropna().head(1)):
        return None
    texts = np.array(column.fillna("").astype(str).str.strip().tolist(), np.dtypes.StringDType())
    reader = NumberReader({name: texts}, "", where, ReadOptions())
    units |= reader.units
    return reader.read(name) if reader.units else None
