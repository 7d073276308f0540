"""How an online member acts in its environments, inside a compiled round."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Agent
from evorl_ext.buffers.shared import SharedReplay
from evorl_ext.envs.base import Env
from evorl_ext.envs.pool import PooledEnv, step_all
from evorl_ext.envs.simulator import Outcome
from evorl_ext.errors import InputError
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.trees import Tree
from evorl_ext.workflows.trainer import Member, Task


class Worker(NamedTuple):
    envs: Any  # their states, unless they are on the host
    carry: Tree
    buffer: SharedReplay | None = None  # its own, where the members share none

    @classmethod
    def first(cls, agent: Agent, env: Env | None, key: jax.Array, num_envs: int) -> "Worker":
        if env is None:
            return cls(None, ())
        return cls(jax.vmap(env.reset)(jax.random.split(key, num_envs)), agent.init_carry(num_envs))


class Step(NamedTuple):
    """In the agent's units, with a row per environment."""

    obs: Any
    action: Any
    outcome: Outcome


class Warmed(NamedTuple):
    """A member's random steps, played beforehand. Observations and rewards are in the environment's units."""

    envs: Any  # the leaves of their states, as the steps left them
    steps: Step  # as (step, environment, ...)


class Gathered(NamedTuple):
    """A member's steps in a simulator on the host. Observations and rewards are in the environment's units."""

    steps: Step  # as (step, environment, ...)
    carry: Tree  # before the first
    cycle: Any  # its number in the round


def observed(agent: Agent, state: Tree, carry: Tree, steps: Step, hyperparams: Any, task: Task) -> tuple[Tree, Step]:
    """The state and the carry once they have seen steps that the host took, and those in the agent's units."""
    outcome = task.to_agent(steps.outcome)

    def observe(carry: tuple[Tree, Tree], step: tuple[jax.Array, jax.Array]) -> tuple[tuple[Tree, Tree], None]:
        return agent.observe(*carry, *step, hyperparams), None

    after, _ = jax.lax.scan(observe, (state, carry), (outcome.reward, outcome.done))
    return after, Step(task.scaling.to_agent(steps.obs), steps.action, outcome)


def checked_explore(agent: Agent, key: jax.Array, state: Tree, carry: Tree, obs: jax.Array, hyperparams: Any) -> Any:
    """The agent's explore, which may be a user's."""
    explored = agent.explore(key, state, carry, obs, hyperparams)
    if not (isinstance(explored, tuple) and len(explored) == 2):
        raise InputError("The agent's explore must return the actions and the next carry.")
    return explored


def explore(
    agent: Agent, env: Env | PooledEnv, keys: Any, member: Member, hyperparams: Any, task: Task
) -> tuple[Member, Step]:
    """One step of its own choosing. It takes two `keys`; the second may be split for the environments."""
    envs, carry, _ = member.worker
    action, carry = checked_explore(agent, keys[0], member.agent, carry, task.scaling.to_agent(envs.obs), hyperparams)
    return act(agent, env, keys[1], Member(member.agent, Worker(envs, carry)), action, hyperparams, task)


def act(
    agent: Agent, env: Env | PooledEnv, key: jax.Array, member: Member, action: jax.Array, hyperparams: Any, task: Task
) -> tuple[Member, Step]:
    before, carry, _ = member.worker
    keys = key if jax.random.key_data(key).ndim > 1 else jax.random.split(key, len(action))
    envs, outcome = step_all(env, keys, before, task.scaling.to_env(action))
    outcome = task.to_agent(outcome)
    state, carry = agent.observe(member.agent, carry, outcome.reward, outcome.done, hyperparams)
    return Member(state, Worker(envs, carry)), Step(task.scaling.to_agent(before.obs), action, outcome)


def held_draws(key: jax.Array, agent: Agent, steps: int, num_envs: int, longest: int) -> jax.Array:
    """For `drawn_action`. Each environment holds its draws for a time of its own, up to `longest` on a log scale."""
    draws = jax.random.uniform(key, (steps, num_envs, sum(agent.choices) or agent.action_dim), jnp.float32, -1, 1)
    if longest == 1:
        return draws
    hold = jnp.round(longest ** jax.random.uniform(jax.random.fold_in(key, 1), (num_envs,)))
    return draws[jnp.arange(steps)[:, None] // hold.astype(jnp.int32), jnp.arange(num_envs)]


def drawn_action(agent: Agent, draws: jax.Array, obs: jax.Array) -> jax.Array:
    if not agent.choices:
        return draws
    return (getattr(agent, "softmaxes", None) or Softmaxes(agent.choices)).best(draws, obs)
