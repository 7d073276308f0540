"""From a Gymnasium class and its operator's log to an ONNX file: learn offline, then go on in the simulator.

python examples/gymnasium_to_onnx.py [MINUTES]
"""

import sys
from typing import Any

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd

import evorl_ext


class Heater(gymnasium.Env[np.ndarray, np.ndarray]):
    """A heater (0 to 10 kW) must hold a room at 21 degrees while the weather drifts."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(0.0, 10.0, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.room, self.outside = self.np_random.uniform([17, 0], [25, 12])
        return np.array([self.room, self.outside], np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.room += 0.3 * float(action[0]) - 0.1 * (self.room - self.outside)
        self.outside += 0.02 * (6 - self.outside) + 0.5 * self.np_random.normal()
        return np.array([self.room, self.outside], np.float32), -abs(self.room - 21), False, False, {}


def operators_log(rows: int = 10_000) -> pd.DataFrame:
    """It has no reward column and no episodes."""
    env, rng, table = Heater(), np.random.default_rng(0), []
    obs, _ = env.reset(seed=0)
    for _ in range(rows):
        power = np.clip(5 + 0.2 * (21 - obs[0]) + rng.uniform(-3, 3), 0, 10)
        table.append([*obs, power])
        obs = env.step(np.array([power]))[0]
    times = pd.date_range("2026-01-01", periods=rows, freq="10min", name="time")
    return pd.DataFrame(table, times, ["room (°C)", "outside (°C)", "power (kW)"])


def main(budget: dict[str, Any]) -> evorl_ext.Run:
    operators_log().to_csv("heater.csv")
    columns = {"obs": ["room (°C)", "outside (°C)"], "action": "power (kW)"}
    data = {"path": "heater.csv", "columns": columns, "reward": "-abs(next(room (°C)) - 21)"}
    offline = evorl_ext.train("auto", {"data": data} | budget)
    print(offline.summary["verdict"], offline.summary["verdict_note"])

    online = evorl_ext.train("auto", {"start_from": offline, "env": Heater, "env_options.max_steps": 100} | budget)
    session = onnxruntime.InferenceSession(online.export(online.path / "heater.onnx"))
    (power,) = session.run(None, {"obs": np.array([[21.0, 3.0]], np.float32)})
    print(f"It scores {online.summary['test_return']:.1f}, and gives {power.item():.1f} kW where 6 holds the room.")
    return online


if __name__ == "__main__":
    main({"budget.minutes": float(sys.argv[1]) if sys.argv[1:] else 2})
