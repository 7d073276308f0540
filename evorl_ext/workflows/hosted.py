"""The online trainers, for steps that the host gathers. A round is some cycles, each of gathering and then learning.

For a cycle, the host puts a member's `Gathered` where its environments would be.
"""

import math
from dataclasses import dataclass

import jax

from evorl_ext.agents.base import Metrics
from evorl_ext.buffers.replay import ReplayBuffer, pack
from evorl_ext.buffers.rollout import Rollout
from evorl_ext.buffers.shared import SharedReplay
from evorl_ext.trees import Tree
from evorl_ext.workflows.acting import Warmed, Worker, observed
from evorl_ext.workflows.on_policy import OnPolicyTrainer
from evorl_ext.workflows.online import OnlineTrainer
from evorl_ext.workflows.trainer import Member, Task, Values, checked_update, round_means

_CYCLE = 32  # steps of each environment, about. An n-step sum stops at a cycle's end


@dataclass(frozen=True)
class HostedOnline(OnlineTrainer):
    """With no `updates`, it only stores the steps."""

    @property
    def cycles(self) -> int:
        steps = math.ceil(self.updates / self.updates_per_step)
        common = math.gcd(steps, self.updates)
        return min(
            (n for n in range(1, common + 1) if common % n == 0), key=lambda n: abs(steps / n - _CYCLE), default=1
        )

    @property
    def cycle_steps(self) -> int:
        return math.ceil(self.updates / self.updates_per_step) // self.cycles

    def init(self, key: jax.Array, values: Values, task: Task, warmed: Warmed | None = None) -> tuple[Member, Tree]:
        member = Member(self._first_state(key, self.typed(values), task), Worker(None, ()))
        none = ReplayBuffer.empty(1, 1, self.agent.obs_dim, self.agent.action_dim, self.agent.pixels).rows
        return self._keep(member, jax.tree.map(lambda rows: rows[:, :0], none), self._empty())

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: SharedReplay
    ) -> tuple[Member, Tree, Metrics]:
        agent, hyperparams, gathered = self.agent, self.typed(values), member.worker.envs
        buffer = member.worker.buffer if self.private else buffer
        (state, _), steps = observed(agent, member.agent, gathered.carry, gathered.steps, hyperparams, task)
        rows = jax.tree.map(lambda own: own.swapaxes(0, 1), pack(*steps, agent.pixels))
        recent, metrics = ReplayBuffer(rows, jax.numpy.int32(len(steps.obs)), agent.obs_dim), Metrics()

        def update(state: Tree, keys: jax.Array) -> tuple[Tree, Metrics]:
            batch = self._batch(keys[0], buffer, recent, hyperparams, task)
            return checked_update(agent, keys[1], state, batch, hyperparams)

        if self.updates:
            keys = jax.random.split(jax.random.fold_in(key, gathered.number), (self.updates // self.cycles, 2))
            state, metrics = jax.lax.scan(update, state, keys)
        return *self._keep(member._replace(agent=state), rows, buffer), round_means(metrics)


@dataclass(frozen=True)
class HostedOnPolicy(OnPolicyTrainer):
    random_steps: int = 0

    @property
    def cycles(self) -> int:
        return self.rollouts

    @property
    def cycle_steps(self) -> int:
        return self.rollout_steps

    def init(self, key: jax.Array, values: Values, task: Task) -> tuple[Member, None]:
        return Member(task.first_state(self.agent, key, self.typed(values)), Worker(None, ())), None

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: None
    ) -> tuple[Member, None, Metrics]:
        agent, hyperparams, gathered = self.agent, self.typed(values), member.worker.envs
        (state, _), steps = observed(agent, member.agent, gathered.carry, gathered.steps, hyperparams, task)
        rollout = Rollout.of(*steps, gathered.carry, agent.pixels)
        state, metrics = checked_update(agent, jax.random.fold_in(key, gathered.number), state, rollout, hyperparams)
        return member._replace(agent=state), None, metrics
