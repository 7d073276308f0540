"""Numbers that stand for a failed reading, such as -9999."""

import re

import numpy as np

from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

_USUAL = re.compile(r"-?9{3,}(\.9+|\.25)?|-99(\.9+)?|-273\.15")
_LIMITS = re.compile(r"-?(32767|32768|65535)|-?2147483[67]\d\d|4294967\d{3}")  # of registers, whatever their scale
_HUGE = 1e20
_LARGE, _LEAST_LEVEL = 500, 10  # a lesser number is not taken for a code, nor a 0 among lesser readings
_MOST_CODES = 4  # at each end of a column's range
_ROWS_AT_ONCE = 256


def failure_codes(name: str, values: np.ndarray, options: ReadOptions) -> list[float]:
    """Those of `data.missing` that a column holds, and the usual codes that lie far from its other readings.

    For example, -9999 among readings near 350 is a code, and 999 among readings near 1,000 is not.
    Raises `InputError` for any other round number that lies absurdly far out.
    """
    if options.missing == ():
        return []
    named = [code for code in options.missing or () if holds(values, [code]).any()]
    distinct = np.unique(values[np.isfinite(values) & ~holds(values, named)])
    ends = sorted({*distinct[:_MOST_CODES].tolist(), *distinct[-_MOST_CODES:].tolist()})
    usual = list(filter(_is_usual_code, ends))
    readings = distinct[~np.isin(distinct, usual)]
    round_ends = [end for end in ends if end not in usual and _is_round(end)]
    others = readings[~np.isin(readings, round_ends)]
    if len(others) > 5 and (doubtful := [end for end in round_ends if _is_absurd(end, others, values)]):
        raise InputError(
            f"{name} holds {listed(doubtful)}, and its other readings go from {others[0]:g} to {others[-1]:g}. If that "
            f"stands for a failed reading, set data.missing=[{listed([*(options.missing or ()), *doubtful])}]. "
            "If it is true, set data.missing=[]."
        )
    return named + [code for code in usual if _is_far(code, readings)]


def listed(codes: list[float]) -> str:
    return ",".join(map(_text, codes))


def holds(values: np.ndarray, codes: list[float]) -> np.ndarray:
    """They are compared as float32, in which a file may have stored them."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), np.array(codes, np.float32))


def may_hold_a_code(least: float, most: float, options: ReadOptions) -> bool:
    """A quick test by a column's range, which spares most columns the sorting."""
    suspect = any(_is_usual_code(end) or (_is_round(end) and abs(end) > _LARGE) for end in (least, most))
    return bool(options.missing) or suspect or (least in (0, -1) and most > _LEAST_LEVEL)


def _text(value: float) -> str:
    """The shortest that stands for the same float32."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if abs(value) >= _HUGE or not np.isfinite(single):
        return f"{value:.8g}"
    return np.format_float_positional(single, trim="-")


def _is_usual_code(value: float) -> bool:
    text = _text(value)
    return abs(value) >= _HUGE or bool(_USUAL.fullmatch(text) or _LIMITS.fullmatch(text.replace(".", "")))


def _is_round(value: float) -> bool:
    """Whole, or one digit repeated, as in 8888.8."""
    return value % 1 == 0 or len(set(_text(value).strip("-").replace(".", ""))) == 1


def _is_absurd(value: float, others: np.ndarray, values: np.ndarray) -> bool:
    span = float(others[-1] - others[0])
    if value not in (0, -1):
        return abs(value) > max(10 * np.abs(others).max(), 100 * span, _LARGE)
    # A plant that is switched off reads 0 for a while. A sensor that drops out does so for single rows.
    rows = np.flatnonzero(values == value)
    are_single = rows[0] > 0 and (np.diff(rows) > 1).all() and len(rows) <= max(len(values) / 20, 1)
    return bool(others[0] > max(20 * span, _LEAST_LEVEL) and are_single)


def _is_far(code: float, readings: np.ndarray) -> bool:
    if not len(readings):  # a sensor that never worked
        return code <= -999
    least, most = float(readings[0]), float(readings[-1])
    if code <= -999 and least >= 0:
        return True
    gap = max(least - code, code - most)
    return gap > max(1.5 * (most - least), abs(code) / 2)


def check_readings(log: Log, options: ReadOptions) -> None:
    """A plant's log has dropped its failed readings already. In whole episodes, one is refused as a NaN would be."""
    if log.about.timing:
        return
    for role, values in (("obs", log.obs), ("next_obs", log.next_obs), ("action", log.action)):
        if values is None:
            continue
        columns = log.about.columns.get(role, [])
        for entry, (least, most) in enumerate(zip(*_ranges(values), strict=True)):
            if not may_hold_a_code(float(least), float(most), options):
                continue
            name = f"column '{columns[entry]}'" if len(columns) == values.shape[1] else f"{role} entry {entry}"
            if codes := failure_codes(name, values[:, entry], options):
                count = np.count_nonzero(holds(values[:, entry], codes))
                mend = f"To drop them, set data.missing=[{listed(codes)}]."
                raise InputError(
                    f"{name} holds {listed(codes)} in {count:,} row(s), which looks like a failed reading. "
                    f"{mend if columns else 'Mend or remove them.'} If it is true, set data.missing=[]."
                )


def _ranges(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's least and greatest value. numpy is much quicker down a matrix whose rows are long."""
    width, whole = values.shape[1], len(values) // _ROWS_AT_ONCE * _ROWS_AT_ONCE
    if whole:
        folded = values[:whole].reshape(-1, _ROWS_AT_ONCE * width)
        values = np.concatenate([folded.min(axis=0), folded.max(axis=0), values[whole:].ravel()]).reshape(-1, width)
    return values.min(axis=0), values.max(axis=0)
