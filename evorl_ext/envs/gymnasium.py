"""The adapter for Gymnasium's environments."""

import contextlib
import copy
import functools
import importlib.util
import io
import re
import warnings
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from evorl_ext import plugins
from evorl_ext.envs import gymnasium_wrappers as wrappers
from evorl_ext.envs import sketch
from evorl_ext.envs.gymnasium_spaces import actions_of, spec_of
from evorl_ext.envs.host import HostEnv
from evorl_ext.envs.instances import GlobalRandom, restored
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import USUAL_MASK, Box, is_integer, leaves, usual_mask

_INSTALL = "In the checkout, run: pip install '.[gymnasium]'"


def _registry() -> Any:
    if importlib.util.find_spec("gymnasium_robotics"):  # importing it registers the maze and Adroit tasks
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            import_extra("gymnasium_robotics", "gymnasium")
    return gymnasium.registry


def registered(name: str) -> Any:
    """The spec of a registered id, or None. `gymnasium.make` would import a module that an id names."""
    return _registry().get(name)


@functools.cache
def _mujoco() -> Any:
    """MuJoCo, with its joint types as plain integers."""
    mujoco = import_extra("mujoco", "gymnasium")
    joints = {name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()}
    return SimpleNamespace(**vars(mujoco) | {"mjtJoint": SimpleNamespace(**joints)})


def _advice(name: str, error: Exception) -> str:
    """Only what can help: the library's own message names any other package that it needs."""
    spec, text = registered(name), str(error).lower()
    if "box2d" in text:
        return "In the checkout, run: pip install '.[box2d]'"
    if spec is None:
        return ""
    versions = [other for other in _registry().values() if other.name == spec.name]
    newest = max(versions, key=lambda other: other.version or 0)
    if "mujoco" in text and newest.id != name:
        return f"This version needs an older MuJoCo than evorl-ext has. Use gymnasium:{newest.id}."
    missing = not all(map(importlib.util.find_spec, ("imageio", "gymnasium_robotics")))
    return _INSTALL if missing and "mujoco" in text else ""


def _source(name: str) -> Any:
    """The spec of an id or of `module:id`, or the callable that a `python:` name gives."""
    if name.startswith(plugins.PREFIX):
        return plugins.find(name, "env")
    module, colon, id = name.partition(":")
    if colon:
        plugins.find(plugins.PREFIX + module, "env")
    if (spec := registered(id or name)) is None:
        hint = suggest(
            f"gymnasium:{name}", [f"gymnasium:{module + colon if id else ''}{known}" for known in _registry()]
        )
        if not importlib.util.find_spec("gymnasium_robotics"):
            hint += f" The maze and Adroit tasks need an extra. {_INSTALL}"
        raise InputError(f"env: unknown environment 'gymnasium:{name}'. {hint}")
    return spec


