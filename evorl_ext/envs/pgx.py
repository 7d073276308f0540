"""The adapter for the one-player games of Pgx (Koyamada et al. 2023, arXiv 2303.17503)."""

from collections.abc import Mapping
from typing import Any

import jax

from evorl_ext.envs.base import Env
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import USUAL_MASK, Discrete
from evorl_ext.trees import Tree


def load(task: str, max_steps: int | None, kwargs: Mapping[str, Any]) -> Any:
    pgx = import_extra("pgx", "pgx")
    if task not in pgx.available_envs():
        known = [f"pgx:{name}" for name in pgx.available_envs()]
        raise InputError(f"env: unknown environment 'pgx:{task}'. {suggest(f'pgx:{task}', known)}")
    env = pgx.make(task)
    return type(env)(**kwargs) if kwargs else env


class Adapter(Env):
    def __init__(self, env: Any, max_steps: int | None) -> None:
        if env.num_players > 1:
            raise InputError(
                f"env: pgx:{env.id} has {env.num_players} players. Choose 2048, or one of MinAtar's games."
            )
        self._env, self.max_steps = env, max_steps or 0
        self.actions, self.obs_dim = Discrete(env.num_actions), self.obs_spec.size

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        state = self._env.init(key)
        return state, _observed(state)

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        state = self._env.step(simulator, action, key)
        return state, _observed(state), state.rewards[0], state.terminated

    def is_truncated(self, simulator: Tree) -> jax.Array:
        return simulator.truncated


def _observed(state: Any) -> dict[str, jax.Array]:
    return {"observation": state.observation, USUAL_MASK: state.legal_action_mask}
