"""Works out a run's objective, terms and costs for each of a dataset's transitions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evorl_ext.build.simulator import wanted_by
from evorl_ext.config.reward import OWN_REWARD
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.history import readings
from evorl_ext.envs.simulator import Simulator
from evorl_ext.envs.step_formulas import Names, Source, Transition
from evorl_ext.envs.terms import NOT_FINITE, Terms, Wanted
from evorl_ext.envs.with_terms import reads_last_action
from evorl_ext.errors import InputError
from evorl_ext.networks.history import Recent
from evorl_ext.spaces import middle_action

_CHUNK = 1 << 16  # rows


class Logged(NamedTuple):
    dataset: Dataset  # whose reward is the objective
    terms: np.ndarray  # as (transition, term), with the costs last
    reads_last_action: bool


def logged_terms(config: PBTRunConfig, dataset: Dataset, env: Simulator | None) -> Logged:
    """An objective that only the simulator can work out leaves the dataset with no returns."""
    wanted, has_returns = wanted_by(config), True
    try:
        terms = _terms_for(wanted, readings(dataset), env)
    except InputError as error:
        if env is None or config.fitness.method == "fqe" or not str(error).startswith("objective"):
            raise
        terms, has_returns = _terms_for(wanted._replace(objective=OWN_REWARD), readings(dataset), env), False
    first_action = middle_action(env.actions) if env is not None and reads_last_action(env) else None
    steps, parts = _transitions(readings(dataset), first_action), []
    for start in range(0, len(dataset), _CHUNK):
        rows = slice(start, start + _CHUNK)
        info = {name: values[rows] for name, values in steps.info.items()}
        parts.append(terms(Transition._make([*(column[rows] for column in steps[:-1]), info]))[:2])
    objective, values = (np.concatenate(column, dtype=np.float32) for column in zip(*parts, strict=True))
    if key := terms.first_not_finite(objective, values):
        raise InputError(f"{key} {NOT_FINITE}")
    if config.objective:
        dataset = rewarded(dataset, objective, has_returns)
    return Logged(dataset, values, terms.reads_last_action)


def with_last_action(dataset: Dataset, last_action: Recent) -> Dataset:
    """With observations like those that members train on in the simulator."""
    return replace(
        dataset,
        obs=last_action.joined(dataset.obs, _transitions(dataset, last_action.first_action).last_action, np),
        next_obs=last_action.joined(dataset.next_obs, dataset.action, np),
        about=replace(dataset.about, obs_spec=dataset.obs_spec.with_past(last_action.size)),
    )


def _terms_for(wanted: Wanted, dataset: Dataset, env: Simulator | None) -> Terms:
    actions = dataset.actions if env is None else env.actions
    return Terms.of(wanted, dataset.obs_spec, actions, dataset.about.columns.get("info", []), _columns(dataset))


def _columns(dataset: Dataset) -> Names:
    """A table's columns, by their own names and as parts of a step. A category is 1 where a column holds it."""
    names = {name: Source("info", key=name) for name in dataset.about.columns.get("info", ())}
    names |= {name: Source("reward") for name in dataset.about.columns.get("reward", ())}
    if (labels := dataset.about.labels) is None or dataset.obs_spec.names:
        return names
    for entry, name in enumerate(name.replace("=", ".", 1) for name in labels.entries):
        names |= dict.fromkeys((name, f"obs.{name}"), Source("obs", (entry,)))
        names |= dict.fromkeys((f"next_{name}", f"next_obs.{name}"), Source("next_obs", (entry,)))
    for entry, label in enumerate(labels.action):
        names |= dict.fromkeys((label.name, f"action.{label.name}"), Source("action", (entry,)))
        names[f"last_action.{label.name}"] = Source("last_action", (entry,))
    return names


def _transitions(dataset: Dataset, first_action: tuple[float, ...] | None) -> Transition:
    """What came before a log's episode is not known, so with no simulator its first action is taken to be held."""
    first = dataset.action if first_action is None else np.array(first_action, np.float32)
    before = np.where(dataset.starts[:, None], first, np.roll(dataset.action, 1, axis=0))
    info = {} if dataset.info is None else dict(zip(dataset.about.columns["info"], dataset.info.T, strict=True))
    return Transition(dataset.obs, dataset.action, before, dataset.reward, dataset.next_obs, dataset.terminated, info)


def rewarded(dataset: Dataset, reward: np.ndarray, has_returns: bool = True) -> Dataset:
    """Its episodes become the stretches of rows that follow each other."""
    firsts = np.flatnonzero(dataset.starts)
    lengths = np.diff(firsts, append=len(dataset))
    whole = slice(len(dataset.episode_returns))  # the last one's end may not be marked
    return replace(
        dataset,
        reward=reward,
        episode_returns=np.add.reduceat(reward, firsts, dtype=np.float64)[whole if has_returns else slice(0)],
        episode_lengths=lengths[whole],
        episode_terminated=dataset.terminated[firsts + lengths - 1][whole],
    )
