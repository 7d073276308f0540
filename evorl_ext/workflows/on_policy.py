"""Trains one member on fresh rollouts of its own."""

from dataclasses import dataclass
from typing import Any

import jax

from evorl_ext.agents.base import Agent, Metrics
from evorl_ext.buffers.rollout import Rollout
from evorl_ext.workflows.acting import Worker, explore
from evorl_ext.workflows.trainer import Member, SharesNothing, Task, Typed, Values, checked_update, round_means


@dataclass(frozen=True)
class OnPolicyTrainer(SharesNothing):
    """No rollout outlasts a round, so a copy starts a new one."""

    agent: Agent
    env: Any
    updates: int
    rollouts: int  # in a round
    num_envs: int
    rollout_steps: int
    typed: Typed = dict

    def init(self, key: jax.Array, values: Values, task: Task) -> tuple[Member, None]:
        agent_key, env_key = jax.random.split(key)
        worker = Worker.first(self.agent, self.env, env_key, self.num_envs)
        return Member(task.first_state(self.agent, agent_key, self.typed(values)), worker), None

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: None
    ) -> tuple[Member, None, Metrics]:
        agent, hyperparams = self.agent, self.typed(values)

        def step(member: Member, keys: jax.Array) -> tuple[Member, Rollout]:
            member, taken = explore(agent, self.env, (keys[0], keys[1:]), member, hyperparams, task)
            return member, Rollout.of(*taken, pixels=agent.pixels)

        def learn(member: Member, keys: jax.Array) -> tuple[Member, Metrics]:
            carry = member.worker.carry
            each = jax.random.split(keys[0], (self.rollout_steps, 1 + self.num_envs))  # quicker than at each step
            member, rollout = jax.lax.scan(step, member, each)
            state, metrics = checked_update(agent, keys[1], member.agent, rollout._replace(carry=carry), hyperparams)
            return member._replace(agent=state), metrics

        member, metrics = jax.lax.scan(learn, member, jax.random.split(key, (self.rollouts, 2)))
        return member, None, round_means(metrics)
