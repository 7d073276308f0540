"""A pandas column as numbers."""

from typing import Any

import numpy as np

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
