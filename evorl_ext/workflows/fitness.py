"""How a gradient-trained member is scored."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.agents.base import Agent
from evorl_ext.envs.base import Env
from evorl_ext.networks.normalize import Scaling, to_bounds
from evorl_ext.trees import Tree
from evorl_ext.workflows.episodes import run_episodes
from evorl_ext.workflows.trainer import Task


class Score(NamedTuple):
    fitness: jax.Array
    env_steps: jax.Array


class Fitness(Protocol):
    def __call__(self, key: jax.Array, agent: Agent, state: Tree, task: Task) -> Score: ...


@dataclass(frozen=True, eq=False)
class _AgentPolicy:
    """Any agent as a policy. The carry is its random key."""

    agent: Agent
    state: Tree
    scaling: Scaling

    def reset(self, key: jax.Array) -> jax.Array:
        return key

    def __call__(self, obs: ArrayLike, carry: jax.Array) -> tuple[jax.Array, jax.Array]:
        key, carry = jax.random.split(carry)
        action = self.agent.act(key, self.state, self.scaling.to_agent(jnp.asarray(obs)))
        return to_bounds(action, self.scaling.action_low, self.scaling.action_high), carry


@dataclass(frozen=True)
class EpisodeFitness:
    """The mean return of some episodes."""

    env: Env
    episodes: int

    def __call__(self, key: jax.Array, agent: Agent, state: Tree, task: Task) -> Score:
        episodes = run_episodes(self.env, _AgentPolicy(agent, state, task.scaling), key, self.episodes)
        return Score(episodes.returns.mean(), episodes.lengths.sum())
