"""Records episodes of a policy, or of random actions."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.data.log import Episode
from evorl_ext.envs.base import Box, Discrete, Env, EnvState
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.networks.policy import Policy
from evorl_ext.trees import Tree
from evorl_ext.workflows.host_episodes import play


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Behaviour:
    """A policy with noise; with no policy, uniformly random actions.

    `noise` is a Gaussian's std, in half-ranges of a continuous action, or the chance of a random discrete one.
    """

    actions: Box | Discrete = field(metadata={"static": True})
    policy: Policy | None = None
    noise: float = 0.0

    def reset(self, key: jax.Array) -> Tree:
        own_key, policy_key = jax.random.split(key)
        return own_key, None if self.policy is None else self.policy.reset(policy_key)

    def __call__(self, obs: ArrayLike, carry: Tree) -> tuple[jax.Array, Tree]:
        next_key, key, coin_key = jax.random.split(carry[0], 3)
        box = self.actions
        if isinstance(box, Box):
            random = jax.random.uniform(key, (box.size,), jnp.float32, box.low, box.high)
        else:
            random = jax.random.randint(key, (), 0, box.size, jnp.int32)
        if self.policy is None:
            return random, (next_key, None)
        action, inner = self.policy(obs, carry[1])
        if isinstance(box, Box):
            action += self.noise * (box.high - box.low) / 2 * jax.random.normal(key, action.shape, action.dtype)
            return jnp.clip(action, box.low, box.high), (next_key, inner)
        return jnp.where(jax.random.uniform(coin_key) < self.noise, random, action), (next_key, inner)


def collect(env: Env | HostEnv, behaviour: Policy, key: jax.Array, count: int) -> list[Episode]:
    """Whole episodes, in the environment's units."""
    if isinstance(env, HostEnv):
        recorded = _on_host(env, behaviour, key, count)
    else:
        recorded = _compiled(env, behaviour, key, count)
    return [
        Episode(obs, action.reshape(len(obs), -1).astype(np.float32), reward.astype(np.float32), bool(end[-1]), after)
        for obs, action, reward, after, end in recorded
    ]


def _on_host(env: HostEnv, behaviour: Policy, key: jax.Array, count: int) -> list[list[np.ndarray]]:
    steps: list[list[Any]] = [[] for _ in range(count)]
    play(env, behaviour, key, count, lambda index, *step: steps[index].append(step))
    return [[np.array(column) for column in zip(*episode, strict=True)] for episode in steps]


def _compiled(env: Env, behaviour: Policy, key: jax.Array, count: int) -> list[list[np.ndarray]]:
    def step(carry: tuple[EnvState, Tree], key: jax.Array) -> tuple[tuple[EnvState, Tree], Tree]:
        state, memory = carry
        action, memory = behaviour(state.obs, memory)
        after, outcome = env.step(key, state, action)
        return (after, memory), (
            [state.obs, action, outcome.reward, outcome.next_obs, outcome.terminated],
            outcome.done,
        )

    def episode(key: jax.Array) -> Tree:
        reset_key, policy_key, step_key = jax.random.split(key, 3)
        first = (env.reset(reset_key), behaviour.reset(policy_key))
        return jax.lax.scan(step, first, jax.random.split(step_key, env.max_steps))[1]

    columns, done = jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(key, count)))
    return [[column[i, : last + 1] for column in columns] for i, last in enumerate(done.argmax(axis=1))]
