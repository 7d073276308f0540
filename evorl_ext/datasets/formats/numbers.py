"""Numbers as people write them in text cells. An ambiguous one is an error, never a guess."""

import re
from collections.abc import Callable

import numpy as np

from evorl_ext.errors import InputError

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(["", "na", "n/a", "null", "none"], np.nan)
_SPACES = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})


def _grouped(separator: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}({re.escape(separator)}\d{{3}})+"


def _shows_decimal(cell: str, mark: str) -> bool:
    """Whether `mark` can only be this cell's decimal mark."""
    other = "," if mark == "." else "."
    return cell.rfind(mark) > cell.rfind(other) and cell[0] not in "[(" and not re.fullmatch(_grouped(mark), cell)


class NumberReader:
    """Settles the decimal mark once, from all the numeric columns of a file."""

    def __init__(self, columns: dict[str, list[str]], delimiter: str, where: Callable[[int], str]) -> None:
        self._columns, self._where = columns, where
        cells = [cell for column in columns.values() for cell in column if "," in cell and cell[0] not in "[("]
        self._mark: str | None = "."
        if any(_shows_decimal(cell, ",") for cell in cells):
            self._mark = ","
        elif cells and not any(_shows_decimal(cell, ".") for column in columns.values() for cell in column):
            self._mark = "," if delimiter == ";" else None  # only the likes of 1,234 were seen

    def read(self, name: str) -> np.ndarray:
        """A column as (row, entry), with NaN for a blank. A cell may hold a list, as in `[0.1, 0.2]`."""
        cells = self._columns[name]
        if self._mark == ".":
            try:
                return np.array(cells, np.float64).reshape(-1, 1)
            except ValueError:
                pass
        rows = []
        for row, cell in enumerate(cells):
            try:
                rows.append(self._entries(cell))
            except ValueError as error:
                raise InputError(f"{self._where(row)}, column '{name}': '{cell[:40]}' {error}.") from None
        width = next((len(entries) for entries, cell in zip(rows, cells, strict=True) if cell), 1)
        for row, entries in enumerate(rows):
            if not cells[row]:
                rows[row] = entries * width
            elif len(entries) != width:
                raise InputError(f"{self._where(row)}, column '{name}' has {len(entries)} numbers, not {width}.")
        return np.array(rows, np.float64).reshape(len(rows), width)

    def _entries(self, cell: str) -> list[float]:
        cell = cell.translate(_SPACES)
        if cell.lower() in _WORDS:
            return [_WORDS[cell.lower()]]
        if cell[0] == "[" and cell[-1] == "]":
            return [_number(entry) for entry in re.split(r"[,\s]+", cell[1:-1].strip())]
        if self._mark is None and "," in cell:
            raise ValueError("could have a decimal comma or a thousands separator. Save it with decimal points")
        mark = self._mark or "."
        other = "," if mark == "." else "."
        whole, has_mark, fraction = cell.partition(mark)
        for separator in (other, " ", "'"):
            # In a file of decimal commas, 1.234 alone is as likely a stray decimal point.
            if re.fullmatch(_grouped(separator), whole) and (has_mark or separator != "."):
                whole = whole.replace(separator, "")
        if other in whole + fraction and not re.search("[a-df-zA-DF-Z]", cell):
            raise ValueError(f"has '{other}' where the file's decimal mark is '{mark}'. Use one mark throughout")
        return [_number(f"{whole}.{fraction}" if has_mark else whole)]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("is not a number. Mend that cell") from None
