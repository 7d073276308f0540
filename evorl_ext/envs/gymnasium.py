"""The adapter for Gymnasium's environments."""

import contextlib
import copy
import functools
import importlib.util
import io
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from evorl_ext import plugins
from evorl_ext.action_parts import nested
from evorl_ext.envs import gymnasium_wrappers as wrappers
from evorl_ext.envs import sketch
from evorl_ext.envs.goals import Goals
from evorl_ext.envs.gymnasium_goals import goals_of
from evorl_ext.envs.gymnasium_spaces import actions_of, as_member, spec_of
from evorl_ext.envs.host import HostEnv
from evorl_ext.envs.instances import GlobalRandom, restored
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import USUAL_MASK, leaves, parts_of, usual_mask

_INSTALL = "In the checkout, run: pip install '.[gymnasium]'"
_LOOKED_AT, _STEPS_EACH = 16, 5  # episodes, and their first steps
# These register their tasks when they are imported.
_SUITES = ("minigrid", "highway_env", "gym_electric_motor", "or_gym_inventory", "ale_py")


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
        with contextlib.redirect_stdout(sys.stderr):  # some announce themselves, which would spoil JSON there
            plugins.find(plugins.PREFIX + module, "env")
    for suite in () if colon else filter(importlib.util.find_spec, _SUITES):
        if registered(name) is None:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(ImportError):
                importlib.import_module(suite)
    if (spec := registered(id or name)) is None:
        hint = suggest(
            f"gymnasium:{name}", [f"gymnasium:{module + colon if id else ''}{known}" for known in _registry()]
        )
        if not importlib.util.find_spec("gymnasium_robotics"):
            hint += f" The maze and Adroit tasks need an extra. {_INSTALL}"
        raise InputError(f"env: unknown environment 'gymnasium:{name}'. {hint}")
    return spec


def _first_observations(instance: Any, has_a_mask: bool) -> list[Any]:
    """Of a few episodes. Under a mask a random action may be illegal, so there they take no step."""
    seen = []
    for seed in range(1, _LOOKED_AT + 1):
        wrappers.seed_spaces(instance, seed)
        instance.action_space.seed(seed)
        seen.append(copy.deepcopy(instance.reset(seed=seed)[0]))
        for _ in range(0 if has_a_mask else _STEPS_EACH):
            obs, _, terminated, truncated, _ = instance.step(instance.action_space.sample())
            seen.append(copy.deepcopy(obs))
            if terminated or truncated:
                break
    return seen


class GymnasiumEnv(HostEnv):
    _goals: Goals | None = None

    def __init__(
        self,
        name: str,
        max_steps: int | None = None,
        obs_keys: Sequence[str] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        mask: str | None = None,
        finds_mask: bool = False,
        inspects: bool = True,
        source: Any = None,
    ) -> None:
        """`mask` names the flags of the legal actions. With `finds_mask`, those of the usual name are used too.

        If it `inspects`, it looks for grids and text. `source` makes its instances, where `name` does not say how.
        """
        self._source, self._id, self._kwargs = source or _source(name), name, dict(kwargs or {})
        self.name = name if source or name.startswith(plugins.PREFIX) else f"gymnasium:{name}"
        entry_point = str(getattr(self._source, "entry_point", ""))
        self._is_robot = bool(re.match(r"gymnasium_robotics\.envs\.(?!maze|adroit)", entry_point))
        self._limit = max_steps
        self._mask_beside: str | None = None  # the name of one that the simulator keeps out of its observations
        self.left_out: list[str] = []  # wrappers
        with self._trying():
            first = self.take_instance()
            wrappers.refuse_statistics(first)
            obs, info = first.reset(seed=0)
            obs = copy.deepcopy(obs)
            beside = wrappers.mask_beside(first, mask or USUAL_MASK, info)

        @functools.cache
        def more() -> list[Any]:
            with self._trying():
                return _first_observations(first, beside is not None or (mask or USUAL_MASK) in dict(leaves(obs)))

        self.max_steps = wrappers.time_limit_of(first) or 0
        self.gymnasium_spec, self._action_space = first.spec, first.action_space
        try:
            self.actions = actions_of(first.action_space)
            options, name = sum(self.actions.counts), mask or USUAL_MASK
            is_wanted = beside is not None and (mask or (finds_mask and beside.size == options))
            if is_wanted and beside is not None and name not in dict(leaves(obs)):
                self._mask_beside, first = name, wrappers.MaskInObservation(first, name, beside.size)
                with restored(), GlobalRandom(0):
                    obs = self.start(first, 0)
            self.whole_obs_spec, notes = spec_of(obs, first.observation_space, obs_keys, more if inspects else None)
        except InputError as error:
            raise InputError(str(error) if str(error).startswith("env: ") else f"env: {self.name} {error}") from None
        self.obs_keys = self.obs_spec.names if isinstance(obs, Mapping) else None
        self.obs_dim, self._spare = self.obs_spec.size, [first]
        self.mask_name = mask or (usual_mask(self.obs_spec, self.actions) if finds_mask else None)
        if self.left_out:
            notes.append(
                f"{self.name} is used without {', '.join(self.left_out)}, so scores and policies are in its own units. "
                "agent.normalize_obs=true normalises observations within the policy."
            )
        with self._trying():
            try:
                self._goals = goals_of(self, first)
            except InputError as reason:
                notes.append(f"{self.name} has goals, but no step can be replayed with another, as {reason}.")
        self.reading_notes += tuple(notes)

    @property
    def hindsight_goals(self) -> Goals | None:
        return self._goals if self.obs_spec == self.whole_obs_spec else None

    def varied(self, values: Mapping[str, float]) -> HostEnv:
        """One whose instances get those arguments too."""
        varied = copy.copy(self)
        varied._kwargs = self._kwargs | dict(values)
        return varied

    def make(self) -> Any:
        # Some announce themselves, which would spoil JSON on standard output.
        quiet = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
        with quiet, contextlib.redirect_stdout(sys.stderr), self._mended():
            made = self._made()
        made, self.left_out = wrappers.in_own_units(made)
        if self._limit:
            made = wrappers.with_time_limit(made, self._limit)
        if self._mask_beside:
            made = wrappers.MaskInObservation(made, self._mask_beside, sum(self.actions.counts))
        return made

    def _made(self) -> Any:
        if not callable(self._source):
            return gymnasium.make(self._source, self._limit, disable_env_checker=True, **self._kwargs)
        if not isinstance(made := self._source(**self._kwargs), gymnasium.Env):
            raise InputError(f"it gives a {type(made).__name__}. It must be an evorl_ext.Env, or give a gymnasium.Env.")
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
        return as_member(self._action_space, nested(parts_of(self.actions), action))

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

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        """For the simulator's own code, before any run."""
        try:
            with self._mended(), restored(), GlobalRandom(0):
                yield
        except Exception as error:
            said = " ".join(str(error).split())[:300] or type(error).__name__
            raise InputError(f"env: cannot make {self.name}: {said} {_advice(self._id, error)}".strip()) from error
