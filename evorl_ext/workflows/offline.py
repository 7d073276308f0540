"""Trains one member on a fixed dataset."""

from dataclasses import dataclass

import jax

from evorl_ext.agents.base import Agent, Hyperparams, Metrics
from evorl_ext.trees import Tree
from evorl_ext.workflows.trainer import Member, Task, round_means


@dataclass(frozen=True)
class OfflineTrainer:
    agent: Agent
    updates: int
    batch_size: int

    def init(self, key: jax.Array, hyperparams: Hyperparams, task: Task) -> tuple[Member, None]:
        return Member(self.agent.init(key, hyperparams)), None

    def train(
        self, key: jax.Array, member: Member, hyperparams: Hyperparams, task: Task, buffer: None
    ) -> tuple[Member, None, Metrics]:
        def update(state: Tree, keys: jax.Array) -> tuple[Tree, Metrics]:
            assert task.table is not None
            return self.agent.update(keys[0], state, task.table.sample(keys[1], self.batch_size), hyperparams)

        state, metrics = jax.lax.scan(update, member.agent, jax.random.split(key, (self.updates, 2)))
        return Member(state), None, round_means(metrics)

    def empty_buffer(self) -> None:
        return None

    def share(self, buffer: None, steps: None, keep: jax.Array) -> None:
        return None
