"""Past readings and actions beside the present reading, for a plant with lag."""

from dataclasses import replace

import numpy as np

from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.errors import InputError

_LAGS = (0, 1, 2, 3, 4, 6, 8, 12, 16)
_ROWS, _BENDS, _WIDEST = 20_000, 128, 24
_GAIN, _NEAR = 2.0, 1.15  # how many times less error the past must leave, and how near the least error is enough
_EXPLAINED = 0.02  # the share of a change's variance that is too little to be worth explaining


def with_history(dataset: Dataset, steps: int) -> Dataset:
    """An observation becomes the reading, then the reading and the action a step ago, and so on.

    Before an episode's start, its first reading and the mean action stand in, as they do in the policy.
    """
    if dataset.obs_spec.needs_encoding:
        raise InputError("data.history stacks numbers, and these observations hold images or categories. Unset it.")
    width, each = dataset.obs_dim, dataset.obs_dim + dataset.action.shape[1]
    Budget().claim(f"data.history={steps}", 8 * len(dataset) * (width + steps * each))
    rows, age = np.arange(len(dataset)), dataset.ages
    rest = dataset.action.mean(axis=0, dtype=np.float64).astype(np.float32)
    obs = np.empty((len(dataset), width + steps * each), np.float32)
    obs[:, :width] = dataset.obs
    for lag in range(1, steps + 1):
        then, place = rows - np.minimum(age, lag), obs[:, width + (lag - 1) * each :]
        place[:, :width] = dataset.obs[then]
        place[:, width:each] = np.where((age >= lag)[:, None], dataset.action[then], rest)
    next_obs = np.concatenate([dataset.next_obs, dataset.obs, dataset.action, obs[:, width:-each]], axis=1)
    about = replace(dataset.about, history=steps, first_action=tuple(rest.tolist()), obs_spec=None)
    return replace(dataset, obs=obs, next_obs=next_obs, about=about)


def readings(dataset: Dataset) -> Dataset:
    """The reverse of `with_history`."""
    if not (steps := dataset.about.history):
        return dataset
    width = (dataset.obs_dim - steps * dataset.action.shape[1]) // (steps + 1)
    about = replace(dataset.about, history=0, first_action=())
    return replace(dataset, obs=dataset.obs[:, :width], next_obs=dataset.next_obs[:, :width], about=about)


def lag_of(dataset: Dataset) -> int:
    """How many past steps it takes to predict the next reading; 0 where the present one will do.

    Every fit is non-linear in the present, or the past would help by standing in for a curve.
    """
    rows = np.flatnonzero((dataset.ages >= _LAGS[-1]) & ~dataset.terminated)
    rows = rows[:: len(rows) // _ROWS + 1]
    width = dataset.obs_dim + dataset.action.shape[1]
    if width > _WIDEST or len(rows) < 4 * (_BENDS + _LAGS[-1] * width):
        return 0

    def standard(values: np.ndarray) -> np.ndarray:
        return (values - values.mean(axis=0)) / np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)

    change = standard(dataset.next_obs[rows].astype(np.float64) - dataset.obs[rows])
    now, *past = (
        standard(np.column_stack([dataset.obs[rows - lag], dataset.action[rows - lag]]).astype(np.float64))
        for lag in range(_LAGS[-1] + 1)
    )
    rng = np.random.default_rng(0)
    bends = np.tanh(now @ rng.normal(size=(width, _BENDS)) / width**0.5 + rng.normal(size=_BENDS))
    features = np.column_stack([np.ones(len(rows)), now, bends, *past])
    fit, check = np.arange(len(rows)) % 4 > 0, np.arange(len(rows)) % 4 == 0
    gram, moment = features[fit].T @ features[fit] + 1e-4 * np.eye(features.shape[1]), features[fit].T @ change[fit]

    def error(lag: int) -> np.ndarray:
        used = 1 + _BENDS + (lag + 1) * width
        weights = np.linalg.solve(gram[:used, :used], moment[:used])
        return np.mean((features[check, :used] @ weights - change[check]) ** 2, axis=0)

    errors = np.array([error(lag) for lag in _LAGS])
    least = errors.min(axis=0)
    helped = errors[0] > np.maximum(_GAIN * least, _EXPLAINED)
    return next(lag for lag, left in zip(_LAGS, errors, strict=True) if np.all((left <= _NEAR * least + 1e-3)[helped]))
