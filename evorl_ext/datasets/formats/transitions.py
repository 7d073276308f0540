"""Finds the transitions in a timed log. None spans a gap, a failed reading or a row that was not kept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.formats import clock
from evorl_ext.datasets.formats.chunks import ROWS, Column
from evorl_ext.datasets.formats.expressions import Cell, Expression, Text
from evorl_ext.datasets.formats.order import counts_steps, find_order
from evorl_ext.datasets.formats.roles import Roles
from evorl_ext.datasets.formats.table import are_choices, sums_up
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError
from evorl_ext.labels import Label, Labels

MAX_DROPPED = 0.2
_MOST_CATEGORIES = 100
_FLAGS = ("terminated", "done", "truncated", "starts")


@dataclass
class Table:
    """In the file's order. `to_log` empties it as it goes, to save memory."""

    columns: dict[str, Column]
    times: np.ndarray | None
    roles: Roles
    units: dict[str, str]
    where: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.columns[self.roles["obs"][0]].values)

    def blank(self, name: str) -> np.ndarray:
        return np.isnan(self.columns[name].values).any(axis=1)

    def scalar(self, role: str) -> np.ndarray:
        column = self.columns[name := self.roles[role][0]]
        if column.words or column.values.shape[1] != 1:
            raise InputError(f"column '{name}' must have one number in each row. If it is no {role}, set data.columns.")
        return column.values[:, 0]


@dataclass
class _Steps:
    """A table's rows in the order of time."""

    rows: np.ndarray
    ends: np.ndarray  # the table marks an episode's end here
    cuts: np.ndarray  # the next row is not this one's next step
    doubtful: np.ndarray
    cut_by: list[str]
    facts: dict[str, Any]
    warnings: list[str]


def to_log(
    table: Table, expressions: dict[str, Expression], options: ReadOptions, format: str, unused: list[str]
) -> Log:
    roles = table.roles
    steps = _by_time(table, options) if table.times is not None else _by_row(table, options)
    rows, warnings = steps.rows, steps.warnings
    terminated = _flag_ends(table, steps, options)
    linked = ~(steps.ends | steps.cuts)
    linked[-1] = False

    selected = np.ones(len(rows), bool)
    if "where" in expressions:
        selected = _worked_out(expressions["where"], table, rows, linked)
        steps.doubtful |= np.isnan(selected) & linked
        selected = np.isfinite(selected) & (selected != 0)
        if not selected.any():
            raise InputError(" ".join([f'data.where="{options.where}" keeps no row.', *expressions["where"].warnings]))
        steps.cut_by.append("data.where")
    ahead = [cell.column for cell in expressions["reward"].cells if cell.ahead] if "reward" in expressions else []
    if "reward" in expressions:
        reward = _worked_out(expressions["reward"], table, rows, linked)
    else:
        reward = table.scalar("reward")[rows].astype(np.float32)
    table.times = None
    warnings += [text for own in expressions.values() for text in own.warnings]
    if set(ahead) & set(roles["action"]):
        warnings.append("data.reward reads the next action, which is the log's, and not one that a policy can change.")

    read = [name for role in ("obs", "action", "next_obs", "reward") for name in roles.get(role, ())]
    read += [cell.column for own in expressions.values() for cell in own.cells if cell.column in table.columns]
    sound, blanks = np.ones(len(rows), bool), {}
    for name in dict.fromkeys(read):
        blanks[name] = int(np.count_nonzero((blank := table.blank(name)[rows]) & (selected | steps.doubtful)))
        sound &= ~blank
    # The last row before a cut has no next values, and is needed only as a next observation.
    no_reward = ~np.isfinite(reward) & sound & np.roll(sound, -1) & (linked if ahead else True)
    blanks["the reward"] = int(np.count_nonzero(no_reward & selected))
    good = sound & ~no_reward & ~steps.doubtful & selected
    wanted = linked & (selected | steps.doubtful) & np.roll(selected | steps.doubtful, -1)
    linked &= good & np.roll(good, -1)
    dropped = int(np.count_nonzero(wanted & ~linked & ~(np.roll(steps.ends, -1) & good)))
    steps.facts |= {"dropped_transitions": dropped, "blank_cells": {k: v for k, v in blanks.items() if v}}
    steps.facts |= {"rows_not_selected": int(np.count_nonzero(~selected & ~steps.doubtful))}
    _check_losses(steps, int(np.count_nonzero(linked)), options)

    terminated |= np.roll(terminated & ~sound, -1) & good & ~steps.ends  # its flag may be on the final state's row
    has_reward = np.isfinite(reward)
    if lost := np.count_nonzero(terminated & good & ~has_reward):
        warnings.append(f"{lost:,} terminal rows have no next values for data.reward, so they count as time limits.")
    terminated &= has_reward
    kept = good & (linked | np.roll(linked, 1) | terminated | ("next_obs" in roles and has_reward))
    rows, reward = rows[kept], np.nan_to_num(reward[kept], copy=False, nan=0, posinf=0, neginf=0)
    (obs, of_obs), (action, of_action) = (_matrix(table, role, rows) for role in ("obs", "action"))
    next_obs = _matrix(table, "next_obs", rows)[0] if "next_obs" in roles else None
    table.columns.clear()
    if next_obs is not None and next_obs.shape != obs.shape:
        raise InputError("the observation and next observation columns differ in number. Set data.columns.next_obs.")
    discrete = all(own.categories for own in of_action) and bool(of_action)
    if not discrete and any(own.categories for own in of_action):
        raise InputError("its actions are partly text and partly amounts. Choose one kind in data.columns.action.")
    about = About(
        format,
        " and ".join(steps.cut_by + ["failed readings"] * bool(dropped)),
        discrete or are_choices(action, options, warnings),
        columns=roles | {"unused": unused},
        warnings=tuple(warnings),
        labels=Labels(of_obs, of_action) if of_obs and of_action else None,
        continuing=not any(role in roles for role in (*_FLAGS, "episode")) and not steps.ends[:-1].any(),
        timing=steps.facts,
    )
    known = None if next_obs is None else has_reward[kept]
    return Log(obs, action, reward, ~linked[kept], terminated[kept], about, next_obs, known, limits_unmarked=True)


