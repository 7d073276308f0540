"""Records episodes of a policy, or of random actions."""

from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.action_parts import flattened
from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.dataset import About, Dataset
from evorl_ext.datasets.log import Episode, from_episodes, to_dataset
from evorl_ext.envs.simulator import Simulator
from evorl_ext.envs.wrappers import under_mask
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.spaces import Box, action_dim, nearest_member, parts_of
from evorl_ext.trees import Tree, repeat
from evorl_ext.workflows.baselines import random_action
from evorl_ext.workflows.collector import play


@dataclass(frozen=True, eq=False)
class _Noisy:
    """An actor whose parameters are another policy, or None for uniformly random actions."""

    obs_dim: int
    actions: Box
    mask: Softmaxes | None
    noise: float
    batched: ClassVar[bool] = False

    def reset(self, policy: Policy | None, key: jax.Array) -> Tree:
        noise_key, policy_key = jax.random.split(key)
        return noise_key, None if policy is None else policy.reset(policy_key)

    def __call__(self, policy: Policy | None, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        next_key, key, coin_key = jax.random.split(carry[0], 3)
        space, random = self.actions, random_action(key, self.actions, self.mask, obs)
        if policy is None:
            return random, (next_key, None)
        action, inner = policy(obs, carry[1])
        action = flattened(parts_of(space), action, jnp).reshape(space.shape)
        if isinstance(space, Box):
            noise = self.noise * (space.high - space.low) / 2 * jax.random.normal(key, action.shape, jnp.float32)
            return nearest_member(space, action + noise, jnp), (next_key, inner)
        return jnp.where(jax.random.uniform(coin_key) < self.noise, random, action), (next_key, inner)


def collect(
    env: Simulator,
    key: jax.Array,
    episodes: int,
    policy: Policy | None = None,
    noise: float = 0.0,
    *,
    action_mask: str | None = None,
) -> Dataset:
    """Record whole episodes.

    Args:
        env: From `make_env`.
        key: A random key.
        episodes: How many.
        policy: What acts. Without one, actions are uniformly random.
        noise: A Gaussian's std, in half-ranges of a continuous action, or the chance of a random discrete one.
        action_mask: The part of the observation that flags the legal actions, which random ones keep to.

    Returns:
        A dataset in the environment's units.

    Examples:
        >>> import jax, evorl_ext
        >>> env = evorl_ext.make_env("gymnasium:Pendulum-v1", max_steps=5)
        >>> evorl_ext.collect(env, jax.random.key(0), episodes=2).obs.shape
        (10, 3)
    """
    if episodes < 1:
        raise InputError(f"episodes must be 1 or more, not {episodes}.")
    check_room(env, episodes, "episodes")
    vars(env).pop("host_stepper", None)  # the caller may have changed the environment since it was last compiled
    action_mask = action_mask or env.mask_name
    mask = Softmaxes.of(env.actions.counts, env.obs_spec, action_mask) if action_mask else None
    return record_dataset(env, key, episodes, policy, noise, mask)


def record_dataset(
    simulator: Simulator, key: jax.Array, count: int, policy: Policy | None, noise: float, mask: Softmaxes | None
) -> Dataset:
    about = About("collected", "the environment", bool(simulator.actions.counts), obs_spec=simulator.obs_spec)
    if not isinstance(actions := simulator.actions, Box):
        counts, start = np.reshape(actions.counts, actions.shape), np.asarray(actions.start)
        about = replace(about, action_options={"counts": counts.tolist(), "start": start.tolist()})
    return to_dataset(from_episodes(record_episodes(simulator, key, count, policy, noise, mask), about))


def check_room(simulator: Simulator, count: int, key: str) -> None:
    """`key` names the `count` of episodes. On the host, a time limit is often far beyond their length."""
    steps = count * (simulator.max_steps if simulator.is_compiled else 1)
    try:
        Budget().claim(f"{count:,} episodes", 4 * steps * (2 * simulator.obs_dim + action_dim(simulator.actions) + 3))
    except InputError as error:
        raise InputError(f"{key} is too large: {str(error).partition(' Use a part')[0]} Lower it.") from None


def record_episodes(
    simulator: Simulator, key: jax.Array, count: int, policy: Policy | None, noise: float, mask: Softmaxes | None = None
) -> list[Episode]:
    """In the environment's units."""
    actor = _Noisy(simulator.obs_dim, simulator.actions, mask, noise)  # type: ignore[arg-type]
    behaviour = Policy(actor, policy, Scaling(np.float32(0), np.float32(1)))
    if mask is None and policy is not None:
        mask = getattr(policy.actor, "softmaxes", None)
    simulator, episodes = under_mask(simulator, mask), []
    for wave in play(simulator, repeat(behaviour, 1), simulator.recording_keys(key, count)):
        steps = [
            (m.running, m.obs, m.action, m.outcome.reward, m.outcome.next_obs, m.outcome.terminated)
            for m in wave.moments
        ]
        running, *columns = (np.concatenate(column).swapaxes(0, 1) for column in zip(*steps, strict=True))
        for length, *row in zip(running.sum(axis=1), *columns, strict=True):
            obs, action, reward, next_obs, terminated = (column[:length].astype(np.float32) for column in row)
            episodes.append(Episode(obs, action.reshape(length, -1), reward, bool(terminated[-1]), next_obs))
    return episodes
