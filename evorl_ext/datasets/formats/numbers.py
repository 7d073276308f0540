"""Numbers as people write them in text cells. An ambiguous one is an error, never a guess."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from evorl_ext.datasets.formats.units import unit_of, without_unit
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(["", "na", "n/a", "null", "none"], np.nan)
_SPACES = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})
_SAMPLE = 500  # cells of a column, by which it is seen to have no units
_MARKS = {"point": ".", "comma": ","}


def is_text(cell: str) -> bool:
    """Whether it is not a number, a list of them, a flag or a blank, under either decimal mark."""
    number = r"[-+\u2212\[(\s.,]*\d[-+\u2212\d\s.,'eE\])]*|[-+]?(nan|inf|infinity)"
    return not (cell.lower() in WORDS or re.fullmatch(number, cell, re.IGNORECASE))


def is_list(cell: str) -> bool:
    return bool(re.fullmatch(r"\[[-+\u2212\d\s.,;eE]+\]", cell))


def _with_decimal_commas(cell: str) -> list[str]:
    """The entries of a list such as `[0,6 25,9]` or `[0,6; 25,9]`. Empty if its commas may all part entries."""
    inside = cell[1:-1].strip()
    entries = [entry.strip() for entry in re.split(r";" if ";" in inside else r",?\s+", inside)]
    are_numbers = all(re.fullmatch(r"[^,]+(,[^,.]+)?", entry) for entry in entries)
    if len(entries) > 1 and are_numbers and any("," in entry for entry in entries):
        return entries
    return []


def _grouped(separator: str) -> str:
    return rf"[-+\u2212]?[1-9]\d{{0,2}}({re.escape(separator)}\d{{3}})+"


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _shows_decimal(cell: str, mark: str) -> bool:
    """Whether `mark` can only be this cell's decimal mark."""
    return cell.rfind(mark) > cell.rfind(_other(mark)) and not re.fullmatch(_grouped(mark), cell)


