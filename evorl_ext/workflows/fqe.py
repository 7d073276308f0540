"""Fitted Q evaluation (Le et al. 2019): a fitness from the dataset alone."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.agents.base import Agent
from evorl_ext.agents.optim import Learner, Optimizer, Step, half_cosine, polyak
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network, Twins, Variables
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.networks.trunk import Trunk
from evorl_ext.trees import Tree
from evorl_ext.workflows.fitness import Score
from evorl_ext.workflows.trainer import Task

FQE_NOTE = (
    "This is an estimate of the discounted return, from the dataset alone, and not a measured score. It can favour "
    "a policy that leaves the data, and the search selects for its errors too. Test the policy before you rely on it."
)
_TYPICAL_Q = 10.0  # rewards are scaled so that earning the dataset's mean |reward| for ever is worth this


class FQEInputs(NamedTuple):
    """The same for all members, and never searched: a member's own discount could flatter it."""

    first_obs: ArrayLike  # in the agent's units
    discount: ArrayLike
    tau: ArrayLike
    learning_rate: ArrayLike
    reward_size: ArrayLike  # the mean |reward|, in the dataset's own units
    reward_scale: ArrayLike = 1.0  # what training did to the table's rewards, which is undone here
    reward_shift: ArrayLike = 0.0


@dataclass(frozen=True)
class FQE:
    """The discounted return from the dataset's first states, by two fresh critics of the frozen policy."""

    hidden_sizes: tuple[int, ...]
    updates: int
    batch_size: int

    def __call__(self, key: jax.Array, agent: Agent, state: Tree, task: Task) -> Score:
        table, inputs = task.table, task.fitness
        assert table is not None
        module, optimizer = MLP(self.hidden_sizes, 1, "after_relu"), Optimizer()
        trunk = Trunk(agent.seen) if agent.seen.needs_encoding else None
        twins = Twins(Network(module, (table.obs_dim, sum(agent.choices) or table.action_dim), True, trunk))
        unit = inputs.reward_size / (1 - inputs.discount) / _TYPICAL_Q

        def q(critics: Variables, obs: jax.Array, action: jax.Array) -> jax.Array:
            action = Softmaxes(agent.choices).one_hot(action.reshape(len(obs), -1)) if agent.choices else action
            return twins.apply(critics, obs, action)[..., 0]

        def policy_value(key: jax.Array, critics: Variables, obs: jax.Array) -> jax.Array:
            # One critic alone can be fooled by a policy that leaves the data.
            return q(critics, obs, agent.act(key, state, obs)).min(axis=0)

        def update(carry: tuple[Learner, Tree], turn: tuple[jax.Array, jax.Array]) -> tuple[tuple[Learner, Tree], None]:
            (critics, targets), (step, keys) = carry, turn
            batch = table.sample(keys[0], self.batch_size)
            reward = (batch.reward - inputs.reward_shift) / (inputs.reward_scale * unit)
            target = reward + (1 - batch.terminated) * inputs.discount * policy_value(keys[1], targets, batch.next_obs)

            def loss(critics: Variables) -> tuple[jax.Array, Variables]:
                return jnp.mean((q(critics, batch.obs, batch.action) - target) ** 2), {}

            # The falling rate quiets the last steps, whose noise would otherwise decide the ranking.
            critics, _ = optimizer.minimize(loss, critics, Step(inputs.learning_rate * half_cosine(step, self.updates)))
            return (critics, polyak(targets, critics.variables, inputs.tau)), None

        train_key, act_key, *critic_keys = jax.random.split(key, 4)
        fresh = twins.init(critic_keys)
        turns = (jnp.arange(self.updates), jax.random.split(train_key, (self.updates, 2)))
        critics = jax.lax.scan(update, (optimizer.init(fresh), fresh), turns)[0][0]
        return Score(unit * policy_value(act_key, critics.variables, inputs.first_obs).mean(), jnp.int32(0))
