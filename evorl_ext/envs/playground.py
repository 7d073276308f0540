"""MuJoCo Playground's tasks. Its own wrappers reuse one first state."""

import contextlib
import io
import subprocess
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from evorl_ext.envs import sketch
from evorl_ext.envs.base import Env
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import Box
from evorl_ext.trees import Tree

_PRIVILEGED = "privileged_state"  # what its robots cannot sense, such as their true speed


def load(name: str, max_steps: int | None, kwargs: Mapping[str, Any]) -> Any:
    """`kwargs` are keys of the task's config."""
    with contextlib.redirect_stdout(io.StringIO()):  # warp announces itself
        registry = import_extra("mujoco_playground", "playground").registry
    known = [*registry.dm_control_suite.ALL_ENVS, *registry.locomotion.ALL_ENVS, *registry.manipulation.ALL_ENVS]
    if name not in known:
        hint = suggest(f"playground:{name}", [f"playground:{task}" for task in known])
        raise InputError(f"env: unknown environment 'playground:{name}'. {hint}")
    config = registry.get_default_config(name)
    if "impl" in config:
        config.impl = "jax"
    try:
        config.lock().update_from_flattened_dict(dict(kwargs))
    except (KeyError, TypeError) as error:
        raise InputError(f"env_options.kwargs: playground:{name} cannot take them: {error}") from None
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(sys.stderr):
            return registry.load(name, config)
    except (subprocess.CalledProcessError, OSError) as error:
        raise InputError(
            f"env: playground:{name} is a robot, so Playground first downloads MuJoCo Menagerie with git. That failed: "
            f"{error} Make it once on a machine with a network, and copy mujoco_playground/external_deps from there."
        ) from None
    except (AttributeError, NotImplementedError, ValueError) as error:
        raise InputError(f"env: playground:{name} does not load with this MuJoCo: {error}") from None


class Adapter(Env):
    """A step holds its action for the task's `action_repeat`, and sums those rewards."""

    backend = "mjx"

    def __init__(self, env: Any, max_steps: int | None) -> None:
        if env.unwrapped is not env:
            raise InputError("env: Playground's wrappers reuse one first state. Give the task from registry.load.")
        config = env._config
        # Jitted so that the physics is traced once, however often it is used.
        self._reset, self._step, self._model = jax.jit(env.reset), jax.jit(env.step), env.mj_model
        self._repeats = config.action_repeat
        self.max_steps = max_steps or config.episode_length // self._repeats
        self.obs_dim = self.obs_spec.size
        self.privileged = (_PRIVILEGED,) if _PRIVILEGED in self.obs_spec.names else ()
        self.actions = Box(np.full(env.action_size, -1, np.float32), np.full(env.action_size, 1, np.float32))

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        state = self._reset(key)
        return state, state.obs

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        if self._repeats == 1:
            state = self._step(simulator, action)
            return state, state.obs, state.reward, state.done, state.metrics

        def hold(state: Tree, _: None) -> tuple[Tree, tuple[jax.Array, jax.Array]]:
            after = jax.tree.map(lambda new, old: new.astype(old.dtype), self._step(state, action), state)
            return after, (after.reward, after.done)

        state, (rewards, dones) = jax.lax.scan(hold, simulator, length=self._repeats)
        had_ended = dones.cumsum() - dones > 0
        return state, state.obs, rewards.sum(where=~had_ended), dones.any(), state.metrics

    def sketch(self, simulator: Tree) -> np.ndarray:
        return sketch.posed(self._model, np.asarray(simulator.data.qpos))
