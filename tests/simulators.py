"""Gymnasium environments for the host's tests. A worker imports this, so it imports no JAX."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np


class Walk(gymnasium.Env):
    """It moves by its action from 0, pays its place, and terminates past 1. It writes over its own observation."""

    action_space = gymnasium.spaces.Box(-0.5, 1.0, (1,))
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.zeros(2, "f")
        return self.obs, {}

    def step(self, action):
        self.obs += np.append(action, 1)
        return self.obs, float(self.obs[0]), bool(self.obs[0] > 1), False, {}


class Faulty(Walk):
    """It leaves its process's id in `folder`, and fails in the way that the file `fault` there says."""

    def __init__(self, folder):
        self.fault = Path(folder, "fault")
        Path(folder, f"{os.getpid()}.pid").touch()

    def step(self, action):
        obs, reward, *rest = super().step(action)
        match self.fault.read_text() if self.fault.exists() and obs[1] == 2 else None:
            case "raises":
                raise ZeroDivisionError("the valve is stuck")
            case "hangs":
                time.sleep(600)
            case "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            case "nan":
                reward = np.nan
            case "shape":
                obs = np.zeros(3)
        return obs, reward, *rest


class Rooms(gymnasium.Env):
    """It shows one of three rooms, and pays 1 for naming it in the second of its two choices."""

    action_space = gymnasium.spaces.MultiDiscrete([2, 3], start=[0, 5])
    observation_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(3, start=5), gymnasium.spaces.Box(0, 1)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = int(self.np_random.integers(5, 8))
        return (self.room, np.zeros(1, "f")), {}

    def step(self, action):
        assert action in self.action_space
        reward = float(action[1] == self.room)
        return self.reset()[0], reward, False, False, {}


def rooms():
    return gymnasium.wrappers.TimeLimit(Rooms(), 4)


gymnasium.register("Walk-v0", Walk, max_episode_steps=4)
gymnasium.register("Faulty-v0", Faulty, max_episode_steps=4)
