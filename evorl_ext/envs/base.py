"""The environment interface. It describes one environment; `vmap` makes a batch."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.backend.control import when
from evorl_ext.errors import InputError
from evorl_ext.spaces import Actions, Box, ObsSpec, is_integer, nearest_member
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
    mask_name: str | None = None  # set by a run, for the part of the observation that flags the legal actions

    @abstractmethod
    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        """The simulator's first state, and its observation: an array, or dicts and tuples of arrays."""

    @abstractmethod
    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Tree, Tree, jax.Array, jax.Array]:
        """The simulator's next state, its observation, the reward and whether the episode terminated."""

    def is_truncated(self, simulator: Tree) -> jax.Array | bool:
        """Whether the simulator cuts the episode short in this state, before `max_steps` does."""
        return False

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
        simulator = jax.tree.map(_cast, simulator, self._state_types)
        return EnvState(simulator, flat(obs), jnp.int32(0))

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        """The next state and the step's outcome, with no reset.

        The outcome has `next_obs`, `reward`, `terminated`, `truncated` and `done`.
        An action outside the space becomes the nearest one within it.
        A non-finite action or observation ends the episode with a NaN reward.
        """
        if self.actions.counts or len(self.actions.shape) > 1:
            action = jnp.reshape(action, self.actions.shape)
        with _FULL_PRECISION():
            simulator, obs, reward, terminated = self.advance(key, state.simulator, self._member(action))
        obs, time = self._flat(obs), state.time + 1
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        terminated = jnp.asarray(terminated, bool).reshape(())
        # Comparisons with NaN are false, so a broken simulator would otherwise look like a survivor.
        broken = ~(jnp.isfinite(obs).all() & jnp.isfinite(action).all() & jnp.isfinite(reward))
        truncated = ((time >= self.max_steps) | broken | jnp.reshape(self.is_truncated(simulator), ())) & ~terminated
        state = EnvState(jax.tree.map(_cast, simulator, state.simulator), obs, time)
        return state, Outcome(obs, jnp.where(broken, jnp.nan, reward), terminated, truncated)

    def step_and_reset(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        """One step; if it ends the episode, the state returned is a fresh first state."""
        step_key, reset_key = jax.random.split(key)
        state, outcome = self.step(step_key, state, action)
        return when(outcome.done, lambda _: self.reset(reset_key), state), outcome

    def _member(self, action: jax.Array) -> jax.Array:
        action = nearest_member(self.actions, jnp.asarray(action), jnp)
        if not isinstance(self.actions, Box):
            return action.astype(jnp.int32)
        return action.astype(self.actions.dtype) if is_integer(self.actions.dtype) else action

    @cached_property
    def _state_types(self) -> Tree:
        """A compiled loop's state keeps its types, so each part gets the widest that it ever has.

        For example, a level that starts at `0` and grows by 0.5 is a float from the start.
        """

        def advanced(simulator: Tree) -> Tree:
            shape = self.actions.shape if self.actions.counts else self.actions.shape or (1,)
            return self.advance(jax.random.key(0), simulator, self._member(jnp.zeros(shape, jnp.float32)))[0]

        with _FULL_PRECISION():
            first = types = jax.eval_shape(
                lambda: jax.tree.map(lambda x: _cast(x, x), self.start(jax.random.key(0))[0])
            )
            while any(map(_could_widen, jax.tree.leaves(types))):
                try:
                    wider = jax.tree.map(_widened, types, jax.eval_shape(advanced, types))
                except (TypeError, IndexError) as error:
                    if types is first:
                        raise
                    raise InputError(
                        f"env: the state{_first_difference(first, types)} starts as a whole number, and advance makes "
                        f"it a fraction, with which it then fails: {error}. Cast it in advance, as with .astype(int)."
                    ) from error
                if _first_difference(types, wider) is None:
                    break
                types = wider
        return types

    def _flat(self, obs: Tree) -> jax.Array:
        if not isinstance(obs, jax.Array) and self.obs_spec.names:  # the first observation says what order
            return self.obs_spec.flatten(obs, jnp)
        return flat(obs)


def flat(obs: Tree) -> jax.Array:
    return ObsSpec.of(obs).flatten(obs, jnp)


def _could_widen(leaf: jax.ShapeDtypeStruct) -> bool:
    is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return not is_key and (_kind(leaf.dtype) < 2 or leaf.dtype.itemsize < 4)


def _widened(before: jax.ShapeDtypeStruct, after: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    if not _could_widen(before):
        return before
    is_larger = before.dtype.itemsize < min(after.dtype.itemsize, 4) and not after.weak_type
    if _kind(after.dtype) > _kind(before.dtype) or (_kind(after.dtype) == _kind(before.dtype) and is_larger):
        return jax.ShapeDtypeStruct(before.shape, after.dtype)
    return before


def _first_difference(types: Tree, others: Tree) -> str | None:
    pairs = zip(jax.tree.leaves_with_path(types), jax.tree.leaves(others), strict=True)
    return next((jax.tree_util.keystr(path) for (path, one), other in pairs if one.dtype != other.dtype), None)


def _kind(dtype: np.dtype) -> int:
    """Booleans, then integers, then floats."""
    return int(jnp.issubdtype(dtype, jnp.number)) + jnp.issubdtype(dtype, jnp.inexact)


def _cast(leaf: Tree, like: Tree) -> jax.Array:
    dtype = like.dtype if isinstance(like, jax.ShapeDtypeStruct) else jnp.asarray(like).dtype
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return leaf
    return jax.lax.convert_element_type(leaf, dtype).reshape(np.shape(like))
