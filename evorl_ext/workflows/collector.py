"""The one loop in which the host steps a simulator of either kind.

Training on the host, scoring, baselines, warm-up, recording and rendering are each a way to choose actions, and a use
of the steps. Inside a compiled round the loop is a `scan` instead: see `acting.py` and `episodes.py`.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.action_parts import flattened
from evorl_ext.envs.simulator import Envs, EpisodeKeys, Outcome, Simulator
from evorl_ext.networks.policy import Policy
from evorl_ext.trees import Tree, select, take


class Choice(NamedTuple):
    """What to do in each environment."""

    action: Any  # as it is to be recorded
    for_env: Any = None  # in the environment's units, if that differs
    keys: Any = None  # for the step, as their numbers


# Of the carry, the observations, the last step's rewards and ends as two columns, and the time.
Choose = Callable[[Tree, np.ndarray, np.ndarray, np.int32], tuple[Choice, Tree]]


class Moment(NamedTuple):
    """One step of some environments. Its arrays have the collector's `shape` in front."""

    time: int
    running: np.ndarray  # the others' rows mean nothing
    obs: np.ndarray
    action: np.ndarray
    outcome: Outcome
    carry: Tree  # after choosing


class Collector:
    """A batch of environments, such as (member, episode), and what is remembered of each."""

    def __init__(self, envs: Envs, shape: tuple[int, ...], carry: Tree, terms: int = 0) -> None:
        """Whoever chooses is also told so many of the last step's `terms`, after its reward and its end."""
        self.envs, self.time, self._shape, self._carry, self._terms = envs, 0, shape, carry, terms
        self._last = np.zeros((*shape, 2 + terms), np.float32)

    def steps(self, choose: Choose, most: int) -> Iterator[Moment]:
        """So many more, or until no environment is running."""
        for _ in range(most):
            if not self.envs.running.any():
                return
            running, obs = self._shaped(self.envs.running), self._shaped(self.envs.obs)
            choice, self._carry = choose(self._carry, obs, self._last, np.int32(self.time))
            action, for_env, keys = jax.tree.map(np.asarray, choice)
            keys, for_env = jax.tree.map(self._flat, (keys, action if for_env is None else for_env))
            outcome = jax.tree.map(self._shaped, self.envs.step(keys, for_env))
            self._last = np.stack([outcome.reward, outcome.done], axis=-1, dtype=np.float32)
            if self._terms:
                self._last = np.concatenate([self._last, outcome.terms], axis=-1)
            self.time += 1
            yield Moment(self.time - 1, running, obs, action, outcome, self._carry)

    def _shaped(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(*self._shape, *rows.shape[1:])

    def _flat(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(-1, *rows.shape[len(self._shape) :])


class Wave(NamedTuple):
    """As many episodes as the simulator plays at once."""

    at: tuple[slice, slice]  # its policies and its episodes, among all
    moments: Iterator[Moment]
    envs: Envs


def play(
    simulator: Simulator,
    policies: Policy,
    keys: EpisodeKeys,
    steps: int | None = None,
    carry: Tree = None,
    forget: Callable[[Tree], Tree] | None = None,
) -> Iterator[Wave]:
    """Each of `policies`, whose arrays have a row each, plays every episode of `keys`.

    With `steps`, each goes on for so long through resets, and `forget` makes its carry after an episode.
    `carry` is the first, as (policy, episode, ...), where that is not the policies' own.
    """
    members, count = len(jax.tree.leaves(policies)[0]), len(keys.first)
    across = min(members, simulator.most_at_once)
    along = simulator.most_at_once // across
    for member, episode in itertools.product(range(0, members, across), range(0, count, along)):
        at = slice(member, member + across), slice(episode, episode + along)
        players, numbers = jax.device_put(take(policies, at[0])), np.arange(count, dtype=np.int32)[at[1]]
        shape = min(across, members - member), len(numbers)
        envs = simulator.open_batch(np.concatenate([np.asarray(keys.first)[numbers]] * shape[0]), steps is not None)
        first = first_carry(players, keys.policy[at[1]]) if carry is None else take(carry, at)
        choose = partial(_choose, forget, players, keys.steps, numbers)
        yield Wave(at, Collector(envs, shape, first).steps(choose, steps or simulator.max_steps), envs)


@jax.jit
def first_carry(policies: Policy, keys: jax.Array) -> Tree:
    return jax.vmap(lambda policy: jax.vmap(policy.reset)(keys))(policies)


@partial(jax.jit, static_argnums=0)
def _choose(
    forget: Any, policies: Policy, step_key: Any, episodes: jax.Array, carry: Tree, obs: Any, last: Any, time: Any
) -> tuple[Choice, Tree]:
    def act(policy: Policy, obs: jax.Array, carry: Tree, has_ended: jax.Array) -> tuple[jax.Array, Tree]:
        action, carry = policy(obs, carry if forget is None else select(has_ended, forget(carry), carry))
        return flattened(policy.action_parts, action, jnp), carry

    action, carry = jax.vmap(jax.vmap(act, (None, 0, 0, 0)))(policies, obs, carry, last[..., 1] > 0)
    return Choice(action, keys=step_keys(step_key, episodes, time, len(obs))), carry


def step_keys(step_key: Any, episodes: jax.Array, time: Any, policies: int) -> jax.Array | None:
    """As their numbers, for so many `policies` that play those `episodes` of some `EpisodeKeys`."""
    if step_key is None:
        return None
    if step_key.ndim:
        keys = jax.vmap(jax.random.fold_in, (0, None))(step_key[episodes], time)
    else:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(step_key, time), episodes)
    return jax.random.key_data(jnp.broadcast_to(keys, (policies, len(episodes))))
