"""A pandas DataFrame, read as any other table. A vector may be several columns, or one column of arrays."""

from typing import Any

import numpy as np

from evorl_ext.datasets.formats import chunks, frame_cells, table, timed, unused
from evorl_ext.datasets.formats.roles import find_roles
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError


def read(frame: Any, options: ReadOptions) -> Log:
    if frame.index.dtype.kind == "M" and frame.index.name is None:
        frame = frame.rename_axis("index")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame  # such as the episode and the step
    names = list(map(str, frame.columns))
    roles, numbered = find_roles(names, options), frame.set_axis(range(len(names)), axis=1).reset_index(drop=True)
    if layout := timed.layout_of(names, roles, numbered[: timed.SAMPLE], options):
        parts = (numbered[start : start + chunks.ROWS] for start in range(0, len(frame), chunks.ROWS))
        return timed.read(layout, parts, "DataFrame")

    units: dict[str, str] = {}

    def numbers(name: str) -> np.ndarray:
        column = frame.iloc[:, names.index(name)]
        values = frame_cells.quantities(column, name, where, units)
        return frame_cells.numbers(column, name) if values is None else values

    def labels(name: str) -> np.ndarray:
        column = frame.iloc[:, names.index(name)]
        if column.isna().any():
            raise InputError(f"{where(column.isna().argmax())}, column '{name}' is blank; it must name an episode.")
        return np.array(list(map(str, column.tolist())))

    def where(row: int) -> str:
        return f"row {row} (from 0)"

    suspects = unused.suspects(names, roles, options)
    first = {name: numbered[names.index(name)][: unused.rows_to_look_at(len(suspects))] for name in suspects}
    return table.read(names, roles, table.Cells(numbers, labels, where, first, units), "DataFrame", options)
