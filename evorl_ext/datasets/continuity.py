"""What a log's observations show about which rows follow each other.

A move is the mean distance between pairs of rows, in standard deviations of each entry.
"""

import enum

import numpy as np

_WIDEST = 64  # entries that are looked at
_JUMP, _STEP = 3.0, 2.0  # in usual moves: one past the first is a jump, and one below the second is none
_SMOOTH = 1 / 3  # an entry is smooth if its usual move is under this share of that between any two rows
_CLOSER = 0.8  # a move under this share of another is clearly less, given `_ENOUGH` rows
_ENOUGH = 200
_SAMPLE, _MOST_SIMULATORS = 2000, 64
_NEARBY = 16  # rows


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


def has_hidden_order(obs: np.ndarray, ends: np.ndarray) -> bool:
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
