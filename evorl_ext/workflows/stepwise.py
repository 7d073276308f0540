"""Plays the episodes that `run_episodes` would, a call a step, in physics that has been compiled already."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext.envs.physics import Envs, Physics
from evorl_ext.networks.policy import Policy
from evorl_ext.trees import Tree, take
from evorl_ext.workflows.episodes import Episodes


class Moment(NamedTuple):
    """One step, as (policy, episode, ...)."""

    running: np.ndarray
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray  # 0 once the episode has ended


def moments(physics: Physics, policies: Policy, key: jax.Array, count: int, least_steps: int = 0) -> Iterator[Moment]:
    """`policies` have a row each, and all meet the same first states."""
    policies = jax.device_put(policies)
    reset_keys, carry, step_key = _begin(policies, key, count)
    shape = reset_keys.shape[:2]
    envs, running = Envs(physics, _flat(reset_keys)), np.ones(shape, bool)
    for time in range(physics.env.max_steps):
        if not (wanted := running | (time < least_steps)).any():
            return
        obs = envs.obs.reshape(*shape, -1)
        action, carry, keys = _choose(policies, obs, carry, step_key, np.int32(time))
        outcome = envs.step(_flat(keys), _flat(action), wanted.ravel())
        yield Moment(running, obs, np.asarray(action), np.where(running, outcome.reward.reshape(shape), 0))
        running = running & ~outcome.done.reshape(shape)


def play_stepwise(physics: Physics, policy: Policy, key: jax.Array, count: int) -> Episodes:
    returns: Any = np.zeros(count, np.float32)
    lengths: Any = np.zeros(count, np.int32)
    for moment in moments(physics, take(jax.device_get(policy), None), key, count):
        with np.errstate(over="ignore", invalid="ignore"):  # a broken episode's return is not finite
            returns, lengths = returns + moment.reward[0], lengths + moment.running[0]
    return Episodes(returns, lengths)


def _flat(rows: jax.Array) -> np.ndarray:
    return np.concatenate(np.asarray(rows))


@partial(jax.jit, static_argnums=2)
def _begin(policies: Policy, key: jax.Array, count: int) -> tuple[jax.Array, Tree, jax.Array]:
    reset_key, policy_key, step_key = jax.random.split(key, 3)

    def one(policy: Policy) -> tuple[jax.Array, Tree]:
        carry = jax.vmap(policy.reset)(jax.random.split(policy_key, count))
        return jax.random.key_data(jax.random.split(reset_key, count)), carry

    return *jax.vmap(one)(policies), step_key


@jax.jit
def _choose(policies: Policy, obs: Any, carry: Tree, step_key: jax.Array, time: Any) -> tuple[Any, Tree, Any]:
    def one(policy: Policy, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree, jax.Array]:
        keys = jax.random.split(jax.random.fold_in(step_key, time), len(obs))
        return *jax.vmap(policy.__call__)(obs, carry), jax.random.key_data(keys)

    return jax.vmap(one)(policies, obs, carry)
