"""A table's timestamps: which column holds them, and how they are written."""

import contextlib
import datetime
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from evorl_ext.datasets.roles import plain
from evorl_ext.datasets.tables.cells import NumberReader, is_text
from evorl_ext.datasets.tables.columns import ColumnBuilder
from evorl_ext.datasets.tables.sources import Where
from evorl_ext.errors import InputError

_NAMES = re.compile(
    r"((unix_?|epoch_|elapsed_|utc_|local_)?(time_?stamp|date_?time|time|date|ts)|elapsed)"
    r"(_(utc|local|[mun]?s|secs?|seconds|mins?|minutes|h|hrs?|hours|days))?"
)
_DATE, _HOUR, _SPAN = r"\d{1,4}[-/. ]\w{1,3}[-/. ]\d{2,4}", r"\d{1,2}:\d\d", r"\d+ days?,? \d"
_DIGITS = {14: "%Y%m%d%H%M%S", 12: "%Y%m%d%H%M", 8: "%Y%m%d"}
_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"]
_DATES += ["%d-%b-%Y", "%d %b %Y"]
_DATES += [date.replace("Y", "y") for date in (*_DATES[3:], *_DATES[:3])]
_HOURS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%H:%M:%S,%f", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S.%f %p"]
# Exports leave out a midnight's hour, and fractions that are zero, so one column may use a whole family.
_FAMILIES = [_HOURS] + [
    [date, *(f"{date}{gap}{hour}{zone}" for hour in _HOURS)]
    for zone in ("", "%z", " %z")
    for gap in (" ", ", ")
    for date in _DATES
]
_ISO, _SPANS, _DAY = "ISO8601", "spans", np.timedelta64(24, "h")
_LOOKED_AT = 50  # cells


def _first(cells: pd.Series) -> list[str]:
    return [text for cell in cells.dropna()[:_LOOKED_AT] if (text := str(cell).strip())]


def _mostly(pattern: str, cells: pd.Series) -> bool:
    first = _first(cells)
    return sum(bool(re.match(pattern, text)) for text in first) > len(first) / 2


def guess_time_columns(free: Mapping[str, pd.Series]) -> list[str]:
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
    spans = [name for name in written if _mostly(_SPAN, free[name])]
    # One that is called a time must be read, or else refused.
    called = [name for name in written if _NAMES.fullmatch(plain(name)) and _mostly(r".*\d", free[name])]
    return [*stamps, *(name for name in hours if name in called), *days, *counts, *spans, *called][:1]


