"""Diagonal Gaussians, and the noise that they explore with. Log-densities sum over the last axis."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


def gaussian_log_prob(noise: jax.Array, log_std: jax.Array) -> jax.Array:
    """The log-density at `mean + exp(log_std) * noise`."""
    return jnp.sum(-0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi), axis=-1)


def tanh_gaussian(mean: jax.Array, log_std: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The squashed sample for standard normal `noise`, and its log-density."""
    raw = mean + jnp.exp(log_std) * noise
    # log(1 - tanh(x)^2), in a form that stays finite when tanh saturates.
    log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))
    return jnp.tanh(raw), gaussian_log_prob(noise, log_std) - log_slope.sum(axis=-1)


class HeldNoise(NamedTuple):
    """Gaussian noise that each environment holds for k steps, with P(k) proportional to 1 / k^2."""

    noise: jax.Array
    steps_left: jax.Array

    @classmethod
    def empty(cls, num_envs: int, action_dim: int) -> "HeldNoise":
        return cls(jnp.zeros((num_envs, action_dim), jnp.float32), jnp.zeros(num_envs, jnp.int32))

    def advance(self, key: jax.Array, longest: int, stretch: ArrayLike = 1) -> "HeldNoise":
        """`stretch` multiplies each k."""
        noise_key, length_key = jax.random.split(key)
        weights = np.arange(1, longest + 1, dtype=np.float32) ** -2
        cumulative = np.cumsum(weights / weights.sum())
        cumulative[-1] = 1  # no draw reaches it. Leaving it out could leave an empty array, which crashes jax 0.11.2
        draw = jax.random.uniform(length_key, self.steps_left.shape, jnp.float32)
        further_steps = jnp.sum(draw[:, None] >= cumulative, axis=1, dtype=jnp.int32)
        further_steps = (further_steps + 1) * jnp.asarray(stretch, jnp.int32) - 1
        fresh = jax.random.normal(noise_key, self.noise.shape, jnp.float32)
        renew = self.steps_left == 0
        return HeldNoise(
            jnp.where(renew[:, None], fresh, self.noise), jnp.where(renew, further_steps, self.steps_left - 1)
        )
