"""A log as a historian exports it: timestamps in any order, gaps, failed readings, and no reward or end column."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.formats import clock, transitions
from evorl_ext.datasets.formats.chunks import FAILED, Column, Gatherer
from evorl_ext.datasets.formats.expressions import Expression
from evorl_ext.datasets.formats.numbers import NumberReader, is_text
from evorl_ext.datasets.formats.roles import Roles
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

SAMPLE = 2000  # first rows, by which a table's layout is told
_MARKS = ("episode", "step", "terminated", "done", "truncated", "starts", "next_obs")
_UNITS_WITHIN = 3  # rows


@dataclass(frozen=True)
class Layout:
    """Chunks are DataFrames whose columns are numbered, and whose index is the file's own count of its rows."""

    names: Sequence[str]
    roles: Roles
    options: ReadOptions
    expressions: dict[str, Expression]
    reader: NumberReader
    sample: Any
    unit: str  # what the file calls a row

    @property
    def used(self) -> list[str]:
        read = (cell.column for own in self.expressions.values() for cell in own.cells)
        return list(dict.fromkeys(itertools.chain(*self.roles.values(), read)))

    def new_clock(self) -> clock.Clock:
        first = [self.sample[self.names.index(name)] for name in self.roles["time"]]
        return clock.Clock(self.roles["time"], first, self.options.time_format, self.reader)


def layout_of(
    names: Sequence[str], roles: Roles, sample: Any, options: ReadOptions, unit: str = "row", delimiter: str = ""
) -> Layout | None:
    """None for a table of whole episodes in their order, which `table` reads. `sample` is a first chunk."""
    if options.VERSION == 1 or not len(sample):
        return None
    cells, roles = {name: sample[at] for at, name in enumerate(names) if name.strip()}, dict(roles)
    asked = options.reward or options.where or options.max_dropped is not None or "time" in roles or options.time_format
    marked = any(role in roles for role in _MARKS)
    if options.columns.time is None and (asked or "step" not in roles or len(roles["step"][0].strip()) == 1):
        taken = set(itertools.chain(*roles.values()))
        roles |= {"time": found} if (found := clock.guess({k: v for k, v in cells.items() if k not in taken})) else {}
    if not (asked or "time" in roles):
        final_states = sample[[names.index(name) for name in roles["action"] + roles["reward"]]].isna().all(axis=1)
        if marked or options.time_limit or (final_states & sample[names.index(roles["obs"][0])].notna()).any():
            return None
    expressions = {
        key: Expression(f"data.{key}", text, names) for key in ("reward", "where") if (text := getattr(options, key))
    }
    read = [cell.column for own in expressions.values() for cell in own.cells]
    numeric = {name: cells[name] for name in (*roles["obs"], *roles["action"], *roles.get("reward", ()), *read)}
    texts = {name: _numbers_as_text(own) for name, own in numeric.items() if name not in roles.get("time", ())}
    reader = NumberReader(texts, delimiter, lambda row: f"{unit} {sample.index[row]}", options)
    layout = Layout(names, roles, options, expressions, reader, sample, unit)
    return layout if asked or not (marked or options.time_limit) or _needs_its_clock(layout, marked) else None


def _numbers_as_text(cells: Any) -> np.ndarray:
    texts = (own if isinstance(own, str) and not is_text(own) else "" for own in cells.tolist())
    return np.array(list(texts), np.dtypes.StringDType())


def _needs_its_clock(layout: Layout, marked: bool) -> bool:
    """A simulator's log may hold the wall time, which says nothing of its steps."""
    try:
        own = layout.new_clock()
        own.add([layout.sample[layout.names.index(name)] for name in layout.roles["time"]], str)
        times = own.times()
    except InputError:
        return not marked
    falls, rises = np.mean(times[1:] < times[:-1]), np.mean(times[1:] > times[:-1])
    return bool(falls > rises / 3 or (not marked and rises > 0.5))


def read(layout: Layout, chunks: Iterable[Any], format: str) -> Log:
    names, roles, budget = layout.names, layout.roles, Budget()
    own_clock = layout.new_clock() if "time" in roles else None
    exact = {cell.column for own in layout.expressions.values() for cell in own.cells}
    exact |= {*roles.get("episode", ()), *roles.get("step", ())}
    gatherers = {
        name: Gatherer(name, layout.reader, np.float64 if name in exact else np.float32)
        for name in layout.used
        if name not in roles.get("time", ()) or any(name in own for role, own in roles.items() if role != "time")
    }
    (units, skipped), numbers = _units(layout), []
    for chunk in chunks:
        chunk = chunk[~chunk.index.isin(skipped)] if skipped else chunk
        budget.claim("its rows", 4 * len(chunk) * (len(gatherers) + 2))
        where = _place(layout.unit, chunk.index)
        for name, gatherer in gatherers.items():
            gatherer.add(chunk[names.index(name)], where)
        if own_clock:
            own_clock.add([chunk[names.index(name)] for name in roles["time"]], where)
        numbers.append(chunk.index.to_numpy(np.int32))
    if not sum(map(len, numbers)):
        raise InputError("it has a header and no rows.")
    columns: dict[str, Column] = {
        name: gatherers.pop(name).column(as_names=name in roles.get("episode", ())) for name in list(gatherers)
    }
    times = own_clock.times() if own_clock else None
    unused = [name for name in names if name.strip() and name not in layout.used]
    table = transitions.Table(columns, times, roles, units, _place(layout.unit, np.concatenate(numbers)))
    del columns, times, numbers
    return transitions.to_log(table, layout.expressions, layout.options, format, unused)


def _place(unit: str, numbers: Any) -> Callable[[int], str]:
    return lambda row: f"{unit} {numbers[row]}"


def _units(layout: Layout) -> tuple[dict[str, str], list[int]]:
    """Each column's unit, and the rows under the header that hold no reading."""
    first = {
        name: layout.sample[layout.names.index(name)][:50].astype(object).fillna("").map(str).tolist()
        for name in (*layout.roles["obs"], *layout.roles["action"])
    }
    numeric = {name: own for name, own in first.items() if sum(map(is_text, own)) < len(own) / 2}
    units, rows = dict[str, str](), []
    for at, number in enumerate(layout.sample.index[:_UNITS_WITHIN]):
        words = {name: own[at] for name, own in numeric.items() if is_text(own[at])}
        if not words or any(own[at] not in ("", "1") for name, own in numeric.items() if name not in words):
            break
        units = {name: word.strip("()[]") for name, word in words.items() if word.lower() not in FAILED} | units
        rows.append(number)
    return units, rows
