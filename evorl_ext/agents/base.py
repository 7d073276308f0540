"""What a workflow asks of an agent: a few pure functions, on actions in [-1, 1]."""

from collections.abc import Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from evorl_ext.data.batch import Batch
from evorl_ext.networks.policy import Network
from evorl_ext.trees import Tree

Hyperparams = Mapping[str, Any]  # float32 scalars, by name
Metrics = dict[str, jax.Array]  # scalars; NaN where this update did not compute one


class Agent(Protocol):
    """All that offline PBT needs."""

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> Tree: ...

    def update(self, key: jax.Array, state: Tree, batch: Batch, hyperparams: Hyperparams) -> tuple[Tree, Metrics]: ...

    def act(self, key: jax.Array, state: Tree, obs: jax.Array) -> jax.Array:
        """The action to be scored on: no exploration."""
        ...


class ActorAgent(Agent, Protocol):
    """An agent whose policy can be saved as an `ActorPolicy`."""

    @property
    def actor(self) -> Network: ...

    def actor_params(self, state: Tree) -> Tree: ...


class OnlineAgent(Agent, Protocol):
    """An agent that gathers its own data. Its carry stays with the environments when it is copied."""

    @property
    def n_step(self) -> int: ...

    def init_carry(self, num_envs: int) -> Tree: ...

    def explore(self, key: jax.Array, state: Tree, carry: Tree, obs: jax.Array) -> tuple[jax.Array, Tree]: ...

    def observe(
        self, state: Tree, carry: Tree, reward: jax.Array, done: jax.Array, hyperparams: Hyperparams
    ) -> tuple[Tree, Tree]: ...


def run_critics(critic: Network, params: tuple[Tree, ...], obs: jax.Array, action: jax.Array) -> jax.Array:
    """Each critic's outputs, as (critic, sample, output). On a CPU, a loop beats a batched product."""
    inputs = jnp.concatenate([obs, action], axis=-1)
    return jnp.stack([critic.run(one, inputs) for one in params])
