"""The simulators of one process: a vector environment for each member's training, and single ones for scoring.

It imports no JAX, so that a worker starts quickly.
"""

import time
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from evorl_ext.envs.global_random import GlobalRandom, restored
from evorl_ext.envs.gymnasium_wrappers import seed_spaces
from evorl_ext.errors import InputError, SimulatorError

_FRAMES = 3  # of the simulator's own traceback
_TIMED_STEPS, _TIMED_SECONDS = 20, 0.5


class Checked(gymnasium.Env[np.ndarray, np.ndarray]):
    """A simulator whose observations are vectors, and whose faults name their step."""

    def __init__(self, env: Any) -> None:
        self._env, self.inner, self._time = env, env.lent(), 0
        self._random = GlobalRandom(0)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (env.obs_dim,))
        self.action_space = gymnasium.spaces.Box(-np.inf, np.inf, (env.action_dim,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._time = 0
        if seed is not None:
            self._random = GlobalRandom(seed)
            seed_spaces(self.inner, seed)
        try:
            with self._random:
                obs = self._env.flatten(self._env.reset(self.inner, seed))
            if self._env.is_stuck(obs):
                raise InputError(f"Its mask '{self._env.mask_name}' allows no action at the start of an episode.")
            return self._finite("an observation", obs), {}
        except Exception as error:
            raise self._fault(error, "its reset") from error

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._time += 1
        try:
            with self._random:
                obs, reward, terminated, truncated = self._env.step(self.inner, action)
            return self._finite("an observation", obs), self._finite("a reward", reward), terminated, truncated, {}
        except Exception as error:
            raise self._fault(error, f"step {self._time:,} of an episode") from error

    def close(self) -> None:
        self.inner.close()

    def _finite(self, what: str, value: Any) -> Any:
        if self._env.trains and not np.isfinite(value).all():  # in scoring alone, that member ranks last
            raise InputError(f"It gave {what} that is NaN or infinite.")
        return value

    def _fault(self, error: Exception, where: str) -> SimulatorError:
        said = str(error)
        if not isinstance(error, InputError):
            frames = traceback.format_tb(error.__traceback__, -_FRAMES)
            said = f"\n{''.join(frames)}{type(error).__name__}: {error}\n"
        return SimulatorError(f"{self._env.name} failed at {where}. {said}")


class Bench:
    """Its calls take and give dicts by member, or by the number of a single simulator."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._vectors: dict[int, SyncVectorEnv] = {}
        self.singles: dict[int, Checked] = {}

    @restored()
    def open(self, seeds: Mapping[int, Sequence[int]]) -> dict[int, np.ndarray]:
        """Each member's first observations, of an environment per seed."""
        for member in seeds.keys() - self._vectors.keys():
            makers = [lambda: Checked(self.env)] * len(seeds[member])
            # The default mode spends a step on each reset, which would be learned from as a transition.
            self._vectors[member] = SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)
        return {member: np.array(self._vectors[member].reset(seed=list(own))[0]) for member, own in seeds.items()}

    @restored()
    def advance(self, actions: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """Rows of what to act on next, the true next observation, the reward, and the two flags."""
        stepped = {}
        for member, own in actions.items():
            vector: Any = self._vectors[member]
            obs, reward, terminated, truncated, info = vector.step(own)
            final = np.array(obs)
            for i in np.flatnonzero(terminated | truncated):
                final[i] = info["final_obs"][i]
            stepped[member] = np.column_stack([obs, final, np.float32(reward), terminated, truncated & ~terminated])
        return stepped

    @restored()
    def reset(self, seeds: Mapping[int, int]) -> dict[int, np.ndarray]:
        self.singles |= {number: Checked(self.env) for number in seeds if number not in self.singles}
        return {number: self.singles[number].reset(seed=seed)[0] for number, seed in seeds.items()}

    @restored()
    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, tuple[np.ndarray, float, bool, bool]]:
        return {number: self.singles[number].step(action)[:4] for number, action in actions.items()}

    def time_step(self, action: np.ndarray) -> float:
        """A step's seconds, to the nearest power of two, so that a plan seldom changes with a machine's load."""
        times, ended, action = list[float](), True, np.floor(action) if self.env.actions.counts else action
        while len(times) < _TIMED_STEPS and sum(times) < _TIMED_SECONDS:
            if ended:
                obs = self.reset({0: 0})[0]
            start = time.perf_counter()
            obs, _, terminated, truncated = self.step({0: self.env.legal_or(action, obs)})[0]
            ended = terminated or truncated
            times.append(time.perf_counter() - start)
        return float(2 ** np.round(np.log2(np.median(times))))

    def close(self) -> None:
        own: Any
        for own in (*self._vectors.values(), *self.singles.values()):
            own.close()
