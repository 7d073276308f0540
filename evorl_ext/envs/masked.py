"""Ends an episode where its mask leaves no legal action."""

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.envs.base import Env, EnvState, Outcome
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.trees import Tree


class MaskedEnv(Env):
    """A state with no legal action is terminal. If an episode starts in one, its only step earns nothing."""

    def __init__(self, env: Env, mask: Softmaxes, name: str | None = None) -> None:
        self._env, self._mask, self.mask_name = env, mask, name
        self.obs_spec, self.obs_dim = env.obs_spec, env.obs_spec.size
        self.actions, self.max_steps, self.backend = env.actions, env.max_steps, env.backend

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        return self._env.start(key)

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Tree, Tree, jax.Array, jax.Array]:
        return self._env.advance(key, simulator, action)

    def reset(self, key: jax.Array) -> EnvState:
        return self._env.reset(key)

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        was_stuck = self._mask.stuck(state.obs)
        state, outcome = self._env.step(key, state, action)
        # The final observation before a time limit needs no legal action.
        terminated = outcome.terminated | was_stuck | (self._mask.stuck(outcome.next_obs) & ~outcome.truncated)
        reward = jnp.where(was_stuck, 0, outcome.reward)
        return state, Outcome(outcome.next_obs, reward, terminated, outcome.truncated & ~terminated)

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        return self._env.sketch(simulator)


def under_mask(env: Env, mask: Softmaxes | None) -> Env:
    is_needed = mask is not None and mask.mask_at is not None and not isinstance(env, MaskedEnv)
    return MaskedEnv(env, mask) if mask and is_needed else env
