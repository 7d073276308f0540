"""Trains one member on the steps that it and the others gather."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Hyperparams, Metrics, OnlineAgent
from evorl_ext.data import replay
from evorl_ext.data.replay import Recent, Replay
from evorl_ext.envs.base import Env, EnvState
from evorl_ext.networks.normalize import to_bounds
from evorl_ext.trees import Tree, all_finite, when
from evorl_ext.workflows.trainer import Member, Task, round_means


class Worker(NamedTuple):
    envs: EnvState
    carry: Tree
    buffer: Replay | None = None  # its own, where the members share none


@dataclass(frozen=True)
class OnlineTrainer:
    agent: OnlineAgent
    env: Env
    updates: int
    batch_size: int
    num_envs: int
    updates_per_step: int
    random_steps: int
    buffer_size: int
    private: bool = False  # each member has a buffer of that size to itself

    def init(self, key: jax.Array, hyperparams: Hyperparams, task: Task) -> tuple[Member, Tree]:
        agent_key, env_key, action_key, step_key = jax.random.split(key, 4)
        envs = jax.vmap(self.env.reset)(jax.random.split(env_key, self.num_envs))
        worker = Worker(envs, self.agent.init_carry(self.num_envs))
        shape = (self.random_steps, self.num_envs, self.env.actions.size)
        member, rows = jax.lax.scan(
            lambda member, drawn: self._act(drawn[0], member, drawn[1], hyperparams, task),
            Member(self.agent.init(agent_key, hyperparams), worker),
            (jax.random.split(step_key, shape[0]), jax.random.uniform(action_key, shape, jnp.float32, -1, 1)),
        )
        return self._keep(member, rows.swapaxes(0, 1), Replay.empty(self.buffer_size, self._width))

    def train(
        self, key: jax.Array, member: Member, hyperparams: Hyperparams, task: Task, buffer: Replay
    ) -> tuple[Member, Tree, Metrics]:
        if self.private:  # it stays out of the loop's state, as the loop only reads it
            buffer, member = member.worker.buffer, member._replace(worker=member.worker._replace(buffer=None))

        def collect(keys: jax.Array, member: Member, recent: Recent) -> tuple[Member, Recent]:
            envs, carry, _ = member.worker
            action, carry = self.agent.explore(keys[0], member.agent, carry, task.scaling.to_agent(envs.obs))
            member, rows = self._act(keys[1], Member(member.agent, Worker(envs, carry)), action, hyperparams, task)
            return member, recent.add(rows)

        def update(carry: tuple[Member, Recent], turn: tuple[jax.Array, jax.Array]) -> tuple[Tree, Metrics]:
            index, keys = turn
            member, recent = when(index % self.updates_per_step == 0, lambda c: collect(keys, *c), carry)
            batch = replay.sample(
                keys[2],
                buffer,
                recent,
                hyperparams.get("discount", 1.0),  # only n-step sums read it
                batch_size=self.batch_size,
                n_step=self.agent.n_step,
                obs_dim=self.env.obs_dim,
            )
            state, metrics = self.agent.update(keys[3], member.agent, batch, hyperparams)
            return (member._replace(agent=state), recent), metrics

        recent = Recent.empty(self.num_envs, math.ceil(self.updates / self.updates_per_step), self._width)
        turns = (jnp.arange(self.updates), jax.random.split(key, (self.updates, 4)))
        (member, recent), metrics = jax.lax.scan(update, (member, recent), turns)
        return *self._keep(member, recent.rows, buffer), round_means(metrics)

    def empty_buffer(self) -> Replay | None:
        return None if self.private else Replay.empty(self.buffer_size, self._width)

    def share(self, buffer: Replay | None, steps: jax.Array, keep: jax.Array) -> Replay | None:
        return None if buffer is None else buffer.add(steps, keep)

    def _keep(self, member: Member, steps: jax.Array, buffer: Replay) -> tuple[Member, Tree]:
        """The member, with its steps in its own buffer if it has one, and what the population must see of them."""
        if not self.private:
            return member, steps
        finite = all_finite(steps)
        worker = member.worker._replace(buffer=buffer.add(steps[None], finite[None]))
        return member._replace(worker=worker), jnp.where(finite, 0, jnp.nan)

    @property
    def _width(self) -> int:
        return replay.row_width(self.env.obs_dim, self.env.actions.size)

    def _act(
        self, key: jax.Array, member: Member, action: jax.Array, hyperparams: Hyperparams, task: Task
    ) -> tuple[Member, jax.Array]:
        """One step of all the member's environments, and its rows for the buffer."""
        before, carry, _ = member.worker
        scaling = task.scaling
        envs, outcome = jax.vmap(self.env.step_and_reset)(
            jax.random.split(key, self.num_envs),
            before,
            to_bounds(action, scaling.action_low, scaling.action_high),
        )
        state, carry = self.agent.observe(member.agent, carry, outcome.reward, outcome.done, hyperparams)
        obs, next_obs = scaling.to_agent(before.obs), scaling.to_agent(outcome.next_obs)
        rows = replay.pack(obs, action, outcome.reward, next_obs, outcome.terminated, outcome.done)
        return Member(state, Worker(envs, carry)), rows
