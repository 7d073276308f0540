"""Trains one member on the steps that it and the others gather."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Agent, Metrics
from evorl_ext.agents.hyperparams import given_or
from evorl_ext.buffers import shared
from evorl_ext.buffers.batch import Batch
from evorl_ext.buffers.replay import ReplayBuffer, pack
from evorl_ext.buffers.shared import SharedReplay
from evorl_ext.trees import Tree, all_finite, select, take
from evorl_ext.workflows.acting import Warmed, Worker, act, explore, held_draws, observed, random_action
from evorl_ext.workflows.trainer import Member, Task, Typed, Values, checked_update, round_means

_SEEN_OF_DATA = 1000  # steps in a row, from each of a few places


@dataclass(frozen=True)
class OnlineTrainer:
    agent: Agent
    env: Any
    updates: int
    batch_size: int
    num_envs: int
    updates_per_step: int
    random_steps: int
    buffer_size: int
    random_hold: int = 1
    private: bool = False  # each member has a buffer of that size to itself
    shards: int = 1  # or so many groups of members have one each
    max_n_step: int = 1
    typed: Typed = dict

    def init(self, key: jax.Array, values: Values, task: Task, warmed: Warmed | None = None) -> tuple[Member, Tree]:
        agent, hyperparams = self.agent, self.typed(values)
        agent_key, env_key, turns = self.first_draws(key)
        state = self._first_state(agent_key, hyperparams, task)

        def step(member: Member, drawn: tuple[jax.Array, jax.Array]) -> tuple[Member, Tree]:
            if task.start is None:
                action = random_action(agent, drawn[1], member.worker.envs.obs)
                member, taken = act(agent, self.env, drawn[0], member, action, hyperparams, task)
            else:  # it knows better than to act at random
                member, taken = explore(agent, self.env, jax.random.split(drawn[0]), member, hyperparams, task)
            return member, pack(*taken, agent.pixels)

        if warmed is None:
            worker = Worker.first(agent, self.env, env_key, self.num_envs)
            member, rows = jax.lax.scan(step, Member(state, worker), turns)
        else:
            carry = agent.init_carry(self.num_envs)
            (state, carry), taken = observed(agent, state, carry, warmed.steps, hyperparams, task)
            member, rows = Member(state, Worker(warmed.envs, carry)), pack(*taken, agent.pixels)
        return self._keep(member, jax.tree.map(lambda own: own.swapaxes(0, 1), rows), self._empty())

    def first_draws(self, key: jax.Array) -> tuple[jax.Array, jax.Array, tuple[jax.Array, jax.Array]]:
        """The agent's key, the environments', and each random step's key and draws."""
        agent_key, env_key, action_key, step_key = jax.random.split(key, 4)
        draws = held_draws(action_key, self.agent, self.random_steps, self.num_envs, self.random_hold)
        return agent_key, env_key, (jax.random.split(step_key, self.random_steps), draws)

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: SharedReplay
    ) -> tuple[Member, Tree, Metrics]:
        hyperparams = self.typed(values)
        if self.private:  # it stays out of the loop's state, as the loop only reads it
            buffer, member = member.worker.buffer, member._replace(worker=member.worker._replace(buffer=None))

        def gather_and_learn(carry: tuple[Member, ReplayBuffer], turns: tuple[jax.Array, jax.Array]) -> Any:
            member, taken = explore(self.agent, self.env, turns[1][0], carry[0], hyperparams, task)
            recent = carry[1].add(*taken)

            def update(state: Tree, turn: tuple[jax.Array, jax.Array]) -> tuple[Tree, Metrics]:
                index, keys = turn
                batch = self._batch(keys[2], buffer, recent, hyperparams, task)
                new, metrics = checked_update(self.agent, keys[3], state, batch, hyperparams)
                return select(index < self.updates, new, state) if self.updates % each else new, metrics

            state, metrics = jax.lax.scan(update, member.agent, turns)
            return (member._replace(agent=state), recent), metrics

        each = min(self.updates_per_step, self.updates)
        steps, agent = math.ceil(self.updates / each), self.agent
        recent = ReplayBuffer.empty(self.num_envs * steps, self.num_envs, agent.obs_dim, agent.action_dim, agent.pixels)
        index = np.arange(steps * each).reshape(steps, each)  # those past the round's last update are thrown away
        turns: Any = index, jax.random.split(key, (self.updates, 4))[np.minimum(index, self.updates - 1)]
        (member, recent), metrics = jax.lax.scan(gather_and_learn, (member, recent), turns)
        metrics = {name: own.ravel()[: self.updates] for name, own in metrics.items()}
        return *self._keep(member, recent.rows, buffer), round_means(metrics)

    def empty_buffer(self) -> SharedReplay | None:
        return None if self.private else self._empty()

    def share(self, buffer: SharedReplay | None, steps: Tree, keep: jax.Array) -> SharedReplay | None:
        return None if buffer is None else buffer.add(steps, keep)

    def _first_state(self, key: jax.Array, hyperparams: Any, task: Task) -> Tree:
        """With a dataset, the agent has seen some of its rewards, so that it scales old and new ones alike."""
        agent, state = self.agent, task.first_state(self.agent, key, hyperparams)
        if (table := task.table) is None:
            return state
        index = (table.draw(key, self.num_envs) + jnp.arange(_SEEN_OF_DATA)[:, None]) % table.size

        def observe(carry: tuple[Tree, Tree], index: jax.Array) -> tuple[tuple[Tree, Tree], None]:
            rows = table.at(index)
            return agent.observe(*carry, rows.reward, rows.has_next_action == 0, hyperparams), None

        return jax.lax.scan(observe, (state, agent.init_carry(self.num_envs)), index)[0][0]

    def _batch(self, key: jax.Array, buffer: SharedReplay, recent: ReplayBuffer, hyperparams: Any, task: Task) -> Batch:
        """With a dataset, its `data_share` comes from there. Unset, every transition is as likely as any other."""
        sums = getattr(hyperparams, "n_step", 1), getattr(hyperparams, "discount", 1.0), self.max_n_step
        new = shared.sample(key, buffer, recent, self.batch_size, *sums)
        if (table := task.table) is None:
            return new
        share = given_or(
            getattr(hyperparams, "data_share", 0.5), table.size / (table.size + 1.0 * buffer.size + recent.size)
        )
        old = table.sample(jax.random.fold_in(key, 1), self.batch_size)
        return old.mixed(
            new.checked(table.obs_dim, table.action_dim), jnp.arange(self.batch_size) + 0.5 < share * self.batch_size
        )

    def _keep(self, member: Member, steps: Tree, buffer: SharedReplay) -> tuple[Member, Tree]:
        """The member, with its steps in its own buffer if it has one, and what the population must see of them."""
        if not self.private:
            return member, steps
        finite = all_finite(steps)
        worker = member.worker._replace(buffer=buffer.add(take(steps, None), finite[None]))
        return member._replace(worker=worker), jnp.where(finite, 0, jnp.nan)

    def _empty(self) -> SharedReplay:
        return SharedReplay.empty(self.buffer_size, self.agent.obs_dim, self.agent.action_dim, self.agent.pixels)
