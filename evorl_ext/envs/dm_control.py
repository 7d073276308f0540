"""The adapter for DeepMind Control's suite (Tassa et al. 2018, arXiv 1801.00690)."""

import copy
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from evorl_ext.envs import sketch
from evorl_ext.envs.host import HostEnv
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import Box

_USUAL_REPEAT = 2  # as in published results


def _suite() -> Any:
    """Its import would look for a display, which nothing here needs."""
    if "MUJOCO_GL" in os.environ:
        return import_extra("dm_control.suite", "dm-control")
    os.environ["MUJOCO_GL"] = "disable"
    try:
        return import_extra("dm_control.suite", "dm-control")
    finally:
        del os.environ["MUJOCO_GL"]


class ControlEnv(HostEnv):
    """A step holds its action for `action_repeat` of the task's own, and sums their rewards."""

    def __init__(self, name: str, max_steps: int | None, kwargs: Mapping[str, Any], source: Any = None) -> None:
        """`source` makes its instances, where `name` is not one of the suite's."""
        self.name, self._source = name, source
        known = {f"dm_control:{domain}-{name}": (domain, name) for domain, name in _suite().ALL_TASKS}
        if self.name not in known and source is None:
            raise InputError(f"env: unknown environment '{self.name}'. {suggest(self.name, known)}")
        self._task, self._kwargs = known.get(self.name, ()), dict(kwargs)
        self._repeat = self._kwargs.pop("action_repeat", _USUAL_REPEAT)
        if type(self._repeat) is not int or self._repeat < 1:
            raise InputError(f"env_options.kwargs.action_repeat must be 1 or more, not {self._repeat!r}.")
        self._has_own_limit = max_steps is None
        try:
            first = self.take_instance()
        except TypeError as error:
            raise InputError(f"env: cannot make {self.name}: {error}. Check env_options.kwargs.") from error
        limit = getattr(first, "_step_limit", math.inf)
        self.max_steps = max_steps or (math.ceil(limit / self._repeat) if math.isfinite(limit) else 0)
        spec = first.action_spec()
        self.actions = Box.within(np.broadcast_to(spec.minimum, spec.shape), np.broadcast_to(spec.maximum, spec.shape))
        self.obs_dim = self.obs_spec.size
        self.obs_keys = self.obs_spec.names

    def varied(self, values: Mapping[str, float]) -> HostEnv:
        """One whose instances get those arguments too."""
        varied = copy.copy(self)
        varied._kwargs = self._kwargs | dict(values)
        return varied

    def make(self) -> Any:
        if self._source is not None:
            return self._source(**self._kwargs)
        limit = {} if self._has_own_limit else {"time_limit": math.inf}
        return _suite().load(*self._task, task_kwargs={"random": 0} | self._kwargs | limit)

    def start(self, simulator: Any, seed: int | None) -> Any:
        if seed is not None:
            simulator.task.random.seed(seed)
        return dict(simulator.reset().observation)

    def advance(self, simulator: Any, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        reward = 0.0
        for _ in range(self._repeat):
            step = simulator.step(action)
            reward += step.reward
            if step.last():
                break
        terminated = step.last() and step.discount == 0
        return dict(step.observation), reward, terminated, step.last() and not terminated, {}

    def close(self, simulator: Any) -> None:
        simulator.physics.free()

    def sketch(self, simulator: Any) -> np.ndarray | None:
        physics = simulator.physics
        return sketch.geoms(physics.model, physics.data.geom_xpos, physics.data.geom_xmat)
