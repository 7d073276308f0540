"""How one member trains for a round: what every trainer has, and the one that learns from a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Agent, Metrics
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.buffers.weighing import Weighing
from evorl_ext.errors import InputError
from evorl_ext.labels import Labels
from evorl_ext.networks.history import Past, Recent
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy, for_task
from evorl_ext.search.space import Values
from evorl_ext.spaces import ActionPart, ObsSpec, parts_of, policy_dtype, policy_shape
from evorl_ext.trees import Tree, leaf_name

_MOST_AHEAD = 2**20  # row numbers that are drawn before the loop, as a draw inside one is slow
# The other keys of a line of metrics.jsonl.
_RECORDED: tuple[str, ...] = (
    "round",
    "seconds",
    "member",
    "fitness",
    "parent",
    "diverged",
    "fitness_steps",
    "hyperparams",
)
_RECORDED += ("total_env_steps", "total_updates")
_RECORDED_AT_TIMES = ("cut", "rested", "restarted", "woken_as", "spent", "confirmation", "within_limits")


class Origin(NamedTuple):
    """Another run's winner, which every member begins as."""

    params: Tree  # its policy's
    scaling: Scaling
    state: dict[str, Any]  # the leaves of its agent's state that fit this one's, by name


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task:
    """The arrays that describe the problem."""

    scaling: Scaling
    table: OfflineBuffer | None = None
    fitness: Tree = None  # whatever the fitness method reads
    least_steps: Any = field(default_factory=np.int32)  # see `run_episodes`
    obs_keys: tuple[str, ...] | None = field(default=None, metadata={"static": True})
    obs_spec: ObsSpec | None = field(default=None, metadata={"static": True})
    action_shape: tuple[int, ...] | None = field(default=None, metadata={"static": True})
    action_dtype: str | None = field(default=None, metadata={"static": True})
    action_parts: tuple[ActionPart, ...] = field(default=(), metadata={"static": True})
    rewards: Any = None  # the scale and the shift of the table's, which new ones get too
    start: Origin | None = None
    labels: Labels | None = field(default=None, metadata={"static": True})
    history: Past | Recent | None = field(default=None, metadata={"static": True})
    weighing: Weighing | None = None  # where the reward has terms. It does what `rewards` would
    costs: Tree = None  # whatever an estimate of the limits' costs reads
    prior: Tree = None  # rows that a replay buffer begins with

    @classmethod
    def of(cls, spaces: Any, scaling: Scaling, **rest: Any) -> "Task":
        """`spaces` is an environment, or has one's `obs_spec` and `actions`."""
        shape, dtype, parts = policy_shape(spaces.actions), policy_dtype(spaces.actions), parts_of(spaces.actions)
        return cls(
            scaling, obs_spec=spaces.obs_spec, action_shape=shape, action_dtype=dtype, action_parts=parts, **rest
        )

    def readings(self, obs_dim: int) -> int:
        return self.history.readings(obs_dim) if self.history else obs_dim

    def for_member(self, hyperparams: Values) -> "Task":
        """With the rewards that its weights give."""
        if self.weighing is None:
            return self
        weighing = self.weighing.for_member(hyperparams)
        return replace(self, weighing=weighing, table=self.table and replace(self.table, weighing=weighing))

    def to_agent(self, outcome: Any) -> Any:
        """A step's outcome in the agent's units."""
        reward = outcome.reward if self.rewards is None else outcome.reward * self.rewards[0] + self.rewards[1]
        reward = reward if self.weighing is None else self.weighing(outcome.terms)
        return outcome._replace(next_obs=self.scaling.to_agent(outcome.next_obs), reward=reward)

    def policy(self, agent: Agent, state: Tree) -> Policy:
        policy = replace(
            agent.policy(state, self.scaling), obs_keys=self.obs_keys, labels=self.labels, history=self.history
        )
        return for_task(policy, self.obs_spec or agent.seen, self.action_shape, self.action_dtype, self.action_parts)


class Member(NamedTuple):
    agent: Tree  # what a copy inherits
    worker: Tree = None  # what it keeps: its environments


@dataclass(frozen=True)
class Trainer(ABC):
    """`init` and `train` also return the member's new steps, for the buffer that members share."""

    agent: Agent
    updates: int  # in a round
    _: KW_ONLY
    typed: Callable[[Values], Any] = dict  # makes a search's numbers into what the agent takes

    def init(self, key: jax.Array, values: Values, task: Task, warmed: Tree = None) -> tuple[Member, Tree]:
        return Member(self.first_agent(key, values, task)), None

    @abstractmethod
    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: Tree
    ) -> tuple[Member, Tree, Metrics]: ...

    @property
    def shares_steps(self) -> bool:
        return False

    def seen_in(self, steps: Tree) -> jax.Array | None:
        """The `extremes` of the observations in those. A trainer that shares no steps returns only that of them."""
        return steps

    def first_buffer(self, task: Task) -> Tree:
        """The replay buffer that its members begin with, if they have one."""
        return None

    def first_agent(self, key: jax.Array, values: Values, task: Task) -> Tree:
        state = self.agent.init(key, self.typed(values))
        if (start := task.start) is None:
            return state
        state = jax.tree.map_with_path(lambda path, leaf: start.state.get(leaf_name(path), leaf), state)
        return self.agent.with_policy(state, start.params, start.scaling)

    def update(self, key: jax.Array, state: Tree, batch: Any, hyperparams: Any) -> tuple[Tree, Metrics]:
        """The agent's update, which may be a user's."""
        result, taken = self.agent.update(key, state, batch, hyperparams), _RECORDED + _RECORDED_AT_TIMES
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError("The agent's update must return the new state and a dict of metrics.")
        for name, value in result[1].items():
            if name in taken or jnp.ndim(value):
                raise InputError(
                    f"The agent's metric '{name}' must be a scalar, and have none of the names {', '.join(taken)}."
                )
        return result[0], {name: jnp.asarray(value, jnp.float32) for name, value in result[1].items()}


@dataclass(frozen=True)
class OfflineTrainer(Trainer):
    batch_size: int

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: None
    ) -> tuple[Member, None, Metrics]:
        hyperparams, table, keys = self.typed(values), task.table, jax.random.split(key, (self.updates, 2))
        assert table is not None
        draw = partial(table.draw, batch_size=self.batch_size)
        ahead = jax.vmap(draw)(keys[:, 1]) if self.updates * self.batch_size <= _MOST_AHEAD else None

        def update(state: Tree, turn: tuple[jax.Array, jax.Array | None]) -> tuple[Tree, Metrics]:
            keys, index = turn
            batch = table.at(draw(keys[1]) if index is None else index)
            return self.update(keys[0], state, batch, hyperparams)

        state, metrics = jax.lax.scan(update, member.agent, (keys, ahead))
        return Member(state), None, round_means(metrics)


def round_means(metrics: Metrics) -> Metrics:
    """Each metric's mean over the updates that computed it."""
    return {name: jnp.nanmean(values, axis=0) for name, values in metrics.items()}
