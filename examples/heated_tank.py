"""A heated tank, the PID controller that runs it today, and a policy that beats it and moves the valve as gently."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import evorl_ext


class Tank(gymnasium.Env):
    """Cold water flows through it, and a steam valve heats it after a lag. The flow and the target change at times."""

    action_space = spaces.Box(0, 1, (1,))
    observation_space = spaces.Dict(
        {name: spaces.Box(-np.inf, np.inf, ()) for name in ("error", "flow", "steam", "temp")}
    )

    def __init__(self, mass: float = 20.0) -> None:
        self.mass = mass

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.temp, self.target = self.np_random.uniform(40, 70, 2)
        self.flow, self.steam = self.np_random.uniform(0.5, 1.5), 0.5
        return self._readings(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.steam += (float(action[0]) - self.steam) / 4
        self.temp += (100 * self.steam - self.flow * (self.temp - 20)) / self.mass
        error = self.temp - self.target
        if self.np_random.random() < 0.01:
            self.target = self.np_random.uniform(40, 70)
        if self.np_random.random() < 0.02:
            self.flow = self.np_random.uniform(0.5, 1.5)
        return self._readings(), -abs(error), False, False, {"error": error}

    def _readings(self) -> dict[str, Any]:
        temp = self.temp + self.np_random.normal(0, 0.1)
        readings = {"error": temp - self.target, "flow": self.flow, "steam": self.steam, "temp": temp}
        return {name: np.array(value, np.float32) for name, value in readings.items()}


class PID:
    """Its gains give the least error within the same limit, over the same masses: see scripts/tune_pid.py."""

    def __init__(self, p: float = 0.04478, i: float = 0.00369, d: float = 0.00171, smoothing: float = 0.8122) -> None:
        self.p, self.i, self.d, self.smoothing = p, i, d, smoothing
        self.integral, self.temp = 0.5, None

    def __call__(self, obs: dict[str, Any]) -> float:
        before = obs["temp"] if self.temp is None else self.temp
        self.temp = before + self.smoothing * (obs["temp"] - before)
        error = obs["error"] + self.temp - obs["temp"]
        self.integral = min(max(self.integral - self.i * error, 0), 1)  # or it would wind up at the valve's ends
        return self.integral - self.p * error - self.d * (self.temp - before)


CONFIG = {
    "base": "auto",
    "env": Tank,
    "env_options": {"max_steps": 200, "randomize": {"mass": {"low": 16, "high": 24}}},
    "objective": "-abs(info.error)",
    "limits": {"jerk": {"cost": "abs(action - last_action)", "at_most": 3}},
    "compare_with": PID,
    "budget": {"minutes": 3},
}

if __name__ == "__main__":
    print(evorl_ext.train(CONFIG).summary["comparison"])