class NumberReader:
    """Settles the decimal mark once, from all the numeric columns of a file."""

    def __init__(
        self, columns: dict[str, np.ndarray], delimiter: str, where: Callable[[int], str], options: ReadOptions
    ) -> None:
        self._where, self._told, self.version = where, options.decimal is not None, options.VERSION
        self.units: dict[str, str] = {}  # of the columns whose cells have one
        self._columns = {name: self._without_units(name, cells) for name, cells in columns.items()}
        self.mark = _MARKS[options.decimal] if options.decimal else self._find_mark(delimiter, options.VERSION)
        shows_none = delimiter == ";" and not self._told and next(self._holding("."), None) is None
        self._may_have_decimal_commas = self.mark == "," or shows_none

    def find_unit(self, name: str, texts: Collection[str], bare: np.ndarray) -> bool:
        """Whether a column's different `texts` are amounts in one unit. `bare` are its numbers that have none."""
        unit = (
            unit_of(name, texts, among_numbers=int(np.count_nonzero(bare)) > len(texts)) if self.version > 2 else None
        )
        if unit is None:
            return False
        if unit == "%" and bare.any() and np.abs(bare).max() <= 1:
            raise InputError(f"column '{name}' mixes percentages with fractions. Write all its cells in one way.")
        self.units[name] = unit  # empty for a mere wrapping
        return True

    def amount(self, name: str, cell: str) -> float:
        """The number in a cell that has a unit."""
        return self.cell(name, without_unit(cell), lambda: f"in '{cell}'")[0]

    def _without_units(self, name: str, cells: np.ndarray) -> np.ndarray:
        if not any(map(is_text, cells[:: len(cells) // _SAMPLE + 1].tolist())):
            return cells
        with_more = np.strings.strip(cells, "0123456789+-.,eE ") != ""
        texts = [cell for cell in dict.fromkeys(cells[with_more].tolist()) if is_text(cell) and not is_list(cell)]
        if not texts:
            return cells
        bare = [cell.replace(",", ".") for cell in cells[~with_more].tolist() if re.fullmatch(r"\d+([.,]\d+)?", cell)]
        if self.find_unit(name, texts, np.array(bare, float)):
            return np.array([without_unit(cell) for cell in cells.tolist()], cells.dtype)
        return cells

    def _holding(self, mark: str) -> Iterator[tuple[str, int, str]]:
        for name, cells in self._columns.items():
            for row in np.flatnonzero(np.strings.find(cells, mark) >= 0).tolist():
                cell = cells[row]
                if mark == "." or cell[0] not in "[(":
                    yield name, row, cell
                elif self.version > 2:
                    yield from ((name, row, entry) for entry in _with_decimal_commas(cell) if mark in entry)

    def _find_mark(self, delimiter: str, version: int) -> str:
        for mark in ",.":
            if any(_shows_decimal(cell, mark) for *_, cell in self._holding(mark)):
                return mark
        for separator in ",." if version > 1 else "":
            if any(cell.count(separator) > 1 for *_, cell in self._holding(separator)):
                return _other(separator)
        # Only the likes of 1,234 and 1.234 are left. Semicolons go with decimal commas, and commas with points.
        comma, point = next(self._holding(","), None), next(self._holding("."), None)
        if comma and delimiter == ";":
            return ","
        if doubt := comma or (point if delimiter in (";", "\t", "|") and version > 1 else None):
            raise InputError(_two_readings(self._where(doubt[1]), doubt[0], doubt[2]))
        return "."

    def read(self, name: str) -> np.ndarray:
        """A column as (row, entry), with NaN for a blank. A cell may hold a list, as in `[0.1, 0.2]`."""
        column = self._columns[name]
        with suppress(ValueError), np.errstate(over="ignore"):
            if self.mark == ".":
                return column.astype(np.float64)[:, None]
            if (np.strings.find(column, ".") < 0).all():
                return np.strings.replace(column, ",", ".").astype(np.float64)[:, None]
        values, width, blank = [], None, column == ""
        for row, cell in zip(np.flatnonzero(~blank).tolist(), column[~blank].tolist(), strict=True):
            entries = self.cell(name, cell, partial(self._where, row))
            if len(entries) != (width := width or len(entries)):
                raise InputError(f"{self._where(row)}, column '{name}' has {len(entries)} numbers, not {width}.")
            values += entries
        whole = np.full((len(column), width or 1), np.nan)
        whole[~blank] = np.reshape(values, (-1, width or 1))
        return whole

    def cell(self, name: str, cell: str, where: Callable[[], str]) -> list[float]:
        if self.mark == "," and not self._told and cell.count(".") == 1 and re.fullmatch(_grouped("."), cell):
            # It is as likely a stray decimal point.
            raise InputError(f"{_two_readings(where(), name, cell)} Use one mark throughout.")
        try:
            return self._entries(cell)
        except ValueError as error:
            raise InputError(f"{where()}, column '{name}': '{cell[:40]}' {error}.") from None

    def _entries(self, cell: str) -> list[float]:
        cell = cell.translate(_SPACES)
        if cell.lower() in WORDS:
            return [WORDS[cell.lower()]]
        if cell[0] == "[" and cell[-1] == "]":
            return self._list(cell)
        mark, other = self.mark, _other(self.mark)
        whole, has_mark, fraction = cell.partition(mark)
        for separator in (other, " ", "'"):
            if re.fullmatch(_grouped(separator), whole):
                whole = whole.replace(separator, "")
        if other in whole + fraction and not re.search("[a-df-zA-DF-Z]", cell):
            raise ValueError(f"has '{other}' where the file's decimal mark is '{mark}'. Use one mark throughout")
        return [_number(f"{whole}.{fraction}" if has_mark else whole)]

    def _list(self, cell: str) -> list[float]:
        inside = cell[1:-1].strip()
        if self.version < 3:
            return [_number(entry) for entry in re.split(r"[,\s]+", inside)]
        if entries := _with_decimal_commas(cell):
            return [self._entries(entry)[0] for entry in entries]
        if self._may_have_decimal_commas and re.fullmatch(r"-?\d+,\d+(,-?\d+,\d+)*", inside):
            if self._told and inside.count(",") == 1:
                return self._entries(inside)
            raise ValueError(
                "has commas that may be decimal marks or may part its entries. Put a space between entries, or set "
                "data.decimal=comma if each list is one number"
            )
        return [_number(entry) for entry in re.split(r"[,;\s]+", inside)]


def _two_readings(where: str, name: str, cell: str) -> str:
    mark, whole = ("comma" if "," in cell else "point"), re.sub("[.,]", "", cell)
    return (
        f"{where}, column '{name}': '{cell[:40]}' could have a decimal {mark} or a thousands separator. "
        f"Set data.decimal={mark} if it is {cell.replace(',', '.')}, "
        f"or data.decimal={'point' if mark == 'comma' else 'comma'} if it is {whole}."
    )


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("is not a number. Mend that cell") from None
