"""The kind of simulator that is written in JAX, and so can be compiled into a round."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.action_parts import flattened, nested
from evorl_ext.backend.control import when
from evorl_ext.envs.goals import Goals, goal_part
from evorl_ext.envs.simulator import Envs, EpisodeKeys, Outcome, Simulator
from evorl_ext.envs.stepper import SteppedEnvs, Stepper
from evorl_ext.errors import InputError
from evorl_ext.spaces import Box, ObsSpec, is_integer, nearest_member, parts_of
from evorl_ext.trees import Tree, is_key

# An accelerator rounds the factors of a product by default, and physics would drift.
_FULL_PRECISION = partial(jax.default_matmul_precision, "highest")


class EnvState(NamedTuple):
    simulator: Tree
    obs: jax.Array  # what to act on next
    time: jax.Array  # steps taken in this episode


class Env(Simulator):
    """One environment, written in JAX; `vmap` makes a batch.

    A subclass gives `actions` and `max_steps`, and writes `start` and `advance`. Time limits and resets are added here.

    Examples:
        >>> import jax, evorl_ext
        >>> class Walk(evorl_ext.Env):
        ...     actions, max_steps = evorl_ext.Discrete(2), 10
        ...     def start(self, key):
        ...         return 0, jax.numpy.zeros(1)
        ...     def advance(self, key, place, action):
        ...         place += action
        ...         return place, place[None], action, place == 3, {"place": place}
        >>> env, key = evorl_ext.make_env(Walk), jax.random.key(0)
        >>> state, outcome = env.step(key, env.reset(key), 1)
        >>> float(outcome.reward), float(outcome.extras["place"])
        (1.0, 1.0)
    """

    is_compiled = True
    most_at_once = 4096

    @abstractmethod
    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        """Begin an episode.

        Args:
            key: A random key.

        Returns:
            The simulator's first state, and its observation: an array, or dicts and tuples of arrays.
        """

    @abstractmethod
    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        """Take one step.

        Args:
            key: A random key.
            simulator: The state from `start` or from the last step.
            action: A member of `actions`.

        Returns:
            The next state, its observation, the reward, whether the episode terminated and, optionally, a dict of
            extra numbers by name.
        """

    def is_truncated(self, simulator: Tree) -> jax.Array | bool:
        """Whether the simulator cuts the episode short in this state, before `max_steps` does."""
        return False

    @cached_property
    def obs_spec(self) -> ObsSpec:
        return ObsSpec.of(jax.eval_shape(self.start, jax.random.key(0))[1])

    @property
    def hindsight_goals(self) -> Goals | None:
        if (part := goal_part(self.obs_spec)) is None or not hasattr(self, "compute_reward"):
            return None

        def reward(achieved: jax.Array, desired: jax.Array, extras: Any) -> jax.Array:
            return jnp.reshape(
                self.compute_reward(achieved.reshape(part.shape), desired.reshape(part.shape), extras), ()
            )

        if "_goal_rewards" not in vars(self):
            vars(self)["_goal_rewards"] = jax.jit(jax.vmap(reward))
        return Goals.of(self.obs_spec, vars(self)["_goal_rewards"])

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        """The state as rods for `render` (see `envs.sketch`). Without any, it draws the observations."""
        return None

    def reset(self, key: jax.Array) -> EnvState:
        """Begin an episode.

        Args:
            key: A random key.

        Returns:
            A first state, whose `obs` is what to act on: all the observation's parts, in one vector.
        """
        with _FULL_PRECISION():
            simulator, obs = self.start(key)
        # Python scalars in a state are weakly typed, which would make the second round recompile.
        simulator = jax.tree.map(_cast, simulator, self._state_types)
        return EnvState(simulator, flat(obs), jnp.int32(0))

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        """Take one step, with no reset. A non-finite action or observation ends the episode with a NaN reward.

        Args:
            key: A random key.
            state: From `reset` or from the last step.
            action: In the environment's units. One outside the space becomes the nearest one within it.

        Returns:
            The next state, and an outcome with `next_obs`, `reward`, `terminated`, `truncated`, `done` and `extras`.
        """
        action = flattened(parts_of(self.actions), action, jnp)
        if self.actions.counts or len(self.actions.shape) > 1:
            action = jnp.reshape(action, self.actions.shape)
        with _FULL_PRECISION():
            simulator, obs, reward, terminated, *extras = self.advance(key, state.simulator, self._member(action))
        obs, time = self._flat(obs), state.time + 1
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        terminated = jnp.asarray(terminated, bool).reshape(())
        # Comparisons with NaN are false, so a broken simulator would otherwise look like a survivor.
        broken = ~(jnp.isfinite(obs).all() & jnp.isfinite(action).all() & jnp.isfinite(reward))
        truncated = ((time >= self.max_steps) | broken | jnp.reshape(self.is_truncated(simulator), ())) & ~terminated
        state = EnvState(jax.tree.map(_cast, simulator, state.simulator), obs, time)
        reward = jnp.where(broken, jnp.nan, reward)
        return state, Outcome(obs, reward, terminated, truncated, _numbers_in(*extras))

    def step_and_reset(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        """Take one step, and begin a new episode if it ends this one.

        Args:
            key: A random key.
            state: From `reset` or from the last step.
            action: In the environment's units.

        Returns:
            The state to act in next, and the step's outcome, whose `next_obs` is from before any reset.
        """
        step_key, reset_key = jax.random.split(key)
        state, outcome = self.step(step_key, state, action)
        return when(outcome.done, lambda _: self.reset(reset_key), state), outcome

    @cached_property
    def host_stepper(self) -> Stepper:
        return Stepper(self)

    def open_batch(self, first: np.ndarray, restarts: bool = False, name: str = "episodes") -> Envs:
        return SteppedEnvs(self.host_stepper, np.asarray(first), restarts)

    def episode_keys(self, key: jax.Array, count: int) -> EpisodeKeys:
        reset_key, policy_key, step_key = jax.random.split(key, 3)
        first = jax.random.key_data(jax.random.split(reset_key, count))
        return EpisodeKeys(first, jax.random.split(policy_key, count), step_key)

    def recording_keys(self, key: jax.Array, count: int) -> EpisodeKeys:
        keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(jax.random.split(key, count))
        return EpisodeKeys(jax.random.key_data(keys[0]), keys[1], keys[2])

    def suits_the_host(self, envs: int, steps: int) -> bool:
        return self.host_stepper.saves_time(envs, steps)

    def _member(self, action: jax.Array) -> Any:
        action = nearest_member(self.actions, jnp.asarray(action), jnp)
        if parts := parts_of(self.actions):
            return nested(parts, action, jnp)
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


def _numbers_in(extras: Any = None) -> dict[str, jax.Array]:
    numbers = {name: value for name, value in (extras or {}).items() if isinstance(value, int | float | jax.Array)}
    scalars = {name: value for name, value in numbers.items() if jnp.size(value) == 1 and not is_key(value)}
    return {name: jnp.asarray(value, jnp.float32).reshape(()) for name, value in scalars.items()}


def _could_widen(leaf: jax.ShapeDtypeStruct) -> bool:
    return not is_key(leaf) and (_kind(leaf.dtype) < 2 or leaf.dtype.itemsize < 4)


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
