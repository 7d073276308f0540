"""Gymnasium environments of the kinds that people bring. A worker imports this, so it imports no JAX."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space


class Plant(gymnasium.Env):
    """It pays for naming what it shows with the pump, and for a valve near 2. It cuts itself short after 4 steps."""

    observation_space = spaces.Discrete(3)

    def __init__(self, amounts=True):
        valve = spaces.Box(0.1, 3.0, (1,), np.float64) if amounts else spaces.MultiDiscrete([4])
        rest = spaces.Tuple([spaces.MultiBinary(2), valve])
        self.action_space = spaces.Dict({"pump": spaces.Discrete(3, start=1), "rest": rest})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.shown = 0, int(self.np_random.integers(3))
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space, action
        reward = float(action["pump"] == self.shown + 1) - abs(action["rest"][1][0] - 2)
        self.steps, self.shown = self.steps + 1, int(self.np_random.integers(3))
        return self.shown, reward, False, self.steps == 4, {}


class Board(gymnasium.Env):
    """A grid of bytes up to `most`, an order that varies, and a title that does not."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        grid=spaces.Box(0, 255, (5, 5, 2), np.uint8),
        order=spaces.Text(20),
        room=spaces.Discrete(4),
        title=spaces.Text(9),
    )

    def __init__(self, most=9):
        self.most = most

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = int(self.np_random.integers(2))
        grid = self.np_random.integers(self.most + 1, size=(5, 5, 2), dtype=np.uint8)
        return {"grid": grid, "order": f"Go {('left', 'right')[self.wanted]}", "room": 2, "title": "Board"}, {}

    def step(self, action):
        reward = float(action == self.wanted)
        return self.reset()[0], reward, False, False, {}


class Seek(gymnasium.Env):
    """A point moves to a goal, which ends the episode. Each step away from it costs 1, and the left wall 5 more."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(-9, 9, (1,))))

    def compute_reward(self, achieved, desired, info):
        return -float(abs(achieved[0] - desired[0]) > 0.25)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = np.zeros(1, "f"), self.np_random.uniform(1, 2, 1).astype("f")
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place = self.place + action
        reward, has_crashed = self.compute_reward(self.place, self.goal, {}), bool(self.place[0] < -1.5)
        obs = {"achieved_goal": self.place, "desired_goal": self.goal}
        return obs, reward - 5 * has_crashed, reward == 0 or has_crashed, False, {"is_success": reward == 0}


def to_the_goal(obs):
    return obs["desired_goal"] - obs["achieved_goal"]


class Countdown(gymnasium.Env):
    """It shows the steps so far, pays its action, and terminates once the actions add up to 2."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 99, (2,))

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(2, "f")
        return self.state.copy(), {}

    def step(self, action):
        self.state += [1, action]
        return self.state.copy(), float(action), bool(self.state[1] == 2), False, {"steps": self.state[0]}


class Countdowns(gymnasium.vector.VectorEnv):
    """The same, on arrays. Like many, it resets on the step after an end, and knows nothing of a reset_mask."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    single_action_space, single_observation_space = Countdown.action_space, Countdown.observation_space

    def __init__(self, num_envs=3):
        self.num_envs = num_envs
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros((self.num_envs, 2), "f")
        return self.state.copy(), {}

    def step(self, actions):
        had_ended = self.state[:, 1] == 2
        self.state = np.where(had_ended[:, None], 0, self.state + np.column_stack([np.ones(self.num_envs), actions]))
        ended, never = self.state[:, 1] == 2, np.zeros(self.num_envs, bool)
        return self.state.astype("f"), np.where(had_ended, 0.0, actions), ended, never, {"steps": self.state[:, 0]}


def countdowns(mode):
    return gymnasium.vector.SyncVectorEnv([Countdown] * 3, autoreset_mode=mode)


gymnasium.register("Seek-v0", Seek, max_episode_steps=6)
gymnasium.register("Board-v0", Board, max_episode_steps=3)
