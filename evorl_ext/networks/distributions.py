"""Diagonal Gaussians. Log-densities sum over the last axis."""

import math

import jax
import jax.numpy as jnp


def gaussian_log_prob(noise: jax.Array, log_std: jax.Array) -> jax.Array:
    """The log-density at `mean + exp(log_std) * noise`."""
    return jnp.sum(-0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi), axis=-1)


def tanh_gaussian(mean: jax.Array, log_std: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The squashed sample for standard normal `noise`, and its log-density."""
    raw = mean + jnp.exp(log_std) * noise
    # log(1 - tanh(x)^2), in a form that stays finite when tanh saturates.
    log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))
    return jnp.tanh(raw), gaussian_log_prob(noise, log_std) - log_slope.sum(axis=-1)
