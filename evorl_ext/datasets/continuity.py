"""Which rows of a flat log follow each other, and where its episodes end, by its flags and its observations.

A move is the mean distance between pairs of rows, in standard deviations of each entry.
"""

import enum
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evorl_ext.datasets.log import Log, jumps, links
from evorl_ext.datasets.rules import Options
from evorl_ext.errors import InputError

_WIDEST = 64  # entries that are looked at
_JUMP, _STEP = 3.0, 2.0  # in usual moves: one past the first is a jump, and one below the second is none
_SMOOTH = 1 / 3  # an entry is smooth if its usual move is under this share of that between any two rows
_CLOSER = 0.8  # a move under this share of another is clearly less, given `_ENOUGH` rows
_ENOUGH = 200
_SAMPLE, _MOST_SIMULATORS = 2000, 64
_NEARBY, _LOOKED_AT = 16, 2**17  # rows


class Verdict(enum.Enum):
    JUMPS = enum.auto()
    GOES_ON = enum.auto()
    UNKNOWN = enum.auto()  # the observations are too rough to tell


class Continuity:
    def __init__(self, obs: np.ndarray, linked: np.ndarray) -> None:
        """`linked` says of each row whether the next is taken to follow it."""
        self._obs, self._linked = _standardized(obs), linked[:-1]
        moves = np.abs(np.diff(self._obs, axis=0))
        # A set point is flat between its own steps, so it counts only if nothing else moves.
        moving = np.mean(moves > 0, axis=0) > 0.5
        if moving.any():
            self._obs, moves = self._obs[:, moving], moves[:, moving]
        self._moves, self._between_any = moves, _move_between_any(self._obs)

    @property
    def is_smooth(self) -> bool:
        """Whether some entry shows that each row follows the last."""
        return bool(self._linked.any() and self._smooth_entries(self._linked).any())

    def after(self, rows: np.ndarray) -> Verdict:
        """What the observations do between the rows that are marked and the next ones."""
        marked, others = rows[:-1], self._linked & ~rows[:-1]
        if not (marked.any() and others.any()):
            return Verdict.UNKNOWN
        smooth = self._smooth_entries(others)
        moves = self._moves[:, smooth] if smooth.any() else self._moves
        there, usual = moves[marked].sum(axis=1).mean(), moves[others].sum(axis=1).mean()
        if there > _JUMP * usual and (smooth.any() or marked.sum() > 2):
            return Verdict.JUMPS
        return Verdict.GOES_ON if smooth.any() and there < _STEP * usual else Verdict.UNKNOWN

    def is_smoother_within(self, groups: np.ndarray) -> bool:
        """Whether a row is clearly more like the next of its own group than like the next in the table."""
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        crossing = self._linked & (np.diff(group) != 0)
        if crossing.sum() < 20 or np.median(sizes) < 5:
            return False
        order = np.argsort(group, kind="stable")
        resumed = (np.diff(group[order]) == 0) & (np.diff(order) > 1)
        readings = self._obs[:, ~_repeats_exactly(self._obs[:_SAMPLE])]
        if not (resumed.any() and readings.size):
            return False

        def is_closer(obs: np.ndarray) -> bool:
            within = np.abs(np.diff(obs[order], axis=0))[resumed].sum(axis=1).mean()
            across = np.abs(np.diff(obs, axis=0))[crossing].sum(axis=1).mean()
            return bool(within < (_CLOSER if crossing.sum() >= _ENOUGH else 0.5) * across)

        # Also without each group's mean, or a column that merely follows the observation would pass.
        sums = np.zeros((len(sizes), readings.shape[1]))
        np.add.at(sums, group, readings)
        return is_closer(readings) and is_closer(readings - (sums / sizes[:, None])[group])

    def _smooth_entries(self, pairs: np.ndarray) -> np.ndarray:
        return self._moves[pairs].mean(axis=0) < _SMOOTH * self._between_any


