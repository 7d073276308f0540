"""The adapter for Jumanji (Bonnet et al. 2024, arXiv 2306.09884)."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.envs.base import Env
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import GRID_CATEGORIES, USUAL_MASK, Box, Discrete, MultiDiscrete, ObsSpec, is_integer
from evorl_ext.trees import Tree


def load(task: str, max_steps: int | None, kwargs: Mapping[str, Any]) -> Any:
    jumanji = import_extra("jumanji", "jumanji")
    if task not in jumanji.registered_environments():
        known = [f"jumanji:{name}" for name in sorted(jumanji.registered_environments())]
        raise InputError(f"env: unknown environment 'jumanji:{task}'. {suggest(f'jumanji:{task}', known)}")
    env = jumanji.make(task, **kwargs)
    if max_steps and max_steps > getattr(env, "time_limit", max_steps):
        return jumanji.make(task, **{**kwargs, "time_limit": max_steps})
    return env


class Adapter(Env):
    """Its state is Jumanji's, the steps so far, and whether the episode was cut short."""

    def __init__(self, env: Any, max_steps: int | None) -> None:
        if any("AutoReset" in type(layer).__name__ for layer in _layers(env)):
            raise InputError("env: AutoResetWrapper hides each episode's last observation. Give the task without it.")
        self._env, self._limit = env, int(getattr(env, "time_limit", 0))
        self.max_steps = min(max_steps or self._limit, self._limit) or max_steps or 0
        spec = env.action_spec
        low, high = (np.broadcast_to(np.asarray(end), spec.shape) for end in (spec.minimum, spec.maximum))
        masks = [part.shape for part in self.obs_spec.parts if part.name == USUAL_MASK]
        self._joint: tuple[int, ...] = ()  # the choices, where the mask says which of their combinations are legal
        if not is_integer(spec.dtype):
            self.actions = Box.within(low, high)
        elif not spec.shape:
            self.actions = Discrete(int(high - low) + 1, int(low))
        elif masks == [tuple(high - low + 1)]:
            self._joint, self.actions = masks[0], Discrete(int(np.prod(masks[0])))
        else:
            self.actions = MultiDiscrete(high - low + 1, low)
        self.obs_dim = self.obs_spec.size

    @cached_property
    def obs_spec(self) -> ObsSpec:
        """A board of whole numbers is a grid of categories, unless its spec allows large ones."""
        parts = []
        for part in ObsSpec.of(jax.eval_shape(self.start, jax.random.key(0))[1]).parts:
            spec = getattr(self._env.observation_spec, part.name, None)
            is_small = np.max(getattr(spec, "maximum", 0)) < GRID_CATEGORIES
            is_whole = np.dtype(getattr(spec, "dtype", float)).kind in "iu"
            parts.append(part.as_grid() if part.could_be_a_grid and is_whole and is_small else part)
        return ObsSpec(tuple(parts))

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        state, step = self._env.reset(key)
        return (state, 0, False), step.observation

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        if self._joint:
            action = jnp.stack(jnp.unravel_index(action, self._joint))
        state, step = self._env.step(simulator[0], action.astype(self._env.action_spec.dtype))
        time = simulator[1] + 1
        # Many of its tasks report their time limit as a termination.
        is_cut = step.last() & (jnp.any(step.discount > 0) | (time == self._limit))
        return (state, time, is_cut), step.observation, step.reward.sum(), step.last() & ~is_cut, step.extras

    def is_truncated(self, simulator: Tree) -> jax.Array:
        return simulator[2]


def _layers(env: Any) -> list[Any]:
    return [env] if env.unwrapped is env else [env, *_layers(env._env)]
