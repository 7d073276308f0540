"""Finds a column that no role took, and that still says how the rows belong together.

Such a column counts episodes or steps, names the simulators that take turns, or flags ends. Its values raise the
suspicion, and the observations can clear it. If its name says the same as its values it is used, and otherwise the
user is asked.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.datasets.continuity import Continuity, Verdict
from evorl_ext.datasets.log import Log, links
from evorl_ext.datasets.order import is_shuffled
from evorl_ext.datasets.roles import Roles, matches, plain
from evorl_ext.datasets.rules import Options
from evorl_ext.errors import InputError

_MOST_ROWS, _MOST_CELLS = 2**17, 2**22  # that are looked at, from the start of the file
_NUMBERED = r"(.*_)?({})s?_?(id|idx|ix|index|num|number|no|nr|n|count|counter|rank|uuid)?s?"
_EPISODE = re.compile(_NUMBERED.format("ep|epi|episode|traj|trajectory|rollout|trial"))
_SIMULATOR = re.compile(_NUMBERED.format("env|environment|worker|sim|simulator|instance"))
_TIME_LIMIT = re.compile(r"(.*_)?(trunc|truncated|truncation|timed?_?out|time_?limit)s?(_flag|_reached|_hit)?")
_TERMINATION = re.compile(r"(.*_)?(term|terminal|terminated|termination)s?(_flag|_state)?")
_ROLES = {_TIME_LIMIT: "truncated", _TERMINATION: "terminated", _EPISODE: "episode", _SIMULATOR: "episode"}
_TIME_LIMIT_IN_TEXT = re.compile("trunc|time.?(out|limit|up)|max.?steps")
_MOST_REASONS = 10
_FLAG_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class UnusedColumnError(InputError):
    """`keys` are the `data.columns` that would use the column. If `is_certain`, there is no need to ask."""

    def __init__(self, name: str, looks: str, keys: Roles, is_certain: bool, mend: str | None = None) -> None:
        settings = " and ".join(f"data.columns.{role}=[{','.join(names)}]" for role, names in keys.items())
        super().__init__(
            f"column '{name}' is not used, but it {looks}. If so, {mend or f'set {settings}'}. "
            f"If it says nothing about that, set data.columns.ignore=[{name}]."
        )
        self.keys, self.is_certain = keys, is_certain


class Reading(NamedTuple):
    """How a table has been read, with an entry for each step in the order of training."""

    rows: np.ndarray  # the step's place in the file
    obs: np.ndarray
    linked: np.ndarray  # whether the next step is taken to follow this one
    terminated: np.ndarray | None  # None where no flag says why episodes end
    by_clock: bool  # timestamps vouch for the order

    @classmethod
    def of(cls, log: Log, rows: np.ndarray, terminated: np.ndarray | None, options: Options) -> "Reading":
        return cls(rows, log.obs, links(log, options), terminated, "period" in log.about.timing)


class _Suspicion(NamedTuple):
    role: str
    looks: str  # finishes "it ..."
    mend: str | None = None  # where naming the column in that role would not do


@dataclass(frozen=True)
class _Column:
    values: np.ndarray  # numbers, or a code for each different text
    texts: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        return bool(self.texts)

    @property
    def is_discrete(self) -> bool:
        return bool((self.values % 1 == 0).all())

    @property
    def is_flag(self) -> bool:
        return not self.is_text and bool(np.isin(self.values, (0, 1)).all())


def rows_to_look_at(columns: int) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // max(columns, 1))


def first_rows(columns: Mapping[str, Any]) -> dict[str, Any]:
    """As much of each of the `suspects` as is looked at."""
    return {name: cells[: rows_to_look_at(len(columns))] for name, cells in columns.items()}


def suspects(names: list[str], used: Collection[str], options: Options) -> list[str]:
    """The columns to check."""
    if not options.rules.checks_unused_columns:
        return []
    free = [name for name in names if name.strip() and name not in used and names.count(name) == 1]
    return [name for name in free if not any(matches(pattern, name) for pattern in options.columns.ignore or ())]


def check_simulators(cells: Mapping[str, Any], episode: np.ndarray | None, roles: Roles, options: Options) -> None:
    """Before the rows are ordered, as simulators that take turns repeat each other's step and episode numbers."""
    for name in cells:
        if not _SIMULATOR.fullmatch(plain(name)) or (column := _column(cells[name])) is None:
            continue
        values = column.values
        if episode is not None:
            values, episode = values[: len(episode)], episode[: len(values)]
            order = np.argsort(episode, kind="stable")
            takes_turns = ((np.diff(values[order]) != 0) & (np.diff(episode[order]) == 0)).any()
        else:
            takes_turns = np.mean(np.diff(values) != 0) > 0.4
        if column.is_discrete and takes_turns and 2 * len(np.unique(values)) <= len(values):
            _raise(name, _Suspicion("episode", "seems to name simulators that take turns"), roles, options)


