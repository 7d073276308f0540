"""What PBT asks of a way to train one member."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Agent, Hyperparams, Metrics
from evorl_ext.data.table import Table
from evorl_ext.networks.normalize import Scaling
from evorl_ext.trees import Tree


class Task(NamedTuple):
    """The arrays that describe the problem."""

    scaling: Scaling
    table: Table | None = None
    fitness: Tree = None  # whatever the fitness method reads


class Member(NamedTuple):
    agent: Tree  # what a copy inherits
    worker: Tree = None  # what it keeps: its environments


class Trainer(Protocol):
    """`init` and `train` also return the member's new steps, which `share` adds to the common buffer."""

    @property
    def agent(self) -> Agent: ...

    def init(self, key: jax.Array, hyperparams: Hyperparams, task: Task) -> tuple[Member, Tree]: ...

    def train(
        self, key: jax.Array, member: Member, hyperparams: Hyperparams, task: Task, buffer: Tree
    ) -> tuple[Member, Tree, Metrics]: ...

    def empty_buffer(self) -> Tree: ...

    def share(self, buffer: Tree, steps: Tree, keep: jax.Array) -> Tree: ...


def round_means(metrics: Metrics) -> Metrics:
    """Each metric's mean over the updates that computed it."""
    return {name: jnp.nanmean(values, axis=0) for name, values in metrics.items()}
