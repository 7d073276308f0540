"""Find the gains of the PID controller in examples/heated_tank.py: the least error within the limit on the valve.

PYTHONPATH=examples python scripts/tune_pid.py
"""

import numpy as np
from heated_tank import PID, Tank
from scipy.optimize import differential_evolution

_EPISODES, _STEPS, _MOST_JERK = 30, 200, 3.0
_LOG_BOUNDS = [(-3, -0.5), (-4, -1.5), (-3, 0), (-1.5, 0)]  # of p, i, d and the smoothing, to base 10


def played(gains: np.ndarray) -> tuple[float, float]:
    """An episode's error, and the valve's travel in it, in the mean."""
    error = jerk = 0.0
    for episode, mass in enumerate(np.linspace(16, 24, _EPISODES).tolist()):
        tank, pid, last = Tank(mass), PID(*gains.tolist()), 0.5
        obs, _ = tank.reset(seed=episode)
        for _ in range(_STEPS):
            valve = min(max(pid({name: float(value) for name, value in obs.items()}), 0), 1)
            obs, reward, *_ = tank.step([valve])
            error, jerk, last = error - reward, jerk + abs(valve - last), valve
    return error / _EPISODES, jerk / _EPISODES


def loss(logs: np.ndarray) -> float:
    error, jerk = played(10**logs)
    return error + 1000 * max(jerk - _MOST_JERK, 0)


if __name__ == "__main__":
    best = 10 ** differential_evolution(loss, _LOG_BOUNDS, popsize=8, maxiter=40, seed=0, polish=False).x
    print("p, i, d, smoothing:", best.round(5), "error, travel:", played(best))
