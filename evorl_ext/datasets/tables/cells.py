"""Numbers as people write them in text cells: with either decimal mark, with a unit, or in a list.

An ambiguous one is an error, never a guess.
"""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from evorl_ext.datasets.rules import Options, Rules
from evorl_ext.errors import InputError

TEXT = np.dtypes.StringDType()
WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(["", "na", "n/a", "null", "none"], np.nan)
# What historians and spreadsheets write for a reading that failed.
FAILED = {"bad", "bad input", "bad data", "no data", "no sample", "i/o timeout", "comm fail", "calc failed", "error"}
FAILED |= {"#n/a", "#value!", "#div/0!", "#ref!", "#num!", "nan", "null", "n/a", "-", "--", "---", "?", "???"}
_SPACES = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})
_SAMPLE = 500  # cells of a column, by which it is seen to have no units
_MARKS = {"point": ".", "comma": ","}
_NUMBER = r"[-+\u2212]?(?:\d[\d.,']*\d(?:\s\d{3}(?:[.,]\d+)?)*|\d(?:\s\d{3}(?:[.,]\d+)?)*|[.,]\d+)(?:[eE][-+]?\d+)?"
# What follows the number must not go on as a date, a time or a list would.
_QUANTITY = re.compile(
    rf"(?P<before>[^\[#<>]{{0,12}}?)(?<![\w.,])(?P<number>(?>{_NUMBER}))(?P<after>(?![-/:;,]).{{0,16}})"
)
_KNOWN_UNIT = re.compile(
    r"[%‰°$€£¥℃℉].*|.+/.+|[kMGmcµμuh]?(m|g|s|A|V|W|Wh|J|N|Nm|K|Pa|bar|Hz|[lL]|t|Ω)|C|F|psi|rpm|ppm|ppb|min|h|dB|deg.*"
)
_MOST_LABELS = 10


def is_text(cell: str) -> bool:
    """Whether it is not a number, a list of them, a flag or a blank, under either decimal mark."""
    number = r"[-+\u2212\[(\s.,]*\d[-+\u2212\d\s.,'eE\])]*|[-+]?(nan|inf|infinity)"
    return not (cell.lower() in WORDS or re.fullmatch(number, cell, re.IGNORECASE))


def is_word(cell: str, rules: Rules) -> bool:
    """As `is_text`, but a list with semicolons is none."""
    return is_text(cell) and not (rules.lists_may_have_decimal_commas and _is_list(cell))


def _is_list(cell: str) -> bool:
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


class Quantity(NamedTuple):
    """A number with its unit, such as `41.5%`, `350 K` or `$12`, or in a wrapping such as `tensor(0.5)`."""

    number: str
    before: str
    after: str

    @property
    def unit(self) -> str:
        """Empty if the number is only wrapped."""
        return "" if self.before.endswith("(") else f"{self.before} {self.after}".strip(" ()[]='\"")


def quantity(cell: str) -> Quantity | None:
    found = _QUANTITY.fullmatch(cell)
    if found is None or not re.search(r"[^-+\u2212\d\s.,]", found["before"] + found["after"]):
        return None
    before, number = found["before"], found["number"]
    if before.startswith(("-", "\u2212")):  # as in -$12
        before, number = before[1:], f"-{number}"
    return Quantity(number, before, found["after"])


def without_unit(cell: str) -> str:
    found = quantity(cell)
    return found.number if found else cell


def _unit_of(name: str, texts: Collection[str], among_numbers: bool) -> str | None:
    """The unit of a column whose different texts are mostly quantities. None for labels such as `1st` or `316L`.

    `among_numbers` says that it also has bare numbers. Then a text such as `<0.1` is a failed reading, unless its unit
    is a known one. Raises `InputError` if it mixes units, as in `950 W` and `1.2 kW`.
    """
    quantities = {text: found for text in texts if (found := quantity(text))}
    if not quantities or 2 * len(quantities) < len(texts):
        return None
    examples = {(found.before.strip(), found.after.strip()): text for text, found in quantities.items()}
    units = {found.unit for found in quantities.values()}
    are_known = all(map(_KNOWN_UNIT.fullmatch, units))
    if among_numbers and not are_known:
        return None
    has_fractions = any(re.search("[.,]", found.number) for found in quantities.values())
    are_many = len(quantities) > _MOST_LABELS
    is_a_grade = all(re.fullmatch(r"\d+[A-Z]", text) for text in quantities)
    if len(examples) == 1:
        first = next(iter(quantities.values()))
        is_named_first = first.before[:1].isalpha() and bool(first.unit)  # as in `Line 2`
        looks_measured = are_known or has_fractions or (first.after.startswith(" ") and len(quantities) > 1)
        is_amount = are_many or (looks_measured and not is_a_grade and not is_named_first)
        return first.unit if is_amount and (has_fractions or not is_named_first) else None
    if (are_known and not is_a_grade) or (has_fractions and are_many):
        first_text, second_text, *_ = examples.values()
        raise InputError(
            f"column '{name}' mixes units, as in '{first_text}' and '{second_text}'. Write all its cells in one."
        )
    return None


