"""MuJoCo Playground's DM Control tasks. Its own wrappers reuse one first state."""

import contextlib
import io
import warnings
from typing import Any

import jax
import numpy as np

from evorl_ext.envs import sketch
from evorl_ext.envs.base import Env
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import Box
from evorl_ext.trees import Tree


class PlaygroundEnv(Env):
    backend = "mjx"

    def __init__(self, name: str, max_steps: int | None = None) -> None:
        with contextlib.redirect_stdout(io.StringIO()):  # warp announces itself
            suite = import_extra("mujoco_playground", "playground").dm_control_suite
        if name not in suite.ALL_ENVS:  # the robot tasks download their models, and observe dicts
            known = [f"playground:{known}" for known in suite.ALL_ENVS]
            raise InputError(
                f"env: 'playground:{name}' is not a DM Control task. {suggest(f'playground:{name}', known)}"
            )
        try:
            with warnings.catch_warnings(action="ignore"):
                env = suite.load(name, config_overrides={"impl": "jax"})
        except (AttributeError, NotImplementedError, ValueError) as error:
            raise InputError(f"env: playground:{name} does not load with this MuJoCo: {error}") from None
        # Jitted so that the physics is traced once, however often it is used.
        self._reset, self._step, self._model = jax.jit(env.reset), jax.jit(env.step), env.mj_model
        self.max_steps = max_steps or suite.get_default_config(name).episode_length
        self.obs_dim = self.obs_spec.size
        self.actions = Box(np.full(env.action_size, -1, np.float32), np.full(env.action_size, 1, np.float32))

    def start(self, key: jax.Array) -> tuple[Tree, jax.Array]:
        state = self._reset(key)
        return state, state.obs

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        state = self._step(simulator, action)
        return state, state.obs, state.reward, state.done, state.metrics

    def sketch(self, simulator: Tree) -> np.ndarray:
        return sketch.posed(self._model, np.asarray(simulator.data.qpos))
