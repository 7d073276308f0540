"""What SAC keeps track of while it acts: held noise, and the size of returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.networks.normalize import Moments


class HeldNoise(NamedTuple):
    """Gaussian noise that each environment holds for k steps, with P(k) proportional to 1 / k^2."""

    noise: jax.Array
    steps_left: jax.Array

    @classmethod
    def empty(cls, num_envs: int, action_dim: int) -> "HeldNoise":
        return cls(jnp.zeros((num_envs, action_dim), jnp.float32), jnp.zeros(num_envs, jnp.int32))

    def advance(self, key: jax.Array, longest: int) -> "HeldNoise":
        noise_key, length_key = jax.random.split(key)
        weights = np.arange(1, longest + 1, dtype=np.float32) ** -2
        cumulative = np.cumsum(weights / weights.sum())[:-1]
        draw = jax.random.uniform(length_key, self.steps_left.shape, jnp.float32)
        further_steps = jnp.sum(draw[:, None] >= cumulative, axis=1, dtype=jnp.int32)
        fresh = jax.random.normal(noise_key, self.noise.shape, jnp.float32)
        renew = self.steps_left == 0
        return HeldNoise(
            jnp.where(renew[:, None], fresh, self.noise), jnp.where(renew, further_steps, self.steps_left - 1)
        )


class ReturnStats(NamedTuple):
    """Statistics of the discounted return so far, over all of a member's steps."""

    moments: Moments
    largest: jax.Array

    @classmethod
    def empty(cls) -> "ReturnStats":
        return cls(Moments.empty(), jnp.float32(0))

    def add(self, returns: jax.Array) -> "ReturnStats":
        return ReturnStats(self.moments.add_batch(returns), jnp.maximum(self.largest, jnp.abs(returns).max()))

    def scale(self, v_max: ArrayLike) -> jax.Array:
        """What to divide rewards by; 1 until a step has been seen."""
        scale = jnp.maximum(jnp.maximum(jnp.sqrt(self.moments.variance), self.largest / v_max), 1e-8)
        return jnp.where(self.moments.samples > 0, scale, 1)


class Carry(NamedTuple):
    """One entry per environment."""

    held: HeldNoise
    returns: jax.Array
