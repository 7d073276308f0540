"""Gymnasium environments. They step on the host, so they can score policies but cannot be compiled."""

import contextlib
import functools
import importlib.util
import io
import re
import warnings
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from evorl_ext.envs import sketch
from evorl_ext.envs.gymnasium_spaces import actions_of, spec_of
from evorl_ext.errors import InputError, import_extra, suggest

_INSTALL = "In the checkout, run: pip install '.[gymnasium]'"


def _gymnasium() -> Any:
    gymnasium = import_extra("gymnasium", "gymnasium")
    if importlib.util.find_spec("gymnasium_robotics"):  # importing it registers the maze and Adroit tasks
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            import_extra("gymnasium_robotics", "gymnasium")
    return gymnasium


def registered(name: str) -> Any:
    """The spec of a registered id, or None. `gymnasium.make` would import a module that an id names."""
    return _gymnasium().registry.get(name)


@functools.cache
def _mujoco() -> Any:
    """MuJoCo, with its joint types as plain integers."""
    mujoco = import_extra("mujoco", "gymnasium")
    joints = {name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()}
    return SimpleNamespace(**vars(mujoco) | {"mjtJoint": SimpleNamespace(**joints)})


def _advice(name: str, error: Exception) -> str:
    """Only what can help: the library's own message names any other package that it needs."""
    spec, text = registered(name), str(error).lower()
    newest = max((own for own in _gymnasium().registry.values() if own.name == spec.name), key=lambda s: s.version or 0)
    if "mujoco" in text and newest.id != name:
        return f"This version needs an older MuJoCo than evorl-ext has. Use gymnasium:{newest.id}."
    missing = not all(map(importlib.util.find_spec, ("imageio", "gymnasium_robotics")))
    return _INSTALL if missing and "mujoco" in text else ""


class HostEnv:
    backend = None

    def __init__(
        self,
        name: str,
        max_steps: int | None = None,
        obs_keys: Sequence[str] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._gymnasium = gymnasium = _gymnasium()
        if (spec := registered(name)) is None:
            known = [f"gymnasium:{known}" for known in gymnasium.registry]
            hint = suggest(f"gymnasium:{name}", known)
            if not importlib.util.find_spec("gymnasium_robotics"):
                hint += f" The maze and Adroit tasks need an extra. {_INSTALL}"
            raise InputError(f"env: unknown environment 'gymnasium:{name}'. {hint}")
        self._name, self._kwargs, self._pool = name, dict(kwargs or {}), list[Any]()
        self._is_robot = bool(re.match(r"gymnasium_robotics\.envs\.(?!maze|adroit)", str(spec.entry_point)))
        self.max_steps: int = max_steps or spec.max_episode_steps
        if not self.max_steps:
            raise InputError(f"env: gymnasium:{name} has no time limit. Set env_options.max_steps.")
        try:
            (first,) = self.instances(1)
            obs = self.reset(first, 0)
        except Exception as error:  # it is the simulator's own code
            said = " ".join(str(error).split())[:300] or type(error).__name__
            raise InputError(f"env: cannot make gymnasium:{name}: {said} {_advice(name, error)}".strip()) from error

        self.spec, self._action_space = first.spec, first.action_space
        try:
            self.actions = actions_of(first.action_space)
            self.obs_spec = spec_of(obs, first.observation_space, obs_keys)
        except InputError as error:
            raise InputError(f"env: gymnasium:{name} {error}") from None
        self.obs_keys = self.obs_spec.names if isinstance(obs, Mapping) else None
        self.obs_dim = self.obs_spec.size

    def instances(self, count: int) -> list[Any]:
        """Simulators, which are kept for the next call as they are slow to make."""
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning), self._mended():
            while len(self._pool) < count:
                self._pool.append(
                    self._gymnasium.make(self._name, self.max_steps, disable_env_checker=True, **self._kwargs)
                )
        return self._pool[:count]

    def reset(self, instance: Any, seed: int) -> Any:
        """The first observation, as the simulator gives it."""
        with self._mended():
            return instance.reset(seed=seed)[0]

    def _mended(self) -> contextlib.AbstractContextManager[Any]:
        """gymnasium-robotics asks if a numpy integer is among MuJoCo's joint types, which MuJoCo 3.17 denies."""
        if not self._is_robot:
            return contextlib.nullcontext()
        return mock.patch.object(
            import_extra("gymnasium_robotics.utils.mujoco_utils", "gymnasium"), "mujoco", _mujoco()
        )

    def sketch(self, instance: Any) -> np.ndarray | None:
        inner = instance.unwrapped
        if kind := sketch.classic_kind(self._name):
            return sketch.classic(kind, inner.state)
        if hasattr(getattr(inner, "data", None), "geom_xpos"):
            return sketch.geoms(inner.model, inner.data.geom_xpos, inner.data.geom_xmat)
        return None

    def flatten(self, obs: Any) -> np.ndarray:
        return self.obs_spec.flatten(obs)

    def step(self, instance: Any, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        """The next observation, the reward, and whether the episode terminated or was cut short."""
        native = self.native(action)
        with self._mended():
            obs, reward, terminated, truncated, _ = instance.step(native)
        return self.flatten(obs), float(reward), bool(terminated), bool(truncated)

    def native(self, action: np.ndarray) -> Any:
        """An action in the environment's units, with the type that its space gives."""
        space = self._action_space
        if self.actions.kind == "discrete":
            return int(action.item())
        if isinstance(space, self._gymnasium.spaces.Tuple):
            return tuple(action.tolist())
        return action.reshape(space.shape).astype(space.dtype if self.actions.counts else action.dtype)