def check(cells: Mapping[str, Any], reading: Reading, roles: Roles, options: Options) -> None:
    """Raises `UnusedColumnError` for the first such column. `cells` has the first rows of each of the `suspects`."""
    if not cells:
        return
    seen = reading.rows < min(map(len, cells.values()))
    if seen.sum() < 3:
        return
    linked = (reading.linked & np.append(seen[1:], False))[seen]
    terminated = None if reading.terminated is None else reading.terminated[seen]
    reading = Reading(reading.rows[seen], reading.obs[seen], linked, terminated, reading.by_clock)
    continuity = Continuity(reading.obs, linked)
    # A column whose name tells its role may make the others redundant, so it goes first.
    for name in sorted(cells, key=lambda name: _role_by_name(name) is None):
        if (column := _column(cells[name], reading.rows)) is not None:
            for suspicion in _suspicions(name, column, reading, roles, continuity, options):
                _raise(name, suspicion, roles, options)


def _raise(name: str, suspicion: _Suspicion, roles: Roles, options: Options) -> None:
    role, given = suspicion.role, getattr(options.columns, suspicion.role)
    if given == ():  # the user says that there is no such column
        return
    keys = {role: [*roles.get("episode", ()), name] if role == "episode" else [name]}
    if role == "terminated" and "done" in roles and "truncated" not in roles:
        keys["truncated"] = roles["done"]  # it still marks the other ends
    is_free = given is None or role == "episode"
    is_certain = is_free and _role_by_name(name) == role and suspicion.mend is None
    raise UnusedColumnError(name, suspicion.looks, keys, is_certain, suspicion.mend)


def _role_by_name(name: str) -> str | None:
    return next((role for pattern, role in _ROLES.items() if pattern.fullmatch(plain(name))), None)


def _column(cells: Any, rows: np.ndarray | None = None) -> _Column | None:
    """None for a constant column, and for one of lists or images."""
    import pandas as pd  # it is slow to import

    series = pd.Series(cells)
    series = series if rows is None else series.iloc[rows]
    first = series.dropna().head(1).tolist()
    if not first or not isinstance(first[0], dict | str | int | float | np.number | np.bool):
        return None
    if series.dtype.kind in "fiub":
        column = _Column(np.nan_to_num(series.to_numpy(np.float64, na_value=0), posinf=0, neginf=0))
    else:
        codes, texts = series.fillna("").astype(str).factorize()
        texts = pd.Series(texts).str.strip().str.lower().replace(_FLAG_WORDS | {"": "0"})
        numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(np.float64, na_value=np.nan)
        column = _Column(numbers[codes]) if np.isfinite(numbers).all() else _Column(codes.astype(float), tuple(texts))
    return column if np.ptp(column.values) else None


