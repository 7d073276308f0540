"""Scores policies on whole episodes: inside a compiled program, or from the host."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.action_parts import flattened
from evorl_ext.backend.control import until_done
from evorl_ext.envs.base import EnvState
from evorl_ext.envs.simulator import Outcome, Simulator
from evorl_ext.envs.with_terms import limits_of
from evorl_ext.envs.wrappers import under_mask
from evorl_ext.errors import InputError, suggest
from evorl_ext.networks.policy import Policy
from evorl_ext.spaces import action_dim, parts_of
from evorl_ext.trees import Tree, repeat, take
from evorl_ext.workflows.collector import Wave, play


class Episodes(NamedTuple):
    returns: Any
    lengths: Any


class Played(NamedTuple):
    returns: Any
    lengths: Any
    costs: Any = None  # with one more axis, for the limits, if there are any
    successes: Any = None  # what each episode's last step said of its success, or NaN

    @property
    def success_rate(self) -> float | None:
        """None where the simulator never says."""
        if self.successes is None or np.isnan(self.successes).all():
            return None
        return float(np.mean(self.successes > 0))

    @property
    def mean_costs(self) -> Any:
        return None if self.costs is None else self.costs.mean(axis=-2)


class _Rollout(NamedTuple):
    env: EnvState
    carry: Tree
    running: jax.Array
    episodes: Played
    time: jax.Array


def run_episodes(
    env: Simulator,
    policy: Policy,
    key: jax.Array,
    count: int,
    *,
    extra: str | None = None,
) -> Episodes:
    """Play episodes side by side. In a simulator that is written in JAX, it works under `jit` and `vmap`.

    Args:
        env: From `make_env`.
        policy: From `load_policy`, or from an agent's `policy`.
        key: The same key gives every policy the same first states.
        count: The number of episodes.
        extra: The name of one of a step's extras, such as an entry of Gymnasium's `info`, to sum in place of rewards.

    Returns:
        The episodes' `returns` and `lengths`.

    Examples:
        >>> import jax, evorl_ext
        >>> env, key = evorl_ext.make_env("gymnasium:Pendulum-v1", max_steps=5), jax.random.key(0)
        >>> agent = evorl_ext.agents.BC.of(env, hidden_sizes=(4,))
        >>> policy = agent.policy(agent.init(key, agent.Hyperparams()), evorl_ext.Scaling.of(env))
        >>> evorl_ext.run_episodes(env, policy, key, 2).lengths.tolist()
        [5, 5]
    """
    if not hasattr(policy, "reset"):
        raise InputError("policy must be a Policy, from load_policy or an agent's policy method.")
    if not env.is_compiled:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((policy, key, jnp.zeros(())))):
            raise InputError("env steps on the host, so run_episodes cannot play it under jit or vmap.")
        return Episodes(*take(score_on_host(env, repeat(policy, 1), key, count, extra), 0)[:2])
    return Episodes(*score_compiled(env, policy, key, count, extra=extra)[:2])


def score_compiled(
    env: Simulator,
    policy: Policy,
    key: jax.Array,
    count: int,
    *,
    extra: str | None = None,
    anyone: Callable[[jax.Array], jax.Array] = lambda flag: flag,
    least_steps: ArrayLike = 0,
) -> Played:
    """In a population, `anyone` is its `any`. `least_steps` changes only the time taken, which a budget measures."""
    simulator = under_mask(env, getattr(getattr(policy, "actor", None), "softmaxes", None))
    keys, limits = simulator.episode_keys(key, count), len(limits_of(env))

    def step(rollout: _Rollout) -> _Rollout:
        action, carry = jax.vmap(policy.__call__)(rollout.env.obs, rollout.carry)
        action = flattened(parts_of(env.actions), action, jnp)
        _check_shape(action.shape[1:], env)
        step_keys = jax.random.split(jax.random.fold_in(keys.steps, rollout.time), count)
        state, outcome = jax.vmap(simulator.step)(step_keys, rollout.env, action)
        returns, lengths, costs, successes = rollout.episodes
        success = outcome.success
        episodes = Played(
            returns + jnp.where(rollout.running, _counted(outcome, extra), 0),
            lengths + rollout.running,
            costs + jnp.where(rollout.running[:, None], outcome.costs, 0) if limits else None,
            successes if success is None else jnp.where(rollout.running, success, successes),
        )
        return _Rollout(state, carry, rollout.running & ~outcome.done, episodes, rollout.time + 1)

    def goes_on(rollout: _Rollout) -> jax.Array:
        return anyone(rollout.running.any()) | (rollout.time < least_steps)

    start = _Rollout(
        env=jax.vmap(simulator.reset)(jax.random.wrap_key_data(keys.first, dtype=keys.steps.dtype)),
        carry=jax.vmap(policy.reset)(keys.policy),
        running=jnp.ones(count, bool),
        episodes=Played(
            jnp.zeros(count, jnp.float32),
            jnp.zeros(count, jnp.int32),
            jnp.zeros((count, limits), jnp.float32) if limits else None,
            jnp.full(count, np.nan, jnp.float32),
        ),
        time=jnp.int32(0),
    )
    return until_done(goes_on, step, start, env.max_steps).episodes


def score_on_host(
    simulator: Simulator, policies: Policy, key: jax.Array, count: int, extra: str | None = None
) -> Played:
    """The same episodes, as (policy, episode), for policies whose arrays have a row each."""
    waves = play(simulator, policies, simulator.episode_keys(key, count))
    return added_up(waves, (len(jax.tree.leaves(policies)[0]), count), len(limits_of(simulator)), extra)


def added_up(waves: Iterable[Wave], shape: tuple[int, int], limits: int, extra: str | None = None) -> Played:
    returns, lengths, costs = np.zeros(shape), np.zeros(shape, np.int64), np.zeros((*shape, limits))
    successes = np.full(shape, np.nan)
    for wave in waves:
        for moment in wave.moments:
            with np.errstate(invalid="ignore"):  # a broken episode's return is not finite
                returns[wave.at] += np.where(moment.running, _counted(moment.outcome, extra), 0)
                if limits:
                    costs[wave.at] += np.where(moment.running[..., None], moment.outcome.costs, 0)
            lengths[wave.at] += moment.running
            if (success := moment.outcome.success) is not None:
                successes[wave.at] = np.where(moment.running, success, successes[wave.at])
    return Played(returns, lengths, costs if limits else None, successes)


def _counted(outcome: Outcome, extra: str | None) -> Any:
    if extra is None:
        return outcome.reward
    if not outcome.extras or extra not in outcome.extras:
        hint = suggest(extra, outcome.extras) if outcome.extras else "It has no extras."
        raise InputError(f"extra: a step of this simulator has no number called '{extra}'. {hint}")
    return outcome.extras[extra] + 0 * outcome.reward  # a broken step stays NaN


def _check_shape(shape: tuple[int, ...], simulator: Simulator) -> None:
    actions = simulator.actions
    flat = () if actions.kind == "discrete" else (action_dim(actions),)
    if shape not in (actions.shape, flat):
        raise InputError(f"The policy's actions have shape {shape}, and env takes {actions.shape}.")
