"""An adapter for a simulator that is written in neither JAX nor Gymnasium."""

import random
from typing import Any

import numpy as np

import evorl_ext


class Tank:
    """Stands for a vendor's library, with an interface of its own."""

    def fill_to(self, level: float) -> None:
        self.level = level

    def run_for(self, seconds: float, inflow: float) -> None:
        self.level += seconds * (inflow - 0.1 * self.level)


class TankEnv(evorl_ext.HostEnv):
    """Hold the level at 5 m."""

    actions = evorl_ext.Box(np.array([0.0]), np.array([2.0]))
    max_steps = 20

    def make(self) -> Tank:
        return Tank()

    def start(self, simulator: Tank, seed: int | None) -> np.ndarray:
        simulator.fill_to(random.uniform(2, 8))  # the run seeds Python's and numpy's global generators
        return np.array([simulator.level])

    def advance(self, simulator: Tank, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        simulator.run_for(1.0, inflow=action[0])
        return np.array([simulator.level]), -abs(simulator.level - 5), False, False, {"water": action[0]}


if __name__ == "__main__":
    run = evorl_ext.train("auto", {"env": "python:own_simulator.TankEnv", "budget.updates": 8000})
    print(run.summary["test_return"])
