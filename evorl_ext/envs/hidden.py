"""Hides entries of an environment's observations, which makes its task need memory."""

from collections.abc import Sequence

import jax
import numpy as np

from evorl_ext.envs.base import Env, flat
from evorl_ext.errors import InputError
from evorl_ext.trees import Tree


class HiddenObs(Env):
    def __init__(self, env: Env, hidden: Sequence[int]) -> None:
        if wrong := [index for index in hidden if not 0 <= index < env.obs_dim]:
            raise InputError(
                f"env_options.hide_obs: index {wrong[0]} is out of range. "
                f"The observation has {env.obs_dim} entries, from 0 to {env.obs_dim - 1}."
            )
        self._env, self._visible = env, np.setdiff1d(np.arange(env.obs_dim), hidden)
        if not self._visible.size:
            raise InputError("env_options.hide_obs hides every entry of the observation. Leave at least one.")
        self.obs_dim = len(self._visible)
        self.actions, self.max_steps, self.backend = env.actions, env.max_steps, env.backend

    def start(self, key: jax.Array) -> tuple[Tree, jax.Array]:
        simulator, obs = self._env.start(key)
        return simulator, flat(obs)[self._visible]

    def advance(
        self, key: jax.Array, simulator: Tree, action: jax.Array
    ) -> tuple[Tree, jax.Array, jax.Array, jax.Array]:
        simulator, obs, reward, terminated = self._env.advance(key, simulator, action)
        return simulator, self._env._flat(obs)[self._visible], reward, terminated

    def is_truncated(self, simulator: Tree) -> jax.Array | bool:
        return self._env.is_truncated(simulator)

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        return self._env.sketch(simulator)
