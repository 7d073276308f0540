"""A table's timestamps: which column holds them, how they are written, and the order and the gaps that they show."""

import contextlib
import datetime
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.datasets.formats.chunks import Gatherer
from evorl_ext.datasets.formats.numbers import NumberReader, is_text
from evorl_ext.datasets.formats.roles import plain
from evorl_ext.errors import InputError

_NAMES = re.compile(
    r"(unix_?|epoch_|elapsed_|utc_|local_)?(time_?stamp|date_?time|time|date|ts)(_(utc|local|[mun]?s|sec|min|h))?"
)
_DATE, _HOUR = r"\d{1,4}[-/. ]\w{1,3}[-/. ]\d{2,4}", r"\d{1,2}:\d\d"
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?")
_DATES = ["%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %b %Y"]
_DATES += [own.replace("Y", "y") for own in _DATES[2:]]
_HOURS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%H:%M:%S,%f", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S.%f %p"]
_FORMATS = [*_DATES, *_HOURS, *(f"{date}{gap}{hour}" for date in _DATES for gap in (" ", ", ") for hour in _HOURS)]
_LOOKED_AT = 50  # cells


def _first(cells: Any) -> list[str]:
    return [text for own in cells.dropna()[:_LOOKED_AT] if (text := str(own).strip())]


def _mostly(pattern: str, cells: Any) -> bool:
    first = _first(cells)
    return sum(bool(re.match(pattern, own)) for own in first) > len(first) / 2


def guess(free: Mapping[str, Any]) -> list[str]:
    """The column of timestamps among those that have no role, or a date and an hour. Each is its first cells."""
    named = sorted(free, key=lambda name: not _NAMES.fullmatch(plain(name)))
    written = [name for name in named if free[name].dtype.kind not in "fiub"]
    stamps = [name for name in written if _mostly(rf"{_DATE}(T|,? ){_HOUR}", free[name]) and free[name].nunique() > 1]
    dates = [name for name in written if _mostly(rf"{_DATE}( 00:00:00)?$", free[name])]
    hours = [name for name in written if _mostly(_HOUR, free[name])]
    if dates and hours and not set(stamps) - set(dates):
        return [dates[0], hours[0]]
    days = [name for name in dates if free[name].nunique() > len(free[name]) / 2]
    counts = [name for name in named if _NAMES.fullmatch(plain(name)) and not any(map(is_text, _first(free[name])[3:]))]
    return [*stamps, *(name for name in hours if _NAMES.fullmatch(plain(name))), *days, *counts][:1]


class Clock:
    """Reads timestamps in every format that fits the first, and keeps those that go on fitting."""

    def __init__(self, names: Sequence[str], first: Sequence[Any], format: str | None, reader: NumberReader) -> None:
        self.name, cells = " and ".join(names), _joined(first)
        self._numbers, self._readings = None, dict[str, list[np.ndarray]]()
        example = next((own for own in _first(cells) if re.search(f"{_DATE}|{_HOUR}", own) or format), None)
        if cells.dtype.kind == "M" or (example and not format and _ISO.fullmatch(example)):
            self._readings = {"ISO8601": []}
        elif example and (format or cells.dtype.kind not in "fiu"):
            self._readings = {own: [] for own in ([format] if format else _FORMATS) if format or _fits(example, own)}
        elif not all(map(is_text, _first(cells))):
            self._numbers = Gatherer(self.name, reader, np.float64)
        if not (self._readings or self._numbers):
            raise self._unreadable(example or "".join(_first(cells)[:1]))
        self._example = example

    def _unreadable(self, cell: str | None) -> InputError:
        return InputError(
            f"column '{self.name}' has '{cell}', which cannot be read as a time. Set data.time_format, as in "
            "'%d.%m.%Y %H:%M', or data.columns.time=[] to go by the rows' order."
        )

    def add(self, columns: Sequence[Any], where: Callable[[int], str]) -> None:
        import pandas as pd

        cells, unread = _joined(columns), {}
        if self._numbers:
            return self._numbers.add(cells, where)
        cells = cells if cells.dtype.kind == "M" else cells.astype("str").str.strip()
        for format, parts in self._readings.items():
            try:
                times = pd.to_datetime(cells, format=format, errors="coerce", utc=True, cache=False)
            except (ValueError, re.error):
                raise self._unreadable(self._example) from None
            parts.append(times.dt.tz_localize(None).to_numpy("datetime64[us]"))
            unread[format] = np.isnat(parts[-1]).sum()
        self._readings = {own: parts for own, parts in self._readings.items() if unread[own] == min(unread.values())}

    def times(self) -> np.ndarray:
        """Numbers or datetimes; NaN or NaT where a cell cannot be read."""
        if self._numbers:
            return self._numbers.column().values[:, 0]
        readings = {own: np.concatenate(self._readings.pop(own)) for own in list(self._readings)}
        (format, times), *others = readings.items()
        if np.isnat(times).all():
            raise self._unreadable(self._example)
        for rival, theirs in others:  # the day or the month may come first; the wrong reading jumps at each midnight
            ours, its = (np.diff(np.unique(own[~np.isnat(own)])) for own in (times, theirs))
            if not np.array_equal(ours, its):
                gaps = [np.sum(own > 25 * np.timedelta64(24, "h")) for own in (ours, its)]
                if min(gaps) or not max(gaps) or min(np.median(ours), np.median(its)) >= np.timedelta64(24, "h"):
                    raise InputError(
                        f"column '{self.name}' has '{self._example}', in which the day or the month may come first. "
                        f"Set data.time_format='{format}' or '{rival}'."
                    )
                times = theirs if gaps[0] else times
        return times


def _fits(cell: str, format: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(datetime.datetime.strptime(cell, format))
    return False


def _joined(columns: Sequence[Any]) -> Any:
    if len(columns) == 1:
        return columns[0]
    date, hour = (own.astype("str").str.strip() for own in columns)
    return date.str.removesuffix(" 00:00:00") + " " + hour


class Timeline(NamedTuple):
    rows: np.ndarray  # those with a time, by episode and then by time
    twins: np.ndarray  # whether each has the time of the one before it
    gaps: np.ndarray  # whether it comes too long after that one
    period: Any
    order: str  # the file's


def timeline(times: np.ndarray, episode: np.ndarray | None, max_gap: float) -> Timeline:
    known = ~np.isnan(times)
    falls, rises = np.count_nonzero(times[1:] < times[:-1]), np.count_nonzero(times[1:] > times[:-1])
    rows = (np.argsort(times, kind="stable") if episode is None else np.lexsort((times, episode))).astype(np.int32)
    rows = rows[known[rows]]
    steps = np.diff(times[rows])
    within = np.ones(len(steps), bool) if episode is None else np.diff(episode[rows]) == 0
    twins = (steps == steps[:1] * 0) & within
    usual = steps[:: len(steps) // 10**5 + 1][(within & ~twins)[:: len(steps) // 10**5 + 1]]
    period = np.sort(usual)[(len(usual) - 1) // 2] if len(usual) else None
    gaps = within & (period is not None and steps > period * max_gap)
    order = "oldest first" if not falls else "newest first" if falls > 9 * rises else "out of order"
    return Timeline(rows, np.append(False, twins), np.append(False, gaps), period, order)


def span_text(span: Any) -> str:
    if not isinstance(span, np.timedelta64):
        return f"{span:.6g}"
    seconds = span / np.timedelta64(1, "s")
    size, unit = next(
        ((size, unit) for size, unit in ((86400, "d"), (3600, "h"), (60, "min")) if seconds >= size), (1, "s")
    )
    return f"{seconds / size:.4g} {unit}"
