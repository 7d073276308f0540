"""Cells that hold a number with its unit, such as `41.5%`, `350 K` or `$12`."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from evorl_ext.errors import InputError

_NUMBER = r"[-+\u2212]?(?:\d[\d.,'\s]*\d|\d|[.,]\d+)(?:[eE][-+]?\d+)?"
_AFTER = re.compile(rf"(?P<number>{_NUMBER})\s*(?P<unit>(?:[^\W\d_]|[%‰°$€£¥℃℉])[^\s]{{0,11}}(?: [^\W\d]{{1,3}})?)")
_BEFORE = re.compile(rf"(?P<sign>[-+\u2212]?)(?P<unit>[$€£¥%])\s*(?P<number>{_NUMBER})")
_KNOWN = re.compile(
    r"[%‰°$€£¥℃℉].*|.+/.+|[kMGmcµμuh]?(m|g|s|A|V|W|Wh|J|N|Nm|K|Pa|bar|Hz|[lL]|t|Ω)|C|F|psi|rpm|ppm|ppb|min|h|dB|deg.*"
)


class Quantity(NamedTuple):
    number: str
    unit: str


def quantity(cell: str) -> Quantity | None:
    if found := _BEFORE.fullmatch(cell):
        return Quantity(found["sign"] + found["number"], found["unit"])
    if (found := _AFTER.fullmatch(cell)) and not re.fullmatch(_NUMBER, cell):
        return Quantity(found["number"], found["unit"])
    return None


def without_unit(cell: str) -> str:
    found = quantity(cell)
    return found.number if found else cell


def unit_of(name: str, texts: Collection[str]) -> str | None:
    """The unit of a column whose different texts are mostly quantities. None for labels such as `1st` and `2nd`.

    Raises `InputError` if it mixes units, as in `950 W` and `1.2 kW`.
    """
    quantities = {text: found for text in texts if (found := quantity(text))}
    if not quantities or 2 * len(quantities) < len(texts):
        return None
    units = Counter(found.unit for found in quantities.values())
    are_known = all(map(_KNOWN.fullmatch, units))
    has_fractions = any(re.search("[.,]", found.number) for found in quantities.values())
    if len(units) == 1:
        return next(iter(units)) if are_known or has_fractions or len(quantities) > 1 else None
    if are_known or (has_fractions and len(units) < len(quantities)):
        first, second = ({found.unit: text for text, found in quantities.items()}[unit] for unit in list(units)[:2])
        raise InputError(f"column '{name}' mixes units, as in '{first}' and '{second}'. Write all its cells in one.")
    return None