class Clock:
    """Reads timestamps in every format that fits the first, and keeps those that go on fitting."""

    def __init__(
        self, names: Sequence[str], first: Sequence[pd.Series], format: str | None, reader: NumberReader
    ) -> None:
        self.name, cells = " and ".join(names), _joined(first)
        self._numbers: ColumnBuilder | None = None  # for a count of seconds or the like
        texts = _first(cells if cells.dtype.kind in "Mm" else _texts(cells[: 2 * _LOOKED_AT]))
        timelike = [text for text in texts if re.search(r"\d" if format else f"{_DATE}|{_HOUR}", text)]
        self._example = max(timelike or texts, key=len, default="")
        self._families = _formats(cells.dtype.kind, self._example, format, texts)
        self._readings: dict[str, list[np.ndarray]] = {candidate: [] for candidate in self._families}
        if not self._readings and not timelike and sum(map(is_text, texts)) < len(texts) / 2:
            self._numbers = ColumnBuilder(self.name, reader, np.float64)
        elif not self._readings:
            raise self._unreadable(self._example)

    def _unreadable(self, cell: str | None) -> InputError:
        return InputError(
            f"column '{self.name}' has '{cell}', which cannot be read as a time. Set data.time_format, as in "
            "'%d.%m.%Y %H:%M', or data.columns.time=[] to go by the rows' order."
        )

    def add(self, columns: Sequence[pd.Series], where: Where) -> None:
        cells, unread = _joined(columns), {}
        if self._numbers:
            return self._numbers.add(cells, where)
        cells = cells if cells.dtype.kind in "Mm" else _texts(cells)
        for format, parts in self._readings.items():
            try:
                parts.append(_parsed(cells, format))
            except (ValueError, re.error):
                raise self._unreadable(self._example) from None
            for other in self._families[format]:
                if (left := np.isnat(parts[-1]) & cells.notna().to_numpy()).any():
                    parts[-1][left] = _parsed(cells[left], other)
            unread[format] = np.isnat(parts[-1]).sum()
        fewest = min(unread.values())
        self._readings = {format: parts for format, parts in self._readings.items() if unread[format] == fewest}

    def finish(self) -> np.ndarray:
        """Numbers or datetimes; NaN or NaT where a cell cannot be read."""
        if self._numbers:
            return self._numbers.finish().values[:, 0]
        readings = {format: np.concatenate(self._readings.pop(format)) for format in list(self._readings)}
        (format, times), *others = readings.items()
        if np.isnat(times).all():
            raise self._unreadable(self._example)
        for rival, rival_times in others:  # the day or the month may come first
            ours, theirs = (np.diff(np.unique(reading[~np.isnat(reading)])) for reading in (times, rival_times))
            if np.array_equal(ours, theirs):
                continue
            # The wrong reading jumps by a month at each midnight.
            we_jump, they_jump = (ours > 25 * _DAY).any(), (theirs > 25 * _DAY).any()
            if we_jump == they_jump or min(np.median(ours), np.median(theirs)) >= _DAY:
                raise InputError(
                    f"column '{self.name}' has '{self._example}', in which the day or the month may come first. "
                    f"Set data.time_format='{format}' or '{rival}'."
                )
            if we_jump:
                format, times = rival, rival_times
        return self._over_midnight(times) if format in _HOURS else times

    def _over_midnight(self, times: np.ndarray) -> np.ndarray:
        """With no date, only the rows' order says which day it is."""
        known = np.flatnonzero(~np.isnat(times))
        moves = np.sign(np.diff(times[known]).astype(np.int64))
        way = 1 if moves.sum() >= 0 else -1
        if np.count_nonzero(turns := moves == -way) > np.count_nonzero(moves) / 4:
            raise InputError(
                f"column '{self.name}' has hours with no date, and they are out of order. "
                "Name a column of dates too, as in data.columns.time=[date,hour]."
            )
        times[known[1:]] += way * np.cumsum(turns) * _DAY
        return times


def _formats(kind: str, example: str, given: str | None, texts: list[str]) -> dict[str, list[str]]:
    """Those that fit, each with the others of its family."""
    if kind in "Mm":  # they are times or spans already
        return {_ISO if kind == "M" else _SPANS: []}
    if given:
        return {given: []}
    if re.match(_SPAN, example):
        return {_SPANS: []}
    if re.fullmatch(r"(19|20)\d+", example) and (digits := _DIGITS.get(len(example))):
        return {digits: []} if all(_fits(text, digits) for text in texts if text.isdigit()) else {}
    if re.match(r"\d{4}-\d\d-\d\d", example) and not np.isnat(_parsed(pd.Series([example]), _ISO)[0]):
        return {_ISO: []}
    if not re.search(f"{_DATE}|{_HOUR}", example):
        return {}
    # Backwards and back again, so that a format which is in several families keeps the first.
    fitting = {format: family for family in _FAMILIES[::-1] for format in family if _fits(example, format)}
    return dict(reversed(fitting.items()))


def _texts(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind == "f" and not (cells.dropna() % 1).any():  # a blank among digits
        cells = cells.astype("Int64")
    return cells.astype("str").where(cells.notna()).str.strip().str.removesuffix(" UTC").str.removesuffix(" GMT")


def _parsed(cells: pd.Series, format: str) -> np.ndarray:
    if format == _SPANS:
        return np.asarray(np.datetime64(0, "us") + pd.to_timedelta(cells, errors="coerce").to_numpy("m8[us]"))
    times = pd.to_datetime(cells, format=format, errors="coerce", utc=True, cache=False)
    return np.array(times.dt.tz_localize(None), "datetime64[us]")


def _fits(cell: str, format: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(datetime.datetime.strptime(cell, format))
    return False


def _joined(columns: Sequence[pd.Series]) -> pd.Series:
    """One column of timestamps, from itself or from a date and an hour."""
    if len(columns) == 1:
        return columns[0]
    date, hour = map(_texts, columns)
    return date.str.removesuffix(" 00:00:00") + " " + hour.mask(hour.str.len() <= 2, hour + ":00")
