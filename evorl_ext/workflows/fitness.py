"""How a gradient-trained member is scored: inside the compiled round, or by the host."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents import Agent
from evorl_ext.envs.simulator import Simulator
from evorl_ext.networks.policy import Policy
from evorl_ext.trees import Tree, take
from evorl_ext.workflows.episodes import score_compiled, score_on_host
from evorl_ext.workflows.trainer import Task


class Score(NamedTuple):
    fitness: Any
    env_steps: Any
    costs: Any = None  # of an episode, for each limit


class Fitness(Protocol):
    def __call__(self, key: jax.Array, agent: Agent, state: Tree, task: Task) -> Score: ...


class HostFitness(Protocol):
    def __call__(self, key: jax.Array, policies: Policy, healthy: np.ndarray) -> Score:
        """All have a row per member. A member that is not `healthy` need not be scored."""
        ...


@dataclass(frozen=True)
class EpisodeFitness:
    """The mean return of some episodes."""

    env: Simulator
    episodes: int

    def __call__(self, key: jax.Array, agent: Agent, state: Tree, task: Task) -> Score:
        played = score_compiled(self.env, task.policy(agent, state), key, self.episodes, least_steps=task.least_steps)
        return Score(played.returns.mean(), played.lengths.sum(), played.mean_costs)


@dataclass(frozen=True)
class FunctionFitness:
    """The user's function of a key and a policy."""

    function: Callable[[jax.Array, Policy], Any]

    def __call__(self, key: jax.Array, agent: Agent, state: Tree, task: Task) -> Score:
        return Score(jnp.asarray(self.function(key, task.policy(agent, state)), jnp.float32), jnp.int32(0))


@dataclass(frozen=True)
class HostEpisodes:
    env: Simulator
    episodes: int

    def __call__(self, key: jax.Array, policies: Policy, healthy: np.ndarray) -> Score:
        played = score_on_host(self.env, policies, key, self.episodes)
        return Score(played.returns.mean(axis=1), played.lengths.sum(axis=1), played.mean_costs)


@dataclass(frozen=True)
class HostFunction:
    function: Callable[[jax.Array, Policy], Any]

    def __call__(self, key: jax.Array, policies: Policy, healthy: np.ndarray) -> Score:
        scores = [self.function(key, take(policies, i)) if ok else np.nan for i, ok in enumerate(healthy)]
        return Score(np.array(scores, float), np.zeros(len(scores), np.int64))
