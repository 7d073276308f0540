"""Runs policies in simulators on the host, with one batched policy call a step."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.networks.policy import Policy
from evorl_ext.trees import Tree, repeat, take
from evorl_ext.workflows.episodes import Episodes

# Called with the member and the episode, then the observation, action, reward, next observation and termination.
Record = Callable[[tuple[int, int], np.ndarray, np.ndarray, float, np.ndarray, bool], None]
_WAVE = 32  # simulators open at once; a MuJoCo model can take tens of megabytes


@jax.jit
def _reset(policies: Policy, keys: jax.Array) -> Tree:
    return jax.vmap(lambda policy: jax.vmap(policy.reset)(keys))(policies)


@jax.jit
def _act(policies: Policy, obs: np.ndarray, carry: Tree) -> tuple[jax.Array, Tree]:
    return jax.vmap(lambda policy, obs, carry: jax.vmap(policy.__call__)(obs, carry))(policies, obs, carry)


def play_population(
    env: HostEnv, policies: Policy, key: jax.Array, count: int, record: Record | None = None
) -> Episodes:
    """Results as (member, episode), for a policy whose arrays have a row per member. All meet the same seeds."""
    seed_key, policy_key = jax.random.split(key)
    seeds = np.asarray(jax.random.randint(seed_key, (count,), 0, 2**31 - 1)).tolist()
    members, keys = len(jax.tree.leaves(policies)[0]), jax.random.split(policy_key, count)
    returns, lengths = np.zeros((members, count)), np.zeros((members, count), np.int64)
    across = min(members, _WAVE)
    along = _WAVE // across
    for member, episode in itertools.product(range(0, members, across), range(0, count, along)):
        at = slice(member, member + across), slice(episode, episode + along)
        own = _shifted(record, member, episode)
        returns[at], lengths[at] = _wave(env, take(policies, at[0]), seeds[at[1]], keys[at[1]], own)
    return Episodes(returns, lengths)  # type: ignore[arg-type]


def _shifted(record: Record | None, member: int, episode: int) -> Record | None:
    return record and (lambda at, *step: record((member + at[0], episode + at[1]), *step))


def _wave(
    env: HostEnv, policies: Policy, seeds: list[int], keys: jax.Array, record: Record | None
) -> tuple[np.ndarray, np.ndarray]:
    shape = (len(jax.tree.leaves(policies)[0]), len(seeds))
    running, policies = dict(enumerate(np.ndindex(shape))), jax.device_put(policies)
    first = env.bench.reset({number: seeds[at[1]] for number, at in running.items()})
    obs = np.stack([first[number] for number in running]).reshape(*shape, -1)
    returns, lengths = np.zeros(shape), np.zeros(shape, np.int64)

    carry = _reset(policies, keys)
    while running:
        on_device, carry = _act(policies, obs, carry)
        actions = np.asarray(on_device)
        finite = np.isfinite(actions.reshape(*shape, -1)).all(axis=-1)
        for number in [number for number, at in running.items() if not finite[at]]:
            returns[running.pop(number)] = np.nan  # MuJoCo would log it, reset itself and play on
        stepped = env.bench.step({number: np.array(actions[at]) for number, at in running.items()})
        for number, (next_obs, reward, terminated, truncated) in stepped.items():
            at: Any = running.pop(number) if terminated or truncated else running[number]
            if record is not None:
                record(at, obs[at].copy(), actions[at], reward, next_obs, terminated)
            obs[at] = next_obs
            returns[at] += reward
            lengths[at] += 1
    return returns, lengths


def play(env: HostEnv, policy: Policy, key: jax.Array, count: int, record: Record | None = None) -> Episodes:
    """One policy's episodes, a wave at a time."""

    def wave(start: int) -> Episodes:
        return play_population(
            env,
            repeat(policy, 1),
            jax.random.fold_in(key, start),
            min(_WAVE, count - start),
            _shifted(record, 0, start),
        )

    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[0], *map(wave, range(0, count, _WAVE)))
