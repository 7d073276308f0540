"""Search spaces, and how a value moves within one. Bounds are arrays, so a new range needs no new program."""

from dataclasses import dataclass, field
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Values = dict[str, jax.Array]  # hyperparameters as a search holds them: float32, by name
SYMLOG_SPAN = 1000
_CHOICE_MOVES = 0.2  # the chance that a copy's choice moves


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Range:
    """Values are spread evenly on its `scale`. That of `horizon` is the log of 1 / (1 - value), as suits a discount.

    `symlog` is a log over the three decades below the larger end, and linear under them, so it can hold 0.
    """

    low: ArrayLike
    high: ArrayLike
    scale: Literal["linear", "log", "horizon", "symlog"] = field(default="linear", metadata={"static": True})
    integer: bool = field(default=False, metadata={"static": True})

    def to_unit(self, value: jax.Array) -> jax.Array:
        low, high = self._ends()
        return (self.to_scale(value) - low) / (high - low)

    def from_unit(self, unit: jax.Array, rounding: ArrayLike = 0.5) -> jax.Array:
        low, high = self._ends()
        return self.clip(self.from_scale(low + unit * (high - low)), rounding)

    def to_scale(self, value: jax.Array) -> jax.Array:
        if self.scale == "horizon":
            return -jnp.log1p(-value)
        if self.scale == "symlog":
            return jnp.sign(value) * jnp.log1p(jnp.abs(value) / self._knee)
        return jnp.log(value) if self.scale == "log" else value

    def from_scale(self, place: jax.Array) -> jax.Array:
        if self.scale == "horizon":
            return -jnp.expm1(-place)
        if self.scale == "symlog":
            return jnp.sign(place) * jnp.expm1(jnp.abs(place)) * self._knee
        return jnp.exp(place) if self.scale == "log" else place

    def clip(self, value: jax.Array, rounding: ArrayLike = 0.5) -> jax.Array:
        """With a uniform draw as `rounding`, an integer rounds at random, so that a small step can move it."""
        return jnp.clip(jnp.floor(value + rounding) if self.integer else value, self.low, self.high)

    def sample(self, key: jax.Array) -> jax.Array:
        return self.from_unit(jax.random.uniform(key, dtype=jnp.float32))

    @property
    def _knee(self) -> jax.Array:
        return jnp.maximum(jnp.abs(self.low), jnp.abs(self.high)) / SYMLOG_SPAN

    def _ends(self) -> tuple[jax.Array, jax.Array]:
        margin = 0.5 if self.integer else 0.0  # so that the end values are as likely as the others
        return self.to_scale(jnp.asarray(self.low) - margin), self.to_scale(jnp.asarray(self.high) + margin)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Choices:
    values: ArrayLike

    def to_unit(self, value: jax.Array) -> jax.Array:
        values = jnp.asarray(self.values)
        return jnp.argmax(values == value[..., None], axis=-1) / jnp.float32(max(len(values) - 1, 1))

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.choice(key, jnp.asarray(self.values))

    def clip(self, value: jax.Array) -> jax.Array:
        """The nearest choice. One that is unset is infinite."""
        values, value = jnp.asarray(self.values), value[..., None]
        return values[jnp.argmin(jnp.where(values == value, -1, jnp.abs(values - value)), axis=-1)]

    def neighbour(self, key: jax.Array, value: jax.Array) -> jax.Array:
        values = jnp.asarray(self.values)
        last = len(values) - 1
        index = jnp.argmax(values == value) + jnp.where(jax.random.bernoulli(key), 1, -1)
        return values[jnp.clip(last - jnp.abs(last - jnp.abs(index)), 0, last)]


Space = dict[str, Range | Choices]


def _chance_by_name(key: jax.Array, space: Space, shape: tuple[int, ...]) -> dict[str, tuple[jax.Array, jax.Array]]:
    """A key for each name, and uniform draws from it. Names are sorted, as `jit` would sort them."""
    keys = jax.random.split(key, len(space))
    draws = jax.vmap(lambda key: jax.random.uniform(key, shape, jnp.float32))(keys)  # one call compiles sooner
    return {name: (keys[i], draws[i]) for i, name in enumerate(sorted(space))}


def sample(key: jax.Array, space: Space) -> Values:
    drawn = {}
    for name, (value_key, unit) in _chance_by_name(key, space, ()).items():
        within = space[name]
        drawn[name] = within.sample(value_key) if isinstance(within, Choices) else within.from_unit(unit)
    return drawn


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mutation:
    """How a copy's searched values move: PBT's "explore" step."""

    size: ArrayLike = 0.2
    resample: ArrayLike = 0.1  # the chance of a fresh draw
    rule: Literal["perturb", "scale"] = field(default="perturb", metadata={"static": True})

    def __call__(self, key: jax.Array, values: Values, space: Space) -> Values:
        """One member's searched values after a mutation, with independent noise for each."""
        moved = {}
        for name, (value_key, draws) in _chance_by_name(key, space, (3,)).items():
            within = space[name]
            if isinstance(within, Choices):
                moved[name] = _drifted(value_key, values[name], within)
            elif self.rule == "scale":
                moved[name] = self._scaled(draws, values[name], within)
            else:
                moved[name] = self._perturbed(draws, values[name], within)
        return moved

    def _perturbed(self, draws: jax.Array, value: jax.Array, within: Range) -> jax.Array:
        """A uniform step in the range's unit coordinate, reflected at its ends, or a fresh draw."""
        move, coin, fresh = draws
        unit = within.to_unit(value) + self.size * (2 * move - 1)
        reflected = 1 - jnp.abs(1 - jnp.abs(unit))
        return jnp.where(coin < self.resample, within.from_unit(fresh), within.from_unit(reflected, fresh))

    def _scaled(self, draws: jax.Array, value: jax.Array, within: Range) -> jax.Array:
        """EvoRL's rule, which multiplies the value or, for a discount, the log of its horizon. 0 never moves."""
        move, rounding, _ = draws
        factor = 1 + self.size * (2 * move - 1)
        if within.scale == "horizon":
            return within.clip(within.from_scale(within.to_scale(value) * factor))
        return within.clip(value * factor, rounding)


def _drifted(key: jax.Array, value: jax.Array, within: Choices) -> jax.Array:
    """A choice is inherited, or now and then moves to a neighbour in its list."""
    coin_key, side_key = jax.random.split(key)
    return jnp.where(jax.random.uniform(coin_key) < _CHOICE_MOVES, within.neighbour(side_key, value), value)
