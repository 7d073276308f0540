"""A task with a mixed action, and the best return that it allows. A worker imports this, so it imports no JAX."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_STEPS, _MOST_DEMAND = 50, 0.5
_FLOWS, _COSTS = np.array([0.0, 0.25, 0.6]), np.array([0.0, 0.15, 0.4])  # of the pump: off, slow and fast


def _next_level(level: Any, demand: Any, valve: Any, pump: Any) -> Any:
    return np.clip(level + valve * _FLOWS[pump] - demand, 0, 2)


def _reward(level: Any, pump: Any) -> Any:
    return 1 - 4 * np.abs(level - 1) - _COSTS[pump]


class PumpedTank(gymnasium.Env[np.ndarray, dict[str, Any]]):
    """A pump and a valve hold a tank's level at 1 against a random demand. The pump costs more the faster it runs."""

    observation_space = spaces.Box(0, 2, (2,))
    action_space = spaces.Dict({"valve": spaces.Box(0, 1, (1,)), "pump": spaces.Discrete(3)})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._level, self._time = self.np_random.uniform(0.7, 1.3), 0
        return self._readings(), {}

    def step(self, action: dict[str, Any]) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._level = _next_level(self._level, self._demand, action["valve"][0], action["pump"])
        self._time += 1
        return self._readings(), float(_reward(self._level, action["pump"])), False, self._time == _STEPS, {}

    def _readings(self) -> np.ndarray:
        self._demand = self.np_random.uniform(0, _MOST_DEMAND)
        return np.array([self._level, self._demand], np.float32)


def best_return() -> float:
    """By dynamic programming on a grid, for a policy that also knows the time."""
    levels, demands = np.linspace(0, 2, 201), (np.arange(50) + 0.5) * _MOST_DEMAND / 50
    level, demand, valve, pump = np.ix_(levels, demands, np.linspace(0, 1, 241), np.arange(3))
    after, values = _next_level(level, demand, valve, pump), np.zeros(len(levels))
    rewards = _reward(after, pump)
    for _ in range(_STEPS):
        values = (rewards + np.interp(after, levels, values)).max(axis=(2, 3)).mean(axis=1)
    return float(np.interp(np.linspace(0.7, 1.3, 61), levels, values).mean())


if __name__ == "__main__":
    print(best_return())
