"""Gymnasium environments for the host's tests. A worker imports this, so it imports no JAX."""

import os
import random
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


def weak_pendulum():
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1))


def rooms():
    return gymnasium.wrappers.TimeLimit(Rooms(), 4)


gymnasium.register("Walk-v0", Walk, max_episode_steps=4)
gymnasium.register("Faulty-v0", Faulty, max_episode_steps=4)


class Kiln(gymnasium.Env):
    """It draws from both global generators and from its own space, and no step pays more than -50."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, low=-1.0, high=1.0, dtype="float32"):
        self.action_space = gymnasium.spaces.Box(low, high, (2,), np.dtype(dtype).type)
        self.ambient = 900 + np.random.normal()

    def reset(self, *, seed=None, options=None):
        self.heat = self.ambient + 10 * random.random() + float(self.action_space.sample()[0])
        return np.float32([self.heat]), {}

    def step(self, action):
        assert action in self.action_space, action
        self.heat += float(action.sum()) + np.random.normal() + random.gauss(0, 1)
        return np.float32([self.heat]), -50 - abs(self.heat - 900), False, False, {}


class Corridor(gymnasium.Env):
    """Its info allows one of three doors, and none after two steps. Each step pays 1."""

    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, self._info()

    def step(self, action):
        assert self.mask[action], "that door is locked"
        self.steps += 1
        return self.steps, 1.0, False, False, self._info()

    def _info(self):
        self.mask = np.int8((np.arange(3) == self.np_random.integers(3)) & (self.steps < 2))
        return {"action_mask": self.mask}


class AskedCorridor(Corridor):
    """It gives its mask as sb3-contrib expects."""

    def action_masks(self):
        return self.mask

    def _info(self):
        super()._info()
        return {}