class NumberReader:
    """Settles the decimal mark once, from all the numeric columns of a file."""

    def __init__(
        self, columns: dict[str, np.ndarray], delimiter: str, where: Callable[[int], str], options: Options
    ) -> None:
        self._where, self._mark_is_given, self.rules = where, options.decimal is not None, options.rules
        self.units: dict[str, str] = {}  # of the columns whose cells have one
        self._columns = {name: self._without_units(name, cells) for name, cells in columns.items()}
        self.mark = _MARKS[options.decimal] if options.decimal else self._find_mark(delimiter)
        shows_none = delimiter == ";" and not self._mark_is_given and next(self._holding("."), None) is None
        self._may_have_decimal_commas = self.mark == "," or shows_none

    def find_unit(self, name: str, texts: Collection[str], bare: np.ndarray) -> bool:
        """Whether a column's different `texts` are amounts in one unit. `bare` are its numbers that have none."""
        if not self.rules.reads_units:
            return False
        unit = _unit_of(name, texts, among_numbers=int(np.count_nonzero(bare)) > len(texts))
        if unit is None:
            return False
        if unit == "%" and bare.any() and np.abs(bare).max() <= 1:
            raise InputError(f"column '{name}' mixes percentages with fractions. Write all its cells in one way.")
        self.units[name] = unit  # empty for a mere wrapping
        return True

    def amount(self, name: str, cell: str) -> float:
        """The number in a cell that has a unit, and NaN for any other."""
        found = quantity(cell)
        return self.cell(name, found.number, lambda: f"in '{cell}'")[0] if found else np.nan

    def _without_units(self, name: str, cells: np.ndarray) -> np.ndarray:
        if not any(map(is_text, cells[:: len(cells) // _SAMPLE + 1].tolist())):
            return cells
        with_more = np.strings.strip(cells, "0123456789+-.,eE ") != ""
        texts = [cell for cell in dict.fromkeys(cells[with_more].tolist()) if is_text(cell) and not _is_list(cell)]
        if not texts:
            return cells
        bare = [cell.replace(",", ".") for cell in cells[~with_more].tolist() if re.fullmatch(r"\d+([.,]\d+)?", cell)]
        if self.find_unit(name, texts, np.array(bare, float)):
            return np.array([without_unit(cell) for cell in cells.tolist()], cells.dtype)
        return cells

    def _holding(self, mark: str) -> Iterator[tuple[str, int, str]]:
        """The column, the row and the text of each number that has this mark in it."""
        for name, cells in self._columns.items():
            for row in np.flatnonzero(np.strings.find(cells, mark) >= 0).tolist():
                cell = cells[row]
                if mark == "." or cell[0] not in "[(":
                    yield name, row, cell
                elif self.rules.lists_may_have_decimal_commas:
                    yield from ((name, row, entry) for entry in _with_decimal_commas(cell) if mark in entry)

    def _find_mark(self, delimiter: str) -> str:
        for mark in ",.":
            if any(_shows_decimal(cell, mark) for *_, cell in self._holding(mark)):
                return mark
        for separator in ",.":
            is_repeated = any(cell.count(separator) > 1 for *_, cell in self._holding(separator))
            if is_repeated and self.rules.points_may_group_thousands:
                return _other(separator)
        # Only the likes of 1,234 and 1.234 are left. Semicolons go with decimal commas, and commas with points.
        doubt = next(self._holding(","), None)
        if doubt and delimiter == ";":
            return ","
        if not doubt and delimiter in (";", "\t", "|") and self.rules.points_may_group_thousands:
            doubt = next(self._holding("."), None)
        if doubt:
            name, row, cell = doubt
            raise InputError(_two_readings(self._where(row), name, cell))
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
            width = width or len(entries)
            if len(entries) != width:
                raise InputError(f"{self._where(row)}, column '{name}' has {len(entries)} numbers, not {width}.")
            values += entries
        whole = np.full((len(column), width or 1), np.nan)
        whole[~blank] = np.reshape(values, (-1, width or 1))
        return whole

    def cell(self, name: str, cell: str, where: Callable[[], str]) -> list[float]:
        """Its entries, of which there is one unless it is a list."""
        if self.mark == "," and not self._mark_is_given and cell.count(".") == 1 and re.fullmatch(_grouped("."), cell):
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
        if not self.rules.lists_may_have_decimal_commas:
            return [_number(entry) for entry in re.split(r"[,\s]+", inside)]
        if entries := _with_decimal_commas(cell):
            return [self._entries(entry)[0] for entry in entries]
        if self._may_have_decimal_commas and re.fullmatch(r"-?\d+,\d+(,-?\d+,\d+)*", inside):
            if self._mark_is_given and inside.count(",") == 1:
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
