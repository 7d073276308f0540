"""The adapter for Craftax (Matthews et al. 2024, arXiv 2402.16801)."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

import jax

from evorl_ext.envs.base import Env
from evorl_ext.envs.objects import with_params
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import Discrete
from evorl_ext.trees import Tree

_TASKS = [f"Craftax{game}-{view}-v1" for game in ("", "-Classic") for view in ("Symbolic", "Pixels")]


def load(task: str, max_steps: int | None, kwargs: Mapping[str, Any]) -> Any:
    """The task and its `EnvParams`, of which `kwargs` are fields."""
    if task not in _TASKS:
        known = [f"craftax:{name}" for name in _TASKS]
        raise InputError(f"env: unknown environment 'craftax:{task}'. {suggest(f'craftax:{task}', known)}")
    with contextlib.redirect_stdout(sys.stderr):  # it reports on its textures
        env = import_extra("craftax.craftax_env", "craftax").make_craftax_env_from_name(task, auto_reset=False)
    return env, env.default_params.replace(**kwargs)


class Adapter(Env):
    def __init__(self, task: Any, max_steps: int | None) -> None:
        env, params = with_params(task)
        self.max_steps = max_steps or int(params.max_timesteps)
        params = params.replace(max_timesteps=self.max_steps + 1)  # or it would report its time limit as a death
        # Jitted so that the game is traced once, however often it is used.
        self._reset = jax.jit(lambda key: env.reset_env(key, params))
        self._step = jax.jit(lambda key, state, action: env.step_env(key, state, action, params))
        self.actions, self.obs_dim = Discrete(int(env.action_space(params).n)), self.obs_spec.size

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        obs, state = self._reset(key)
        return state, obs

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        obs, state, reward, terminated, info = self._step(key, simulator, action)
        return state, obs, reward, terminated, info
