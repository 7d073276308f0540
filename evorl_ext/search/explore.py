"""Explore: how a copy's hyperparameters move."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.search.space import Choices, Range, Space, keys_by_name

Explore = Literal["perturb", "scale", "pb2"]
_CHOICE_MOVES = 0.2


def perturb(key: jax.Array, value: jax.Array, within: Range, step: ArrayLike, resample: ArrayLike) -> jax.Array:
    """A uniform step in the range's unit coordinate, reflected at its ends, or a fresh draw."""
    move, coin, fresh = jax.random.uniform(key, (3,), jnp.float32)
    unit = within.to_unit(value) + step * (2 * move - 1)
    return jnp.where(coin < resample, within.from_unit(fresh), within.from_unit(1 - jnp.abs(1 - jnp.abs(unit)), fresh))


def scale(key: jax.Array, value: jax.Array, within: Range, step: ArrayLike) -> jax.Array:
    """EvoRL's rule. A value of 0 never moves."""
    move, rounding = jax.random.uniform(key, (2,), jnp.float32)
    return within.clip(value * (1 + step * (2 * move - 1)), rounding)


def drift(key: jax.Array, value: jax.Array, within: Choices) -> jax.Array:
    """A choice is inherited, or now and then moves to a neighbour in its list."""
    coin_key, side_key = jax.random.split(key)
    return jnp.where(jax.random.uniform(coin_key) < _CHOICE_MOVES, within.neighbour(side_key, value), value)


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
            moved[name] = drift(own_key, values[name], within)
        elif rule == "scale":
            moved[name] = scale(own_key, values[name], within, step)
        else:  # pb2 perturbs too, until it has data
            moved[name] = perturb(own_key, values[name], within, step, resample)
    return moved
