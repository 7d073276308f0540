"""Lets the host step an `Env`, whose reset and step are compiled once for all that does so.

XLA cannot link programs, so each program that holds a physics engine compiles it again, for ten seconds or more.
"""

import copy
import functools
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from evorl_ext.backend.compiling import quick_to_compile
from evorl_ext.backend.hardware import on_cpu
from evorl_ext.envs.simulator import Envs, Outcome
from evorl_ext.trees import Tree, is_key, select, take

_SLOW_TO_COMPILE = 2500  # operations in a step; brax's have 3,000 or more, and a small game's up to 2,000
_COSTLY_RESET = 500  # operations
_MOST_CALLS = 8000  # beyond them, calling costs more than compiling again does
_MOST_BYTES = 2**27  # of states; more could fill the memory, which is checked only for a compiled program

Leaves = list[Any]  # of a state, with keys as their numbers, so that NumPy can hold them


class Stepper:
    """The programs of one `Env`. Each call takes `lanes` environments."""

    def __init__(self, env: Any) -> None:
        self._sharding: Any = None  # JAX's default
        self.env, self._state = env, jax.eval_shape(env.reset, jax.random.key(0))
        self.leaves: Leaves = jax.eval_shape(_leaves, self._state)  # one environment's, as shapes
        self.physics_bytes = _bytes(self._state.simulator)
        # Choices go as floats too, so that `Env.step` alone decides what a fraction or a NaN becomes.
        self.action = jax.ShapeDtypeStruct(env.actions.shape, np.float32)
        self.traced_step = jax.make_jaxpr(env.step)(jax.random.key(0), self._state, self.action)
        self.is_slow_to_compile = _operations(self.traced_step.jaxpr) > _SLOW_TO_COMPILE
        self.lanes = 64 if self.is_slow_to_compile and on_cpu() else 256

    def narrowed(self, lanes: int, device: Any) -> "Stepper":
        """With programs of its own."""
        narrow = copy.copy(self)
        narrow.lanes, narrow._sharding = lanes, jax.sharding.SingleDeviceSharding(device)
        vars(narrow).pop("programs", None)
        return narrow

    @functools.cached_property
    def has_costly_reset(self) -> bool:
        return _operations(jax.make_jaxpr(self.env.reset)(jax.random.key(0)).jaxpr) > _COSTLY_RESET

    def saves_time(self, envs: int, steps: int) -> bool:
        """Not for a task that compiles quickly, nor on an accelerator, where each call is a round trip."""
        is_little = envs * _bytes(self.leaves) <= _MOST_BYTES and math.ceil(envs / self.lanes) * steps <= _MOST_CALLS
        return self.is_slow_to_compile and on_cpu() and is_little

    def state(self, leaves: Leaves) -> Tree:
        """The `EnvState` with those leaves."""

        def restored(shape: Any, leaf: Any) -> Any:
            return jax.random.wrap_key_data(leaf, dtype=shape.dtype) if is_key(shape) else leaf

        return jax.tree.map(restored, self._state, jax.tree.unflatten(jax.tree.structure(self._state), leaves))

    @functools.cached_property
    def programs(self) -> tuple[Future[Any], Future[Any]]:
        """The step and the reset, which compile side by side."""
        pool = ThreadPoolExecutor()
        step = pool.submit(self._lowered(self._step, self.action).compile)
        reset = pool.submit(self._lowered(self._reset, jax.ShapeDtypeStruct((), bool)).compile)
        pool.shutdown(wait=False)
        return step, reset

    def _step(self, key: jax.Array, leaves: Leaves, action: jax.Array) -> tuple[Leaves, Outcome]:
        state, outcome = self.env.step(jax.random.wrap_key_data(key), self.state(leaves), action)
        return _leaves(state), outcome

    def _reset(self, key: jax.Array, leaves: Leaves, wanted: jax.Array) -> tuple[Leaves, jax.Array]:
        leaves = select(wanted, _leaves(self.env.reset(jax.random.wrap_key_data(key))), leaves)
        return leaves, self.state(leaves).obs

    def _lowered(self, function: Callable[..., Any], last: jax.ShapeDtypeStruct) -> jax.stages.Lowered:
        one = jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0))), self.leaves, last

        def for_each_lane(leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((self.lanes, *leaf.shape), leaf.dtype, sharding=self._sharding)

        lanes = jax.tree.map(for_each_lane, one)
        return jax.jit(jax.vmap(function), compiler_options=quick_to_compile()).lower(*lanes)


class SteppedEnvs(Envs):
    """Any number of environments, in as many calls as they need."""

    def __init__(self, stepper: Stepper, keys: np.ndarray, restarts: bool) -> None:
        self._stepper, self._restarts, self.running = stepper, restarts, np.ones(len(keys), bool)
        self._step, self._reset = (program.result() for program in stepper.programs)
        rows = np.arange(0, len(keys), stepper.lanes)[:, None] + np.arange(stepper.lanes)
        self._calls = np.minimum(rows, len(keys) - 1)  # the last environment fills its call
        blank = [np.zeros((stepper.lanes, *leaf.shape), leaf.dtype) for leaf in stepper.leaves]
        self._states, self._obs = [blank] * len(rows), [None] * len(rows)
        self._outcomes: list[Any] = [None] * len(rows)
        self._begin(keys, self.running)

    @property
    def leaves(self) -> Leaves:
        return jax.tree.map(self._joined, *self._states)

    def step(self, keys: Any, actions: np.ndarray) -> Outcome:
        keys, shape = np.asarray(keys), self._stepper.action.shape
        if self._restarts:
            keys, reset_keys = np.asarray(_split_in_two(keys))
        actions = actions.reshape(len(keys), *shape).astype(np.float32)
        for call, rows in enumerate(self._calls):
            if self.running[rows].any():
                self._states[call], self._outcomes[call] = self._step(keys[rows], self._states[call], actions[rows])
                self._obs[call] = self._outcomes[call].next_obs
        outcome = jax.tree.map(self._joined, *self._outcomes)
        if self._restarts:
            self._begin(reset_keys, outcome.done)
        else:
            self.obs, self.running = outcome.next_obs, self.running & ~outcome.done
        return outcome

    def sketch(self) -> np.ndarray | None:
        return self._stepper.env.sketch(self._stepper.state(take(jax.device_get(self._states[0]), 0)).simulator)

    def _begin(self, keys: np.ndarray, wanted: np.ndarray) -> None:
        for call, rows in enumerate(self._calls):
            if wanted[rows].any():
                self._states[call], self._obs[call] = self._reset(keys[rows], self._states[call], wanted[rows])
        self.obs = self._joined(*self._obs)

    def _joined(self, *calls: Any) -> np.ndarray:
        return np.concatenate(calls)[: len(self.running)]


@jax.jit
def _split_in_two(keys: jax.Array) -> jax.Array:
    """As `Env.step_and_reset` does."""
    return jax.random.key_data(jax.vmap(jax.random.split, out_axes=1)(jax.random.wrap_key_data(keys)))


def _bytes(shapes: Tree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _leaves(state: Tree) -> Leaves:
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(state)]


def _operations(jaxpr: Jaxpr) -> int:
    return sum(1 + sum(map(_operations, jaxprs_in_params(equation.params))) for equation in jaxpr.eqns)
