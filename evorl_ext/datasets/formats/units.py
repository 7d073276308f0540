"""Cells that hold a number with its unit, such as `41.5%`, `350 K` or `$12`, or in a wrapping such as `tensor(0.5)`."""

import re
from collections.abc import Collection
from typing import NamedTuple

from evorl_ext.errors import InputError

_NUMBER = r"[-+\u2212]?(?:\d[\d.,']*\d(?:\s\d{3}(?:[.,]\d+)?)*|\d(?:\s\d{3}(?:[.,]\d+)?)*|[.,]\d+)(?:[eE][-+]?\d+)?"
# What follows the number must not go on as a date, a time or a list would.
_QUANTITY = re.compile(
    rf"(?P<before>[^\[#<>]{{0,12}}?)(?<![\w.,])(?P<number>(?>{_NUMBER}))(?P<after>(?![-/:;,]).{{0,16}})"
)
_KNOWN = re.compile(
    r"[%‰°$€£¥℃℉].*|.+/.+|[kMGmcµμuh]?(m|g|s|A|V|W|Wh|J|N|Nm|K|Pa|bar|Hz|[lL]|t|Ω)|C|F|psi|rpm|ppm|ppb|min|h|dB|deg.*"
)
_MOST_LABELS = 10


class Quantity(NamedTuple):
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


def unit_of(name: str, texts: Collection[str], among_numbers: bool) -> str | None:
    """The unit of a column whose different texts are mostly quantities. None for labels such as `1st` or `316L`.

    `among_numbers` says that it also has bare numbers. Then a text such as `<0.1` is a failed reading, unless its unit
    is a known one. Raises `InputError` if it mixes units, as in `950 W` and `1.2 kW`.
    """
    quantities = {text: found for text in texts if (found := quantity(text))}
    if not quantities or 2 * len(quantities) < len(texts):
        return None
    examples = {(found.before.strip(), found.after.strip()): text for text, found in quantities.items()}
    units = {found.unit for found in quantities.values()}
    are_known = all(map(_KNOWN.fullmatch, units))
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
