"""One small task in both kinds, for terms and limits: a step pays its action, times a gain."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import evorl_ext

STEPS = 5


class Cart(evorl_ext.Env):
    actions, max_steps = evorl_ext.Box(np.float32([-1]), np.float32([3])), STEPS

    def __init__(self, gain=1.0):
        self.gain = gain

    def start(self, key):
        return self._seen(jnp.zeros(2).at[1].set(jax.random.uniform(key)))

    def advance(self, key, state, action):
        speed = self.gain * action[0]
        return *self._seen(state.at[0].add(speed)), speed, False, {"yield": 2 * speed, "gain": self.gain}

    def _seen(self, state):
        return state, {"place": state[0], "luck": state[1]}


class HostCart(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-1, 3, (1,))
    observation_space = gymnasium.spaces.Dict({name: gymnasium.spaces.Box(-99, 99, ()) for name in ("luck", "place")})

    def __init__(self, gain=1.0):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.luck, self.time = 0.0, self.np_random.random(), 0
        return self._seen(), {}

    def step(self, action):
        speed, self.time = self.gain * float(action[0]), self.time + 1
        self.place += speed
        info = {"yield": 2 * speed, "gain": np.array([self.gain])} | ({"bonus": 7} if self.time == STEPS else {})
        return self._seen(), speed, False, False, info

    def _seen(self):
        return {"luck": np.float32(self.luck), "place": np.float32(self.place)}


def cruise(obs):
    return obs["luck"]


class Ramp:
    """It plays 0, 0.5, 1, ..."""

    last = -0.5

    def __call__(self, obs):
        self.last += 0.5
        return self.last


_SHARED = Ramp()


def ramp_with_a_global(obs):
    return _SHARED(obs) % 3


def jerk(step):
    return abs(step.action - step.last_action).sum()


def lucky_yield(step):
    return step.info["yield"] * step.obs["luck"]


def branching(step):
    return 1 if step.next_obs["place"] > 1 else 0
