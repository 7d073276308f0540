"""Explore: how a copy's hyperparameters move."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.search.space import Choices, Range, Space, keys_by_name

Explore = Literal["perturb", "scale", "pb2"]


def perturb(key: jax.Array, value: jax.Array, within: Range, step: ArrayLike, resample: ArrayLike) -> jax.Array:
    """A uniform step in the range's unit coordinate, reflected at its ends, or a fresh draw."""
    move, coin, fresh = jax.random.uniform(key, (3,), jnp.float32)
    unit = within.to_unit(value) + step * (2 * move - 1)
    return within.from_unit(jnp.where(coin < resample, fresh, 1 - jnp.abs(1 - jnp.abs(unit))))


def scale(key: jax.Array, value: jax.Array, within: Range, step: ArrayLike) -> jax.Array:
    """EvoRL's rule. A value of 0 never moves."""
    return within.clip(value * (1 + step * jax.random.uniform(key, (), jnp.float32, -1, 1)))


def explore(
    key: jax.Array,
    values: dict[str, jax.Array],
    space: Space,
    rule: Explore,
    step: ArrayLike,
    resample: ArrayLike,
) -> dict[str, jax.Array]:
    """One member's searched values after a mutation, with independent noise for each."""
    moved = {}
    for name, own_key in keys_by_name(key, space).items():
        within = space[name]
        if isinstance(within, Choices):
            moved[name] = within.neighbour(own_key, values[name])
        elif rule == "scale":
            moved[name] = scale(own_key, values[name], within, step)
        else:  # pb2 perturbs too, until it has data
            moved[name] = perturb(own_key, values[name], within, step, resample)
    return moved
