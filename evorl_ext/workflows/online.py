"""Trains one member on the steps that it and the others gather."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Agent, Metrics
from evorl_ext.backend.control import when
from evorl_ext.buffers import shared
from evorl_ext.buffers.replay import ReplayBuffer, pack, row_width
from evorl_ext.buffers.shared import SharedReplay
from evorl_ext.envs.base import Env, EnvState, Outcome
from evorl_ext.errors import InputError
from evorl_ext.trees import Tree, all_finite
from evorl_ext.workflows.trainer import Member, Task, Typed, Values, checked_update, round_means


class Worker(NamedTuple):
    envs: EnvState
    carry: Tree
    buffer: SharedReplay | None = None  # its own, where the members share none


@dataclass(frozen=True)
class OnlineTrainer:
    agent: Agent
    env: Env
    updates: int
    batch_size: int
    num_envs: int
    updates_per_step: int
    random_steps: int
    buffer_size: int
    random_hold: int = 1
    private: bool = False  # each member has a buffer of that size to itself
    max_n_step: int = 1
    typed: Typed = dict

    def init(self, key: jax.Array, values: Values, task: Task) -> tuple[Member, Tree]:
        hyperparams = self.typed(values)
        agent_key, env_key, action_key, step_key = jax.random.split(key, 4)
        envs = jax.vmap(self.env.reset)(jax.random.split(env_key, self.num_envs))
        worker = Worker(envs, self.agent.init_carry(self.num_envs))

        def step(member: Member, drawn: tuple[jax.Array, jax.Array]) -> tuple[Member, jax.Array]:
            member, obs, outcome = self._act(drawn[0], member, drawn[1], hyperparams, task)
            return member, pack(obs, drawn[1], outcome)

        member, rows = jax.lax.scan(
            step,
            Member(self.agent.init(agent_key, hyperparams), worker),
            (jax.random.split(step_key, self.random_steps), self._random_actions(action_key)),
        )
        return self._keep(member, rows.swapaxes(0, 1), SharedReplay.empty(self.buffer_size, self._width))

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: SharedReplay
    ) -> tuple[Member, Tree, Metrics]:
        hyperparams = self.typed(values)
        sums = getattr(hyperparams, "n_step", 1), getattr(hyperparams, "discount", 1.0), self.max_n_step
        if self.private:  # it stays out of the loop's state, as the loop only reads it
            buffer, member = member.worker.buffer, member._replace(worker=member.worker._replace(buffer=None))

        def collect(keys: jax.Array, member: Member, recent: ReplayBuffer) -> tuple[Member, ReplayBuffer]:
            envs, carry, _ = member.worker
            explored = self.agent.explore(keys[0], member.agent, carry, task.scaling.to_agent(envs.obs), hyperparams)
            if not (isinstance(explored, tuple) and len(explored) == 2):
                raise InputError("The agent's explore must return the actions and the next carry.")
            action, carry = explored
            member = Member(member.agent, Worker(envs, carry))
            member, obs, outcome = self._act(keys[1], member, action, hyperparams, task)
            return member, recent.add(obs, action, outcome)

        def update(carry: tuple[Member, ReplayBuffer], turn: tuple[jax.Array, jax.Array]) -> tuple[Tree, Metrics]:
            index, keys = turn
            member, recent = when(index % self.updates_per_step == 0, lambda c: collect(keys, *c), carry)
            batch = shared.sample(keys[2], buffer, recent, self.batch_size, *sums)
            state, metrics = checked_update(self.agent, keys[3], member.agent, batch, hyperparams)
            return (member._replace(agent=state), recent), metrics

        room = self.num_envs * math.ceil(self.updates / self.updates_per_step)
        recent = ReplayBuffer.empty(room, self.num_envs, self.env.obs_dim, self.env.actions.size)
        turns = (jnp.arange(self.updates), jax.random.split(key, (self.updates, 4)))
        (member, recent), metrics = jax.lax.scan(update, (member, recent), turns)
        return *self._keep(member, recent.rows, buffer), round_means(metrics)

    def empty_buffer(self) -> SharedReplay | None:
        return None if self.private else SharedReplay.empty(self.buffer_size, self._width)

    def share(self, buffer: SharedReplay | None, steps: jax.Array, keep: jax.Array) -> SharedReplay | None:
        return None if buffer is None else buffer.add(steps, keep)

    def _random_actions(self, key: jax.Array) -> jax.Array:
        """Each environment holds its actions for a time of its own, from 1 to `random_hold` steps on a log scale."""
        steps, shape = self.random_steps, (self.random_steps, self.num_envs, self.env.actions.size)
        actions = jax.random.uniform(key, shape, jnp.float32, -1, 1)
        if self.random_hold == 1:
            return actions
        hold = jnp.round(self.random_hold ** jax.random.uniform(jax.random.fold_in(key, 1), (self.num_envs,)))
        drawn = jnp.arange(steps)[:, None] // hold.astype(jnp.int32)
        return actions[drawn, jnp.arange(self.num_envs)]

    def _keep(self, member: Member, steps: jax.Array, buffer: SharedReplay) -> tuple[Member, Tree]:
        """The member, with its steps in its own buffer if it has one, and what the population must see of them."""
        if not self.private:
            return member, steps
        finite = all_finite(steps)
        worker = member.worker._replace(buffer=buffer.add(steps[None], finite[None]))
        return member._replace(worker=worker), jnp.where(finite, 0, jnp.nan)

    @property
    def _width(self) -> int:
        return row_width(self.env.obs_dim, self.env.actions.size)

    def _act(
        self, key: jax.Array, member: Member, action: jax.Array, hyperparams: Any, task: Task
    ) -> tuple[Member, jax.Array, Outcome]:
        """One step of all the member's environments, with what it saw and what followed, in the agent's units."""
        before, carry, _ = member.worker
        scaling, keys = task.scaling, jax.random.split(key, self.num_envs)
        envs, outcome = jax.vmap(self.env.step_and_reset)(keys, before, scaling.to_env(action))
        state, carry = self.agent.observe(member.agent, carry, outcome.reward, outcome.done, hyperparams)
        outcome = outcome._replace(next_obs=scaling.to_agent(outcome.next_obs))
        return Member(state, Worker(envs, carry)), scaling.to_agent(before.obs), outcome
