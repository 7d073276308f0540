"""Parts a log into what is fitted, what checks a fit, and what selection never sees."""

import math
from typing import NamedTuple

import numpy as np

from evorl_ext.datasets.dataset import Dataset

MODELS, AHEAD = 5, 10  # in an ensemble; and the steps over which its error is measured
_ROWS, _CHECKED = 1 << 16, 2048
_FEWEST_EPISODES, _PIECES = 25, 60  # a log with fewer is cut into that many pieces
_LONGEST = 600  # steps of a rollout


class Starts(NamedTuple):
    rows: np.ndarray
    known: np.ndarray  # the steps from there for which the log has the rewards
    returns: np.ndarray  # their discounted sum
    block: np.ndarray  # starts that share one are not independent


class Fold(NamedTuple):
    """Rows of the dataset. Each array has one size whatever the log, so folds share their programs."""

    fitted: np.ndarray
    resampled: np.ndarray  # for each model, those of a resample of the same episodes
    checked: np.ndarray  # held out, each with `checked_steps` rows of its episode from it on
    checked_steps: np.ndarray
    starts: Starts


def horizon(dataset: Dataset, discount: float) -> int:
    """As far as the discount sees, or to the time limit if most episodes reach one."""
    steps, ended = min(round(3 / (1 - discount)), _LONGEST), dataset.episode_terminated
    limited = not dataset.about.continuing and len(ended) > 1 and ended.mean() < 0.5
    return min(steps, int(dataset.episode_lengths.max())) if limited else steps


def folds(dataset: Dataset, discount: float, starts: tuple[int, int], seed: int) -> tuple[Fold, Fold]:
    """Selection's and the verdict's. A fifth of the log is in no part of the first, and the second starts there."""
    rng, size, steps = np.random.default_rng(seed), len(dataset), horizon(dataset, discount)
    firsts = np.flatnonzero(dataset.starts)
    whole = len(firsts) >= _FEWEST_EPISODES and not dataset.about.continuing
    edges = np.append(firsts if whole else np.arange(0, size, math.ceil(size / _PIECES)), size)
    lengths, ends = np.diff(edges), np.append(firsts[1:], size)
    final, check, *rest = np.array_split(rng.permutation(len(lengths)), 5)
    fit = np.concatenate(rest)
    if not len(fit):
        fit = check = final

    def rows_of(blocks: np.ndarray, count: int) -> np.ndarray:
        """`count` rows spread evenly over those blocks, in a random order."""
        total = np.cumsum(lengths[blocks])
        at = rng.permutation((np.arange(count) + 0.5) * total[-1] // count).astype(np.int64)
        which = np.searchsorted(total, at, "right")
        return (edges[blocks[which] + 1] - (total[which] - at)).astype(np.int32)

    def steps_left(rows: np.ndarray) -> np.ndarray:
        return ends[np.searchsorted(firsts, rows, "right") - 1] - rows

    def starts_of(blocks: np.ndarray, count: int) -> Starts:
        rows = np.resize(edges[rng.permutation(blocks)], count) if whole else rows_of(blocks, count)
        ahead = np.minimum(rows[:, None] + np.arange(steps), size - 1)
        logged = np.arange(steps) < steps_left(rows)[:, None]
        stops = dataset.terminated[ahead] & logged
        counted = logged & (np.cumsum(stops, axis=1) - stops == 0)
        returns = (dataset.reward[ahead] * counted) @ discount ** np.arange(steps)
        known, block = np.where(stops.any(axis=1), steps, logged.sum(axis=1)), np.searchsorted(edges, rows, "right")
        return Starts(rows.astype(np.int32), known.astype(np.int32), returns.astype(np.float32), block.astype(np.int32))

    def fold(fit: np.ndarray, check: np.ndarray, starts: Starts) -> Fold:
        resampled = np.stack([rows_of(rng.choice(fit, len(fit)), _ROWS) for _ in range(MODELS)])
        checked = rows_of(check, _CHECKED)
        checked_steps = np.minimum(steps_left(checked), AHEAD).astype(np.int32)
        return Fold(rows_of(fit, _ROWS), resampled, checked, checked_steps, starts)

    seen = np.concatenate([fit, check])
    return fold(fit, check, starts_of(seen, starts[0])), fold(seen, final, starts_of(final, starts[1]))
