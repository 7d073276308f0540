"""A log as a historian exports it: timestamps in any order, gaps, failed readings, and no reward or end column."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.formats import clock, sheet, steps, transitions, unused
from evorl_ext.datasets.formats.chunks import FAILED, Gatherer, Names
from evorl_ext.datasets.formats.expressions import Expression
from evorl_ext.datasets.formats.numbers import WORDS, NumberReader, is_list, is_text
from evorl_ext.datasets.formats.roles import Roles
from evorl_ext.datasets.formats.units import without_unit
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

SAMPLE = 2000  # first rows, by which a table's layout is told
_MARKS = ("episode", "step", "terminated", "done", "truncated", "starts", "next_obs")
_UNITS_WITHIN, _FOOT = 3, 10  # rows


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
    unread: Collection[str] = ()  # columns that its chunks lack

    @property
    def used(self) -> list[str]:
        read = (cell.column for own in self.expressions.values() for cell in own.cells)
        return list(dict.fromkeys(itertools.chain(*self.roles.values(), read)))

    @property
    def suspects(self) -> list[str]:
        """The columns that nothing reads, and that may still mark episodes."""
        free = [name for name in self.names if name not in self.used and name not in self.unread]
        return unused.suspects([name for name in free if not name.startswith("(column ")], {}, self.options)

    def new_clock(self) -> clock.Clock:
        first = [self.sample[self.names.index(name)] for name in self.roles["time"]]
        return clock.Clock(self.roles["time"], first, self.options.time_format, self.reader)


def layout_of(
    names: Sequence[str], roles: Roles, sample: Any, options: ReadOptions, unit: str = "row", delimiter: str = ""
) -> Layout | None:
    """None for a table of whole episodes in their order, which `table` reads. `sample` is a first chunk."""
    if options.VERSION == 1 or not len(sample):
        return None
    names = [name if name.strip() or sample[at].isna().all() else f"(column {at + 1})" for at, name in enumerate(names)]
    cells, roles = {name: sample[at] for at, name in enumerate(names) if name.strip()}, dict(roles)
    timed = "time" in roles or options.time_format or options.max_gap != ReadOptions().max_gap
    asked = timed or options.reward or options.where or options.missing or options.max_dropped is not None
    marked = any(role in roles for role in _MARKS)
    if options.columns.time is None and (asked or "step" not in roles or len(roles["step"][0].strip()) == 1):
        taken = set(itertools.chain(*roles.values()))
        roles |= {"time": found} if (found := clock.guess({k: v for k, v in cells.items() if k not in taken})) else {}
    if options.time_format and "time" not in roles:
        raise InputError("data.time_format is set, but no column looks like the time. Set data.columns.time.")
    if not (asked or "time" in roles):
        final_states = sample[[names.index(name) for name in roles["action"] + roles["reward"]]].isna().all(axis=1)
        if marked or options.time_limit or (final_states & sample[names.index(roles["obs"][0])].notna()).any():
            return None
    expressions = {
        key: Expression(f"data.{key}", text, names) for key in ("reward", "where") if (text := getattr(options, key))
    }
    read = [cell.column for own in expressions.values() for cell in own.cells]
    numeric = {name: cells[name] for name in (*roles["obs"], *roles["action"], *roles.get("reward", ()), *read)}
    texts = {name: _numbers_as_text(own, options) for name, own in numeric.items() if name not in roles.get("time", ())}
    reader = NumberReader(texts, delimiter, lambda row: f"{unit} {sample.index[row]}", options)
    layout = Layout(names, roles, options, expressions, reader, sample, unit)
    if timed or "time" not in roles or not (marked or (options.time_limit and not asked)):
        return layout
    if _needs_its_clock(layout, marked, bool(asked)):
        return layout
    return replace(layout, roles={role: own for role, own in roles.items() if role != "time"}) if asked else None


def _numbers_as_text(cells: Any, options: ReadOptions) -> np.ndarray:
    texts = [cell if isinstance(cell, str) else "" for cell in cells.tolist()]
    if options.VERSION > 2:
        texts = [without_unit(text.strip()) for text in texts]
    numbers = [text if not is_text(text) or (options.VERSION > 2 and is_list(text)) else "" for text in texts]
    return np.array(numbers, np.dtypes.StringDType())


def _needs_its_clock(layout: Layout, marked: bool, asked: bool) -> bool:
    """A simulator's log may hold the wall time, which says nothing of its steps."""
    try:
        own = layout.new_clock()
        own.add([layout.sample[layout.names.index(name)] for name in layout.roles["time"]], str)
        times = own.times()
    except InputError:
        return asked
    falls, rises = np.mean(times[1:] < times[:-1]), np.mean(times[1:] > times[:-1])
    if asked and not ("step" in layout.roles and rises < 0.5):
        # Units that share their times give moves of 0. So does a clock that is coarser than the steps.
        return bool(falls + rises > 0.5 or ("episode" in layout.roles and not layout.roles.keys() & set(steps.FLAGS)))
    return bool(falls > rises / 3 or (not marked and rises > 0.5))


