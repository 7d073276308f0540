"""Spares a round the resets that it does not need.

A physics engine's reset costs about as much as its step, and one that generates a world costs far more. An accelerator
computes both sides of a branch, so it would reset every environment at every step. It draws its first states before the
round instead. A CPU would reset all of a batch whenever one episode ends.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.backend.hardware import on_cpu
from evorl_ext.envs.base import Env, EnvState
from evorl_ext.envs.simulator import Outcome
from evorl_ext.trees import select, take

_FEWEST = 64  # first states, so that a few environments with short episodes seldom meet one twice
_FEW_ENVS = 16  # up to so many are reset together, as few of their steps end an episode
_OWN_KEY = 2**31 - 1  # a low number would give one of the keys that the round splits off


class PooledEnv(NamedTuple):
    env: Env
    first_states: EnvState

    def step_and_reset(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        step_key, reset_key = jax.random.split(key)
        state, outcome = self.env.step(step_key, state, action)
        drawn = jax.random.randint(reset_key, (), 0, len(self.first_states.obs))
        return select(outcome.done, take(self.first_states, drawn), state), outcome


def for_a_round(env: Env, key: jax.Array, num_envs: int) -> Env | PooledEnv:
    """What a round's environments step in. A CPU skips the resets that it does not need, and a cheap one is left."""
    if on_cpu() or not env.host_stepper.has_costly_reset:
        return env
    keys = jax.random.split(jax.random.fold_in(key, _OWN_KEY), max(num_envs, _FEWEST))
    return PooledEnv(env, jax.vmap(env.reset)(keys))


def step_all(env: Env | PooledEnv, keys: jax.Array, states: EnvState, actions: jax.Array) -> tuple[EnvState, Outcome]:
    """As `vmap` of `step_and_reset`."""
    if isinstance(env, PooledEnv) or len(keys) <= _FEW_ENVS or not env.host_stepper.has_costly_reset:
        return jax.vmap(env.step_and_reset)(keys, states, actions)
    step_keys, reset_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    states, outcome = jax.vmap(env.step)(step_keys, states, actions)

    def reset_next(now: tuple[EnvState, jax.Array]) -> tuple[EnvState, jax.Array]:
        states, is_waiting = now
        row = jnp.argmax(is_waiting)
        states = jax.tree.map(lambda all, one: all.at[row].set(one), states, env.reset(reset_keys[row]))
        return states, is_waiting.at[row].set(False)

    return jax.lax.while_loop(lambda now: now[1].any(), reset_next, (states, outcome.done))[0], outcome