class GymnasiumEnv(HostEnv):
    def __init__(
        self,
        name: str,
        max_steps: int | None = None,
        obs_keys: Sequence[str] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        mask: str | None = None,
        finds_mask: bool = False,
    ) -> None:
        """`mask` names the flags of the legal actions. With `finds_mask`, those of the usual name are used too."""
        self._source, self._id, self._kwargs, self._limit = _source(name), name, dict(kwargs or {}), max_steps
        self.name = name if name.startswith(plugins.PREFIX) else f"gymnasium:{name}"
        entry_point = str(getattr(self._source, "entry_point", ""))
        self._is_robot = bool(re.match(r"gymnasium_robotics\.envs\.(?!maze|adroit)", entry_point))
        self._mask_beside: str | None = None  # the name of one that the simulator keeps out of its observations
        self.left_out: list[str] = []  # wrappers
        try:
            first = self.take_instance()
            with self._mended(), restored(), GlobalRandom(0):
                wrappers.refuse_statistics(first)
                obs, info = first.reset(seed=0)
                beside = wrappers.mask_beside(first, mask or USUAL_MASK, info) if mask or finds_mask else None
        except Exception as error:  # it is the simulator's own code
            said = " ".join(str(error).split())[:300] or type(error).__name__
            raise InputError(f"env: cannot make {self.name}: {said} {_advice(name, error)}".strip()) from error
        if not (limit := wrappers.time_limit_of(first)):
            raise InputError(f"env: {self.name} has no time limit. Set env_options.max_steps.")

        self.max_steps, self.gymnasium_spec, self._action_space = limit, first.spec, first.action_space
        try:
            self.actions = actions_of(first.action_space)
            options, name = sum(self.actions.counts), mask or USUAL_MASK
            if beside is not None and name not in dict(leaves(obs)) and (mask or beside.size == options):
                self._mask_beside, first = name, wrappers.MaskInObservation(first, name, beside.size)
                with restored(), GlobalRandom(0):
                    obs = self.start(first, 0)
            self.whole_obs_spec = spec_of(obs, first.observation_space, obs_keys)
        except InputError as error:
            raise InputError(f"env: {self.name} {error}") from None
        self.obs_keys = self.obs_spec.names if isinstance(obs, Mapping) else None
        self.obs_dim, self._spare = self.obs_spec.size, [first]
        self.mask_name = mask or (usual_mask(self.obs_spec, self.actions) if finds_mask else None)

    def varied(self, values: Mapping[str, float]) -> HostEnv:
        """One whose instances get those arguments too."""
        varied = copy.copy(self)
        varied._kwargs = self._kwargs | dict(values)
        return varied

    def make(self) -> Any:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning), self._mended():
            if callable(self._source):
                made = self._source(**self._kwargs)
            else:
                made = gymnasium.make(self._source, self._limit, disable_env_checker=True, **self._kwargs)
        if not isinstance(made, gymnasium.Env):
            raise InputError(f"it gives a {type(made).__name__}. It must be an evorl_ext.Env, or give a gymnasium.Env.")
        made, self.left_out = wrappers.in_own_units(made)
        if self._limit:
            made = wrappers.with_time_limit(made, self._limit)
        if self._mask_beside:
            made = wrappers.MaskInObservation(made, self._mask_beside, sum(self.actions.counts))
        return made

    def start(self, simulator: Any, seed: int | None) -> Any:
        if seed is not None:
            wrappers.seed_spaces(simulator, seed)
        with self._mended():
            return simulator.reset(seed=seed)[0]

    def advance(self, simulator: Any, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        with self._mended():
            return simulator.step(action)

    def close(self, simulator: Any) -> None:
        simulator.close()

    def native(self, action: np.ndarray) -> Any:
        space = self._action_space
        if not isinstance(self.actions, Box) or is_integer(self.actions.dtype):
            action = np.round(action)
        if self.actions.kind == "discrete":
            return int(action.item())
        if space.shape is None:  # a tuple of choices
            return tuple(map(int, action))
        action = action.reshape(space.shape)
        if isinstance(self.actions, Box):
            action = np.minimum(np.maximum(action, space.low), space.high)
        return np.asarray(action, space.dtype)

    def sketch(self, simulator: Any) -> np.ndarray | None:
        inner = simulator.unwrapped
        if kind := sketch.classic_kind(self._id):
            return sketch.classic(kind, inner.state)
        if hasattr(getattr(inner, "data", None), "geom_xpos"):
            return sketch.geoms(inner.model, inner.data.geom_xpos, inner.data.geom_xmat)
        return None

    def _mended(self) -> contextlib.AbstractContextManager[Any]:
        """gymnasium-robotics asks if a numpy integer is among MuJoCo's joint types, which MuJoCo 3.17 denies."""
        if not self._is_robot:
            return contextlib.nullcontext()
        utilities = import_extra("gymnasium_robotics.utils.mujoco_utils", "gymnasium")
        return mock.patch.object(utilities, "mujoco", _mujoco())
