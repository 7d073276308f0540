"""When a race's survivors have stalled, the worst of them start again from the best, which goes on as it is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_GAIN = 0.05  # the least that counts, as a share of the best level's distance from the baseline
# Shares of the budget: how long a stall is, how long a member that starts again is left alone, and the latest start.
_PATIENCE, _TRIAL, _LAST_START = 0.15, 0.2, 0.7


class Stall(NamedTuple):
    """Times are shares of the budget."""

    record: jax.Array  # the best level at the last gain
    since: jax.Array  # that gain, or the end of the last trial
    trial_ends: jax.Array  # for each member

    @classmethod
    def none(cls, size: int) -> "Stall":
        return cls(jnp.float32(-jnp.inf), jnp.float32(0), jnp.zeros(size, jnp.float32))

    def after(self, best: jax.Array, baseline: ArrayLike, now: jax.Array) -> "Stall":
        """`best` is the highest smoothed fitness."""
        scale = jnp.abs(best - jnp.where(jnp.isfinite(baseline), baseline, 0))
        gains = best > self.record + _GAIN * scale
        since = jnp.where(gains, jnp.maximum(now, self.since), self.since)
        return self._replace(record=jnp.where(gains, best, self.record), since=since)

    def is_due(self, now: jax.Array) -> jax.Array:
        return (now >= self.since + _PATIENCE) & (now <= _LAST_START)

    def is_on_trial(self, now: jax.Array) -> jax.Array:
        return now < self.trial_ends

    def with_trials(self, restarts: jax.Array, now: jax.Array) -> "Stall":
        since = jnp.where(restarts.any(), now + _TRIAL, self.since)
        return Stall(self.record, since, jnp.where(restarts, now + _TRIAL, self.trial_ends))
