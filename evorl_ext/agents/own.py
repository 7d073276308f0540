"""Makes an agent of a plain class, whose functions see one observation and a dict of hyperparameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Agent, Metrics
from evorl_ext.buffers.batch import Batch
from evorl_ext.errors import InputError
from evorl_ext.trees import Tree


@dataclass(frozen=True)
class OwnAgent(Agent):
    cls: type
    settings: tuple[tuple[str, Any], ...]

    @cached_property
    def own(self) -> Any:
        return self.cls(obs_dim=self.obs_dim, action_dim=self.action_dim, **dict(self.settings))

    def init(self, key: jax.Array, hyperparams: Any) -> Tree:
        # A Python number is weakly typed, and a loop's state must keep its types.
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), self.own.init(key, hyperparams))

    def update(self, key: jax.Array, state: Tree, batch: Batch, hyperparams: Any) -> tuple[Tree, Metrics]:
        return self.own.update(key, state, batch, hyperparams)

    def act(self, key: jax.Array, state: Tree, obs: jax.Array) -> jax.Array:
        return self._each(self.own.act, key, state, obs)

    def explore(
        self, key: jax.Array, state: Tree, carry: Tree, obs: jax.Array, hyperparams: Any
    ) -> tuple[jax.Array, Tree]:
        return self._each(self.own.explore, key, state, obs), carry

    def _each(self, function: Any, key: jax.Array, state: Tree, obs: jax.Array) -> jax.Array:
        if obs.ndim > 1:
            return jax.vmap(lambda k, o: self._each(function, k, state, o))(jax.random.split(key, len(obs)), obs)
        action = function(key, state, obs)
        if jnp.shape(action) != (self.action_dim,):
            raise InputError(
                f"{self.cls.__name__} must give actions of shape ({self.action_dim},), not {jnp.shape(action)}."
            )
        return jnp.clip(action, -1, 1)
