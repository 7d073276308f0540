"""gymnax environments."""

import copy
import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.envs import sketch
from evorl_ext.envs.base import Env
from evorl_ext.envs.objects import with_params
from evorl_ext.errors import InputError, suggest
from evorl_ext.spaces import Box, Discrete
from evorl_ext.trees import Tree


class Adapter(Env):
    def __init__(self, task: Any, max_steps: int | None) -> None:
        self._env, self._params = with_params(task)
        self._kind = sketch.classic_kind(self._env.name)
        if max_steps is not None:
            self._params = self._params.replace(max_steps_in_episode=max_steps)
        self.max_steps = int(self._params.max_steps_in_episode)
        self.obs_dim = self.obs_spec.size

        space = self._env.action_space(self._params)
        self._action_shape = space.shape
        if isinstance(space, gymnax.environments.spaces.Discrete):
            self.actions = Discrete(int(space.n))
        else:
            # Bounds are scalars in some environments and arrays in others.
            low, high = (np.broadcast_to(np.float32(b), space.shape).ravel() for b in (space.low, space.high))
            self.actions = Box(low, high)

    def varied(self, values: Mapping[str, Any]) -> "Adapter":
        """With those fields of its `EnvParams`."""
        amounts = [name for name, usual in vars(self._params).items() if isinstance(usual, float)]
        if unknown := [name for name in values if name not in amounts]:
            raise InputError(
                f"env_options.randomize: there is no amount '{unknown[0]}'. {suggest(unknown[0], amounts)}"
            )
        varied = copy.copy(self)
        varied._params = self._params.replace(**values)
        return varied

    def start(self, key: jax.Array) -> tuple[Tree, jax.Array]:
        obs, state = self._env.reset_env(key, self._params)
        return state, obs

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        action = action.reshape(self._action_shape)
        obs, state, reward, terminated, info = self._env.step_env(key, simulator, action, self._params)
        return state, obs, reward, terminated, info

    def is_truncated(self, simulator: Tree) -> jax.Array:
        return self._env.is_truncated(simulator, self._params)

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        if self._kind is None:
            return None
        return sketch.classic(self._kind, [float(getattr(simulator, f)) for f in sketch.CLASSIC_FIELDS[self._kind]])


def load(name: str, max_steps: int | None, kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """Each of `kwargs` is a field of the environment's `EnvParams`, or an argument of its class."""
    if name not in gymnax.registered_envs:
        known = [f"gymnax:{known}" for known in gymnax.registered_envs]
        raise InputError(f"env: unknown environment 'gymnax:{name}'. {suggest(f'gymnax:{name}', known)}")
    try:
        env, params = gymnax.make(name)
    except (OSError, EOFError) as error:
        raise InputError(f"env: gymnax:{name} downloads its data when it is made, and that failed: {error}") from None
    fields = [field.name for field in dataclasses.fields(params)]
    arguments = [key for key in inspect.signature(type(env)).parameters if key not in fields]
    if unknown := [key for key in kwargs if key not in (*fields, *arguments)]:
        raise InputError(
            f"env_options.kwargs: gymnax:{name} has no '{unknown[0]}'. {suggest(unknown[0], fields + arguments)}"
        )
    if given := {key: value for key, value in kwargs.items() if key in arguments}:
        env, params = gymnax.make(name, **given)
    changes = {key: value for key, value in kwargs.items() if key in fields}
    for key, value in changes.items():
        usual = getattr(params, key)
        if (value if isinstance(value, jax.Array) else np.asarray(value)).dtype.kind not in "fiub" or np.ndim(
            value
        ) != np.ndim(usual):
            raise InputError(f"env_options.kwargs.{key} must be like {usual!r}, not {value!r}.")
        changes[key] = jnp.asarray(value, usual.dtype) if np.ndim(value) else value
    return env, params.replace(**changes)
