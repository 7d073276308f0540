"""Fitted Q evaluation (Le et al. 2019): a fitness from the dataset alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.agents.base import Agent
from evorl_ext.agents.optim import Learner, Optimizer, Step, half_cosine, polyak
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network, Twins, Variables, WithStats
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.networks.trunk import Trunk
from evorl_ext.trees import Tree
from evorl_ext.workflows.fitness import Score
from evorl_ext.workflows.trainer import Task

ESTIMATE_NOTE = (
    "This is an estimate of the discounted return, from the dataset alone, and not a measured score. The search "
    "selects for its errors too. Test the policy before you rely on it."
)
_TYPICAL_Q = 10.0  # rewards are scaled so that earning the dataset's mean |reward| for ever is worth this


class FQEInputs(NamedTuple):
    """The same for all members, and never searched: a member's own discount could flatter it."""

    first_obs: Any  # in the agent's units
    discount: ArrayLike
    tau: ArrayLike
    learning_rate: ArrayLike
    reward_size: ArrayLike  # the mean |reward|, in the dataset's own units
    reward_scale: ArrayLike = 1.0  # what training did to the table's rewards, which is undone here
    reward_shift: ArrayLike = 0.0


class Guard(NamedTuple):
    """Keeps the critics from guessing: an action outside the data is worth less than the one that was logged."""

    rows: jax.Array  # to fit on
    units: Scaling  # standardises observations
    first_action: jax.Array
    is_outside: Callable[[jax.Array, jax.Array], jax.Array]
    charge: jax.Array  # how much less, in the dataset's own units
    bounds: tuple[jax.Array, jax.Array]  # of a value


@dataclass(frozen=True)
class FQE:
    """The discounted return from the dataset's first states, by two fresh critics of the frozen policy."""

    hidden_sizes: tuple[int, ...]
    updates: int
    batch_size: int

    def __call__(self, key: jax.Array, agent: Agent, state: Tree, task: Task) -> Score:
        assert task.table is not None
        values = self.values(key, agent, lambda key, obs: agent.act(key, state, obs), task.table, task.fitness)
        return Score(values.mean(), jnp.int32(0))

    def values(
        self,
        key: jax.Array,
        agent: Agent,
        act: Any,
        table: OfflineBuffer,
        inputs: FQEInputs,
        guard: Guard | None = None,
    ) -> jax.Array:
        """Of each first state, for a policy that is `act(key, obs)`."""
        module, optimizer = MLP(self.hidden_sizes, 1, "after_relu"), Optimizer()
        trunk = Trunk(agent.seen) if agent.seen.needs_encoding else None
        action_width = sum(agent.choices) if agent.choices else table.action_dim
        twins = Twins(Network(module, (table.obs_dim, action_width), tuned=True, trunk=trunk))
        unit = inputs.reward_size / (1 - inputs.discount) / _TYPICAL_Q

        def q(critics: Variables, obs: jax.Array, action: jax.Array) -> jax.Array:
            action = Softmaxes(agent.choices).one_hot(action.reshape(len(obs), -1)) if agent.choices else action
            return twins.apply(critics, guard.units.to_agent(obs) if guard else obs, action)[..., 0]

        def policy_value(key: jax.Array, critics: Variables, obs: jax.Array, logged: Any) -> jax.Array:
            action = act(key, obs)
            charge: Any = 0.0
            if guard is not None:
                outside = guard.is_outside(obs, action)
                action, charge = jnp.where(outside[:, None], logged, action), outside * guard.charge / unit
            return q(critics, obs, action).min(axis=0) - charge  # one critic alone is more easily fooled

        def update(carry: tuple[Learner, Tree], turn: tuple[jax.Array, jax.Array]) -> tuple[tuple[Learner, Tree], None]:
            (critics, targets), (step, keys) = carry, turn
            if guard is None:
                batch = table.sample(keys[0], self.batch_size)
            else:
                batch = table.at(guard.rows[jax.random.randint(keys[0], (self.batch_size,), 0, len(guard.rows))])
            reward = (batch.reward - inputs.reward_shift) / (inputs.reward_scale * unit)
            logged = jnp.where(batch.has_next_action[:, None] > 0, batch.next_action, batch.action)
            next_value = policy_value(keys[1], targets, batch.next_obs, logged)
            next_value = jnp.clip(next_value, guard.bounds[0] / unit, guard.bounds[1] / unit) if guard else next_value
            target = reward + (1 - batch.terminated) * inputs.discount * next_value

            def loss(critics: Variables) -> WithStats:
                return jnp.mean((q(critics, batch.obs, batch.action) - target) ** 2), {}

            # The falling rate quiets the last steps, whose noise would otherwise decide the ranking.
            critics, _ = optimizer.minimize(loss, critics, Step(inputs.learning_rate * half_cosine(step, self.updates)))
            return (critics, polyak(targets, critics.variables, inputs.tau)), None

        train_key, act_key, *critic_keys = jax.random.split(key, 4)
        fresh = twins.init(critic_keys)
        turns = (jnp.arange(self.updates), jax.random.split(train_key, (self.updates, 2)))
        critics = jax.lax.scan(update, (optimizer.init(fresh), fresh), turns)[0][0]
        first_action = guard.first_action if guard else None
        return jnp.multiply(unit, policy_value(act_key, critics.variables, inputs.first_obs, first_action))
