"""The environment interface. It describes one environment; `vmap` makes a batch."""

import warnings
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.backend.control import when
from evorl_ext.spaces import Actions, ObsSpec
from evorl_ext.trees import Tree

# An accelerator rounds the factors of a product by default, and physics would drift.
_FULL_PRECISION = partial(jax.default_matmul_precision, "highest")


class EnvState(NamedTuple):
    simulator: Tree
    obs: jax.Array  # what to act on next
    time: jax.Array  # steps taken in this episode


class Outcome(NamedTuple):
    """What a step led to."""

    next_obs: jax.Array  # the true one, at an episode's end too
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array  # never together with `terminated`

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated


class Env(ABC):
    """One environment, written in JAX; `vmap` makes a batch.

    A subclass gives `actions` and `max_steps`, and writes `start` and `advance`. Time limits and resets are added here.
    """

    obs_dim: int
    actions: Actions
    max_steps: int
    backend: str | None = None

    @abstractmethod
    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        """The simulator's first state, and its observation: an array, or dicts and tuples of arrays."""

    @abstractmethod
    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Tree, Tree, jax.Array, jax.Array]:
        """The simulator's next state, its observation, the reward and whether the episode terminated."""

    @cached_property
    def obs_spec(self) -> ObsSpec:
        return ObsSpec.of(jax.eval_shape(self.start, jax.random.key(0))[1])

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        """The state as rods for `render` (see `envs.sketch`). Without any, it draws the observations."""
        return None

    def reset(self, key: jax.Array) -> EnvState:
        """A first state, whose `obs` is what to act on: all the observation's parts, in one vector."""
        with _FULL_PRECISION():
            simulator, obs = self.start(key)
        # Python scalars in a state are weakly typed, which would make the second round recompile.
        simulator = jax.tree.map(lambda leaf: _cast(leaf, leaf), simulator)
        return EnvState(simulator, flat(obs), jnp.int32(0))

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        """The next state and the step's outcome, with no reset.

        The outcome has `next_obs`, `reward`, `terminated`, `truncated` and `done`.
        A non-finite action or observation ends the episode with a NaN reward.
        """
        if self.actions.counts or len(self.actions.shape) > 1:
            action = jnp.reshape(action, self.actions.shape)
        with _FULL_PRECISION():
            simulator, obs, reward, terminated = self.advance(key, state.simulator, action)
        obs, time = self._flat(obs), state.time + 1
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        terminated = jnp.asarray(terminated, bool).reshape(())
        # Comparisons with NaN are false, so a broken simulator would otherwise look like a survivor.
        broken = ~(jnp.isfinite(obs).all() & jnp.isfinite(action).all() & jnp.isfinite(reward))
        truncated = ((time >= self.max_steps) | broken) & ~terminated
        state = EnvState(jax.tree.map_with_path(_as_before, simulator, state.simulator), obs, time)
        return state, Outcome(obs, jnp.where(broken, jnp.nan, reward), terminated, truncated)

    def step_and_reset(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        """One step; if it ends the episode, the state returned is a fresh first state."""
        step_key, reset_key = jax.random.split(key)
        state, outcome = self.step(step_key, state, action)
        return when(outcome.done, lambda _: self.reset(reset_key), state), outcome

    def _flat(self, obs: Tree) -> jax.Array:
        if not isinstance(obs, jax.Array) and self.obs_spec.names:  # the first observation says what order
            return self.obs_spec.flatten(obs, jnp)
        return flat(obs)


def flat(obs: Tree) -> jax.Array:
    return ObsSpec.of(obs).flatten(obs, jnp)


def _as_before(path: jax.tree_util.KeyPath, leaf: Tree, before: Tree) -> jax.Array:
    """A compiled loop's state keeps its types. This only warns, as floats that hold whole numbers lose nothing."""
    old, new = (jnp.asarray(own).dtype for own in (before, leaf))
    if _kind(new) > _kind(old):
        warnings.warn(
            f"The environment's state{jax.tree_util.keystr(path)} is {old} in start and {new} in advance, so every "
            f"step cuts it back to {old}. Make it {new} in start, as with 0.0 for 0, or cast it in advance.",
            stacklevel=1,
        )
    return _cast(leaf, before)


def _kind(dtype: np.dtype) -> int:
    """Booleans, then integers, then floats."""
    return jnp.issubdtype(dtype, jnp.number) + jnp.issubdtype(dtype, jnp.inexact)


def _cast(leaf: Tree, like: Tree) -> jax.Array:
    dtype = jnp.asarray(like).dtype
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return leaf
    return jax.lax.convert_element_type(leaf, dtype).reshape(jnp.shape(like))
