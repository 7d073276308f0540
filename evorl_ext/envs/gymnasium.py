"""Gymnasium environments. They step on the host, between compiled calls."""

import contextlib
import functools
import importlib.util
import io
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from evorl_ext import plugins
from evorl_ext.envs import sketch
from evorl_ext.envs.global_random import GlobalRandom, restored
from evorl_ext.envs.gymnasium_spaces import actions_of, spec_of
from evorl_ext.errors import InputError, SimulatorError, import_extra, suggest
from evorl_ext.spaces import USUAL_MASK, Box, action_dim, bounds, has_no_legal_option, is_integer, leaves, usual_mask

_INSTALL = "In the checkout, run: pip install '.[gymnasium]'"
_WORTH_SHARING = 1e-4  # seconds of a step, from which it pays to have a worker on each core
_OPEN = ContextVar[contextlib.ExitStack | None]("open_simulators", default=None)


def _gymnasium() -> Any:
    gymnasium = import_extra("gymnasium", "gymnasium")
    if importlib.util.find_spec("gymnasium_robotics"):  # importing it registers the maze and Adroit tasks
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            import_extra("gymnasium_robotics", "gymnasium")
    return gymnasium


def _wrappers() -> Any:
    import_extra("gymnasium", "gymnasium")
    from evorl_ext.envs import gymnasium_wrappers

    return gymnasium_wrappers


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
    if "box2d" in text:
        return "In the checkout, run: pip install '.[box2d]'"
    if spec is None:
        return ""
    newest = max((own for own in _gymnasium().registry.values() if own.name == spec.name), key=lambda s: s.version or 0)
    if "mujoco" in text and newest.id != name:
        return f"This version needs an older MuJoCo than evorl-ext has. Use gymnasium:{newest.id}."
    missing = not all(map(importlib.util.find_spec, ("imageio", "gymnasium_robotics")))
    return _INSTALL if missing and "mujoco" in text else ""


@contextlib.contextmanager
def closing_simulators() -> Iterator[None]:
    """Simulators and workers that are opened within it are closed after it, however it ends."""
    with contextlib.ExitStack() as stack:
        stack.callback(_OPEN.reset, _OPEN.set(stack))
        yield


def _source(name: str) -> Any:
    """The spec of an id or of `module:id`, or the callable that a `python:` name gives."""
    if name.startswith(plugins.PREFIX):
        return plugins.find(name, "env")
    module, colon, id = name.partition(":")
    if colon:
        plugins.find(plugins.PREFIX + module, "env")
    if (spec := registered(id or name)) is None:
        hint = suggest(
            f"gymnasium:{name}", [f"gymnasium:{module + colon if id else ''}{own}" for own in _gymnasium().registry]
        )
        if not importlib.util.find_spec("gymnasium_robotics"):
            hint += f" The maze and Adroit tasks need an extra. {_INSTALL}"
        raise InputError(f"env: unknown environment 'gymnasium:{name}'. {hint}")
    return spec


