"""Takes a table's columns for a plant's log. No transition spans a gap, a failed reading or a row that was not kept."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.datasets import failures, markers
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.order import counts_steps, find_order
from evorl_ext.datasets.roles import END_FLAGS, FLAGS, columns_in
from evorl_ext.datasets.rules import Options
from evorl_ext.datasets.tables.columns import Columns, summary_warning, with_blanks_unset
from evorl_ext.datasets.tables.expressions import Cell, Expression, Text
from evorl_ext.datasets.tables.sources import CHUNK_ROWS
from evorl_ext.errors import InputError

_MAX_DROPPED = 0.2


@dataclass
class _Timeline:
    """Each array has an entry for each step, oldest first."""

    rows: np.ndarray  # the step's place in the file
    ends: np.ndarray  # the table marks an episode's end here
    gaps: np.ndarray  # the next row is not this one's next step
    doubtful: np.ndarray  # its values cannot be trusted
    cut_by: list[str]
    timing: dict[str, Any] = field(default_factory=dict)  # for `About.timing`


def to_log(columns: Columns, expressions: dict[str, Expression], options: Options) -> Log:
    """`expressions` may have `reward` and `where`."""
    roles, warnings, formula = columns.roles, columns.warnings, expressions.get("reward")
    timeline = _timeline(columns, expressions.get("where"), options)
    rows, counted_ends = timeline.rows, timeline.ends.copy()
    terminated = _add_flags(timeline, columns, options)
    final = _add_final_states(timeline, columns, counted_ends)
    linked = ~(timeline.ends | timeline.gaps)  # whether the next step follows this one
    linked[-1] = False

    selected = _select(columns, timeline, expressions.get("where"), linked, options)
    _blank_failed_readings(columns, formula, rows[selected], options)
    if formula:
        reward, read_ahead = _evaluate(formula, columns, rows, linked), formula.read_ahead
    elif "reward" in roles:
        reward, read_ahead = columns.scalar("reward")[rows].astype(np.float32), set()
    else:  # the run has an objective and terms of its own
        reward, read_ahead = np.zeros(len(rows), np.float32), set()
    columns.times = None
    warnings += [text for expression in expressions.values() for text in expression.warnings]
    if not read_ahead.isdisjoint(roles["action"]):
        warnings.append("data.reward reads the next action, which is the log's, and not one that a policy can change.")

    needed = columns_in(roles, "obs", "action", "next_obs", "reward", "info")
    needed += [cell.column for each in expressions.values() for cell in each.cells if cell.column in columns.by_name]
    complete, blanks, counted = np.ones(len(rows), bool), {}, selected | timeline.doubtful
    for name in dict.fromkeys(needed):
        blank = columns.blank(name)[rows]
        blanks[name] = int(np.count_nonzero(blank & counted & ~final))
        complete &= ~blank
    has_reward = np.isfinite(reward)
    bad_reward = ~has_reward & complete & np.roll(complete, -1)
    if read_ahead:  # the last row before a cut has no next values, and is needed only as a next observation
        bad_reward &= linked
    blanks["the reward"] = int(np.count_nonzero(bad_reward & selected))
    good = complete & ~bad_reward & ~timeline.doubtful & selected
    wanted = linked & counted & np.roll(counted, -1)
    linked &= good & np.roll(good, -1)
    timing = timeline.timing | {
        "dropped_transitions": int(np.count_nonzero(wanted & ~linked & ~(np.roll(timeline.ends, -1) & good))),
        "blank_cells": {name: count for name, count in blanks.items() if count},
        "rows_not_selected": int(np.count_nonzero(~counted)),
    }
    _check_losses(timing, int(np.count_nonzero(linked)), options)
    if timing["dropped_transitions"]:
        timeline.cut_by.append("failed readings")

    terminated |= np.roll(terminated & ~complete, -1) & good & ~timeline.ends  # the flag may be on the final state
    if lost := np.count_nonzero(terminated & good & ~has_reward):
        warnings.append(f"{lost:,} terminal rows have no next values for data.reward, so they count as time limits.")
    terminated &= has_reward
    has_next = has_reward if "next_obs" in roles else linked | (np.roll(final, -1) & has_reward)
    kept = good & (has_next | np.roll(linked, 1) | terminated)

    obs, action, next_obs = columns.matrix("obs", rows[kept]), columns.matrix("action", rows[kept]), None
    if "next_obs" in roles:
        next_obs = columns.stored_next_obs(rows[kept], obs)
    elif final.any():  # read together, as a final state may widen a range or add a category
        both = columns.matrix("obs", np.append(rows[kept], np.where(has_next, np.roll(rows, -1), rows)[kept]))
        first_half, next_obs = np.split(both.values, 2)
        obs = both._replace(values=first_half)
    info = columns.info(rows[kept])
    columns.by_name.clear()
    continuing = roles.keys().isdisjoint((*FLAGS, "episode")) and not timeline.ends[:-1].any()
    about = replace(columns.about(obs, action, timeline.cut_by, options), continuing=continuing, timing=timing)
    reward = np.nan_to_num(reward[kept], copy=False, nan=0, posinf=0, neginf=0)
    next_known = None if next_obs is None else has_next[kept]
    ends, terminated = ~linked[kept], terminated[kept]
    log = Log(
        obs.values,
        action.values,
        reward,
        ends,
        terminated,
        about,
        next_obs,
        next_known,
        limits_unmarked=True,
        info=info,
    )
    flagged = None if roles.keys().isdisjoint(END_FLAGS) else terminated
    markers.check(columns.suspects, markers.Reading.of(log, rows[kept], flagged, options), roles, options)
    return log


def _timeline(columns: Columns, test: Expression | None, options: Options) -> _Timeline:
    if columns.times is None:
        return _by_row(columns, options)
    if test is None or test.read_ahead:
        return _by_time(columns, options, None)

    def passing() -> np.ndarray:
        return np.abs(_evaluate(test, columns, np.arange(len(columns)), np.ones(len(columns), bool))) > 0

    return _by_time(columns, options, passing)


def _select(
    columns: Columns, timeline: _Timeline, test: Expression | None, linked: np.ndarray, options: Options
) -> np.ndarray:
    """The steps that pass `data.where`. Each of them must name its episode, if a column does."""
    rows, selected = timeline.rows, np.ones(len(timeline.rows), bool)
    if test:
        result = _evaluate(test, columns, rows, linked)
        timeline.doubtful |= np.isnan(result) & linked
        selected = np.isfinite(result) & (result != 0)
        if not selected.any():
            raise InputError(" ".join([f'data.where="{options.where}" keeps no row.', *test.warnings]))
        timeline.cut_by.append("data.where")
    if columns.episode is not None:
        unnamed = rows[selected & ((columns.episode < 0) & ~columns.blank(columns.roles["obs"][0]))[rows]]
        if len(unnamed):
            name = columns.roles["episode"][0]
            raise InputError(f"{columns.where(unnamed.min())}, column '{name}' is blank; it must name an episode.")
    return selected


def _blank_failed_readings(columns: Columns, formula: Expression | None, rows: np.ndarray, options: Options) -> None:
    """Makes NaN of each code for a failure in those `rows`, and warns. A reward may be a true penalty of -9999."""
    names = columns_in(columns.roles, "obs", "action", "next_obs", "info")
    if formula:
        names += [cell.column for cell in formula.cells if cell.column in columns.by_name]
    elif options.missing or columns.roles.keys().isdisjoint(FLAGS):
        names += columns_in(columns.roles, "reward")
    for name in dict.fromkeys(names):
        values, words = columns.by_name[name]
        if words:
            continue
        for entry in values.T:
            readings = entry[rows]
            if not failures.may_hold_a_code(np.fmin.reduce(readings), np.fmax.reduce(readings), options):
                continue
            if codes := failures.failure_codes(f"column '{name}'", readings, options):
                failed = rows[failures.holds(readings, codes)]
                entry[failed] = np.nan
                columns.warnings.append(
                    f"Column '{name}' holds {failures.listed(codes)} in {len(failed):,} row(s), which are dropped "
                    "as failed readings. data.missing=[] keeps them."
                )


def _evaluate(expression: Expression, columns: Columns, rows: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Its value at each of the `rows`; NaN where it needs a next row and there is none."""
    result, next_rows = np.empty(len(rows), np.float32), np.roll(rows, -1)
    for start in range(0, len(rows), CHUNK_ROWS):
        part = slice(start, start + CHUNK_ROWS)
        with np.errstate(over="ignore"):
            result[part] = expression(partial(_operand, columns, rows[part], next_rows[part]))
    if expression.read_ahead:
        result[~linked] = np.nan
    return result


