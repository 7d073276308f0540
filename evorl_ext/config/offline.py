"""A run whose agent learns from a dataset: its checks, its data and its trainer."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import numpy as np
from pydantic import model_validator

from evorl_ext.agents import Agent
from evorl_ext.buffers.offline import OfflineBuffer, past_bounds
from evorl_ext.config.matching import actions_within, check_masks, matched
from evorl_ext.config.run import Made, PBTRunConfig
from evorl_ext.config.sections import DataConfig, OnlineConfig
from evorl_ext.config.start import Start
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.describe import timing_text, warnings_for
from evorl_ext.datasets.history import readings, with_history
from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Past
from evorl_ext.reporter import Reporter
from evorl_ext.spaces import Actions, Box, Spaces, bounds
from evorl_ext.workflows.collect import check_room, collect
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.offline import OfflineTrainer
from evorl_ext.workflows.ope.fqe import FQEInputs
from evorl_ext.workflows.trainer import Task, Typed

_TO_ACT = "or set online.fine_tune=true"


class OfflineRunConfig(PBTRunConfig):
    UNUSED_SECTION: ClassVar[str | None] = "online"

    @property
    def gathers(self) -> bool:
        return False

    def task(self, dataset: Dataset | None, env: Any, start: Start | None, reporter: Reporter) -> Made:
        return data_task(self, dataset, env, start, reporter)

    def trainer(self, agent: Agent, typed: Typed, env: Any) -> OfflineTrainer:
        return OfflineTrainer(agent, self.pbt.updates_per_round, self.agent.batch_size, typed)

    @model_validator(mode="after")
    def _has_a_dataset(self) -> Self:
        name, data = self.agent.name, self.data
        if self.online != OnlineConfig():
            raise ValueError(
                f"online: {name} learns from a dataset, so this section has no effect. Remove it, {_TO_ACT}"
            )
        if self.budget.env_steps is not None:
            raise ValueError(
                f"budget.env_steps: {name} learns from a dataset, and takes no steps. Use budget.updates, {_TO_ACT}"
            )
        if data.path is None and (data.collect_episodes is None or self.env in (None, "auto")):
            raise ValueError(f"data.path is not set, and {name} learns from a dataset. Add data.path=FILE")
        return self


def data_task(
    config: PBTRunConfig, dataset: Dataset | None, env: Env | HostEnv | None, start: Start | None, reporter: Reporter
) -> Made:
    """With no `dataset`, one is collected."""
    data = config.data
    try:
        dataset = _collected(config, env, reporter) if dataset is None else visible(dataset, config)
        fingerprint = dataset.fingerprint()
        if (steps := dataset.about.history) and config.gathers:
            raise InputError(f"data.history is {steps}, and an agent that acts in a simulator takes none. Set it to 0.")
        if env is not None:
            dataset = matched(readings(dataset), env, str(config.env))
            dataset = with_history(dataset, steps) if steps else dataset
        spaces = Spaces(dataset.obs_spec, _actions(config, dataset, env, reporter))
        agent = config.built_agent(spaces)
        check_masks(dataset, spaces.actions, getattr(agent, "softmaxes", None))
        reward_scale = _reward_scale(dataset, data, reporter)
    except InputError as error:
        raise InputError(f"Dataset {data.path or '(collected)'}: {error}") from None

    about = dataset.about
    returns = dataset.episode_returns[: 0 if about.continuing and not data.time_limit else None]
    episodes = f"{len(returns):,} episodes, mean return {returns.mean():.1f}" if len(returns) else "no whole episode"
    if about.continuing:
        returns = returns[dataset.episode_lengths[: len(returns)] == data.time_limit]
        episodes = f"a continuing task, with a mean reward of {dataset.reward.mean(dtype=np.float64):.3g}"
    reporter.note(f"Data: {len(dataset):,} transitions ({dataset.about.format}), {episodes}.")
    if dataset.about.columns:
        reporter.note("Columns: " + "; ".join(f"{k}: {', '.join(v)}" for k, v in dataset.about.columns.items() if v))
    for heading, text in timing_text(about.timing).items():
        reporter.note(f"{heading}: {text}.")
    if dataset.about.left_out:
        reporter.note(f"Left out: {', '.join(dataset.about.left_out[:30])}.")
    scaling = Scaling.of(spaces)
    for warning in warnings_for(dataset, None if _is_guarded(config) else scaling[2:]):
        reporter.note(f"Warning: {warning}")

    scaling = scaling.standardizing(dataset.obs, data.obs_epsilon, agent.measured) if data.normalize_obs else scaling
    scaling = start.scaling(agent, spaces, scaling, reporter) if start else scaling
    table = OfflineBuffer.of(dataset, scaling, reward_scale, data.reward_shift, clip_actions=True, pixels=agent.pixels)
    task = Task.of(
        spaces,
        scaling,
        table=table,
        rewards=np.array([reward_scale, data.reward_shift], "f") if config.gathers else None,
    )
    task = replace(task, history=Past(about.history, about.first_action) if about.history else None)
    task = task if dataset.obs_spec.names else replace(task, labels=about.labels)
    if config.fitness.method == "fqe":
        fqe, size = config.fitness.fqe, np.abs(dataset.reward).mean(dtype=np.float64) or 1.0
        numbers = np.array([fqe.discount, fqe.tau, fqe.learning_rate, size, reward_scale, data.reward_shift], "f")
        first_obs: Any = dataset.first_obs
        task = replace(task, fitness=FQEInputs(scaling.to_agent(first_obs), *numbers))
    return Made(task, agent, fingerprint, returns, dataset)


def _is_guarded(config: PBTRunConfig) -> bool:
    return config.env is None and config.fitness.method == "fqe" and config.fitness.guards


def _actions(config: PBTRunConfig, dataset: Dataset, env: Env | HostEnv | None, reporter: Reporter) -> Actions:
    if not dataset.about.discrete:
        box = _given_bounds(dataset, config.data, reporter) if env is None else Box(*bounds(env.actions))
        _check_actions(dataset, box, config, reporter)
        if _is_guarded(config) and not config.data.full_range:
            box = _within_the_log(dataset, box, reporter)
        return box if env is None else env.actions
    if env is not None:
        return env.actions
    amounts = "If they are amounts rather than choices, set data.discrete=false."
    if (config.data.action_low, config.data.action_high) != (None, None):
        raise InputError(f"its actions are discrete, so they take no data.action_low or data.action_high. {amounts}")
    actions = actions_within(dataset, getattr(config.agent, "action_mask", None))
    if actions.kind not in config.agent.NEEDS.actions:
        try:
            config.agent.NEEDS.require(config.agent.name, actions.kind)
        except InputError as error:
            raise InputError(f"its actions are discrete. {error} {amounts}") from None
    reporter.note(f"Actions are read as choices among {' x '.join(map(str, actions.counts))} options. {amounts}")
    return actions


def _collected(config: PBTRunConfig, env: Env | HostEnv | None, reporter: Reporter) -> Dataset:
    count = config.data.collect_episodes
    assert env is not None
    assert count is not None
    check_room(env, count, "data.collect_episodes")
    reporter.note(f"No data.path was given: collecting a dataset of {count} random episodes in {config.env}.")
    return collect(
        env,
        Stream.COLLECT.key(jax.random.key(config.seed)),
        count,
        action_mask=getattr(config.agent, "action_mask", None),
    )


def visible(dataset: Dataset, config: PBTRunConfig) -> Dataset:
    """The file holds whole observations, so what the environment hides is taken out of it too."""
    if not (hidden := config.env_options.hide_obs):
        return dataset
    if dataset.about.history:
        return with_history(visible(readings(dataset), config), dataset.about.history)
    shown = np.setdiff1d(np.arange(dataset.obs.shape[1]), hidden)
    return replace(
        dataset,
        obs=dataset.obs[:, shown],
        next_obs=dataset.next_obs[:, shown],
        about=replace(dataset.about, obs_spec=None, labels=None),
    )


def _reward_scale(dataset: Dataset, data: DataConfig, reporter: Reporter) -> float:
    if data.reward_scale != "return_range":
        return data.reward_scale
    if not len(dataset.episode_returns) or not (spread := float(np.ptp(dataset.episode_returns))):
        raise InputError("data.reward_scale=return_range needs episodes whose returns differ. Give a number instead.")
    reporter.note(f"Rewards are multiplied by 1000 / (best - worst return) = {1000 / spread:.4g}.")
    return 1000 / spread


def _given_bounds(dataset: Dataset, data: DataConfig, reporter: Reporter) -> Box:
    """From the config, else the dataset's spec, else its range."""
    size, spec = dataset.action.shape[1], dataset.about.action_bounds
    own = spec or (dataset.action.min(axis=0), dataset.action.max(axis=0))
    sources, ends = [], []
    given: Any
    for key, given, fallback in zip(
        ("action_low", "action_high"), (data.action_low, data.action_high), own, strict=True
    ):
        sources.append("the config" if given is not None else "the dataset's spec" if spec else "the dataset's range")
        values = fallback if given is None else given
        if np.ndim(values) and len(values) != size:
            raise InputError(
                f"its actions have size {size}, but {sources[-1]} has {len(values)} bounds. Set data.{key}."
            )
        ends.append(np.full(size, values, np.float64))
    low, high = bounds(Box.within(ends[0], ends[1]))
    if (flat := np.flatnonzero(low > high)).size or (low == high).all():
        entry = flat[0] if flat.size else 0
        raise InputError(f"action entry {entry} has no range. Set data.action_low below data.action_high.")
    for entry in np.flatnonzero(low == high):
        reporter.note(f"Action entry {entry} has no range, so the policy holds it at {low[entry]:g}.")
    reporter.note(
        f"Action bounds, within [{low.min():g}, {high.max():g}], come from {' and '.join(dict.fromkeys(sources))}."
    )
    return Box(low, high, dataset.about.action_dtype)


def _within_the_log(dataset: Dataset, box: Box, reporter: Reporter) -> Box:
    low, high = (np.clip(own, box.low, box.high) for own in (dataset.action.min(axis=0), dataset.action.max(axis=0)))
    if (low == high).all() or np.array_equal([low, high], [box.low, box.high]):
        return box
    reporter.note(
        f"With no simulator, actions keep to the log's range, within [{low.min():g}, {high.max():g}]. "
        "data.full_range=true allows more."
    )
    return Box(low, high, box.dtype)


def _check_actions(dataset: Dataset, box: Box, config: PBTRunConfig, reporter: Reporter) -> None:
    source = config.env or "the config or the dataset's spec"
    if not config.data.clip_actions and (problem := past_bounds(dataset.action, box.low, box.high)):
        raise InputError(
            f"{problem} of {source}. Store actions in those units, check env, or set data.clip_actions=true."
        )
    if np.abs(dataset.action).max() <= 1 and np.all(box.high - box.low >= 3):
        reporter.note(
            f"Warning: every action is within [-1, 1], though the bounds of {source} are wider. "
            "Actions are read in the environment's units; if these were rescaled, undo that."
        )
