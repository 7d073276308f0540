"""An environment of your own: push a point on a plane to the origin."""

import jax
import jax.numpy as jnp
import numpy as np

import evorl_ext


class Home(evorl_ext.Env):
    actions = evorl_ext.Box(low=np.array([-1.0, -1.0]), high=np.array([1.0, 1.0]))
    max_steps = 30

    def __init__(self, speed: float = 0.1) -> None:  # from env_options.kwargs
        self.speed = speed

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        position = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return position, position  # the simulator's state, and what the agent sees

    def advance(
        self, key: jax.Array, position: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        position = position + self.speed * action
        distance = jnp.linalg.norm(position)
        return position, position, -distance, distance < 0.05  # then the reward, and whether it terminated


if __name__ == "__main__":
    run = evorl_ext.train("pbt-sac-pendulum", {"env": Home, "population.size": 4, "pbt.rounds": 4})
    print(run.summary["test_return"])