def _operand(columns: Columns, rows: np.ndarray, next_rows: np.ndarray, cell: Cell) -> np.ndarray | Text:
    rows = next_rows if cell.ahead else rows
    if cell.column not in columns.by_name:
        assert columns.times is not None
        hours = columns.roles["time"][1:]
        if cell.column in hours:
            raise InputError(f"an expression cannot read the hours in '{cell.column}'. It can read the dates.")
        return columns.times[rows].astype("M8[D]") if hours else columns.times[rows]
    values, words = columns.by_name[cell.column]
    if values.shape[1] != 1:
        raise InputError(f"column '{cell.column}' holds lists, and an expression needs one number a cell.")
    return Text(cell.column, values[rows, 0], words) if words else values[rows, 0]


def _check_losses(timing: dict[str, Any], kept: int, options: Options) -> None:
    """Refuses a log that has lost too many of its transitions, and says to what."""
    lost = timing["dropped_transitions"] + timing.get("gaps", 0) + timing.get("rows_without_a_time", 0)
    limit = _MAX_DROPPED if options.max_dropped is None else options.max_dropped
    if kept and lost <= limit * (lost + kept):
        return
    if not lost:
        raise InputError(
            "no two rows that are kept follow each other, so it has no transition. "
            "If units take turns in it, name their column in data.columns.episode."
        )
    causes, mends = [], []
    if blanks := ", ".join(f"{count:,} in '{name}'" for name, count in timing["blank_cells"].items()):
        causes.append(f"cells that are blank, or hold a code for a failure or no finite number: {blanks}")
        mends.append("leave out a column that has failed")
    if count := timing.get("conflicting_duplicates"):
        causes.append(f"{count:,} rows that repeat a time with other values")
        mends.append("name the unit in data.columns.episode, or set data.columns.time=[] to go by the rows' order")
    if count := timing.get("rows_without_a_time"):
        causes.append(f"{count:,} rows whose time cannot be read")
        mends.append("set data.time_format")
    if count := timing.get("gaps"):
        causes.append(f"{count:,} gaps of over {options.max_gap:g} periods")
        mends.append("resample the log or raise data.max_gap")
    raise InputError(
        f"{lost:,} of {lost + kept:,} transitions are lost, past the {limit:.0%} allowed. "
        f"It has {'; '.join(causes) or 'blank flags'}. {', or '.join([*mends, 'raise data.max_dropped']).capitalize()}."
    )


