"""Gets an offline run its data, and checks that the data fits the environment."""

from typing import Any

import jax
import numpy as np

from evorl_ext.data.dataset import Dataset
from evorl_ext.data.load import load_dataset
from evorl_ext.data.table import Table
from evorl_ext.envs.base import Box, Env
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.runs.config.run import PBTRunConfig
from evorl_ext.runs.config.sections import DataConfig
from evorl_ext.runs.reporter import Reporter
from evorl_ext.workflows.collect import collect_random
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.trainer import Task

_ROUNDING = 1e-3  # how far past a bound an action may be, as a share of its range


def offline_task(config: PBTRunConfig, env: Env | None, reporter: Reporter) -> Task:
    data = config.data
    if data.path is None:
        assert env is not None
        assert data.collect_episodes is not None
        reporter.note(
            f"No data.path was given: collecting a dataset of {data.collect_episodes} random episodes in {config.env}."
        )
        dataset = collect_random(env, Stream.COLLECT.key(jax.random.key(config.seed)), data.collect_episodes)
    else:
        dataset = load_dataset(data.path)

    try:
        if dataset.discrete:
            raise InputError(f"its actions are discrete, and {config.agent.name} needs continuous ones.")
        box = _given_bounds(dataset, data, reporter) if env is None else _env_bounds(dataset, env, str(config.env))
        _check_actions(dataset, box, config.env or "data.action_low and data.action_high", reporter)
    except InputError as error:
        raise InputError(f"Dataset {data.path}: {error}") from None

    returns = dataset.episode_returns
    episodes = f"{len(returns):,} episodes, mean return {returns.mean():.1f}" if len(returns) else "no whole episode"
    reporter.note(f"Data: {len(dataset):,} transitions ({dataset.format}), {episodes}.")
    for warning in dataset.warnings:
        reporter.note(f"Warning: {warning}")

    mean, std = np.zeros(dataset.obs.shape[1]), np.ones(dataset.obs.shape[1])
    if data.normalize_obs:
        mean, std = (
            dataset.obs.mean(axis=0, dtype=np.float64),
            dataset.obs.std(axis=0, dtype=np.float64) + 1e-3,
        )
    scaling = Scaling(mean.astype(np.float32), std.astype(np.float32), box.low, box.high)
    return Task(scaling, Table.of(dataset, scaling, data.reward_scale, data.reward_shift))


def _env_bounds(dataset: Dataset, env: Env, name: str) -> Box:
    assert isinstance(env.actions, Box)
    for what, found, wanted in (
        ("observations", dataset.obs.shape[1], env.obs_dim),
        ("actions", dataset.action.shape[1], env.actions.size),
    ):
        if found != wanted:
            raise InputError(f"its {what} have size {found}, but those of {name} have size {wanted}. Check env.")
    return env.actions


def _given_bounds(dataset: Dataset, data: DataConfig, reporter: Reporter) -> Box:
    size = dataset.action.shape[1]

    def bound(key: str, given: Any, observed: np.ndarray) -> np.ndarray:
        if given is None:
            reporter.note(f"{key} is unset: using the dataset's range, {observed}.")
            return observed
        if np.ndim(given) and len(given) != size:
            raise InputError(f"its actions have size {size}, but {key} lists {len(given)} values.")
        return np.full(size, given, np.float32)

    low = bound("data.action_low", data.action_low, dataset.action.min(axis=0))
    high = bound("data.action_high", data.action_high, dataset.action.max(axis=0))
    if (flat := np.flatnonzero(low >= high)).size:
        raise InputError(f"action entry {flat[0]} has no range. Set data.action_low below data.action_high.")
    return Box(low, high)


def _check_actions(dataset: Dataset, box: Box, source: str, reporter: Reporter) -> None:
    slack = _ROUNDING * (box.high - box.low)
    least, most = dataset.action.min(axis=0), dataset.action.max(axis=0)
    if (past := np.flatnonzero((least < box.low - slack) | (most > box.high + slack))).size:
        i = past[0]
        raise InputError(
            f"action entry {i} spans [{least[i]:g}, {most[i]:g}], past the bounds [{box.low[i]:g}, "
            f"{box.high[i]:g}] of {source}. Store actions in those units, or check env."
        )
    if least.min() >= -1 and most.max() <= 1 and np.all(box.high - box.low >= 3):
        reporter.note(
            f"Warning: every action is within [-1, 1], though the bounds of {source} are wider. "
            "Actions are read in the environment's units; if these were rescaled, undo that."
        )
