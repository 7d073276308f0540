"""Trains one member on a fixed dataset."""

from dataclasses import dataclass
from functools import partial

import jax

from evorl_ext.agents.base import Agent, Metrics
from evorl_ext.trees import Tree
from evorl_ext.workflows.trainer import Member, SharesNothing, Task, Typed, Values, checked_update, round_means

_MOST_AHEAD = 2**20  # row numbers that are drawn before the loop, as a draw inside one is slow


@dataclass(frozen=True)
class OfflineTrainer(SharesNothing):
    agent: Agent
    updates: int
    batch_size: int
    typed: Typed = dict

    def init(self, key: jax.Array, values: Values, task: Task) -> tuple[Member, None]:
        return Member(task.first_state(self.agent, key, self.typed(values))), None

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
            return checked_update(self.agent, keys[0], state, batch, hyperparams)

        state, metrics = jax.lax.scan(update, member.agent, (keys, ahead))
        return Member(state), None, round_means(metrics)
