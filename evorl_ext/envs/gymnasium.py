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
from evorl_ext.envs.base import Box, Discrete
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.networks.policy import obs_entries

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
        self.first_choice = int(getattr(first.action_space, "start", 0) if not first.action_space.shape else 0)
        self.obs_keys = tuple(obs_keys or _paths(obs)) if isinstance(obs, Mapping) else None
        for key in self.obs_keys or ():
            if key not in _paths(obs):
                raise InputError(f"data.obs_keys: gymnasium:{name} has no '{key}'. {suggest(key, _paths(obs))}")
        self.obs_dim = len(self.flatten(obs))
        self.actions: Box | Discrete
        space = first.action_space
        if isinstance(space, gymnasium.spaces.Discrete):
            self.actions = Discrete(int(space.n))
        elif isinstance(space, gymnasium.spaces.Box) and space.is_bounded():
            self.actions = Box(space.low.astype(np.float32).ravel(), space.high.astype(np.float32).ravel())
        else:
            raise InputError(f"env: gymnasium:{name} takes {space}; actions must be discrete, or a bounded box.")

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
        parts = obs_entries(obs, self.obs_keys) if self.obs_keys else [obs]
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

    def step(self, instance: Any, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        """The next observation, the reward, and whether the episode terminated or was cut short."""
        space = self._action_space
        native = int(action) + space.start if isinstance(self.actions, Discrete) else action.reshape(space.shape)
        with self._mended():
            obs, reward, terminated, truncated, _ = instance.step(native)
        return self.flatten(obs), float(reward), bool(terminated), bool(truncated)


def _paths(obs: Mapping[str, Any]) -> list[str]:
    """A dict's leaves in sorted order, as the dataset readers list them."""
    paths = []
    for name in sorted(obs):
        paths += [f"{name}/{path}" for path in _paths(obs[name])] if isinstance(obs[name], Mapping) else [name]
    return paths
