"""Tests whether observations hide part of the state, in which case a policy with no memory would stall."""

import numpy as np

_STEPS, _WIDEST = 40, 24  # of each episode; and the most observed entries that are tested
_FEWEST_ROWS = 400  # for which a few episodes are traced further
_LAGS = 2
_UNEXPLAINED, _GAIN = 0.1, 10  # the share of a change that the present misses, and how many times less history does
_ROWS_A_FEATURE = 10


def traced_steps(obs_dim: int, episodes: int) -> int:
    return max(_STEPS, _FEWEST_ROWS // episodes) if obs_dim <= _WIDEST else 1


def hides_state(trace: np.ndarray, lengths: np.ndarray, obs_dim: int) -> bool:
    """Whether the last steps predict some entry's next change far better than the present alone does.

    `trace` is (step, episode, observation and then action), of random actions. Both fits are quadratic in the present.
    """
    step, episode = np.nonzero(np.arange(_LAGS + 1, len(trace))[:, None] < lengths)
    after, now, *past = (trace[step + _LAGS + 1 - lag, episode].astype(np.float64) for lag in range(_LAGS + 2))
    if not len(now) or not np.isfinite([after, now, *past]).all():
        return False
    change, now = _standardized((after - now)[:, :obs_dim]), _standardized(now)
    present = np.column_stack([np.ones(len(now)), now])
    left, right = np.triu_indices(present.shape[1])
    if not change.size or len(now) < _ROWS_A_FEATURE * len(left):
        return False
    present = present[:, left] * present[:, right]
    history = np.column_stack([present, *map(_standardized, past)])
    alone, recalled = _unexplained(change, present), _unexplained(change, history)
    return bool(np.any((alone > _UNEXPLAINED) & (alone > _GAIN * recalled)))


def _unexplained(change: np.ndarray, features: np.ndarray) -> np.ndarray:
    return np.var(change - features @ np.linalg.lstsq(features, change)[0], axis=0)


def _standardized(columns: np.ndarray) -> np.ndarray:
    """Without those that are constant."""
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)
