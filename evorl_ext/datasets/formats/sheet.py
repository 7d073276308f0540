"""Rows of text cells, as people lay them out: a title, the header, units, the steps, and totals."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.datasets.formats import table, unused
from evorl_ext.datasets.formats.numbers import NumberReader, is_text
from evorl_ext.datasets.formats.roles import Roles, find_roles
from evorl_ext.datasets.formats.units import quantity
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

Row = tuple[int, list[str]]  # its number in the file, and its cells
_HEADER_WITHIN = 50  # rows
_UNITS_WITHIN = 3
_CHUNK = 2048  # rows
_TEXT = np.dtypes.StringDType()
_TOTAL = re.compile(r"(\S+ )?(sub-?)?totals?\W*", re.IGNORECASE)
SUMMARY = re.compile(
    rf"{_TOTAL.pattern}|(sum|summe|gesamt|mean|average|avg|median|min|max|count|std)\W*", re.IGNORECASE
)


class Header(NamedTuple):
    names: list[str]
    roles: Roles
    number: int  # of its row


def header(rows: Iterator[Row], options: ReadOptions) -> Header:
    """The first row that names the needed columns. It takes that row, and the titles above it."""
    nearest = (1, InputError("this is not a format that can be read, or it is a table with no header line."))
    for number, names in itertools.islice(rows, _HEADER_WITHIN):
        try:
            return Header(names, find_roles(names, options), number)
        except InputError as error:
            if (words := sum(bool(re.match(r"[^\W\d]", name)) for name in names)) > nearest[0]:
                nearest = (words, error)
    raise nearest[1]


def frame(rows: Iterable[Row], head: Header) -> Any:
    """As a chunk of a timed log."""
    import pandas as pd

    width = len(head.names)
    cells = {number: [cell or None for cell in (own + [""] * width)[:width]] for number, own in rows if any(own)}
    return pd.DataFrame(list(cells.values()), list(cells), range(width), dtype=object)


def read(
    rows: Iterator[Row], head: Header, options: ReadOptions, format: str, delimiter: str = "", closed: bool = True
) -> Log:
    """`delimiter` is that of a text file, and `closed` is whether its last line has an end."""
    names, roles, _ = head
    unit, warnings = "line" if delimiter else "row", []
    numeric = [name for role, columns in roles.items() if role != "episode" for name in columns]
    units: list[list[str]] = []
    parts, numbers, chunk = list[np.ndarray](), list[int](), []
    short = False
    for number, cells in rows:
        short = False
        if not any(cells) or cells[: len(names)] == names or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if len(cells) != len(names):
            if any(cells[len(names) :]):
                raise too_wide(f"{unit} {number}", len(cells), head, delimiter)
            short, cells = len(cells) < len(names), (cells + [""] * len(names))[: len(names)]
        if not numbers and len(units) < _UNITS_WITHIN and _are_units([cells[names.index(name)] for name in numeric]):
            units.append(cells)
            warnings.append(f"{unit.title()} {number} is taken for the columns' units, and left out.")
        if cells in units:
            continue
        chunk.append(cells)
        numbers.append(number)
        if len(chunk) == _CHUNK:  # millions of live lists would make each garbage collection slow
            parts.append(np.array(chunk, _TEXT).T)
            chunk = []
    if short and not closed:
        raise InputError(f"the file is cut off in line {number}. Remove that line, or get a whole copy.")
    if not numbers:
        raise InputError("it has a header and no rows.")
    parts.append(np.array(chunk, _TEXT).reshape(-1, len(names)).T)
    columns = [np.concatenate([part[i] for part in parts]) for i in range(len(names))]
    del parts, chunk

    if options.VERSION > 1 and (
        totals := _totals(columns, [name in numeric for name in names], names.index(roles["reward"][0]))
    ):
        shown = ", ".join(str(numbers[row]) for row in totals[:5]) + ", ..." * (len(totals) > 5)
        warnings.append(f"{unit.title()} {shown} is labelled as totals or the like, and is left out.")
        columns, numbers = [np.delete(own, totals) for own in columns], np.delete(numbers, totals).tolist()

    def where(row: int) -> str:
        return f"{unit} {numbers[row]}"

    def labels(name: str) -> np.ndarray:
        if (blank := (cells := columns[names.index(name)]) == "").any():
            raise InputError(f"{where(blank.argmax())}, column '{name}' is blank; it must name an episode.")
        return cells

    reader = NumberReader({name: columns[names.index(name)] for name in numeric}, delimiter, where, options)
    shown_as = [name or f"(column {i + 1})" * bool((columns[i] != "").any()) for i, name in enumerate(names)]
    suspects = unused.suspects(names, roles, options)
    first = {name: columns[names.index(name)][: unused.rows_to_look_at(len(suspects))].tolist() for name in suspects}
    contents = table.Cells(reader.read, labels, where, first, reader.units)
    return table.read(shown_as, roles, contents, format, options, warnings)


def too_wide(where: str, cells: int, head: Header, delimiter: str) -> InputError:
    mend = f"Quote any cell that holds '{delimiter}'." if delimiter else "Name every column."
    return InputError(f"{where} has {cells} cells, but the header has {len(head.names)}. {mend}")


def _are_units(cells: list[str]) -> bool:
    """`1` is the unit of a pure number."""
    words = sum(is_text(cell) and not quantity(cell) for cell in cells)
    return words > cells.count("1") and words + cells.count("1") + cells.count("") == len(cells)


def _is_sum(cells: np.ndarray) -> bool:
    """Whether the last is the sum of two or more before it."""
    try:
        values = np.strings.replace(cells, ",", ".").astype(np.float64)
    except ValueError:
        return False
    return len(values) > 2 and values[-1] != 0 and bool(np.isclose(values[:-1].sum(), values[-1], rtol=1e-3))


def _totals(columns: list[np.ndarray], numeric: list[bool], reward: int) -> list[int]:
    """The rows that a label marks as a summary: the last ones, and subtotals that the rewards bear out."""
    found: set[int] = set()
    for cells, of_numbers in zip(columns, numeric, strict=True):
        last = len(cells)
        while last and SUMMARY.fullmatch(cells[last - 1]):
            last -= 1
        if of_numbers and last == len(cells):
            continue
        others = set(cells[:last].tolist())
        if subtotals := set(filter(_TOTAL.fullmatch, others)):
            rows = [row for row, cell in enumerate(cells[:last].tolist()) if cell in subtotals]
            if all(_is_sum(columns[reward][before + 1 : row + 1]) for before, row in itertools.pairwise([-1, *rows])):
                found.update(rows)
                others -= subtotals
        tail = cells[last:].tolist()
        if last and len(set(tail)) == len(tail) and others.isdisjoint(tail):
            found.update(range(last, len(cells)))
    return sorted(found)
