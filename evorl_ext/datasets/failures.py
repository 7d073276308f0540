"""Numbers that stand for a failed reading, such as -9999."""

import re

import numpy as np

from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

_NINES = re.compile(r"-?9{3,}(\.9+|\.25)?|-99(\.9+)?")
_LIMITS = (-(2**31), -(2**15), 1 - 2**15, 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)  # of integer registers
_HUGE = 1e20
_MOST_CODES = 4  # at each end of a column's range


def failure_codes(name: str, values: np.ndarray, options: ReadOptions) -> list[float]:
    """Those of `data.missing` that a column holds, or else the usual codes that lie far from its other readings.

    For example, -9999 among readings near 350 is a code, and 999 among readings near 1,000 is not.
    Raises `InputError` for any other whole number that lies absurdly far out.
    """
    if options.VERSION < 3:
        return []
    if options.missing is not None:
        return [code for code in options.missing if holds(values, [code]).any()]
    distinct = np.unique(values[np.isfinite(values)])
    ends = {*distinct[:_MOST_CODES].tolist(), *distinct[-_MOST_CODES:].tolist()}
    usual = sorted(filter(_is_usual_code, ends))
    readings = distinct[~np.isin(distinct, usual)]
    codes = [code for code in usual if _is_far(code, readings)]
    if len(readings) > 5:
        for value, others in ((readings[0], readings[1:]), (readings[-1], readings[:-1])):
            if value % 1 == 0 and abs(value) > max(10 * np.abs(others).max(), 100 * np.ptp(others), 500):
                raise InputError(
                    f"{name} holds {value:g}, and its other readings go from {others[0]:g} to {others[-1]:g}. If that "
                    f"stands for a failed reading, set data.missing=[{value:.10g}]. If it is true, set data.missing=[]."
                )
    return codes


def holds(values: np.ndarray, codes: list[float]) -> np.ndarray:
    """They are compared as float32, in which a file may have stored them."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), np.array(codes, np.float32))


def may_hold_a_code(least: float, most: float, options: ReadOptions) -> bool:
    """A quick test by a column's range, which spares most columns the sorting."""
    return bool(options.missing) or any(
        _is_usual_code(end) or (end % 1 == 0 and abs(end) > 500) for end in (least, most)
    )


def _is_usual_code(value: float) -> bool:
    if abs(value) >= _HUGE:
        return True
    return bool(_NINES.fullmatch(f"{value:.7g}")) or np.float32(value) in np.array(_LIMITS, np.float32)


def _is_far(code: float, readings: np.ndarray) -> bool:
    if not len(readings):  # a sensor that never worked
        return code <= -999
    least, most = float(readings[0]), float(readings[-1])
    if code <= -999 and least >= 0:
        return True
    gap = max(least - code, code - most)
    return gap > max(1.5 * (most - least), abs(code) / 2)
