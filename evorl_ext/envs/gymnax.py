"""gymnax environments."""

import jax
import numpy as np

from evorl_ext.envs import sketch
from evorl_ext.envs.base import Box, Discrete, Env
from evorl_ext.envs.deferred import import_deferring
from evorl_ext.errors import InputError, suggest
from evorl_ext.trees import Tree

gymnax = import_deferring("gymnax", ("seaborn", "matplotlib", "matplotlib.pyplot"))


class GymnaxEnv(Env):
    def __init__(self, name: str, max_steps: int | None = None) -> None:
        if name not in gymnax.registered_envs:
            known = [f"gymnax:{known}" for known in gymnax.registered_envs]
            raise InputError(f"env: unknown environment 'gymnax:{name}'. {suggest(f'gymnax:{name}', known)}")
        self._env, self._params = gymnax.make(name)
        self._kind = sketch.classic_kind(name)
        if max_steps is not None:
            self._params = self._params.replace(max_steps_in_episode=max_steps)
        self.max_steps = int(self._params.max_steps_in_episode)
        self.obs_dim = jax.eval_shape(self.reset, jax.random.key(0)).obs.size

        space = self._env.action_space(self._params)
        self._action_shape = space.shape
        if isinstance(space, gymnax.environments.spaces.Discrete):
            self.actions = Discrete(int(space.n))
        else:
            # Bounds are scalars in some environments and arrays in others.
            low, high = (np.broadcast_to(np.float32(b), space.shape).ravel() for b in (space.low, space.high))
            self.actions = Box(low, high)

    def start(self, key: jax.Array) -> tuple[Tree, jax.Array]:
        obs, state = self._env.reset_env(key, self._params)
        return state, obs

    def advance(
        self, key: jax.Array, simulator: Tree, action: jax.Array
    ) -> tuple[Tree, jax.Array, jax.Array, jax.Array]:
        action = action.reshape(self._action_shape)
        obs, state, reward, terminated, _ = self._env.step_env(key, simulator, action, self._params)
        return state, obs, reward, terminated

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        if self._kind is None:
            return None
        return sketch.classic(self._kind, [float(getattr(simulator, f)) for f in sketch.CLASSIC_FIELDS[self._kind]])
