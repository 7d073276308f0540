"""A Parquet or Arrow log. A vector may be several columns, or one column of lists."""

from pathlib import Path

import numpy as np

from evorl_ext.datasets import arrow
from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.formats import chunks, imitation, table, timed
from evorl_ext.datasets.formats.roles import find_roles
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError


def read(path: Path, options: ReadOptions) -> Log:
    if arrow.holds_lists(path, "rews") and arrow.holds_lists(path, "acts"):
        return imitation.read_files([path], options)
    format = "parquet" if arrow.is_parquet(path) else "arrow"
    names = arrow.column_names(path)
    roles = find_roles(names, options)
    sample = next(arrow.frames(path, names, names, timed.SAMPLE), ())
    if layout := timed.layout_of(names, roles, sample, options):
        return timed.read(layout, arrow.frames(path, names, layout.used, chunks.ROWS), format)
    chosen = {name for columns in roles.values() for name in columns}
    contents = arrow.read_table(path, Budget(), lambda _: chosen).flatten()

    def numbers(name: str) -> np.ndarray:
        values = arrow.to_numpy(contents[name], name)
        if isinstance(values, dict) or values.dtype.kind not in "fiub" or values.ndim > 2:
            raise InputError(f"column '{name}' holds {contents[name].type} values, not numbers. Convert it.")
        return (values[:, None] if values.ndim == 1 else values).astype(np.float64)

    def labels(name: str) -> np.ndarray:
        values = contents[name].to_pylist()
        if None in values:
            raise InputError(f"{where(values.index(None))}, column '{name}' is blank; it must name an episode.")
        return np.array(list(map(str, values)))

    def where(row: int) -> str:
        return f"row {row} (from 0)"

    return table.read(names, roles, table.Cells(numbers, labels, where), format, options)
