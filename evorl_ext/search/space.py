"""Search spaces. Their bounds are arrays, so a new range needs no new program."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Range:
    low: ArrayLike
    high: ArrayLike
    log: bool = field(default=False, metadata={"static": True})
    integer: bool = field(default=False, metadata={"static": True})

    def to_unit(self, value: jax.Array) -> jax.Array:
        low, high = self._ends()
        return ((jnp.log(value) if self.log else value) - low) / (high - low)

    def from_unit(self, unit: jax.Array, rounding: ArrayLike = 0.5) -> jax.Array:
        low, high = self._ends()
        value = low + unit * (high - low)
        return self.clip(jnp.exp(value) if self.log else value, rounding)

    def clip(self, value: jax.Array, rounding: ArrayLike = 0.5) -> jax.Array:
        """With a uniform draw as `rounding`, an integer rounds at random, so that a small step can move it."""
        return jnp.clip(jnp.floor(value + rounding) if self.integer else value, self.low, self.high)

    def sample(self, key: jax.Array) -> jax.Array:
        return self.from_unit(jax.random.uniform(key, dtype=jnp.float32))

    def _ends(self) -> tuple[jax.Array, jax.Array]:
        margin = 0.5 if self.integer else 0.0  # so that the end values are as likely as the others
        low, high = jnp.asarray(self.low) - margin, jnp.asarray(self.high) + margin
        return (jnp.log(low), jnp.log(high)) if self.log else (low, high)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Choices:
    values: ArrayLike

    def to_unit(self, value: jax.Array) -> jax.Array:
        values = jnp.asarray(self.values)
        return jnp.argmax(values == value[..., None], axis=-1) / jnp.float32(max(len(values) - 1, 1))

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.choice(key, jnp.asarray(self.values))

    def neighbour(self, key: jax.Array, value: jax.Array) -> jax.Array:
        values = jnp.asarray(self.values)
        last = len(values) - 1
        index = jnp.argmax(values == value) + jnp.where(jax.random.bernoulli(key), 1, -1)
        return values[jnp.clip(last - jnp.abs(last - jnp.abs(index)), 0, last)]


Space = dict[str, Range | Choices]


def keys_by_name(key: jax.Array, space: Space) -> dict[str, jax.Array]:
    """Independent keys. Names are sorted, as `jit` would sort them."""
    return dict(zip(sorted(space), jax.random.split(key, len(space)), strict=True))


def sample(key: jax.Array, space: Space) -> dict[str, jax.Array]:
    return {name: space[name].sample(key) for name, key in keys_by_name(key, space).items()}


def with_derived(values: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """Fill in `discount` where `discount_g` stands for it."""
    if "discount_g" in values:
        return values | {"discount": -jnp.expm1(-values["discount_g"])}
    return values
