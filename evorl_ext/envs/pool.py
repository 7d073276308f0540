"""First states that are drawn before a round, so that its steps hold no reset.

An accelerator computes both sides of a branch. So it would reset every environment at every step, and a physics
engine's reset costs about as much as its step.
"""

from typing import NamedTuple

import jax

from evorl_ext.backend.hardware import on_cpu
from evorl_ext.envs.base import Env, EnvState
from evorl_ext.envs.simulator import Outcome
from evorl_ext.trees import select, take

_FEWEST = 64  # first states, so that a few environments with short episodes seldom meet one twice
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