class _Sorted(NamedTuple):
    rows: np.ndarray  # those with a time, by episode and then by time
    is_duplicate: np.ndarray  # whether each has the time of the one before it
    is_late: np.ndarray  # whether it comes too long after that one
    period: Any
    file_order: str


def _sort_by_time(times: np.ndarray, episode: np.ndarray | None, max_gap: float) -> _Sorted:
    rows = (np.argsort(times, kind="stable") if episode is None else np.lexsort((times, episode))).astype(np.int32)
    rows = rows[~np.isnan(times)[rows]]
    intervals = np.diff(times[rows])
    within = np.ones(len(intervals), bool) if episode is None else np.diff(episode[rows]) == 0
    is_duplicate = within & (intervals == np.zeros((), intervals.dtype))
    sample = slice(None, None, len(intervals) // 10**5 + 1)
    usual = intervals[sample][(within & ~is_duplicate)[sample]]
    period, is_late = None, np.zeros(len(intervals), bool)
    if len(usual):
        period = np.sort(usual)[(len(usual) - 1) // 2]
        is_late = within & (intervals > period * max_gap)
    falls, rises = np.count_nonzero(times[1:] < times[:-1]), np.count_nonzero(times[1:] > times[:-1])
    file_order = "oldest first"
    if falls:
        file_order = "newest first" if falls > 9 * rises else "out of order"
    return _Sorted(rows, np.append(False, is_duplicate), np.append(False, is_late), period, file_order)


def _span_text(span: Any) -> str:
    if not isinstance(span, np.timedelta64):
        return f"{span:.6g}"
    seconds = span / np.timedelta64(1, "s")
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds:.4g} s"


def _by_time(columns: Columns, options: Options, passing: Callable[[], np.ndarray] | None) -> _Timeline:
    """For a log with timestamps. `passing` gives the rows that pass `data.where`, if that needs no order."""
    assert columns.times is not None
    roles, episode, times, name = columns.roles, columns.episode, columns.times, " and ".join(columns.roles["time"])
    ordered = _sort_by_time(times, episode, options.max_gap)
    if passing and episode is None and ordered.is_duplicate.any():  # `data.where` may pick one of several units
        picked, never = passing(), np.array("NaT" if times.dtype.kind == "M" else np.nan, times.dtype)
        ordered = _sort_by_time(np.where(~picked & np.isin(times, times[picked]), never, times), None, options.max_gap)
    if ordered.period is None:
        raise InputError(f"column '{name}' has no two different times. If it is not the time, set data.columns.time.")

    duplicates, is_first = np.flatnonzero(ordered.is_duplicate), ~ordered.is_duplicate
    differ = np.zeros(len(duplicates), bool)
    for values, _ in columns.by_name.values():
        one, other = values[ordered.rows[duplicates]], values[ordered.rows[duplicates - 1]]
        differ |= ((one != other) & ~(np.isnan(one) & np.isnan(other))).any(axis=1)
    rows, is_late = ordered.rows[is_first], ordered.is_late[is_first]
    doubtful = np.zeros(len(rows), bool)
    if differ.any():  # nothing says which of them is right
        doubtful[np.cumsum(is_first)[duplicates[differ]] - 1] = True
    late = np.flatnonzero(is_late)
    timing = {
        "order": ordered.file_order,
        "period": _span_text(ordered.period),
        "gaps": len(late),
        "longest_gap": _span_text((times[rows[late]] - times[rows[late - 1]]).max()) if len(late) else None,
        "duplicates": len(duplicates),
        "conflicting_duplicates": int(differ.sum()),
        "rows_without_a_time": int(np.count_nonzero(np.isnan(times) & ~columns.blank(roles["obs"][0]))),
    }

    ends = np.zeros(len(rows), bool) if episode is None else np.append(np.diff(episode[rows]) != 0, True)
    gaps = np.roll(is_late, -1)
    if "step" in roles:
        moves = np.diff(columns.scalar("step")[rows])
        if np.mean(moves == 1) > 0.5:
            ends[:-1] |= moves < 0
            gaps[:-1] |= moves >= 2
        elif options.columns.step is None:
            del roles["step"]  # it may be a temperature, or a recipe's phase
        elif np.mean(moves < 0) < 0.25:
            ends[:-1] |= moves < 0
    if ordered.file_order == "out of order" and options.columns.time is None and episode is None:
        columns.warnings.append(
            f"The rows are not in the order of '{name}', and are sorted by it. "
            "data.columns.time=[] keeps the file's order."
        )
    cut_by = [*(f"'{column}'" for column in roles.get("episode", ())), f"gaps in '{name}'"]
    return _Timeline(rows, ends, gaps, doubtful, cut_by, timing)


def _by_row(columns: Columns, options: Options) -> _Timeline:
    """For a log with no timestamps, whose order is that of its rows, steps and episodes."""
    roles, episode = columns.roles, columns.episode
    markers.check_simulators(columns.suspects, episode, roles, options)
    step = columns.scalar("step") if "step" in roles else None
    if step is not None and options.columns.step is None and not counts_steps(roles["step"][0], step, episode, options):
        step = None
        del roles["step"]
    rows, ends, cut_by = find_order(roles, len(columns), step, episode, columns.where, options)
    if roles.keys().isdisjoint((*FLAGS, "episode", "step")):
        columns.warnings.append(
            "No column gives the time or marks an episode's end, so the rows are read as one unbroken run, oldest "
            "first. If they are not, set data.columns.time, .episode or .terminated, or data.time_limit."
        )
    if warning := summary_warning([columns.stacked("obs"), columns.stacked("action")], [], columns.where):
        columns.warnings.append(warning)
        is_step = rows < len(columns) - 1
        rows, ends = rows[is_step], ends[is_step]
    gaps = np.zeros(len(rows), bool)
    if step is not None and ((moves := np.diff(step[rows])) > 0).any():
        gaps[:-1] = moves > options.max_gap * np.median(moves[moves > 0])
    return _Timeline(rows, ends, gaps, np.zeros(len(rows), bool), cut_by)


def _add_flags(timeline: _Timeline, columns: Columns, options: Options) -> np.ndarray:
    """Adds the ends that flags mark, and gives the steps that terminate."""
    roles, rows = columns.roles, timeline.rows
    flags = dict.fromkeys(FLAGS, np.zeros(len(rows), bool))
    for role in FLAGS:
        if role not in roles:
            continue
        values, name = columns.scalar(role)[rows], roles[role][0]
        if options.rules.blank_flags_are_unset:
            values = with_blanks_unset(role, values)
        if (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            where = columns.where(rows[wrong.argmax()])
            raise InputError(f"{where}, column '{name}' is {values[wrong][0]:g}; it must be 0 or 1.")
        flags[role] = values == 1
        timeline.doubtful |= np.isnan(values) & ~columns.blank(roles["action"][0])[rows]
        timeline.cut_by.append(f"'{name}'")
    terminated = flags["terminated"] if "terminated" in roles else flags["done"] & ~flags["truncated"]
    timeline.ends |= flags["truncated"] | np.roll(flags["starts"], -1)
    if options.terminals_reset is not False:
        timeline.ends |= terminated | flags["done"]
    if options.time_limit is not None and roles.keys().isdisjoint(END_FLAGS):  # then the short episodes terminated
        last = np.flatnonzero(timeline.ends)
        terminated[last[np.diff(last, prepend=-1) < options.time_limit]] = True
    return terminated


def _add_final_states(timeline: _Timeline, columns: Columns, counted_ends: np.ndarray) -> np.ndarray:
    """Finds the rows that hold only an episode's last observation, and makes each its episode's end.

    `counted_ends` are the ends that the episode and step columns show.
    """
    final = (timeline.ends | np.roll(timeline.ends, 1)) & ~np.roll(counted_ends | timeline.gaps, 1)
    final[0] = False
    for name in columns.roles["action"]:
        final[final] = columns.blank(name)[timeline.rows[final]]
    for name in columns.roles["obs"]:
        final[final] = ~columns.blank(name)[timeline.rows[final]]
    timeline.ends = (timeline.ends & ~np.roll(final, -1)) | final
    return final
