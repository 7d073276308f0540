"""Tiny environments with discrete actions, masks, images and actions of other shapes."""

import jax
import jax.numpy as jnp
import numpy as np

import evorl_ext


class Lamp(evorl_ext.Env):
    """One of three rows of a picture is lit, and naming it pays 1. One of the other two is illegal, and costs 100."""

    actions = evorl_ext.Discrete(3, start=1)
    max_steps = 4

    def start(self, key):
        lit, other = jax.random.permutation(key, 3)[:2]
        picture = jnp.zeros((5, 5, 1), jnp.uint8).at[lit].set(255)
        obs = {"picture": picture, "legal": jnp.arange(3) != other, "dials": (1e5 + lit * 0.0, jnp.ones(2) * other)}
        return (lit, other), obs

    def advance(self, key, state, action):
        assert action.shape == self.actions.shape
        chosen = jnp.ravel(action)[0] - 1
        return *self.start(key), (chosen == state[0]) - 100.0 * (chosen == state[1]), False


class Lamps(Lamp):
    """It also takes a second choice, of which every option is legal."""

    actions = evorl_ext.MultiDiscrete([3, 2], start=[1, 0])

    def start(self, key):
        state, obs = super().start(key)
        return state, obs | {"legal": jnp.append(obs["legal"], jnp.ones(2, bool))}


class Locked(Lamp):
    def start(self, key):
        state, obs = super().start(key)
        return state, obs | {"legal": jnp.zeros(3)}


class Panel(evorl_ext.Env):
    """Its actions and its observation are 2 x 2, and each action has bounds of its own."""

    actions = evorl_ext.Box(np.float32([[0, 10], [20, 30]]), np.float32([[1, 11], [21, 31]]))
    max_steps = 3

    def start(self, key):
        return 0.0, jax.random.normal(key, (2, 2))

    def advance(self, key, state, action):
        return *self.start(key), (action - self.actions.low)[1, 0], False


class Cue(evorl_ext.Env):
    """It shows a sign at the start, and three steps later pays 1 for naming it."""

    actions = evorl_ext.Discrete(2)
    max_steps = 10

    def start(self, key):
        sign = jax.random.bernoulli(key)
        return (sign, 0), jnp.array([2.0 * sign - 1, 0])

    def advance(self, key, state, action):
        sign, time = state
        return (sign, time + 1), jnp.array([0.0, time + 1]), (time == 3) * (action == sign), time == 3


class Drift(evorl_ext.Env):
    """A noisy walk that ends off its edges, and pays only on one side. Its state holds a key, and an empty array."""

    actions = evorl_ext.Box(np.float32([-2, 0]), np.float32([2, 1]))
    max_steps = 12

    def start(self, key):
        position = jax.random.uniform(key, (2,))
        return (position, key, jnp.zeros((0, 3))), position

    def advance(self, key, state, action):
        position = state[0] + 0.2 * (action + jax.random.normal(key, (2,)) + jax.random.normal(state[1]))
        return (position, key, state[2]), position, jnp.maximum(position[0], 0), jnp.abs(position).max() > 2


class Doors(Lamp):
    """A `Lamp` with numbers for its picture, which a wrong choice ends."""

    def start(self, key):
        state, obs = super().start(key)
        return state, {"lit": obs["picture"][:3, 0, 0] / 255, "legal": obs["legal"]}

    def advance(self, key, state, action):
        *rest, reward, _ = super().advance(key, state, action)
        return *rest, reward, reward < 1


class Spy(evorl_ext.Env):
    """It pays for the distance to a target, of which `seen` is a noisy reading. `secret` is the target itself."""

    actions, max_steps = evorl_ext.Box(-1.0, 1.0), 4

    def start(self, key):
        target, noise = jax.random.uniform(key, (2, 1), minval=-1)
        return target, {"secret": jnp.append(target, 1), "seen": target + 0.1 * noise, "zone": jnp.ones(3)}

    def advance(self, key, target, action):
        return *self.start(key), -jnp.abs(action - target)[0], False