class HostEnv:
    """Describes a simulator, and makes instances of it. Its `bench` holds those that episodes are played in."""

    backend = None
    trains = False  # whether agents learn from its steps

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
        self._source, self._name, self._kwargs, self._limit = _source(name), name, dict(kwargs or {}), max_steps
        wrappers = _wrappers()
        self.name = name if name.startswith(plugins.PREFIX) else f"gymnasium:{name}"
        entry_point = str(getattr(self._source, "entry_point", ""))
        self._is_robot = bool(re.match(r"gymnasium_robotics\.envs\.(?!maze|adroit)", entry_point))
        self._pool: list[Any] = []
        self._mask_beside: str | None = None  # the name of one that the simulator keeps out of its observations
        self.left_out: list[str] = []  # wrappers
        self._workers: tuple[int | None, int, float, Callable[[str], None]] = 0, 1, 0.0, print
        try:
            (first,) = self.instances(1)
            with self._mended(), restored(), GlobalRandom(0):
                wrappers.refuse_statistics(first)
                obs, info = first.reset(seed=0)
                beside = wrappers.mask_beside(first, mask or USUAL_MASK, info) if mask or finds_mask else None
        except Exception as error:  # it is the simulator's own code
            said = " ".join(str(error).split())[:300] or type(error).__name__
            raise InputError(f"env: cannot make {self.name}: {said} {_advice(name, error)}".strip()) from error
        if not (limit := wrappers.time_limit_of(first)):
            raise InputError(f"env: {self.name} has no time limit. Set env_options.max_steps.")

        self.max_steps: int = limit
        self.spec, self._action_space = first.spec, first.action_space
        try:
            self.actions = actions_of(first.action_space)
            options, name = sum(self.actions.counts), mask or USUAL_MASK
            if beside is not None and name not in dict(leaves(obs)) and (mask or beside.size == options):
                self._mask_beside, self._pool = name, [first := wrappers.MaskInObservation(first, name, beside.size)]
                with restored(), GlobalRandom(0):
                    obs = self.reset(first, 0)
            self.obs_spec = spec_of(obs, first.observation_space, obs_keys)
        except InputError as error:
            raise InputError(f"env: {self.name} {error}") from None
        self.obs_keys = self.obs_spec.names if isinstance(obs, Mapping) else None
        self.obs_dim, self.action_dim = self.obs_spec.size, action_dim(self.actions)
        self.mask_name = mask or (usual_mask(self.obs_spec, self.actions) if finds_mask else None)
        self._mask_at = next((at for part, at in self.obs_spec.places().items() if part.name == self.mask_name), None)

    def __getstate__(self) -> dict[str, Any]:
        """What a worker needs."""
        return {name: own for name, own in vars(self).items() if name not in ("_pool", "_workers", "bench")}

    def use_workers(self, count: int | None, cores: int, timeout: float, note: Callable[[str], None]) -> None:
        """With a `count` of None, one worker steps a quick simulator, and one for each of `cores` a slow one."""
        self._workers = count, cores, timeout, note

    @functools.cached_property
    def step_seconds(self) -> float:
        return self.bench.time_step(np.mean(bounds(self.actions), axis=0))

    @functools.cached_property
    def bench(self) -> Any:
        from evorl_ext.envs.bench import Bench  # these import gymnasium
        from evorl_ext.envs.workers import Workers

        count, cores, timeout, note = self._workers
        bench: Any = Bench(self)
        try:
            bench = bench if count == 0 else Workers(self, count or 1, timeout)
        except SimulatorError as error:
            note(f"Warning: a worker cannot make {self.name}, so it steps in this process, with no time-out. {error}")
        if (stack := _OPEN.get()) is not None:
            stack.callback(bench.close)
            stack.callback(vars(self).pop, "bench", None)
        vars(self)["bench"] = bench  # a step is timed in the first worker
        if count is None and cores > 1 and isinstance(bench, Workers) and self.step_seconds >= _WORTH_SHARING:
            bench.add(self, cores - 1)
        return bench

    def make(self) -> Any:
        gymnasium, wrappers = import_extra("gymnasium", "gymnasium"), _wrappers()
        quiet = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
        # What it draws as it is made, such as a maze, is the same in every instance and every run.
        with quiet, self._mended(), restored(), GlobalRandom(0):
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

    def lent(self) -> Any:
        """A simulator for the caller to keep: one that was made to look at, if there is any."""
        return self._pool.pop() if vars(self).get("_pool") else self.make()

    def instances(self, count: int) -> list[Any]:
        """Simulators in this process, which are kept for the next call as they are slow to make."""
        self._pool += [self.make() for _ in range(count - len(self._pool))]
        return self._pool[:count]

    def reset(self, instance: Any, seed: int | None) -> Any:
        """The first observation, as the simulator gives it."""
        with self._mended():
            return instance.reset(seed=seed)[0]

    def is_stuck(self, obs: np.ndarray) -> bool:
        """Whether a flattened observation's mask allows no action."""
        return self._mask_at is not None and bool(has_no_legal_option(obs[self._mask_at], self.actions.counts))

    def legal_or(self, action: np.ndarray, obs: np.ndarray) -> np.ndarray:
        """Under a mask, each choice's first legal option. Otherwise `action`."""
        if self._mask_at is None:
            return action
        flags = np.split(obs[self._mask_at] > 0, np.cumsum(self.actions.counts)[:-1])
        return bounds(self.actions)[0] + np.array([each.argmax() for each in flags])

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
        if (vector := self.obs_spec.flatten(obs)).ndim > 1:
            raise InputError(f"The observation has shape {np.shape(obs)}, and must have {self.obs_spec}.")
        return vector.copy()  # the simulator may write over its own

    def step(self, instance: Any, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        """The next observation, the reward, and whether the episode terminated or was cut short."""
        native = self.native(action)
        with self._mended():
            obs, reward, terminated, truncated, _ = instance.step(native)
        obs = self.flatten(obs)
        terminated = terminated or (not truncated and self.is_stuck(obs))
        return obs, np.asarray(reward, float).item(), bool(terminated), bool(truncated)

    def native(self, action: np.ndarray) -> Any:
        """An action in the environment's units, as a member of its space."""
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
