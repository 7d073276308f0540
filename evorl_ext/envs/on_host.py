"""An `Env` that the host steps for every purpose, so that no other program holds its physics."""

import functools
import time
from typing import Any

import jax
import numpy as np

from evorl_ext.envs.base import Env
from evorl_ext.envs.goals import Goals
from evorl_ext.envs.host import seeded_episodes
from evorl_ext.envs.simulator import Envs, EpisodeKeys, Outcome, Simulator
from evorl_ext.envs.stepper import SteppedEnvs, Stepper
from evorl_ext.spaces import ObsSpec, bounds

_LANES = 8  # environments in a call, which is the most that a member gets on the host
_TIMED_STEPS = 20


class OnHost(Simulator):
    is_compiled = False
    most_at_once = 32
    is_trained_in = True

    def __init__(self, env: Env) -> None:
        self._env = env
        self.obs_dim, self.actions, self.max_steps = env.obs_dim, env.actions, env.max_steps
        self.backend, self.mask_name, self.privileged = env.backend, env.mask_name, env.privileged

    @property
    def obs_spec(self) -> ObsSpec:
        return self._env.obs_spec

    @property
    def hindsight_goals(self) -> Goals | None:
        return self._env.hindsight_goals

    def open_batch(self, first: np.ndarray, restarts: bool = False, name: str = "episodes") -> Envs:
        return _SeededEnvs(self._stepper, np.asarray(first), restarts)

    def episode_keys(self, key: Any, count: int) -> EpisodeKeys:
        return seeded_episodes(key, count, self.most_at_once)

    @functools.cached_property
    def measured_step_seconds(self) -> float:  # type: ignore[override]
        """To the nearest power of two, so that a plan seldom changes with a machine's load."""
        envs, times = self.open_batch(np.arange(_LANES), restarts=True), []
        actions = np.tile(np.mean(bounds(self.actions), axis=0), (_LANES, 1))
        for _ in range(_TIMED_STEPS):
            start = time.perf_counter()
            envs.step(None, actions)
            times.append(time.perf_counter() - start)
        return float(2 ** np.round(np.log2(np.median(times) / _LANES)))

    @functools.cached_property
    def _stepper(self) -> Stepper:
        """On the last device, as members learn on the first ones."""
        return self._env.host_stepper.narrowed(_LANES, jax.local_devices()[-1])


class _SeededEnvs(SteppedEnvs):
    """Each environment's keys are its seed and a count of its steps."""

    def __init__(self, stepper: Stepper, seeds: np.ndarray, restarts: bool) -> None:
        self._keys = np.tile(np.asarray(jax.random.key_data(jax.random.key(0))), (len(seeds), 1))
        self._keys[:, 0] = seeds
        super().__init__(stepper, self._keys.copy(), restarts)

    def step(self, keys: Any, actions: np.ndarray) -> Outcome:
        self._keys[:, -1] += 1
        return super().step(self._keys.copy(), actions)
