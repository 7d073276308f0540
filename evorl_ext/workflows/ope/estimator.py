"""Two independent estimates of a policy's value, by models and by FQE. Neither pays for a step outside the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Agent
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.normalize import Scaling
from evorl_ext.trees import Tree
from evorl_ext.workflows.fitness import Score
from evorl_ext.workflows.ope.behavior import Behavior, Support
from evorl_ext.workflows.ope.dynamics import Dynamics, Ensemble, Model, distance
from evorl_ext.workflows.ope.fqe import FQE, FQEInputs, Guard
from evorl_ext.workflows.ope.split import Starts
from evorl_ext.workflows.trainer import Task

Act = Callable[[jax.Array, jax.Array], jax.Array]  # of a key and a batch of observations, in the agent's units
MOST_OUTSIDE = 0.1  # the share of steps past which an estimate is not believed
_DISBELIEF = 0.3  # and the further share over which a fitness falls to the worst
_ROUNDING = 0.01  # of a bound on a value
_TRIED = 2048  # logged states


class Limits(NamedTuple):
    """What the log has seen. Rewards are in its own units, and include 0 if episodes terminate."""

    worst: Any
    best: Any
    mean: Any
    obs: Any  # the least and the greatest of each standardised reading, between which rollouts are kept
    strays: Any  # whether to reach one is to leave the data


class Evidence(NamedTuple):
    """All that is fitted on one fold."""

    fqe: FQEInputs
    units: Scaling
    limits: Limits
    rows: Any
    starts: Starts
    support: Support
    ensemble: Ensemble | None

    @property
    def bounds(self) -> tuple[Any, Any]:
        """Of a discounted return."""
        return self.limits.worst / (1 - self.fqe.discount), self.limits.best / (1 - self.fqe.discount)


class Rollouts(NamedTuple):
    """Discounted sums, as (model, start)."""

    value: jax.Array  # in which a step outside the data earns the worst reward
    believed: jax.Array  # in which it earns what the model says
    known: jax.Array  # `value` over the steps for which the log has rewards too
    outside: jax.Array
    steps: jax.Array

    @property
    def share_outside(self) -> jax.Array:
        return self.outside.sum() / self.steps.sum()


def is_possible(value: Any, low: Any, high: Any) -> Any:
    return (value >= low - _ROUNDING * abs(low)) & (value <= high + _ROUNDING * abs(high))


@dataclass(frozen=True)
class Estimator:
    """As a fitness, it is a pessimistic bound by the models if they are trusted, and else by FQE."""

    behavior: Behavior
    dynamics: Dynamics | None
    fqe: FQE
    horizon: int
    by_models: bool = False

    def __call__(self, key: jax.Array, agent: Agent, state: Tree, task: Task) -> Score:
        table, evidence = task.table, task.fitness
        assert table is not None

        def act(key: jax.Array, obs: jax.Array) -> jax.Array:
            return agent.act(key, state, obs).reshape(len(obs), -1).astype(jnp.float32)

        low, high = evidence.bounds
        if self.by_models:
            rollouts = self.rollouts(key, act, table, evidence)
            by_model, share = rollouts.value.mean(axis=1), rollouts.share_outside
            value, low = by_model.mean() - by_model.std(ddof=1), low * (1 - evidence.fqe.discount**self.horizon)
        else:
            value = self.fitted_values(key, agent, act, table, evidence).mean()
            value = jnp.where(is_possible(value, low, high), jnp.minimum(value, high), low)  # else the fit has failed
            share = self.at_logged_states(key, act, table, evidence)[2].mean()
        # Short of the very worst, so that the least stray of several such policies still ranks first.
        doubt = jnp.clip((share - MOST_OUTSIDE) / _DISBELIEF, 0, 0.9 + 0.09 * share)
        return Score(jnp.fmax(value + doubt * (low - value), low), jnp.int32(0))

    def at_logged_states(
        self, key: jax.Array, act: Act, table: OfflineBuffer, evidence: Evidence
    ) -> tuple[Any, jax.Array, jax.Array]:
        """Some of the log's steps, what the policy would do there, and whether that is outside the data."""
        batch = table.at(evidence.rows[:_TRIED])
        action = act(key, batch.obs)
        return batch, action, self.behavior.is_outside(evidence.support, evidence.units, batch.obs, action)

    def fitted_values(
        self, key: jax.Array, agent: Agent, act: Act, table: OfflineBuffer, evidence: Evidence
    ) -> jax.Array:
        """By FQE, for each start."""
        first, limits = table.at(evidence.starts.rows), evidence.limits

        def is_outside(obs: jax.Array, action: jax.Array) -> jax.Array:
            return self.behavior.is_outside(evidence.support, evidence.units, obs, action)

        charge = limits.mean - limits.worst
        guard = Guard(evidence.rows, evidence.units, first.action, is_outside, charge, evidence.bounds)
        return self.fqe.values(key, agent, act, table, evidence.fqe._replace(first_obs=first.obs), guard)

    def rollouts(self, key: jax.Array, act: Act, table: OfflineBuffer, evidence: Evidence) -> Rollouts:
        """Each model plays from every start, and the next model checks each of its steps."""
        dynamics, ensemble = self.dynamics, evidence.ensemble
        limits, units, inputs = evidence.limits, evidence.units, evidence.fqe
        assert dynamics is not None
        assert ensemble is not None
        first = units.to_agent(table.at(evidence.starts.rows).obs)
        noise_key, act_key = jax.random.split(key)
        draws = jax.random.randint(noise_key, (self.horizon, len(first)), 0, ensemble.models.noise.shape[1])

        def play(pair: tuple[Model, Model]) -> Rollouts:
            model, checker = pair

            def step(carry: Any, turn: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
                (state, weight, sums), (time, draw) = carry, turn
                obs = state * units.obs_std + units.obs_mean
                action = act(jax.random.fold_in(act_key, time), obs)
                predicted = dynamics.predict(model, state, action)
                outside = self.behavior.is_outside(evidence.support, units, obs, action)
                apart = distance(predicted.obs, dynamics.predict(checker, state, action).obs)
                outside |= ~(apart <= ensemble.most_apart)  # a NaN is outside too
                outside |= jnp.any(jnp.any((state[:, None] == limits.obs) & limits.strays, axis=1), axis=-1)
                unscaled = (predicted.reward - inputs.reward_shift) / inputs.reward_scale
                believed = jnp.clip(unscaled, limits.worst, limits.best)
                reward, ends = jnp.where(outside, limits.worst, believed), jax.nn.sigmoid(predicted.end)
                ends *= ~(outside & (limits.worst < 0))  # where going on costs, a guessed end would be a way out
                earned = Rollouts(reward, believed, reward * (time < evidence.starts.known), outside, jnp.ones(()))
                state = jnp.clip(predicted.obs + predicted.std * model.noise[draw], *limits.obs)
                sums = jax.tree.map(lambda total, term: total + weight * term, sums, earned)
                return (state, weight * inputs.discount * (1 - ends), sums), None

            zeros = jnp.zeros(len(first), jnp.float32)
            carry = first, zeros + 1, Rollouts(*[zeros] * len(Rollouts._fields))
            turns: Any = np.arange(self.horizon, dtype=np.int32), draws
            return jax.lax.scan(step, carry, turns)[0][2]

        checkers = jax.tree.map(lambda leaf: jnp.roll(leaf, 1, axis=0), ensemble.models)
        return jax.lax.map(play, (ensemble.models, checkers))
