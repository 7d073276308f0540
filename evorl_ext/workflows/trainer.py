"""What PBT asks of a way to train one member."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Agent, Metrics
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.errors import InputError
from evorl_ext.labels import Labels
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Past, Policy, for_task
from evorl_ext.spaces import ObsSpec, policy_dtype, policy_shape
from evorl_ext.trees import Tree, leaf_name

Values = dict[str, jax.Array]  # hyperparameters as a search holds them: float32, by name
Typed = Callable[[Values], Any]  # makes them what the agent takes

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
_RECORDED += ("cut", "rested", "spent")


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
    rewards: Any = None  # the scale and the shift of the table's, which new ones get too
    start: Origin | None = None
    labels: Labels | None = field(default=None, metadata={"static": True})
    history: Past | None = field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, spaces: Any, scaling: Scaling, **rest: Any) -> "Task":
        """`spaces` is an environment, or has one's `obs_spec` and `actions`."""
        shape, dtype = policy_shape(spaces.actions), policy_dtype(spaces.actions)
        return cls(scaling, obs_spec=spaces.obs_spec, action_shape=shape, action_dtype=dtype, **rest)

    def first_state(self, agent: Agent, key: jax.Array, hyperparams: Any) -> Tree:
        state = agent.init(key, hyperparams)
        if (start := self.start) is None:
            return state
        state = jax.tree.map_with_path(lambda path, leaf: start.state.get(leaf_name(path), leaf), state)
        return agent.with_policy(state, start.params, start.scaling)

    def readings(self, obs_dim: int) -> int:
        return self.history.readings(obs_dim) if self.history else obs_dim

    def to_agent(self, outcome: Any) -> Any:
        """A step's outcome in the agent's units."""
        reward = outcome.reward if self.rewards is None else outcome.reward * self.rewards[0] + self.rewards[1]
        return outcome._replace(next_obs=self.scaling.to_agent(outcome.next_obs), reward=reward)

    def policy(self, agent: Agent, state: Tree) -> Policy:
        policy = replace(
            agent.policy(state, self.scaling), obs_keys=self.obs_keys, labels=self.labels, history=self.history
        )
        return for_task(policy, self.obs_spec or agent.seen, self.action_shape, self.action_dtype)


class Member(NamedTuple):
    agent: Tree  # what a copy inherits
    worker: Tree = None  # what it keeps: its environments


class Trainer(Protocol):
    """`init` and `train` also return the member's new steps, which `share` adds to the common buffer."""

    @property
    def agent(self) -> Agent: ...

    @property
    def updates(self) -> int:
        """In a round."""
        ...

    def init(self, key: jax.Array, values: Values, task: Task) -> tuple[Member, Tree]: ...

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: Tree
    ) -> tuple[Member, Tree, Metrics]: ...

    def empty_buffer(self) -> Tree: ...

    def share(self, buffer: Tree, steps: Tree, keep: jax.Array) -> Tree: ...


class SharesNothing:
    """The rest of a trainer whose members have no buffer in common."""

    def empty_buffer(self) -> None:
        return None

    def share(self, buffer: None, steps: None, keep: jax.Array) -> None:
        return None


def checked_update(agent: Agent, key: jax.Array, state: Tree, batch: Any, hyperparams: Any) -> tuple[Tree, Metrics]:
    """The agent's update, which may be a user's."""
    result = agent.update(key, state, batch, hyperparams)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError("The agent's update must return the new state and a dict of metrics.")
    for name, value in result[1].items():
        if name in _RECORDED or jnp.ndim(value):
            raise InputError(
                f"The agent's metric '{name}' must be a scalar, and have none of the names {', '.join(_RECORDED)}."
            )
    return result[0], {name: jnp.asarray(value, jnp.float32) for name, value in result[1].items()}


def round_means(metrics: Metrics) -> Metrics:
    """Each metric's mean over the updates that computed it."""
    return {name: jnp.nanmean(values, axis=0) for name, values in metrics.items()}
