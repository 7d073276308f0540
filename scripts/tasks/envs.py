"""Two tasks of kinds that the usual libraries lack."""

import jax
import jax.numpy as jnp
import numpy as np

import evorl_ext

Step = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


class Reactor(evorl_ext.Env):
    """Badly scaled: a valve (0 to 100) holds 350 K while the feed drifts, and the pressure reads about 1e5 Pa.

    A controller that knows the plant scores about -10, and a valve held at 50 about -367.
    """

    actions = evorl_ext.Box(np.array([0.0]), np.array([100.0]))
    max_steps = 100

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, (2,), minval=jnp.array([342, 8]), maxval=jnp.array([358, 12]))
        return state, self.read(state)

    def advance(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Step:
        (kelvin, feed), noise = state, jax.random.normal(key, (2,))
        kelvin += 0.15 * (400 + 4 * (feed - 10) - action[0] - kelvin) + 0.1 * noise[0]
        state = jnp.array([kelvin, feed + 0.02 * (10 - feed) + 0.25 * noise[1]])
        return state, self.read(state), -jnp.abs(kelvin - 350), jnp.bool(False)

    def read(self, state: jax.Array) -> jax.Array:
        return jnp.append(state, 101_325 + 200 * (state[0] - 350) + 900 * (state[1] - 10))


class SwingUp(evorl_ext.Env):
    """Sparse: a weak motor must pump a hanging pole up. Only the top 20 degrees pay, and effort costs."""

    actions = evorl_ext.Box(np.array([-1.0]), np.array([1.0]))
    max_steps = 400

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = 0.1 * jax.random.normal(key, (2,))  # the angle from hanging, and its rate
        return state, self.read(state)

    def advance(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Step:
        angle, rate = state
        rate += 0.05 * (2.5 * action[0] - 10 * jnp.sin(angle) - 0.05 * rate)
        state = jnp.array([angle + 0.05 * rate, rate])
        upright = jnp.cos(state[0]) < -np.cos(np.radians(10))
        return state, self.read(state), upright - 0.02 * action[0] ** 2, jnp.bool(False)

    def read(self, state: jax.Array) -> jax.Array:
        return jnp.array([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])
