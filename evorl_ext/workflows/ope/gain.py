"""What a policy gains over the logging controller, with an interval, by evidence that did not choose it."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Agent
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.policy import Policy
from evorl_ext.trees import Tree
from evorl_ext.workflows.ope.estimator import Estimator, Evidence, Rollouts, is_possible

_ERRORS = 2.8  # in an interval: 95% with the four degrees of freedom of five models
_FITS = 3  # of FQE, where it stands alone


class Gain(NamedTuple):
    """In reward per step."""

    mean: float
    low: float
    high: float


class Measures(NamedTuple):
    rollouts: Rollouts | None
    fitted: Any  # FQE's values, as (fit, start)
    tried: Any  # logged steps, the policy's actions there, and whether those are outside the data


@dataclass(frozen=True)
class Comparison:
    estimator: Estimator
    evidence: Evidence
    log: Measures
    policy: Measures

    @property
    def steps(self) -> float:
        """The weight of a rollout's steps."""
        return self._weight(self.estimator.horizon).item()

    @property
    def share_outside(self) -> float:
        """Of the steps that it would take or, with no models, of logged ones."""
        rollouts = self.policy.rollouts
        return float(rollouts.share_outside if rollouts else self.policy.tried[2].mean())

    def gain(self) -> Gain | None:
        """By the models, or else by FQE.

        One model that is stricter than the others about steps outside the data can widen the models' interval past 0,
        though all predict a gain. Then FQE, which shares none of their errors, is asked to confirm it.
        """
        charged, by_fqe = self.by_models(), self.by_fqe()
        if charged is None:
            return by_fqe
        if charged.low > 0 or charged.mean <= 0 or by_fqe is None:
            return charged
        believed = self._as_believed()
        if min(believed.low, by_fqe.low) <= 0:
            return charged
        low = min(believed.low, by_fqe.low, charged.mean)
        return Gain(charged.mean, low, max(believed.high, by_fqe.high))

    def _as_believed(self) -> Gain:
        """By the models, with no charge for steps outside the data."""
        assert self.policy.rollouts is not None
        assert self.log.rollouts is not None
        return self._gain((self.policy.rollouts.believed - self.log.rollouts.believed) / self.steps)

    def by_models(self) -> Gain | None:
        """The interval covers the gain over the modelled controller, and that over the log's own rewards."""
        ours, theirs, starts = self.policy.rollouts, self.log.rollouts, self.evidence.starts
        if ours is None or theirs is None:
            return None
        charged, believed = self._gain((ours.value - theirs.believed) / self.steps), self._as_believed()
        logged = self._gain((ours.known - starts.returns) / self._weight(starts.known).mean())
        return Gain(charged.mean, min(charged.low, logged.low), max(believed.high, logged.high))

    def by_fqe(self) -> Gain | None:
        """None if a fit has failed. The interval widens by as much as FQE misses the log's own rewards."""
        if None in (self.fqe_value(self.policy), self.fqe_value(self.log)):
            return None
        starts, share = self.evidence.starts, 1 - float(self.evidence.fqe.discount)  # type: ignore[arg-type]
        gain = self._gain((self.policy.fitted - self.log.fitted) * share)
        miss = self.logged_reward - float(self.log.fitted.mean()) * share
        ends = np.mean(starts.known == self.estimator.horizon) > 0.5  # else the two cover other spans of time
        return Gain(gain.mean, gain.low - (max(miss, 0) if ends else abs(miss)), gain.high + abs(miss))

    def fqe_value(self, measures: Measures) -> float | None:
        by_fit, bounds = measures.fitted.mean(axis=1), self.evidence.bounds
        return float(np.clip(by_fit.mean(), *bounds)) if is_possible(by_fit, *bounds).all() else None

    @property
    def logged_reward(self) -> float:
        return float(self.evidence.starts.returns.mean() / self._weight(self.evidence.starts.known).mean())

    def _weight(self, steps: Any) -> np.ndarray:
        discount = np.float64(self.evidence.fqe.discount)  # type: ignore[arg-type]
        return (1 - discount**steps) / (1 - discount)

    def _gain(self, gains: Any) -> Gain:
        """From (fit, start). Fits differ as the data might have, so their spread does not shrink with their number."""
        _, block = np.unique(self.evidence.starts.block, return_inverse=True)
        mean, blocks = float(gains.mean()), block.max() + 1
        by_block = np.bincount(block, gains.mean(axis=0) - mean)
        variance_of_starts = np.sum(by_block**2) / len(block) ** 2 * blocks / max(blocks - 1, 1)
        variance_of_fits = gains.mean(axis=1).var(ddof=1 if len(gains) > 1 else 0)
        error = _ERRORS * float(np.sqrt(variance_of_starts + variance_of_fits))
        return Gain(mean, mean - error, mean + error)


def measure(
    key: jax.Array,
    estimator: Estimator,
    agent: Agent,
    table: OfflineBuffer,
    evidence: Evidence,
    policy: Policy,
    of_log: bool,
) -> Measures:
    """Of `policy` or, in the same program and on the same random numbers, of the logging controller."""
    trusted = estimator.by_models and evidence.ensemble is not None and evidence.ensemble.is_trusted
    measures = _measure(estimator, agent, policy.actor, trusted, key, table, evidence, policy.params, of_log)
    return jax.device_get(measures)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _measure(
    estimator: Estimator,
    agent: Agent,
    actor: Any,
    trusted: bool,
    key: jax.Array,
    table: OfflineBuffer,
    evidence: Evidence,
    params: Tree,
    of_log: jax.Array,
) -> Measures:
    def act(key: jax.Array, obs: jax.Array) -> jax.Array:
        return jax.lax.cond(
            of_log,
            lambda: estimator.behavior.sample(key, evidence.support, evidence.units, obs),
            lambda: actor(params, obs, actor.reset(params, key))[0].reshape(len(obs), -1).astype(jnp.float32),
        )

    keys = jax.random.split(key, 1 if trusted else _FITS)
    fitted = jax.lax.map(lambda fit_key: estimator.fitted_values(fit_key, agent, act, table, evidence), keys)
    rollouts = estimator.rollouts(key, act, table, evidence) if trusted else None
    return Measures(rollouts, fitted, estimator.at_logged_states(key, act, table, evidence))
