"""The adapter for Navix (Pignatelli et al. 2024, arXiv 2407.19396), which is MiniGrid in JAX."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.envs.base import Env
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import Discrete, ObsSpec
from evorl_ext.trees import Tree

_GOES_ON, _TERMINATED = 0, 2  # its step types


def load(task: str, max_steps: int | None, kwargs: Mapping[str, Any]) -> Any:
    navix = import_extra("navix", "navix")
    if task not in navix.registry():
        known = [f"navix:{name}" for name in navix.registry()]
        raise InputError(f"env: unknown environment 'navix:{task}'. {suggest(f'navix:{task}', known)}")
    if isinstance(name := kwargs.get("observation_fn"), str):
        kwargs = {**kwargs, "observation_fn": getattr(navix.observations, name)}
    return navix.make(task, **kwargs)


class Adapter(Env):
    def __init__(self, env: Any, max_steps: int | None) -> None:
        self._env = env.replace(max_steps=max_steps) if max_steps else env
        self.max_steps, self.actions = int(self._env.max_steps), Discrete(len(env.action_set))
        self.obs_dim = self.obs_spec.size

    @cached_property
    def obs_spec(self) -> ObsSpec:
        obs = jax.eval_shape(self.start, jax.random.key(0))[1]
        (part,) = ObsSpec.of(obs).parts
        is_a_picture = "rgb" in getattr(self._env.observation_fn, "__name__", "")
        is_a_grid = part.could_be_a_grid and obs.dtype.kind in "iu" and not is_a_picture
        return ObsSpec((part.as_grid() if is_a_grid else part,))

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        step = self._env.reset(key)
        return step, step.observation

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        # With a constant type, its own reset is compiled away.
        step = self._env.step(simulator.replace(step_type=jnp.int32(_GOES_ON)), action)
        return step, step.observation, step.reward, step.step_type == _TERMINATED
