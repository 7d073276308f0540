"""Wrappers of an `Env`: one hides entries of its observations, and one ends episodes that have no legal action."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.envs.base import Env, EnvState, flat
from evorl_ext.envs.goals import Goals
from evorl_ext.envs.simulator import Outcome, visible_entries
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.trees import Tree


class Wrapper(Env):
    def __init__(self, env: Env) -> None:
        self._env = env
        self.obs_dim, self.actions = env.obs_spec.size, env.actions
        self.max_steps, self.backend = env.max_steps, env.backend

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        return self._env.start(key)

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        return self._env.advance(key, simulator, action)

    def is_truncated(self, simulator: Tree) -> jax.Array | bool:
        return self._env.is_truncated(simulator)

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        return self._env.sketch(simulator)

    @property
    def hindsight_goals(self) -> Goals | None:
        return self._env.hindsight_goals if self.obs_spec == self._env.obs_spec else None


class HiddenObs(Wrapper):
    """Hiding a part of the state makes a task need memory."""

    def __init__(self, env: Env, hidden: Sequence[int]) -> None:
        super().__init__(env)
        self._visible = visible_entries(env.obs_dim, hidden)
        self.obs_dim = len(self._visible)

    def start(self, key: jax.Array) -> tuple[Tree, jax.Array]:
        simulator, obs = self._env.start(key)
        return simulator, flat(obs)[self._visible]

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        simulator, obs, *rest = self._env.advance(key, simulator, action)
        return simulator, self._env._flat(obs)[self._visible], *rest


class MaskedEnv(Wrapper):
    """A state with no legal action is terminal. If an episode starts in one, its only step earns nothing."""

    def __init__(self, env: Env, mask: Softmaxes, name: str | None = None) -> None:
        super().__init__(env)
        self._mask, self.mask_name, self.obs_spec = mask, name, env.obs_spec

    def reset(self, key: jax.Array) -> EnvState:
        return self._env.reset(key)

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        was_stuck = self._mask.stuck(state.obs)
        state, outcome = self._env.step(key, state, action)
        # The final observation before a time limit needs no legal action.
        terminated = outcome.terminated | was_stuck | (self._mask.stuck(outcome.next_obs) & ~outcome.truncated)
        reward = jnp.where(was_stuck, 0, outcome.reward)
        return state, outcome._replace(reward=reward, terminated=terminated, truncated=outcome.truncated & ~terminated)


def under_mask(simulator: Any, mask: Softmaxes | None) -> Any:
    """The simulator, with episodes that end where `mask` allows nothing. A `HostEnv` is given its mask when made."""
    if mask is None or mask.mask_at is None or not simulator.is_compiled or isinstance(simulator, MaskedEnv):
        return simulator
    return MaskedEnv(simulator, mask)
