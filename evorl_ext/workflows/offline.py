"""Trains one member on a fixed dataset."""

from dataclasses import dataclass

import jax

from evorl_ext.agents.base import Agent, Metrics
from evorl_ext.trees import Tree
from evorl_ext.workflows.trainer import Member, Task, Typed, Values, checked_update, round_means


@dataclass(frozen=True)
class OfflineTrainer:
    agent: Agent
    updates: int
    batch_size: int
    typed: Typed = dict

    def init(self, key: jax.Array, values: Values, task: Task) -> tuple[Member, None]:
        return Member(self.agent.init(key, self.typed(values))), None

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: None
    ) -> tuple[Member, None, Metrics]:
        hyperparams = self.typed(values)

        def update(state: Tree, keys: jax.Array) -> tuple[Tree, Metrics]:
            assert task.table is not None
            return checked_update(self.agent, keys[0], state, task.table.sample(keys[1], self.batch_size), hyperparams)

        state, metrics = jax.lax.scan(update, member.agent, jax.random.split(key, (self.updates, 2)))
        return Member(state), None, round_means(metrics)

    def empty_buffer(self) -> None:
        return None

    def share(self, buffer: None, steps: None, keep: jax.Array) -> None:
        return None
