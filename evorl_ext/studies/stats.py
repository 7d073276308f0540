"""Statistics for a few seeds on several tasks (Agarwal et al. 2021, arXiv 2108.13264), by SciPy.

Scores are (task, seed). A bootstrap is stratified: it draws seeds with replacement within each task.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from evorl_ext.runs.stats import iqm

_RESAMPLES, _FOR_BANDS = 10_000, 1000


class Estimate(NamedTuple):
    """With its 95% percentile interval, which is NaN for a single seed. A band has arrays."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _estimate(strata: Sequence[np.ndarray], statistic: Callable[..., np.ndarray], resamples: int) -> Estimate:
    """`statistic` takes the strata, whose last axis is the seeds."""
    value = np.asarray(statistic(*strata))
    if min(stratum.shape[-1] for stratum in strata) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    found = scipy.stats.bootstrap(
        strata,
        lambda *drawn, axis: statistic(*drawn),
        n_resamples=resamples,
        batch=_FOR_BANDS,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(value, *found.confidence_interval)


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """The mean of the middle half of all runs. With an axis between the tasks and the seeds, it is a band."""

    def statistic(*tasks: np.ndarray) -> np.ndarray:
        return iqm(np.concatenate(tasks, axis=-1))

    return _estimate(list(scores), statistic, _RESAMPLES if scores.ndim == 2 else _FOR_BANDS)


def mean_over_tasks(by_task: Sequence[np.ndarray]) -> Estimate:
    """Of each task's mean. The tasks may differ in their number of seeds."""
    return _estimate(by_task, lambda *tasks: np.mean([task.mean(axis=-1) for task in tasks], axis=0), _RESAMPLES)


def performance_profile(scores: np.ndarray, thresholds: np.ndarray) -> Estimate:
    """The share of all runs that score above each threshold."""
    is_above = (scores[:, None, :] > thresholds[:, None]).astype(float)
    return _estimate(list(is_above), lambda *tasks: np.concatenate(tasks, axis=-1).mean(axis=-1), _FOR_BANDS)


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """That one of our runs beats one of theirs on a task that is drawn at random. A tie counts half."""

    def statistic(*both: np.ndarray) -> np.ndarray:
        pairs = zip(both[: len(ours)], both[len(ours) :], strict=True)
        signs = [np.sign(one[..., :, None] - other[..., None, :]).mean(axis=(-2, -1)) for one, other in pairs]
        return (np.mean(signs, axis=0) + 1) / 2

    return _estimate([*ours, *theirs], statistic, _RESAMPLES)