def interleaving(obs: np.ndarray, ends: np.ndarray) -> int | None:
    """How many simulators seem to take turns, as when a row is far more like the one that many before."""
    rows = _standardized(obs[:_SAMPLE])
    rows = rows[:, ~_repeats_exactly(rows)]
    if not rows.size:
        return None
    episode, between_any = np.cumsum(np.append(False, ends[: len(rows) - 1])), _move_between_any(rows).mean()
    moves: list[float] = []  # at each lag from 1
    for lag in range(1, min(len(rows) // 10, _MOST_SIMULATORS) + 1):
        pairs = episode[lag:] == episode[:-lag]
        if pairs.sum() < 30 or pairs.sum() * rows.shape[1] < 50:  # or chance could do as much
            break
        shorter, moves = moves, [*moves, np.abs(rows[lag:] - rows[:-lag])[pairs].mean()]
        if lag == 1 or (lag > 4 and shorter[0] < 0.6 * max(shorter)):  # a smooth swing, which comes round again
            continue
        unrelated = pairs.sum() >= _ENOUGH and np.allclose(shorter, between_any, rtol=0.15)
        if moves[-1] < (_CLOSER if unrelated else 0.5) * min(shorter):
            return lag
    return None


def _repeats_exactly(rows: np.ndarray) -> np.ndarray:
    """The entries that are a clock or a programme, and no reading."""
    lags = range(1, min(len(rows) // 2, _MOST_SIMULATORS) + 1)
    return np.any([np.zeros(rows.shape[1], bool), *((rows[lag:] == rows[:-lag]).all(axis=0) for lag in lags)], axis=0)


def _has_hidden_order(obs: np.ndarray, ends: np.ndarray) -> bool:
    """Whether simulators seem to take turns irregularly: rows have a close match nearby, and it is not the next row."""
    rows = _standardized(obs[:_SAMPLE])
    if len(rows) < 3 * _NEARBY or Continuity(rows, ~ends[: len(rows)]).is_smooth:
        return False
    rows = rows[:, [2 * len(np.unique(entry)) > len(rows) for entry in rows.T]]  # others match by chance

    def to_nearest(rows: np.ndarray) -> tuple[float, float]:
        """The usual move to the nearest of the following rows, and how often that is the very next."""
        moves = np.array([np.abs(np.roll(rows, -lag, axis=0) - rows).sum(axis=1) for lag in range(1, _NEARBY + 1)])
        return float(np.median(moves.min(axis=0))), float(np.mean(moves.argmin(axis=0) == 0))

    (nearest, is_next), (by_chance, _) = to_nearest(rows), to_nearest(np.random.default_rng(0).permutation(rows))
    to_next = np.median(np.abs(np.diff(rows, axis=0)).sum(axis=1))
    is_rough = to_next > 0.6 * _move_between_any(rows).sum()
    return bool(rows.shape[1] > 1 and is_rough and is_next < 0.25 and nearest < 0.6 * by_chance)


def _standardized(obs: np.ndarray) -> np.ndarray:
    entries = obs[:, :: obs.shape[1] // _WIDEST + 1].astype(np.float64)
    scale = entries.std(axis=0)
    return entries / np.where(scale > 0, scale, 1)


def _move_between_any(obs: np.ndarray) -> np.ndarray:
    """Each entry's mean distance over all pairs of rows."""
    count = len(obs)
    weights = 2 * np.arange(count) - count + 1
    return 2 * (weights @ np.sort(obs - obs[0], axis=0)) / max(count * (count - 1), 1)


class Ends(NamedTuple):
    ends: np.ndarray
    terminated: np.ndarray | None  # None where no flag says why episodes end
    warnings: tuple[str, ...] = ()


def find_ends(
    obs: np.ndarray, flags: dict[str, np.ndarray], marked: np.ndarray, marks_all: bool, options: Options
) -> Ends:
    """`flags` may have `terminated`, `done` and `truncated`.

    `marked` is the ends that the format itself shows, and `marks_all` is whether it should show every one.
    """
    none = np.zeros(len(obs), bool)
    terminal, done, truncated = (flags.get(name, none) for name in ("terminated", "done", "truncated"))
    marked = marked | truncated
    terminated = None
    if flags:
        terminated = terminal if "terminated" in flags else done & ~truncated
    inner = (terminal | done) & ~marked
    inner[-1] = False
    every = marked | terminal | done
    if options.terminals_reset or not inner.any():
        return Ends(every, terminated)
    if options.terminals_reset is not None:
        return Ends(marked, terminated)
    if not (passed := _without_a_reset(obs, inner, every, marked, marks_all)).any():
        return Ends(every, terminated)
    warning = (
        f"{passed.sum():,} terminal rows seem to have no reset after them, as when a flag marks every step at a goal. "
        "They stop the bootstrap, and end no episode. If each does end one, set data.terminals_reset=true."
    )
    return Ends(every & ~passed, terminated, (warning,))


def _without_a_reset(
    obs: np.ndarray, inner: np.ndarray, every: np.ndarray, marked: np.ndarray, marks_all: bool
) -> np.ndarray:
    """Those of the `inner` terminal rows after which the same episode goes on."""
    passed = np.zeros(len(obs), bool)
    if not marked[:-1].any():  # then nothing else would end an episode
        return passed
    scale = obs[:: len(obs) // _SAMPLE + 1].std(axis=0, dtype=np.float64)

    def move(rows: np.ndarray) -> float:
        at = np.flatnonzero(rows[:-1])
        at = at[:: len(at) // _SAMPLE + 1]
        moves = np.abs(obs[at + 1].astype(np.float64) - obs[at]) / np.where(scale > 0, scale, 1)
        return float(moves.mean()) if len(at) else np.nan

    usual, repeats = move(~every), inner & np.roll(every, -1)
    exits = inner & ~repeats
    # A flag that stays on is far likelier after a flag than after none. An episode of one step is not.
    after_flag, after_none = repeats.sum() / inner.sum(), (every[1:] & ~every[:-1]).sum() / max((~every).sum(), 1)
    stays_on = repeats.sum() > 1 and after_flag > max(1 / 3, 2 * after_none) and move(repeats) <= _JUMP * usual
    if marks_all:
        return passed if move(inner) > _JUMP * usual and not stays_on else inner
    on_a_clock = np.ptp(np.diff(np.flatnonzero(marked), prepend=-1)) <= 1
    smooth = move(marked) > _JUMP * usual and move(exits) < _STEP * usual
    if smooth or (stays_on and on_a_clock and not move(exits) > _JUMP * usual):
        return inner
    return repeats if stays_on else passed


def cut_at_jumps(ends: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> bool:
    """Mark the time limits that a log left unflagged. If most rows jump, it is shuffled instead."""
    unflagged = jumps(obs, next_obs) & ~ends
    if not 0 < unflagged.mean() < 0.4:
        return False
    ends |= unflagged
    return True


def without_reset_rows(log: Log) -> Log:
    """Leaves out the rows that a vector environment spent on a reset.

    By default, Gymnasium's resets in the step after an episode's end. A log of it then has a row whose observation is
    the final one, whose action is ignored and whose reward is 0. It gives the step before it its next observation.
    """
    flagged = log.ends if log.terminated is None else log.ends | log.terminated
    after_an_end = np.append(False, flagged[:-1])
    resets = after_an_end & (log.reward == 0) & ~np.append(False, (flagged & after_an_end)[:-1])
    if resets.sum() < 3 or resets.sum() < 0.6 * after_an_end.sum():
        return log
    last_steps, first = np.roll(resets, -1), slice(_LOOKED_AT)
    continuity = Continuity(log.obs[first], ~(flagged | resets)[first])
    if continuity.after(resets[first]) != Verdict.JUMPS or continuity.after(last_steps[first]) == Verdict.JUMPS:
        return log

    ends, next_obs, known = log.ends | last_steps, log.next_obs, log.next_known
    if next_obs is None:
        next_obs, known = np.roll(log.obs, -1, axis=0), ~ends | last_steps
        known[-1] = False
    note = f"{resets.sum():,} rows were spent on resets, as in Gymnasium's vector environments, and are no steps."
    warnings = (*(text for text in log.about.warnings if "data.terminals_reset" not in text), note)
    steps = ~resets
    return replace(
        log,
        obs=log.obs[steps],
        action=log.action[steps],
        reward=log.reward[steps],
        ends=ends[steps],
        terminated=None if log.terminated is None else log.terminated[steps],
        about=replace(log.about, warnings=warnings),
        next_obs=next_obs[steps],
        info=None if log.info is None else log.info[steps],
        next_known=None if known is None else known[steps],
    )


def check_order(log: Log, options: Options) -> None:
    """Next observations or timestamps vouch for the order. Otherwise the observations must not belie it."""
    if options.in_order or log.next_obs is not None or "period" in log.about.timing:
        return
    ends = ~links(log, options)
    if count := interleaving(log.obs, ends):
        sign = f"each row is far more like the one {count} before it than like the last, as when {count}"
    elif _has_hidden_order(log.obs, ends):
        sign = "each row is far more like some row near it than like the next, as when several"
    else:
        return
    raise InputError(
        f"{sign} environments take turns. If they do, name their column in data.columns.episode, or store their rows "
        "one after another. If the rows do follow each other, set data.in_order=true."
    )
