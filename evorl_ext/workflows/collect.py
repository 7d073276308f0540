"""Records a dataset from an environment."""

import jax
import numpy as np

from evorl_ext.data.dataset import Dataset, from_steps
from evorl_ext.envs.base import Box, Env, EnvState, Outcome


def collect_random(env: Env, key: jax.Array, episodes: int) -> Dataset:
    """Whole episodes of uniformly random actions."""
    box = env.actions
    assert isinstance(box, Box)

    def episode(key: jax.Array) -> tuple[jax.Array, jax.Array, Outcome]:
        reset_key, action_key, step_key = jax.random.split(key, 3)
        actions = jax.random.uniform(action_key, (env.max_steps, box.size), np.float32, box.low, box.high)

        def step(state: EnvState, drawn: tuple[jax.Array, jax.Array]) -> tuple[EnvState, tuple[jax.Array, Outcome]]:
            after, outcome = env.step(drawn[0], state, drawn[1])
            return after, (state.obs, outcome)

        keys = jax.random.split(step_key, env.max_steps)
        obs, outcome = jax.lax.scan(step, env.reset(reset_key), (keys, actions))[1]
        return obs, actions, outcome

    obs, action, outcome = jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(key, episodes)))
    done = np.asarray(outcome.done)
    real = np.cumsum(done, axis=1) - done == 0
    return from_steps(
        obs=obs[real],
        action=action[real],
        reward=outcome.reward[real],
        terminated=outcome.terminated[real],
        truncated=outcome.truncated[real],
        next_obs=outcome.next_obs[real],
        format="collected",
    )
