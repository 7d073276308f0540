"""Runs a policy for whole episodes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.backend.control import until_done
from evorl_ext.envs.base import Env, EnvState
from evorl_ext.envs.masked import under_mask
from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.spaces import action_dim
from evorl_ext.trees import Tree


class Episodes(NamedTuple):
    returns: jax.Array
    lengths: jax.Array


class _Rollout(NamedTuple):
    env: EnvState
    carry: Tree
    running: jax.Array
    episodes: Episodes
    time: jax.Array


def run_episodes(
    env: Env,
    policy: Policy,
    key: jax.Array,
    count: int,
    *,
    anyone: Callable[[jax.Array], jax.Array] = lambda flag: flag,
    least_steps: ArrayLike = 0,
) -> Episodes:
    """Play `count` episodes side by side, and give their `returns` and `lengths`. It works under `jit` and `vmap`.

    The same key gives every policy the same first states.
    """
    if not hasattr(policy, "reset"):
        raise InputError("policy must be a Policy, from load_policy or an agent's policy method.")
    env = under_mask(env, getattr(getattr(policy, "actor", None), "softmaxes", None))
    # In a population, `anyone` is its `any`. `least_steps` changes only the time taken, which a budget measures.
    reset_key, policy_key, step_key = jax.random.split(key, 3)
    flat = () if env.actions.kind == "discrete" else (action_dim(env.actions),)

    def step(rollout: _Rollout) -> _Rollout:
        action, carry = jax.vmap(policy.__call__)(rollout.env.obs, rollout.carry)
        if action.shape[1:] != (wanted := env.actions.shape) and action.shape[1:] != flat:
            raise InputError(f"The policy's actions have shape {action.shape[1:]}, and env takes {wanted}.")
        keys = jax.random.split(jax.random.fold_in(step_key, rollout.time), count)
        state, outcome = jax.vmap(env.step)(keys, rollout.env, action)
        returns, lengths = rollout.episodes
        episodes = Episodes(returns + jnp.where(rollout.running, outcome.reward, 0), lengths + rollout.running)
        return _Rollout(state, carry, rollout.running & ~outcome.done, episodes, rollout.time + 1)

    start = _Rollout(
        env=jax.vmap(env.reset)(jax.random.split(reset_key, count)),
        carry=jax.vmap(policy.reset)(jax.random.split(policy_key, count)),
        running=jnp.ones(count, bool),
        episodes=Episodes(jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.int32)),
        time=jnp.int32(0),
    )
    last = until_done(lambda own: anyone(own.running.any()) | (own.time < least_steps), step, start, env.max_steps)
    return last.episodes