def _suspicions(
    name: str, column: _Column, reading: Reading, roles: Roles, continuity: Continuity, options: Options
) -> Iterator[_Suspicion]:
    if column.is_flag:
        yield from _as_a_flag(name, column.values == 1, reading, roles, continuity)
    if column.is_discrete and options.time_limit is None and not roles.keys() & {"terminated", "truncated"}:
        yield from _as_a_reason(column, reading)
    if column.is_discrete:
        yield from _as_an_episode(name, column, reading, continuity)
    if not column.is_text and "step" not in roles:
        yield from _as_a_step(column, reading, continuity)


def _doubts(verdict: Verdict, looks_the_part: bool, reading: Reading) -> bool:
    """Jumps in the observations are reason enough. Where they show nothing and there is no clock, so are looks."""
    return verdict == Verdict.JUMPS or (verdict == Verdict.UNKNOWN and looks_the_part and not reading.by_clock)


def _agrees_with_the_ends(cuts: np.ndarray, reading: Reading) -> bool:
    """A count of episodes or of their steps would also cut the rows wherever they are cut already."""
    ends = ~reading.linked[:-1]
    return not ends.any() or bool(cuts[:-1][ends].mean() > 0.8)


def _as_a_flag(
    name: str, flag: np.ndarray, reading: Reading, roles: Roles, continuity: Continuity
) -> Iterator[_Suspicion]:
    role, ends = _role_by_name(name), np.flatnonzero(~reading.linked)
    within = flag & reading.linked
    may_be_ends = not within.any() or _doubts(continuity.after(within), bool(flag.mean() <= 0.5), reading)
    if role in ("truncated", "terminated") and role not in roles and may_be_ends:
        yield _Suspicion(role, "seems to say why episodes end")
    if not within.any():
        lengths = np.diff(ends, prepend=-1)
        if reading.terminated is None and not flag[ends].all() and (lengths[flag[ends]] < lengths.max()).any():
            yield _Suspicion("terminated", "is set only where episodes end, and may say which ones terminated")
        return
    marks = np.flatnonzero(flag)
    if flag.mean() > 1 / 3 or np.mean(np.diff(marks, prepend=-2) == 1) > 0.2:  # a state that lasts
        return
    is_regular = len(marks) > 2 and np.ptp(np.diff(marks)) == 0
    is_only_mark = len(ends) == 1 and len(marks) > 1
    before = np.roll(flag, -1) & reading.linked
    ending, starting = continuity.after(within), continuity.after(before)
    # A jump on both sides is a spike, which an alarm may flag.
    if starting != Verdict.JUMPS and _doubts(ending, is_regular or (is_only_mark and flag[-1]), reading):
        yield _Suspicion("terminated" if "truncated" in roles else "truncated", "seems to mark where episodes end")
    if before.any() and ending != Verdict.JUMPS and _doubts(starting, is_only_mark and flag[0], reading):
        yield _Suspicion("starts", "seems to mark where episodes start")


def _as_a_reason(column: _Column, reading: Reading) -> Iterator[_Suspicion]:
    """Where `done` makes every end a termination, and a value of this column belongs to the longest episodes."""
    if reading.terminated is None:
        return
    ends = np.flatnonzero(~reading.linked)
    lengths = np.diff(ends, prepend=-1)[reading.terminated[ends]]
    values, within = column.values[ends[reading.terminated[ends]]], column.values[reading.linked]
    longest = lengths == lengths.max(initial=0)
    if longest.sum() < 2 or len(np.unique(values)) > _MOST_REASONS:
        return
    kinds, counts = np.unique(values[longest], return_counts=True)
    reason = kinds[counts.argmax()]
    says_so = column.is_text and _TIME_LIMIT_IN_TEXT.search(column.texts[int(reason)])
    is_quiet = np.unique(within, return_counts=True)[1].max(initial=0) >= 0.8 * len(within)  # until an episode ends
    others = within if longest.all() else values[~longest]
    tells_apart = is_quiet and not (others == reason).any()
    if not (says_so or tells_apart):
        return
    looks = "seems to tell time limits from terminations"
    if column.is_flag and not within.any():
        yield _Suspicion("truncated" if reason else "terminated", looks)
    else:
        yield _Suspicion("truncated", looks, f"set data.time_limit={lengths.max()}")


