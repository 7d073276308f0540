"""Running statistics, and the maps between an environment's units and an agent's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class Moments(NamedTuple):
    """A running mean and population variance, by Welford's update."""

    samples: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(jnp.zeros((), jnp.float32), jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of samples together."""
        samples = self.samples + other.samples
        share = other.samples / jnp.maximum(samples, 1)
        delta = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * delta**2) + share * other.variance
        return Moments(samples, self.mean + share * delta, variance)

    def add(self, value: jax.Array) -> "Moments":
        return self.merge(Moments(jnp.float32(1), value, jnp.zeros_like(value)))

    def pooled(self) -> "Moments":
        """One set from a row of sets."""
        samples = self.samples.sum()
        share = (self.samples / jnp.maximum(samples, 1))[:, None]
        # Measured from one row's mean, a constant input keeps a variance of exactly 0.
        origin = self.mean[self.samples.argmax()]
        mean = origin + jnp.sum(share * (self.mean - origin), axis=0)
        return Moments(samples, mean, jnp.sum(share * (self.variance + (self.mean - mean) ** 2), axis=0))

    def standardize(self, value: jax.Array) -> jax.Array:
        return (value - self.mean) / jnp.sqrt(jnp.where(self.variance > 0, self.variance, 1))

    def add_batch(self, values: jax.Array) -> "Moments":
        return self.merge(Moments(jnp.float32(len(values)), values.mean(axis=0), values.var(axis=0)))


class Scaling(NamedTuple):
    """Agents see standardised observations and give actions in [-1, 1]."""

    obs_mean: ArrayLike
    obs_std: ArrayLike
    action_low: ArrayLike
    action_high: ArrayLike

    def to_agent(self, obs: jax.Array) -> jax.Array:
        return (obs - self.obs_mean) / self.obs_std


def to_bounds(action: jax.Array, low: ArrayLike, high: ArrayLike) -> jax.Array:
    """Map [-1, 1] to [low, high]. The clip keeps rounding from stepping past a bound."""
    low, high = jnp.asarray(low), jnp.asarray(high)
    return jnp.clip(action * (high - low) / 2 + (high + low) / 2, low, high)
