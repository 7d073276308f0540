"""Puts a timed log's rows in the order of time, and finds where that is broken."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.datasets.formats.chunks import Column
from evorl_ext.datasets.formats.order import counts_steps, find_order
from evorl_ext.datasets.formats.roles import Roles
from evorl_ext.datasets.formats.table import sums_up, with_blanks_unset
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

FLAGS = ("terminated", "done", "truncated", "starts")


@dataclass
class Table:
    """In the file's order. `to_log` empties it as it goes, to save memory."""

    columns: dict[str, Column]
    times: np.ndarray | None
    episode: np.ndarray | None  # -1 where it is blank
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
class Steps:
    """A table's rows in the order of time."""

    rows: np.ndarray
    ends: np.ndarray  # the table marks an episode's end here
    cuts: np.ndarray  # the next row is not this one's next step
    doubtful: np.ndarray
    cut_by: list[str]
    facts: dict[str, Any]
    warnings: list[str]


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


def by_time(table: Table, options: ReadOptions, kept: Callable[[], np.ndarray] | None) -> Steps:
    """`kept` says which rows pass `data.where`."""
    assert table.times is not None
    episode, name, times = table.episode, " and ".join(table.roles["time"]), table.times
    line = timeline(times, episode, options.max_gap)
    if kept and episode is None and line.twins.any():  # it may pick one of several units
        ours, never = kept(), np.array("NaT" if times.dtype.kind == "M" else np.nan, times.dtype)
        line = timeline(np.where(~ours & np.isin(times, times[ours]), never, times), None, options.max_gap)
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
        "period": span_text(line.period),
        "gaps": len(after),
        "longest_gap": span_text((times[rows[after]] - times[rows[after - 1]]).max()) if len(after) else None,
        "duplicates": len(later),
        "conflicting_duplicates": int(differ.sum()),
        "rows_without_a_time": int(np.count_nonzero(np.isnan(times) & ~table.blank(table.roles["obs"][0]))),
    }
    ends = np.zeros(len(rows), bool) if episode is None else np.append(np.diff(episode[rows]) != 0, True)
    cut_by = [f"'{own}'" for own in table.roles.get("episode", ())] + [f"gaps in '{name}'"]
    cuts, warnings = np.roll(gaps, -1), []
    if "step" in table.roles:
        moves = np.diff(table.scalar("step")[rows])
        counts = np.mean(moves == 1) > 0.5
        if options.columns.step is None and not counts:
            del table.roles["step"]  # it may be a temperature, or a recipe's phase
        else:
            ends[:-1] |= (moves < 0) & (np.mean(moves < 0) < 0.25 or counts)
            cuts[:-1] |= (moves >= 2) & counts
    if line.order == "out of order" and options.columns.time is None and episode is None:
        warnings.append(
            f"The rows are not in the order of '{name}', and are sorted by it. "
            "data.columns.time=[] keeps the file's order."
        )
    return Steps(rows, ends, cuts, doubtful, cut_by, facts, warnings)


def by_row(table: Table, options: ReadOptions) -> Steps:
    roles, episode, warnings = table.roles, table.episode, []
    step = table.scalar("step") if "step" in roles else None
    if step is not None and options.columns.step is None and not counts_steps(roles["step"][0], step, episode, options):
        step = None
        del roles["step"]
    rows, ends, cut_by = find_order(roles, len(table), step, episode, table.where, options)
    if not any(role in roles for role in (*FLAGS, "episode", "step")):
        warnings.append(
            "No column gives the time or marks an episode's end, so the rows are read as one unbroken run, oldest "
            "first. If they are not, set data.columns.time, .episode or .terminated, or data.time_limit."
        )
    values = {role: np.hstack([table.columns[name].values for name in roles[role]]) for role in ("obs", "action")}
    if what := sums_up(values):
        warnings.append(f"The last row, {table.where(len(table) - 1)}, holds the {what}, and is left out.")
        rows, ends = rows[rows < len(table) - 1], ends[rows < len(table) - 1]
    cuts = np.zeros(len(rows), bool)
    if step is not None and ((moves := np.diff(step[rows])) > 0).any():
        cuts[:-1] = moves > options.max_gap * np.median(moves[moves > 0])
    return Steps(rows, ends, cuts, np.zeros(len(rows), bool), cut_by, {}, warnings)


def flag_ends(table: Table, steps: Steps, options: ReadOptions) -> np.ndarray:
    """Adds the flags to `steps`, and gives the rows that terminate."""
    flags = dict.fromkeys(FLAGS, np.zeros(len(steps.rows), bool))
    for role in (own for own in FLAGS if own in table.roles):
        values, name = table.scalar(role)[steps.rows], table.roles[role][0]
        values = with_blanks_unset(role, values) if options.VERSION > 2 else values
        if (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            where = table.where(steps.rows[wrong.argmax()])
            raise InputError(f"{where}, column '{name}' is {values[wrong][0]:g}; it must be 0 or 1.")
        flags[role] = values == 1
        steps.doubtful |= np.isnan(values) & ~table.blank(table.roles["action"][0])[steps.rows]
        steps.cut_by.append(f"'{name}'")
    terminated = flags["terminated"] if "terminated" in table.roles else flags["done"] & ~flags["truncated"]
    steps.ends |= flags["truncated"] | np.roll(flags["starts"], -1)
    steps.ends |= (terminated | flags["done"]) & (options.terminals_reset is not False)
    if options.time_limit is None or not table.roles.keys().isdisjoint(FLAGS[:3]):
        return terminated.copy()
    last, short = np.flatnonzero(steps.ends), np.zeros(len(steps.rows), bool)
    short[last[np.diff(last, prepend=-1) < options.time_limit]] = True
    return short


def final_states(table: Table, steps: Steps, of_episodes: np.ndarray) -> np.ndarray:
    """The rows that hold only an episode's last observation. Each becomes its episode's end.

    `of_episodes` are the ends that the episode and step columns show.
    """
    final = (steps.ends | np.roll(steps.ends, 1)) & ~np.roll(of_episodes | steps.cuts, 1)
    final[0] = False
    for role, blank in (("action", True), ("obs", False)):
        for name in table.roles[role]:
            final[final] = table.blank(name)[steps.rows[final]] == blank
    steps.ends = (steps.ends & ~np.roll(final, -1)) | final
    return final