def _as_an_episode(name: str, column: _Column, reading: Reading, continuity: Continuity) -> Iterator[_Suspicion]:
    values = column.values
    changes = np.append(np.diff(values) != 0, False)
    crossed = changes & reading.linked
    different = len(np.unique(values))
    if not crossed.any() or 2 * different > len(values):
        return
    blocks = values[np.append(True, changes[:-1])]
    is_named = _role_by_name(name) == "episode"
    if len(blocks) == different:  # no value comes back
        counts_up = len(blocks) > 2 and np.ptp(np.diff(blocks)) == 0
        sizes = np.diff(np.flatnonzero(changes))
        repeats = int(sizes[0]) if counts_up and np.ptp(sizes) == 0 else 0
        is_a_step = "step" in plain(name) or blocks[1] - blocks[0] == repeats
        if repeats > 1 and is_a_step and not (is_named or continuity.is_smooth or reading.by_clock):
            looks = f"seems to count steps that {repeats} simulators take together"
            yield _Suspicion("episode", looks, "add a column that names them, as data.columns.episode")
        counts_up = counts_up and _agrees_with_the_ends(changes, reading)
        is_one_switch = len(blocks) == 2 and reading.by_clock
        if is_named or (not is_one_switch and _doubts(continuity.after(crossed), counts_up, reading)):
            yield _Suspicion("episode", "seems to number episodes")
        return
    is_cycle = len(blocks) >= 2 * different and np.array_equal(blocks[different:], blocks[:-different])
    comes_round = (np.diff(values) < 0)[reading.linked[:-1]].any()  # within an episode, unlike a count of its steps
    by_turns = is_cycle and comes_round and changes[:-1].all() and not continuity.is_smooth
    is_regular = is_cycle and (different > 2 or np.ptp(np.diff(np.flatnonzero(changes))) == 0)
    in_chunks = (is_named or is_regular) and comes_round and _doubts(continuity.after(crossed), is_named, reading)
    if (comes_round and continuity.is_smoother_within(values)) or ((by_turns or in_chunks) and not reading.by_clock):
        yield _Suspicion("episode", "seems to name simulators or units that take turns")


def _as_a_step(column: _Column, reading: Reading, continuity: Continuity) -> Iterator[_Suspicion]:
    values, linked = column.values, reading.linked[:-1]
    if linked.sum() < 4:
        return
    moves = np.diff(values)
    tick = np.median(moves[linked])
    ticks = np.isclose(moves, tick, rtol=0.01)
    is_counter = tick != 0 and ticks[linked].mean() > 0.7
    if is_counter and tick > 0:
        restarts, skips = linked & (moves < 0), linked & (moves >= 2 * tick)
        from_the_start = restarts.any() and (values[1:][restarts] <= values.min() + tick).all()
        looks_the_part = from_the_start and _agrees_with_the_ends(np.append(moves < 0, False), reading)
        if restarts.any() and _doubts(continuity.after(np.append(restarts, False)), looks_the_part, reading):
            yield _Suspicion("step", "seems to count steps, and starts again within an episode")
        elif skips.any() and tick == 1 and _doubts(continuity.after(np.append(skips, False)), True, reading):
            yield _Suspicion("step", "seems to count steps, and shows that some are missing")
    elif tick == -1 and (moves < 0).all() and not reading.by_clock:
        yield _Suspicion("step", "counts down through the whole table, so the rows seem to be newest first")
    elif not (reading.by_clock or is_counter or continuity.is_smooth) and is_shuffled(values):
        yield _Suspicion("step", "seems to number rows that are out of order")
