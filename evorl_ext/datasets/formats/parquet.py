"""A Parquet or Arrow log. A vector may be several columns, or one column of lists."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evorl_ext.datasets import arrow
from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.formats import chunks, frame_cells, imitation, table, timed, unused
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
    # Only these are worth reading in order to check them; the rest hold lists or images.
    scalars = [name for at, name in enumerate(names) if len(sample) and not _holds_objects(sample[at])]
    if layout := timed.layout_of(names, roles, sample, options):
        layout = replace(layout, unread=set(names) - set(scalars))
        return timed.read(layout, arrow.frames(path, names, layout.used + layout.suspects, chunks.ROWS), format)
    chosen = {name for columns in roles.values() for name in columns}
    contents = arrow.read_table(path, Budget(), lambda _: chosen).flatten()

    units: dict[str, str] = {}

    def numbers(name: str) -> np.ndarray:
        if "string" in str(contents[name].type):
            read = frame_cells.quantities(contents[name].to_pandas(), name, where, units)
            if read is not None:
                return read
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

    first = {}
    if suspects := unused.suspects(scalars, roles, options):
        rows = next(arrow.frames(path, names, suspects, unused.rows_to_look_at(len(suspects))))
        first = {name: rows[names.index(name)] for name in suspects}
    return table.read(names, roles, table.Cells(numbers, labels, where, first, units), format, options)


def _holds_objects(cells: Any) -> bool:
    return any(isinstance(cell, bytes | list | dict | np.ndarray) for cell in cells.dropna().head(1))
