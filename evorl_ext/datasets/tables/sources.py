"""An open table, whatever it is stored in, and the two kinds whose cells have types: DataFrames and Arrow files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evorl_ext.datasets import arrow, markers
from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.roles import Roles, find_roles
from evorl_ext.datasets.rules import Options

SAMPLE_ROWS = 2000  # by which a table's layout is told
CHUNK_ROWS = 1 << 17
UNNAMED = "(column "  # starts the name that a column with no header is given

Where = Callable[[int], str]  # names a row as its file counts it, such as "line 12"


class Contents(NamedTuple):
    """Whole columns, by name."""

    cells: dict[str, Any]  # a Series, or an array of text
    suspects: dict[str, Any]  # only their first rows
    where: Where
    warnings: Sequence[str] = ()


class Table(ABC):
    """Its header and its first rows have been read.

    The `sample` and each chunk are DataFrames whose columns are numbered, as names may be blank or repeated, and
    whose index is the file's own count of its rows.
    """

    delimiter = ""  # of a text file
    bulky: Collection[str] = ()  # columns of lists or images, which are not worth reading just to check them

    def __init__(self, format: str, names: list[str], roles: Roles, sample: pd.DataFrame) -> None:
        self.format, self.roles, self.sample = format, roles, sample
        self.names = [
            name if name.strip() or sample[at].isna().all() else f"{UNNAMED}{at + 1})" for at, name in enumerate(names)
        ]

    @abstractmethod
    def chunks(self, names: list[str], decimal_mark: str) -> Iterator[pd.DataFrame]:
        """All its rows, a part at a time, with at least those columns."""

    @abstractmethod
    def whole(self, names: list[str], suspects: list[str]) -> Contents:
        """All of those columns at once, with no digit of their numbers lost."""

    def place(self, number: int) -> str:
        """Names the row that has this number in a chunk's index."""
        return f"row {number} (from 0)"

    def places(self, numbers: Any) -> Where:
        return lambda row: self.place(numbers[row])

    def first_cells(self, name: str) -> pd.Series:
        return self.sample[self.names.index(name)]

    def suspects(self, used: Collection[str], options: Options) -> list[str]:
        """The columns that nothing reads, and that may still mark episodes."""
        names = [name for name in self.names if name not in self.bulky and not name.startswith(UNNAMED)]
        return markers.suspects(names, used, options)


class FrameTable(Table):
    """A DataFrame. A named level of its index, such as the episode or the step, is a column too."""

    def __init__(self, frame: pd.DataFrame, options: Options) -> None:
        if frame.index.dtype.kind == "M" and frame.index.name is None:
            frame = frame.rename_axis("index")
        if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
            frame = frame.reset_index(levels)
        names = list(map(str, frame.columns))
        self._frame = frame.set_axis(range(len(names)), axis=1).reset_index(drop=True)
        super().__init__("DataFrame", names, find_roles(names, options), self._frame[:SAMPLE_ROWS])

    def chunks(self, names: list[str], decimal_mark: str) -> Iterator[pd.DataFrame]:
        return (self._frame[start : start + CHUNK_ROWS] for start in range(0, len(self._frame), CHUNK_ROWS))

    def whole(self, names: list[str], suspects: list[str]) -> Contents:
        cells = {name: self._frame[self.names.index(name)] for name in (*names, *suspects)}
        return Contents(cells, markers.first_rows({name: cells[name] for name in suspects}), self.place)


class ArrowTable(Table):
    """A Parquet or Arrow file, of which only the needed columns are read."""

    def __init__(self, path: Path, options: Options) -> None:
        self._path, names = path, arrow.column_names(path)
        roles = find_roles(names, options)
        sample = next(arrow.frames(path, names, SAMPLE_ROWS), pd.DataFrame(columns=range(len(names))))
        super().__init__("parquet" if arrow.is_parquet(path) else "arrow", names, roles, sample)
        self.bulky = {name for at, name in enumerate(names) if sample.empty or _holds_objects(sample[at])}

    def chunks(self, names: list[str], decimal_mark: str) -> Iterator[pd.DataFrame]:
        return arrow.frames(self._path, names, CHUNK_ROWS)

    def whole(self, names: list[str], suspects: list[str]) -> Contents:
        contents, first = arrow.read_table(self._path, Budget(), names).flatten(), {}
        if suspects:
            frame = next(arrow.frames(self._path, suspects, markers.rows_to_look_at(len(suspects))))
            first = {name: frame[self.names.index(name)] for name in suspects}
        return Contents({name: _series(contents[name]) for name in names}, first, self.place)


def _holds_objects(cells: pd.Series) -> bool:
    return any(isinstance(cell, bytes | list | dict | np.ndarray) for cell in cells.dropna().head(1))


def _series(column: Any) -> pd.Series:
    """Lists stay in Arrow's form, as an object for each would be slow."""
    return pd.Series(pd.arrays.ArrowExtensionArray(column)) if arrow.is_list(column.type) else column.to_pandas()
