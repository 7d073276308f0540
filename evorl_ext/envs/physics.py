"""A physics engine's reset and step, compiled once and called from the host.

XLA cannot link programs, so each program that holds the physics compiles it again, for ten seconds or more.
"""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from evorl_ext.backend.compiling import quick_to_compile
from evorl_ext.backend.hardware import on_cpu
from evorl_ext.envs.base import Env, EnvState, Outcome
from evorl_ext.trees import is_key, select

_LANES = 64  # environments in a call
_SLOW_TO_COMPILE = 2500  # operations in a step; brax's have 3,000 or more, and a small game's up to 2,000
_MOST_CALLS = 8000  # beyond them, calling costs more than compiling again does
_MOST_BYTES = 2**27  # of states; more could fill the memory, which is checked only for a compiled program

Leaves = list[Any]  # of a state, with keys as their numbers, so that NumPy can hold them


class Physics:
    def __init__(self, env: Env) -> None:
        self.env, self._state = env, jax.eval_shape(env.reset, jax.random.key(0))
        self.leaves: Leaves = jax.eval_shape(_leaves, self._state)  # one environment's, as shapes
        # Choices go as floats too, so that `Env.step` alone decides what a fraction or a NaN becomes.
        self.action = jax.ShapeDtypeStruct(env.actions.shape, np.float32)
        self._programs: list[Future[Any]] = []

    @classmethod
    def of(cls, env: object) -> "Physics | None":
        """None for a task that compiles quickly, and on an accelerator, where each call is a round trip."""
        if not (isinstance(env, Env) and on_cpu()):
            return None
        physics = cls(env)
        step = jax.make_jaxpr(env.step)(jax.random.key(0), physics._state, physics.action)
        return physics if _operations(step.jaxpr) > _SLOW_TO_COMPILE else None

    def suits(self, envs: int, steps: int) -> bool:
        held = envs * sum(leaf.size * leaf.dtype.itemsize for leaf in self.leaves)
        return held <= _MOST_BYTES and math.ceil(envs / _LANES) * steps <= _MOST_CALLS

    def state(self, leaves: Leaves) -> EnvState:
        def restored(shape: Any, leaf: Any) -> Any:
            return jax.random.wrap_key_data(leaf, dtype=shape.dtype) if is_key(shape) else leaf

        return jax.tree.map(restored, self._state, jax.tree.unflatten(jax.tree.structure(self._state), leaves))

    def compile(self) -> list[Future[Any]]:
        """The step and the reset. The first call starts them compiling, in the background."""
        if not self._programs:
            pool, wanted = ThreadPoolExecutor(), jax.ShapeDtypeStruct((), bool)
            self._programs = [
                pool.submit(self._lowered(*own).compile) for own in ((self._step, self.action), (self._reset, wanted))
            ]
            pool.shutdown(wait=False)
        return self._programs

    def _step(self, key: jax.Array, leaves: Leaves, action: jax.Array) -> tuple[Leaves, Outcome]:
        state, outcome = self.env.step(jax.random.wrap_key_data(key), self.state(leaves), action)
        return _leaves(state), outcome

    def _reset(self, key: jax.Array, leaves: Leaves, wanted: jax.Array) -> tuple[Leaves, jax.Array]:
        leaves = select(wanted, _leaves(self.env.reset(jax.random.wrap_key_data(key))), leaves)
        return leaves, self.state(leaves).obs

    def _lowered(self, function: Callable[..., Any], last: jax.ShapeDtypeStruct) -> jax.stages.Lowered:
        one = jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0))), self.leaves, last
        lanes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((_LANES, *leaf.shape), leaf.dtype), one)
        return jax.jit(jax.vmap(function), compiler_options=quick_to_compile()).lower(*lanes)


class Envs:
    """Any number of environments, stepped in groups. Arguments have a row for each, and keys are their numbers."""

    def __init__(self, physics: Physics, keys: np.ndarray) -> None:
        self._action, self._count = physics.action, len(keys)
        self._step, self._reset = (own.result() for own in physics.compile())
        rows = np.arange(0, len(keys), _LANES)[:, None] + np.arange(_LANES)
        self._groups = np.minimum(rows, len(keys) - 1)  # the last environment fills its group
        blank = [np.zeros((_LANES, *leaf.shape), leaf.dtype) for leaf in physics.leaves]
        self._states, self._obs = [blank] * len(rows), [None] * len(rows)
        self._outcomes: list[Any] = [None] * len(rows)
        self.reset(keys, np.ones(len(keys), bool))

    @property
    def obs(self) -> np.ndarray:
        return self._joined(*self._obs)

    @property
    def leaves(self) -> Leaves:
        return jax.tree.map(self._joined, *self._states)

    def reset(self, keys: np.ndarray, wanted: np.ndarray) -> None:
        for i, rows in enumerate(self._groups):
            if wanted[rows].any():
                self._states[i], self._obs[i] = self._reset(keys[rows], self._states[i], wanted[rows])

    def step(self, keys: np.ndarray, actions: np.ndarray, wanted: np.ndarray | None = None) -> Outcome:
        """After its first step, a group in which none is `wanted` stands still, and repeats its outcome."""
        actions = actions.reshape(self._count, *self._action.shape).astype(self._action.dtype)
        for i, rows in enumerate(self._groups):
            if wanted is None or wanted[rows].any():
                self._states[i], self._outcomes[i] = self._step(keys[rows], self._states[i], actions[rows])
                self._obs[i] = self._outcomes[i].next_obs
        return jax.tree.map(self._joined, *self._outcomes)

    def _joined(self, *groups: Any) -> np.ndarray:
        return np.concatenate(groups)[: self._count]


def _leaves(state: EnvState) -> Leaves:
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(state)]


def _operations(jaxpr: Jaxpr) -> int:
    return sum(1 + sum(map(_operations, jaxprs_in_params(own.params))) for own in jaxpr.eqns)