def _episodes(table: Table) -> np.ndarray | None:
    if "episode" not in table.roles:
        return None
    for name in table.roles["episode"]:
        if (blank := table.blank(name) & ~table.blank(table.roles["obs"][0])).any():
            raise InputError(f"{table.where(blank.argmax())}, column '{name}' is blank; it must name an episode.")
    names = np.column_stack([np.nan_to_num(table.columns[name].values, nan=-1) for name in table.roles["episode"]])
    return np.unique(names, axis=0 if names.shape[1] > 1 else None, return_inverse=True)[1].ravel()


def _by_time(table: Table, options: ReadOptions) -> _Steps:
    assert table.times is not None
    episode, name, times = _episodes(table), " and ".join(table.roles["time"]), table.times
    line = clock.timeline(times, episode, options.max_gap)
    if line.period is None:
        raise InputError(f"column '{name}' has no two different times. If it is not the time, set data.columns.time.")
    rows, later, doubtful = line.rows, np.flatnonzero(line.twins), np.zeros(len(line.rows), bool)
    differ = np.zeros(len(later), bool)
    for column in table.columns.values():
        one, other = column.values[rows[later]], column.values[rows[later - 1]]
        differ |= ((one != other) & ~(np.isnan(one) & np.isnan(other))).any(axis=1)
    single = ~line.twins
    if differ.any():  # nothing says which of them is right
        doubtful[np.flatnonzero(single)[np.cumsum(single)[later[differ]] - 1]] = True
    rows, gaps, doubtful = rows[single], line.gaps[single], doubtful[single]
    after = np.flatnonzero(gaps)
    facts = {
        "order": line.order,
        "period": clock.span_text(line.period),
        "gaps": len(after),
        "longest_gap": clock.span_text((times[rows[after]] - times[rows[after - 1]]).max()) if len(after) else None,
        "duplicates": len(later),
        "conflicting_duplicates": int(differ.sum()),
        "rows_without_a_time": int(np.count_nonzero(np.isnan(times) & ~table.blank(table.roles["obs"][0]))),
    }
    ends = np.zeros(len(rows), bool) if episode is None else np.append(np.diff(episode[rows]) != 0, True)
    cut_by = [f"'{own}'" for own in table.roles.get("episode", ())] + [f"gaps in '{name}'"]
    if "step" in table.roles and options.columns.step is None and len(table.roles["step"][0].strip()) == 1:
        del table.roles["step"]  # it may be a temperature
    if "step" in table.roles and (restarts := np.diff(table.scalar("step")[rows]) < 0).mean() < 0.25:
        ends[:-1] |= restarts
    return _Steps(rows, ends, np.roll(gaps, -1), doubtful, cut_by, facts, [])


def _by_row(table: Table, options: ReadOptions) -> _Steps:
    roles, episode, warnings = table.roles, _episodes(table), []
    step = table.scalar("step") if "step" in roles else None
    if step is not None and options.columns.step is None and not counts_steps(roles["step"][0], step, episode):
        step = None
        del roles["step"]
    rows, ends, cut_by = find_order(roles, len(table), step, episode, table.where)
    if not any(role in roles for role in (*_FLAGS, "episode", "step")):
        warnings.append(
            "No column gives the time or marks an episode's end, so the rows are read as one unbroken run, oldest "
            "first. If they are not, set data.columns.time, .episode or .terminated, or data.time_limit."
        )
    values = {role: np.hstack([table.columns[name].values for name in roles[role]]) for role in ("obs", "action")}
    if what := sums_up(values):
        warnings.append(f"The last row, {table.where(len(table) - 1)}, holds the {what}, and is left out.")
        rows, ends = rows[rows < len(table) - 1], ends[rows < len(table) - 1]
    return _Steps(rows, ends, *np.zeros((2, len(rows)), bool), cut_by, {}, warnings)  # type: ignore[call-arg]


