"""Makes a search's task and agents, and puts its dataset in their terms."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext.agents import Agent
from evorl_ext.buffers.offline import OfflineBuffer, past_bounds
from evorl_ext.build.agent import build_agents
from evorl_ext.build.dataset import visible
from evorl_ext.build.logged_terms import logged_terms, rewarded, with_last_action
from evorl_ext.build.simulator import history_for, plain_simulator
from evorl_ext.build.start import Start
from evorl_ext.build.weights import weighing_of
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.config.sections import DataConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.describe import timing_text, warnings_for
from evorl_ext.datasets.history import readings, with_history
from evorl_ext.envs.simulator import Simulator
from evorl_ext.envs.terms import Sizes
from evorl_ext.envs.with_history import for_training
from evorl_ext.errors import InputError
from evorl_ext.networks.history import Past
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.reporter import Reporter
from evorl_ext.spaces import Actions, Box, Discrete, Spaces, action_dim, bounds
from evorl_ext.workflows.baselines import mask_of
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.ope.costs import CostInputs
from evorl_ext.workflows.ope.fqe import FQEInputs
from evorl_ext.workflows.recording import check_room, record_dataset
from evorl_ext.workflows.trainer import Task


class Problem(NamedTuple):
    task: Task
    agents: dict[str, Agent]  # for each of the config's groups
    dataset: Dataset | None = None
    fingerprint: str | None = None
    data_returns: np.ndarray = np.zeros(0)  # of the dataset's whole episodes
    sizes: Sizes | None = None  # of the terms and costs in it
    horizon: float = 1.0  # an episode's steps


def build_problem(
    config: PBTRunConfig, dataset: Dataset | None, env: Simulator | None, start: Start | None, reporter: Reporter
) -> Problem:
    if config.gathers and env is None:
        raise InputError(f"env: {config.agent.name} is to act in a simulator, and the dataset brings none. Set env.")
    if config.has_data:
        return _with_data(config, dataset, env, start, reporter)
    assert env is not None
    history = history_for(config, env)
    trained_in = for_training(env, history)
    agents, scaling = build_agents(config, trained_in), Scaling.of(trained_in)
    scaling = start.scaling(agents, trained_in, scaling, reporter) if start else scaling
    task = Task.of(env, scaling, obs_keys=env.obs_keys, history=history)
    return Problem(replace(task, weighing=weighing_of(config, env.max_steps)), agents, horizon=env.max_steps)


def _with_data(
    config: PBTRunConfig, dataset: Dataset | None, env: Simulator | None, start: Start | None, reporter: Reporter
) -> Problem:
    """With no `dataset`, one is collected."""
    data = config.data
    try:
        dataset = _collected(config, env, reporter) if dataset is None else visible(dataset, config)
        fingerprint = dataset.fingerprint()
        if (steps := dataset.about.history) and config.gathers:
            raise InputError(f"data.history is {steps}, and an agent that acts in a simulator takes none. Set it to 0.")
        if config.online.history:
            raise InputError(
                "online.history is for a run with no dataset. Without a simulator, data.history does that."
            )
        if env is not None:
            dataset = matched(readings(dataset), env, str(config.env))
            dataset = with_history(dataset, steps) if steps else dataset
        terms, last_action = None, history_for(config, env) if config.gathers and env else None
        if config.has_formulas:
            dataset, terms, reads_last_action = logged_terms(config, dataset, env)
            if last_action is not None:
                dataset = with_last_action(dataset, last_action)
            elif reads_last_action and not steps:
                dataset = with_history(dataset, 1)
        spaces = Spaces(dataset.obs_spec, _actions(config, dataset, env, reporter))
        agents = build_agents(config, spaces)
        agent = next(iter(agents.values()))  # they all see a task alike
        _check_masks(dataset, spaces.actions, getattr(agent, "softmaxes", None))
        reward_scale = _reward_scale(dataset if terms is None else rewarded(dataset, terms[:, 0]), data, reporter)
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
    scaling = start.scaling(agents, spaces, scaling, reporter) if start else scaling
    table = OfflineBuffer.of(dataset, scaling, reward_scale, data.reward_shift, clip_actions=True, pixels=agent.pixels)
    horizon = _episode_steps(config, dataset) if env is None else env.max_steps
    if terms is not None and config.limits and env is not None:
        steps_each = len(dataset) / np.count_nonzero(dataset.starts) if not about.continuing else horizon
        if (steps_each * terms[:, -len(config.limits) :].mean(axis=0) > list(config.at_most.values())).any():
            reporter.note("The dataset's episodes exceed a limit, so the winner is not held to their score.")
            returns = returns[:0]
    task = Task.of(
        spaces if last_action is None else env,
        scaling,
        table=replace(table, terms=terms),
        weighing=weighing_of(config, horizon, reward_scale, data.reward_shift),
        rewards=np.array([reward_scale, data.reward_shift], "f") if config.gathers else None,
    )
    obs_keys = env.obs_keys if env is not None and env.obs_keys else about.obs_keys
    task = replace(
        task, obs_keys=obs_keys, history=Past(about.history, about.first_action) if about.history else last_action
    )
    task = task if dataset.obs_spec.names else replace(task, labels=about.labels)
    if config.fitness.method == "fqe":
        fqe, size = config.fitness.fqe, np.abs(dataset.reward).mean(dtype=np.float64) or 1.0
        numbers = np.array([fqe.discount, fqe.tau, fqe.learning_rate, size, reward_scale, data.reward_shift], "f")
        first_obs: Any = dataset.first_obs
        task = replace(task, fitness=FQEInputs(scaling.to_agent(first_obs), *numbers))
        if config.limits and terms is not None:
            costs, obs = terms[:, -len(config.limits) :], table.on_host(slice(None)).obs  # type: ignore[arg-type]
            task = replace(task, costs=CostInputs.of(dataset, costs, horizon, task.fitness, obs))
    return Problem(task, agents, dataset, fingerprint, returns, None if terms is None else Sizes().add(terms), horizon)


def _episode_steps(config: PBTRunConfig, dataset: Dataset) -> float:
    if not dataset.about.continuing:
        return len(dataset) / np.count_nonzero(dataset.starts)
    if config.limits and config.data.time_limit is None:
        raise InputError(
            "limits are on an episode's sum, and nothing ends this log's episodes. Say how many steps one has, as in "
            "data.time_limit=1440 for a day of minutes."
        )
    return config.data.time_limit or len(dataset)


def _is_guarded(config: PBTRunConfig) -> bool:
    return config.env is None and config.fitness.method == "fqe" and config.fitness.guards


def _actions(config: PBTRunConfig, dataset: Dataset, env: Simulator | None, reporter: Reporter) -> Actions:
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
    actions = _actions_within(dataset, getattr(config.agent, "action_mask", None))
    try:
        for group in config.all_groups.values():
            group.agent.NEEDS.require(group.agent.name, actions.kind)
    except InputError as error:
        raise InputError(f"its actions are discrete. {error} {amounts}") from None
    reporter.note(f"Actions are read as choices among {' x '.join(map(str, actions.counts))} options. {amounts}")
    return actions


def _collected(config: PBTRunConfig, env: Simulator | None, reporter: Reporter) -> Dataset:
    count, env = config.data.collect_episodes, plain_simulator(config) if config.has_formulas else env
    assert env is not None
    assert count is not None
    check_room(env, count, "data.collect_episodes")
    reporter.note(f"No data.path was given: collecting a dataset of {count} random episodes in {config.env}.")
    return record_dataset(env, Stream.COLLECT.key(jax.random.key(config.seed)), count, None, 0.0, mask_of(env))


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
    fallbacks = spec or (dataset.action.min(axis=0), dataset.action.max(axis=0))
    sources, ends = [], []
    given: Any
    for key, given, fallback in zip(
        ("action_low", "action_high"), (data.action_low, data.action_high), fallbacks, strict=True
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
    low, high = (np.clip(end, box.low, box.high) for end in (dataset.action.min(axis=0), dataset.action.max(axis=0)))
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


def matched(dataset: Dataset, env: Simulator, name: str) -> Dataset:
    """With the environment's kind of action, and its order of an observation's parts."""
    for what, found, wanted in (
        ("observations", dataset.obs_dim, env.obs_dim),
        ("actions", dataset.action.shape[1], action_dim(env.actions)),
    ):
        if found != wanted:
            raise InputError(f"its {what} have size {found}, but those of {name} have size {wanted}. Check env.")
    if isinstance(env.actions, Box) and dataset.about.discrete:
        raise InputError(
            f"its actions are discrete, and {name} takes continuous ones. "
            "If they are amounts rather than choices, set data.discrete=false."
        )
    if not isinstance(env.actions, Box):
        _check_options(dataset.action, env.actions, name)
    ours, theirs = dataset.obs_spec, env.obs_spec
    about = replace(dataset.about, discrete=not isinstance(env.actions, Box), obs_spec=theirs)
    if not (ours.names and theirs.names):
        if ours.needs_encoding and theirs.needs_encoding and ours.parts[0].shape != theirs.parts[0].shape:
            raise InputError(f"its images have shape {ours}, but those of {name} have {theirs}. Transpose them.")
        return replace(dataset, about=about if theirs.names or theirs.needs_encoding else replace(about, obs_spec=ours))
    if ours.form != theirs.form:
        raise InputError(f"its observations hold {ours}, but those of {name} hold {theirs}. Check env.")
    if ours.names == theirs.names:
        return replace(dataset, about=about)
    places = {part.name: np.arange(at.start, at.stop) for part, at in ours.places().items()}
    order = np.concatenate([places[name] for name in theirs.names])
    return replace(dataset, obs=dataset.obs[:, order], next_obs=dataset.next_obs[:, order], about=about)


def _check_options(action: np.ndarray, actions: Actions, name: str) -> None:
    low, high = bounds(actions)
    if (wrong := np.argwhere((action < low) | (action > high) | (action % 1 != 0))).size:
        row, i = wrong[0]
        raise InputError(
            f"transition {row} has the action {action[row, i]:g}, and {name} takes whole numbers from {low[i]:g} to "
            f"{high[i]:g}. Check env."
        )


def _actions_within(dataset: Dataset, mask: str | None) -> Actions:
    """With no environment. A mask shows options that the data never took."""
    actions, sizes = dataset.actions, {part.name: part.size for part in dataset.obs_spec.parts}
    if isinstance(actions, Discrete) and mask in sizes and 0 <= actions.start <= sizes[mask] - actions.size:
        return Discrete(sizes[mask])
    return actions


def _check_masks(dataset: Dataset, actions: Actions, mask: Softmaxes | None) -> None:
    if mask is None or mask.mask_at is None:
        return
    taken = (dataset.action - bounds(actions)[0] + np.cumsum((0, *mask.counts[:-1]))).astype(np.int64)
    for problem, rows in (
        ("allows no action", mask.stuck(dataset.obs)),
        ("forbids the action that was taken", ~np.take_along_axis(mask.legal(dataset.obs), taken, 1).all(axis=1)),
    ):
        if rows.any():
            raise InputError(
                f"agent.action_mask {problem} in {rows.sum():,} transition(s), first number {rows.argmax()}. "
                "It must be above 0 for each legal action."
            )