def read(layout: Layout, chunks: Iterable[Any], format: str) -> Log:
    names, roles, budget = layout.names, layout.roles, Budget()
    own_clock = layout.new_clock() if "time" in roles else None
    exact = {cell.column for own in layout.expressions.values() for cell in own.cells}
    exact |= set(roles.get("step", ()))
    episodes = {name: Names() for name in roles.get("episode", ())}
    measured = {name for role, own in roles.items() if role not in ("time", "episode") for name in own}
    measured |= exact - set(roles.get("time", ()))
    gatherers = {
        name: Gatherer(name, layout.reader, np.float64 if name in exact else np.float32)
        for name in layout.used
        if name in measured
    }
    (units, skipped), numbers, warnings = _units(layout), list[np.ndarray](), list[str]()
    suspects: dict[str, list[Any]] = {name: [] for name in layout.suspects}
    chunk: Any
    for chunk, following in itertools.pairwise(itertools.chain(chunks, [None])):
        chunk = chunk if following is not None else _without_its_foot(chunk, layout, warnings)
        chunk = chunk[~chunk.index.isin(skipped)] if skipped else chunk
        budget.claim("its rows", 4 * len(chunk) * (len(gatherers) + 2))
        where = _place(layout.unit, chunk.index)
        for name, gatherer in gatherers.items():
            gatherer.add(chunk[names.index(name)], where)
        for name, own in episodes.items():
            own.add(chunk[names.index(name)])
        if own_clock:
            own_clock.add([chunk[names.index(name)] for name in roles["time"]], where)
        if (wanted := unused.rows_to_look_at(len(suspects)) - sum(map(len, numbers))) > 0:
            for name, cells in suspects.items():
                cells += chunk[names.index(name)].head(wanted).tolist()
        numbers.append(chunk.index.to_numpy(np.int32))
    if not sum(map(len, numbers)):
        raise InputError("it has a header and no rows.")
    columns, named = {}, [word for own in layout.expressions.values() for word in own.words]
    for name in list(gatherers):
        moved = [word for word in gatherers[name].words if word != name and word in names]
        columns[name] = column = gatherers.pop(name).column(named if name in exact else ())
        if layout.reader.units.get(name) and not column.words:
            units[name] = layout.reader.units[name]
        if moved and not column.words:
            raise InputError(
                f"its header comes again with '{moved[0]}' in place of '{name}'. Keep the columns in one order."
            )
        if numerals := [word for word in column.words if word and not is_text(word) and word.lower() not in WORDS]:
            warnings.append(
                f"Column '{name}' is mostly text, so its numbers, such as {numerals[0]}, are categories too."
            )
    times = own_clock.times() if own_clock else None
    left_out = [name for name in names if name.strip() and name not in layout.used]
    table = steps.Table(columns, times, _episode(episodes), roles, units, _place(layout.unit, np.concatenate(numbers)))
    del columns, column, times, numbers
    if own_clock is None:
        unused.check_simulators(suspects, table.episode, roles, layout.options)
    return transitions.to_log(table, layout.expressions, layout.options, format, left_out, suspects, warnings)


def _episode(columns: dict[str, Names]) -> np.ndarray | None:
    codes = [own.column() for own in columns.values()]
    if len(codes) < 2:
        return codes[0] if codes else None
    each = np.column_stack(codes)
    return np.where((each < 0).any(axis=1), -1, np.unique(each, axis=0, return_inverse=True)[1].ravel())


def _without_its_foot(chunk: Any, layout: Layout, warnings: list[str]) -> Any:
    """Without blank rows, totals, and a last row that was cut short."""
    earlier = layout.sample[: max(len(layout.sample) - _FOOT, len(layout.sample) // 2)]
    width, action = len(layout.names), layout.names.index(layout.roles["action"][0])
    for _ in range(min(_FOOT, len(chunk))):
        row, place = chunk.iloc[-1, :width], f"{layout.unit.title()} {chunk.index[-1]}"
        labels = [(at, own) for at, own in row.items() if isinstance(own, str) and sheet.SUMMARY.fullmatch(own)]
        blank = row.isna()
        if any(not earlier[at].isin([own]).any() for at, own in labels):
            warnings.append(f"{place} is labelled as totals or the like, and is left out.")
        elif (
            blank.iloc[-1]
            and not blank[action]
            and earlier[width - 1].notna().all()
            and layout.names[-1] not in layout.used
        ):
            warnings.append(f"{place} seems to be cut off, and is left out.")
        elif not blank.all():
            break
        chunk = chunk[:-1]
    return chunk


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
