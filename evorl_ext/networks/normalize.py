"""Running statistics, and the maps between an environment's units and an agent's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.errors import InputError
from evorl_ext.spaces import bounds


class Moments(NamedTuple):
    """A running mean and population variance, by Welford's update."""

    samples: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(jnp.zeros((), jnp.float32), jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    @classmethod
    def of(cls, rows: jax.Array) -> "Moments":
        return cls(jnp.float32(len(rows)), rows.mean(axis=0), rows.var(axis=0))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of samples together."""
        samples = self.samples + other.samples
        share = other.samples / jnp.maximum(samples, 1)
        delta = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * delta**2) + share * other.variance
        return Moments(samples, self.mean + share * delta, variance)

    def add(self, value: jax.Array) -> "Moments":
        return self.merge(Moments(jnp.float32(1), value, jnp.zeros_like(value)))

    def of_last(self, samples: ArrayLike) -> "Moments":
        """Weighing no more than so many samples, so that what is added next makes the old ones fade."""
        return self._replace(samples=jnp.minimum(self.samples, samples))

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
        return self.merge(Moments.of(values))


def damped(stats: Moments, rows: jax.Array, power: ArrayLike) -> Moments:
    """The moments of `rows`, with each variance divided by a power of the share of rows in which that entry is not 0.

    Standardising makes a spike of an entry that is seldom there, and many such spikes drown the other inputs.
    With a power of 1 it is about 1 when it is there, and with 3 about that share. Other entries stay as they are.
    """
    share = jnp.maximum(jnp.mean(rows != 0, axis=0), 1 / len(rows))
    return stats._replace(variance=stats.variance / share**power)


def spread(stats: Moments, epsilon: float) -> jax.Array:
    """What observations are divided by."""
    return jnp.where(stats.samples > 0, _root(stats.variance) + epsilon, 1)


def _root(variance: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.maximum(variance, 1e-30))  # the derivative at 0 would be infinite


class ReturnStats(NamedTuple):
    """The size of recent discounted returns."""

    moments: Moments
    largest: jax.Array

    @classmethod
    def empty(cls) -> "ReturnStats":
        return cls(Moments.empty(), jnp.float32(0))

    def add(self, returns: jax.Array, memory: ArrayLike) -> "ReturnStats":
        """A step of each environment. In `memory` steps, an outlier's effect on `scale` falls by a factor of e."""
        moments = self.moments.of_last(len(returns) * memory / 2)  # a variance must fade twice as fast as its root
        largest = jnp.maximum(self.largest * jnp.exp(-1 / memory), jnp.abs(returns).max())
        return ReturnStats(moments.add_batch(returns), largest)

    def scale(self, v_max: ArrayLike) -> jax.Array:
        """What to divide rewards by; 1 until a step has been seen."""
        scale = jnp.maximum(jnp.maximum(_root(self.moments.variance), self.largest / v_max), 1e-8)
        return jnp.where(self.moments.samples > 0, scale, 1)


class Scaling(NamedTuple):
    """The maps between a task's units and an agent's, which sees standardised observations and acts in [-1, 1].

    Attributes:
        obs_mean: Taken from each observation. None leaves observations as they are.
        obs_std: What each is then divided by.
        action_low: The task's least action, for which -1 stands. None leaves actions as they are.
        action_high: Its greatest, for which 1 stands.

    Examples:
        >>> import numpy as np
        >>> from evorl_ext import Scaling
        >>> scaling = Scaling(obs_mean=np.array([20.0]), obs_std=np.array([5.0]), action_low=[0.0], action_high=[10.0])
        >>> scaling.to_agent(np.array([30.0])).tolist()
        [2.0]
        >>> scaling.to_env(np.array([0.5])).tolist()
        [7.5]
    """

    obs_mean: Any = None
    obs_std: Any = None
    action_low: Any = None
    action_high: Any = None

    @classmethod
    def unit(cls, obs_dim: int, action_dim: int) -> "Scaling":
        bound = np.ones(action_dim, np.float32)
        return cls(np.zeros(obs_dim, np.float32), np.ones(obs_dim, np.float32), -bound, bound)

    @classmethod
    def of(cls, env: Any, obs: Any = None) -> "Scaling":
        """Take a task's units.

        Args:
            env: An environment or a dataset, which gives the bounds of the actions.
            obs: Rows whose mean and std standardise observations. Without them, observations stay as they are.

        Returns:
            The scaling.
        """
        scaling = cls(*cls.unit(env.obs_dim, 1)[:2], *bounds(env.actions))
        return scaling if obs is None else scaling.standardizing(obs, only=env.obs_spec.measured())

    def standardizing(self, obs: Any, epsilon: float = 1e-3, only: np.ndarray | None = None) -> "Scaling":
        """With the mean of the rows `obs`, and their std plus `epsilon`, for all entries or `only` some."""
        obs = np.asarray(obs)
        columns: Any = slice(None) if only is None or only.all() else only  # a slice makes no copy
        mean, std = np.zeros(obs.shape[1], np.float32), np.ones(obs.shape[1], np.float32)
        mean[columns] = obs[:, columns].mean(axis=0, dtype=np.float64)
        std[columns] = obs[:, columns].std(axis=0, dtype=np.float64) + epsilon
        return self._replace(obs_mean=mean, obs_std=std)

    def checked(self, obs_dim: int, action_dim: int) -> "Scaling":
        """With lists as arrays. Sizes and values that would give wrong actions raise `InputError`."""
        arrays = Scaling(*(value if isinstance(value, jax.Array) else np.asarray(value, np.float32) for value in self))
        if (shapes := [value.shape for value in arrays]) != [(obs_dim,)] * 2 + [(action_dim,)] * 2:
            raise InputError(f"scaling needs two vectors of size {obs_dim} and two of size {action_dim}, not {shapes}.")
        known = not any(isinstance(value, jax.Array) for value in arrays)
        span = arrays.action_high - arrays.action_low  # an entry with none is held
        if known and not (np.all(arrays.obs_std > 0) and np.all(span >= 0) and np.any(span > 0)):
            raise InputError("scaling needs each obs_std above 0, and each action_low below its action_high.")
        return arrays

    def to_agent(self, obs: jax.Array) -> jax.Array:
        """Standardise an observation.

        Args:
            obs: In the task's units. It may have leading axes.

        Returns:
            The observation as the agent sees it.
        """
        return obs if self.obs_mean is None else (obs - self.obs_mean) / self.obs_std

    def to_env(self, action: jax.Array) -> jax.Array:
        """Map an agent's action to the task's bounds.

        Args:
            action: Floats in [-1, 1], or integers that count options from 0.

        Returns:
            The action in the task's units. A discrete one counts on from `action_low`.
        """
        if self.action_low is None:
            return action
        if jnp.issubdtype(jnp.result_type(action), jnp.integer):
            return action + jnp.squeeze(jnp.asarray(self.action_low)).astype(jnp.int32)
        return to_bounds(action, self.action_low, self.action_high)

    def then(self, mean: jax.Array, std: jax.Array) -> "Scaling":
        """With a second standardisation after its own."""
        return self._replace(obs_mean=self.obs_mean + self.obs_std * mean, obs_std=self.obs_std * std)


def to_bounds(action: jax.Array, low: ArrayLike, high: ArrayLike) -> jax.Array:
    """Map [-1, 1] to [low, high]. The clip keeps rounding from stepping past a bound."""
    low, high = jnp.asarray(low), jnp.asarray(high)
    return jnp.clip(action * (high - low) / 2 + (high + low) / 2, low, high)
