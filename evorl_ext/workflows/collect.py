"""Records episodes of a policy, or of random actions."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.dataset import About, Dataset
from evorl_ext.datasets.log import Episode, from_episodes, to_dataset
from evorl_ext.envs.base import Env, EnvState
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.envs.masked import under_mask
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.spaces import Box, action_dim, nearest_member
from evorl_ext.trees import Tree
from evorl_ext.workflows.blind import Blind
from evorl_ext.workflows.host_episodes import play


@dataclass(frozen=True)
class _Noisy:
    """Its parameters are another policy, or None for uniformly random actions."""

    obs_dim: int
    blind: Blind
    noise: float
    batched: ClassVar[bool] = False

    def reset(self, policy: Policy | None, key: jax.Array) -> Tree:
        own_key, policy_key = jax.random.split(key)
        return own_key, None if policy is None else policy.reset(policy_key)

    def __call__(self, policy: Policy | None, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        next_key, key, coin_key = jax.random.split(carry[0], 3)
        box, random = self.blind.actions, self.blind.random(key, obs)
        if policy is None:
            return random, (next_key, None)
        action, inner = policy(obs, carry[1])
        action = action.reshape(box.shape)
        if isinstance(box, Box):
            noise = self.noise * (box.high - box.low) / 2 * jax.random.normal(key, action.shape, jnp.float32)
            return nearest_member(box, action + noise, jnp), (next_key, inner)
        return jnp.where(jax.random.uniform(coin_key) < self.noise, random, action), (next_key, inner)


def collect(
    env: Env | HostEnv,
    key: jax.Array,
    episodes: int,
    policy: Policy | None = None,
    noise: float = 0.0,
    *,
    action_mask: str | None = None,
) -> Dataset:
    """Record whole episodes of `policy`, or of uniformly random actions.

    `noise` is a Gaussian's std, in half-ranges of a continuous action, or the chance of a random discrete one.
    Random actions keep to those that `action_mask`, a part of the observation, allows.
    """
    if episodes < 1:
        raise InputError(f"episodes must be 1 or more, not {episodes}.")
    check_room(env, episodes, "episodes")
    about = About("collected", "the environment", bool(env.actions.counts), obs_spec=env.obs_spec)
    if not isinstance(actions := env.actions, Box):
        counts, start = np.reshape(actions.counts, actions.shape), np.asarray(actions.start)
        about = replace(about, action_options={"counts": counts.tolist(), "start": start.tolist()})
    mask = Softmaxes.of(env.actions.counts, env.obs_spec, action_mask) if action_mask else None
    return to_dataset(from_episodes(record_episodes(env, key, episodes, policy, noise, mask), about))


def check_room(env: Env | HostEnv, count: int, key: str) -> None:
    """`key` names the `count` of episodes. On the host they take only the steps that they last."""
    steps = count * (env.max_steps if isinstance(env, Env) else 1)
    try:
        Budget().claim(f"{count:,} episodes", 4 * steps * (2 * env.obs_dim + action_dim(env.actions) + 3))
    except InputError as error:
        raise InputError(f"{key} is too large: {str(error).partition(' Use a part')[0]} Lower it.") from None


def record_episodes(
    env: Env | HostEnv, key: jax.Array, count: int, policy: Policy | None, noise: float, mask: Softmaxes | None = None
) -> list[Episode]:
    """In the environment's units."""
    behaviour = Policy(
        _Noisy(env.obs_dim, Blind(env.actions, mask), noise), policy, Scaling(np.float32(0), np.float32(1))
    )
    if isinstance(env, HostEnv):
        recorded = _on_host(env, behaviour, key, count)
    else:
        mask = mask or (getattr(policy.actor, "softmaxes", None) if policy else None)
        recorded = _compiled(under_mask(env, mask), behaviour, key, count)
    return [
        Episode(obs, action.reshape(len(obs), -1).astype(np.float32), reward.astype(np.float32), bool(end[-1]), after)
        for obs, action, reward, after, end in recorded
    ]


def _on_host(env: HostEnv, behaviour: Policy, key: jax.Array, count: int) -> list[list[np.ndarray]]:
    steps: list[list[Any]] = [[] for _ in range(count)]
    play(env, behaviour, key, count, lambda at, *step: steps[at[1]].append(step))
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