def _flag_ends(table: Table, steps: _Steps, options: ReadOptions) -> np.ndarray:
    """Adds the flags to `steps`, and gives the rows that terminate."""
    flags = dict.fromkeys(_FLAGS, np.zeros(len(steps.rows), bool))
    for role in (own for own in _FLAGS if own in table.roles):
        values, name = table.scalar(role)[steps.rows], table.roles[role][0]
        if (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            where = table.where(steps.rows[wrong.argmax()])
            raise InputError(f"{where}, column '{name}' is {values[wrong][0]:g}; it must be 0 or 1.")
        flags[role] = values == 1
        steps.doubtful |= np.isnan(values) & ~table.blank(table.roles["action"][0])[steps.rows]
        steps.cut_by.append(f"'{name}'")
    terminated = flags["terminated"] if "terminated" in table.roles else flags["done"] & ~flags["truncated"]
    steps.ends |= flags["truncated"] | np.roll(flags["starts"], -1)
    steps.ends |= (terminated | flags["done"]) & (options.terminals_reset is not False)
    if options.time_limit is None or not table.roles.keys().isdisjoint(_FLAGS[:3]):
        return terminated.copy()
    last, short = np.flatnonzero(steps.ends), np.zeros(len(steps.rows), bool)
    short[last[np.diff(last, prepend=-1) < options.time_limit]] = True
    return short


def _worked_out(expression: Expression, table: Table, rows: np.ndarray, linked: np.ndarray) -> np.ndarray:
    result, following = np.empty(len(rows), np.float32), np.roll(rows, -1)
    for start in range(0, len(rows), ROWS):

        def read(cell: Cell, part: slice = slice(start, start + ROWS)) -> Any:
            at = (following if cell.ahead else rows)[part]
            if cell.column not in table.columns:
                assert table.times is not None
                return table.times[at]
            values, words = table.columns[cell.column]
            if values.shape[1] != 1:
                raise InputError(f"column '{cell.column}' holds lists, and an expression needs one number a cell.")
            return Text(cell.column, values[at, 0], words) if words else values[at, 0]

        with np.errstate(over="ignore"):
            result[start : start + ROWS] = expression(read)
    if any(cell.ahead for cell in expression.cells):
        result[~linked] = np.nan
    return result


def _check_losses(steps: _Steps, kept: int, options: ReadOptions) -> None:
    facts, limit = steps.facts, MAX_DROPPED if options.max_dropped is None else options.max_dropped
    causes = [f"{count:,} in '{name}'" for name, count in facts["blank_cells"].items()]
    causes = ["cells that are blank or hold no finite number: " + ", ".join(causes)] * bool(causes)
    mends = ["Leave out a column that has failed"] * bool(causes)
    for key, cause, mend in (
        (
            "conflicting_duplicates",
            "rows that repeat a time with other values",
            "name the unit in data.columns.episode",
        ),
        ("rows_without_a_time", "rows whose time cannot be read", "set data.time_format"),
        ("gaps", f"gaps of over {options.max_gap:g} periods", "resample the log or raise data.max_gap"),
    ):
        if facts.get(key):
            causes.append(f"{facts[key]:,} {cause}")
            mends.append(mend)
    lost = facts["dropped_transitions"] + facts.get("gaps", 0) + facts.get("rows_without_a_time", 0)
    if not kept and not lost:
        raise InputError("no two rows that are kept follow each other, so it has no transition.")
    if not kept or lost > limit * (lost + kept):
        how = ", or ".join([*mends, "raise data.max_dropped"])
        raise InputError(
            f"{lost:,} of {lost + kept:,} transitions are lost, past the {limit:.0%} allowed. "
            f"It has {'; '.join(causes) or 'blank flags'}. {how[0].upper()}{how[1:]}."
        )


def _matrix(table: Table, role: str, rows: np.ndarray) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Text is one-hot in an observation, and a choice in an action. A column of lists leaves all without labels."""
    parts, labels = [], []
    for name in table.roles[role]:
        values, words = table.columns[name]
        values = values[rows].astype(np.float32, copy=False)
        label = Label.of(name, values, table.units.get(name))
        if words:
            seen = sorted(np.flatnonzero(np.bincount(values[:, 0].astype(np.int32))), key=words.__getitem__)
            if len(seen) > _MOST_CATEGORIES or role == "next_obs":
                raise InputError(
                    f"column '{name}' holds {len(seen):,} different texts, such as '{words[seen[0]][:40]}'. "
                    f"Categories can be up to {_MOST_CATEGORIES}, and not in next_obs. Leave it out."
                )
            values, label = values == np.float32(seen), Label(name, categories=tuple(words[code] for code in seen))
            values = values.argmax(axis=1)[:, None] if role == "action" else values
        parts.append(values)
        labels.append(label if words or values.shape[1] == 1 else None)
    return np.concatenate(parts, axis=1, dtype=np.float32), () if None in labels else tuple(filter(None, labels))
