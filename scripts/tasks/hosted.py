"""The reactor as a Gymnasium class. A worker imports this, so it imports no JAX."""

from typing import Any

import gymnasium
import numpy as np


class Reactor(gymnasium.Env[np.ndarray, np.ndarray]):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(0.0, 100.0, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._kelvin, self._feed = self.np_random.uniform([342, 8], [358, 12])
        return self._readings(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        shocks = self.np_random.normal(0, [0.1, 0.25])
        self._kelvin += 0.15 * (360 + 4 * self._feed - float(action[0]) - self._kelvin) + shocks[0]
        self._feed += 0.2 - 0.02 * self._feed + shocks[1]
        return self._readings(), -abs(self._kelvin - 350), False, False, {}

    def _readings(self) -> np.ndarray:
        return np.array([self._kelvin, self._feed, 22_325 + 200 * self._kelvin + 900 * self._feed], np.float32)


gymnasium.register("Reactor-v0", Reactor, max_episode_steps=100)  # type: ignore[arg-type]
