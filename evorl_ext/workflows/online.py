"""Trains one member on steps that it gathers: from a replay buffer, or from its own fresh rollouts.

With a simulator written in JAX, `train` is a whole round of collecting and learning. With one on the host, `env` is
None, and a round is some `cycles`, in each of which the host gathers `cycle_steps` and calls `learn`.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Metrics
from evorl_ext.agents.hyperparams import given_or, is_off
from evorl_ext.buffers import shared
from evorl_ext.buffers.batch import Batch, extremes, numbers, observations, unpacked
from evorl_ext.buffers.hindsight import Hindsight
from evorl_ext.buffers.replay import REWARD, ReplayBuffer, pack, summed
from evorl_ext.buffers.rollout import Rollout
from evorl_ext.buffers.shared import SharedReplay
from evorl_ext.envs.pool import for_a_round
from evorl_ext.search.space import Values
from evorl_ext.trees import Tree, all_finite, select, take
from evorl_ext.workflows.acting import Gathered, Warmed, Worker, act, drawn_action, explore, held_draws, observed
from evorl_ext.workflows.trainer import Member, Task, Trainer, round_means

_SEEN_OF_DATA = 1000  # steps in a row, from each of a few places
_CYCLE = 32  # steps of each environment on the host, about. An n-step sum stops at a cycle's end
_HAS_MOVED = REWARD - 1  # the last of hindsight's columns
_CYCLE_WITH_GOALS = 128  # so does the choice of a later goal


def cycles_in(updates: int, steps: int, cycle: int = _CYCLE) -> int:
    """The equal parts of a round on the host, which has so many updates, and steps of each environment."""
    common = math.gcd(steps, updates)
    divisors = (n for n in range(1, common + 1) if common % n == 0)
    return min(divisors, key=lambda n: abs(steps / n - cycle))


class _Update(NamedTuple):
    """An update's place in its round, and its random keys."""

    index: Any
    step_keys: jax.Array  # for the step before it, if it is the first after one
    batch_key: jax.Array
    agent_key: jax.Array


@dataclass(frozen=True)
class ReplayTrainer(Trainer):
    env: Any
    batch_size: int
    num_envs: int
    updates_per_step: int
    random_steps: int
    buffer_size: int
    random_hold: int = 1
    private: bool = False  # each member has a buffer of that size to itself
    max_n_step: int = 1
    terms: int = 0  # of the reward, and costs, which each row holds; or the columns of `hindsight`
    hindsight: Hindsight | None = None
    is_off_policy = True

    @property
    def cycles(self) -> int:
        cycle = _CYCLE if self.hindsight is None else _CYCLE_WITH_GOALS
        return cycles_in(self.updates, math.ceil(self.updates / self.updates_per_step), cycle)

    @property
    def cycle_steps(self) -> int:
        return math.ceil(self.updates / self.updates_per_step) // self.cycles

    @property
    def shares_steps(self) -> bool:
        return not self.private

    def seen_in(self, steps: Tree) -> jax.Array | None:
        return steps if self.private else self._extremes(steps)

    def first_buffer(self, task: Task) -> SharedReplay:
        agent = self.agent
        empty = SharedReplay.empty(self.buffer_size, agent.obs_dim, agent.action_dim + self.terms, agent.pixels)
        if task.prior is None:
            return empty
        return empty.add(take(task.prior, (None, None, slice(self.buffer_size))), jnp.ones(1, bool))

    def init(self, key: jax.Array, values: Values, task: Task, warmed: Warmed | None = None) -> tuple[Member, Tree]:
        """The member takes its random steps, unless they are `warmed` already, or are the host's to take."""
        agent, hyperparams = self.agent, self.typed(values)
        agent_key, env_key, draws = self.first_draws(key)
        state = self.first_agent(key if self.env is None else agent_key, values, task)

        def step(member: Member, drawn: tuple[jax.Array, jax.Array]) -> tuple[Member, Tree]:
            if task.start is None:
                action = drawn_action(agent, drawn[1], member.worker.envs.obs)
                member, taken = act(agent, env, drawn[0], member, action, hyperparams, task)
            else:  # it knows better than to act at random
                member, taken = explore(agent, env, jax.random.split(drawn[0]), member, hyperparams, task)
            return member, pack(*taken, agent.pixels)

        if self.env is None:
            no_steps = take(self._recent(1).rows, (slice(None), slice(0)))
            return self._keep(Member(state, Worker(None, ())), no_steps, self.first_buffer(task))
        if warmed is None:
            env = for_a_round(self.env, key, self.num_envs)
            worker = Worker.first(agent, self.env, env_key, self.num_envs)
            member, rows = jax.lax.scan(step, Member(state, worker), draws)
        else:
            carry = agent.init_carry(self.num_envs)
            (state, carry), taken = observed(agent, state, carry, warmed.steps, hyperparams, task)
            member = Member(state, Worker(self.env.host_stepper.state(warmed.envs), carry))
            rows = pack(*taken, agent.pixels)
        return self._keep(member, _by_environment(rows), self.first_buffer(task))

    def first_draws(self, key: jax.Array) -> tuple[jax.Array, jax.Array, tuple[jax.Array, jax.Array]]:
        """The agent's key, the environments', and each random step's key and draws."""
        agent_key, env_key, action_key, step_key = jax.random.split(key, 4)
        draws = held_draws(action_key, self.agent, self.random_steps, self.num_envs, self.random_hold)
        return agent_key, env_key, (jax.random.split(step_key, self.random_steps), draws)

    def first_agent(self, key: jax.Array, values: Values, task: Task) -> Tree:
        """With a dataset, the agent has seen some of its rewards, so that it scales old and new ones alike."""
        agent, state = self.agent, super().first_agent(key, values, task)
        if (table := task.table) is None:
            return state
        index = (table.draw(key, self.num_envs) + jnp.arange(_SEEN_OF_DATA)[:, None]) % table.size

        def observe(carry: tuple[Tree, Tree], index: jax.Array) -> tuple[tuple[Tree, Tree], None]:
            rows = table.at(index)
            return agent.observe(*carry, rows.reward, rows.has_next_action == 0, self.typed(values)), None

        return jax.lax.scan(observe, (state, agent.init_carry(self.num_envs)), index)[0][0]

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: SharedReplay
    ) -> tuple[Member, Tree, Metrics]:
        env, hyperparams = for_a_round(self.env, key, self.num_envs), self.typed(values)
        if self.private:  # it stays out of the loop's state, as the loop only reads it
            buffer, member = member.worker.buffer, member._replace(worker=member.worker._replace(buffer=None))

        def collect_and_learn(carry: tuple[Member, ReplayBuffer], updates: _Update) -> Any:
            """One step of the environments, and the updates that follow it."""
            member, recent = carry
            member, taken = explore(self.agent, env, updates.step_keys[0], member, hyperparams, task)
            recent = recent.add(*taken)

            def learn(state: Tree, update: _Update) -> tuple[Tree, Metrics]:
                batch = self._batch(update.batch_key, buffer, recent, hyperparams, task)
                new, metrics = self.update(update.agent_key, state, batch, hyperparams)
                if self.updates % each:  # the last step has fewer updates
                    new = select(update.index < self.updates, new, state)
                return new, metrics

            state, metrics = jax.lax.scan(learn, member.agent, updates)
            return (member._replace(agent=state), recent), metrics

        each = min(self.updates_per_step, self.updates)
        steps = math.ceil(self.updates / each)
        index = np.arange(steps * each).reshape(steps, each)
        keys = jax.random.split(key, (self.updates, 4))[np.minimum(index, self.updates - 1)]
        updates = _Update(index, step_keys=keys[..., :2], batch_key=keys[..., 2], agent_key=keys[..., 3])
        (member, recent), metrics = jax.lax.scan(collect_and_learn, (member, self._recent(steps)), updates)
        metrics = {name: by_update.ravel()[: self.updates] for name, by_update in metrics.items()}
        return *self._keep(member, recent.rows, buffer), round_means(metrics)

    def learn(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: SharedReplay, gathered: Gathered
    ) -> tuple[Member, Tree, Metrics]:
        """With no `updates`, it only stores the steps."""
        agent, hyperparams = self.agent, self.typed(values)
        buffer = member.worker.buffer if self.private else buffer
        (state, _), steps = observed(agent, member.agent, gathered.carry, gathered.steps, hyperparams, task)
        rows = _by_environment(pack(*steps, agent.pixels))
        recent, metrics = ReplayBuffer(rows, jnp.int32(len(steps.obs)), agent.obs_dim), Metrics()

        def update(state: Tree, keys: jax.Array) -> tuple[Tree, Metrics]:
            return self.update(keys[1], state, self._batch(keys[0], buffer, recent, hyperparams, task), hyperparams)

        if self.updates:
            keys = jax.random.split(jax.random.fold_in(key, gathered.cycle), (self.updates // self.cycles, 2))
            state, metrics = jax.lax.scan(update, state, keys)
        return *self._keep(member._replace(agent=state), rows, buffer), round_means(metrics)

    def _batch(self, key: jax.Array, buffer: SharedReplay, recent: ReplayBuffer, hyperparams: Any, task: Task) -> Batch:
        """With a dataset, its `data_share` comes from there. Unset, every transition is as likely as any other."""
        sums = getattr(hyperparams, "n_step", 1), getattr(hyperparams, "discount", 1.0), self.max_n_step
        recency = getattr(hyperparams, "recency", None)
        recency = None if is_off(recency) else recency
        if self.hindsight is None:
            new = shared.sample(key, buffer, recent, self.batch_size, *sums, recency, task.weighing)
        else:
            drawn = shared.draw(key, buffer, recent, self.batch_size, self.max_n_step, recency, flag=_HAS_MOVED)
            new = self._in_hindsight(jax.random.fold_in(key, 2), *drawn, hyperparams, task)
        if (table := task.table) is None:
            return new
        share = given_or(
            getattr(hyperparams, "data_share", 0.5), table.size / (table.size + 1.0 * buffer.size + recent.size)
        )
        old = table.sample(jax.random.fold_in(key, 1), self.batch_size)
        return old.mixed(
            new.checked(table.obs_dim, table.action_dim), jnp.arange(self.batch_size) + 0.5 < share * self.batch_size
        )

    def _in_hindsight(self, key: jax.Array, window: Tree, stops: jax.Array, hyperparams: Any, task: Task) -> Batch:
        """A sample with another goal sums no rewards, as the rows after it hold other goals."""
        assert self.hindsight is not None
        is_relabelled = jnp.arange(self.batch_size) + 0.5 > (1 - hyperparams.hindsight) * self.batch_size
        n_step = jnp.where(is_relabelled, 1, getattr(hyperparams, "n_step", 1))
        batch = summed(window, stops, n_step, hyperparams.discount, self.agent.obs_dim, extra=self.terms)
        columns = numbers(window)[:, 0, REWARD - self.terms : REWARD]
        return self.hindsight.relabelled(key, batch, columns, task.scaling, task.rewards).mixed(batch, is_relabelled)

    def _keep(self, member: Member, steps: Tree, buffer: SharedReplay) -> tuple[Member, Tree]:
        """The member, with its steps in its own buffer if it has one, and what the population must see of them."""
        if not self.private:
            return member, steps
        finite = all_finite(steps)
        worker = member.worker._replace(buffer=buffer.add(take(steps, None), finite[None]))
        seen = self._extremes(steps)
        return member._replace(worker=worker), None if seen is None else jnp.where(finite, seen, jnp.nan)

    def _extremes(self, steps: Tree) -> jax.Array | None:
        return observations(extremes(steps), self.agent.obs_dim)[0] if numbers(steps).size else None

    def _recent(self, steps: int) -> ReplayBuffer:
        """Room for a round's own steps."""
        agent, width = self.agent, self.agent.action_dim + self.terms
        return ReplayBuffer.empty(self.num_envs * steps, self.num_envs, agent.obs_dim, width, agent.pixels)


def _by_environment(rows: Tree) -> Tree:
    return jax.tree.map(lambda by_step: by_step.swapaxes(0, 1), rows)


@dataclass(frozen=True)
class RolloutTrainer(Trainer):
    """A cycle is one rollout. None outlasts a round, so a copy starts a new one."""

    env: Any
    num_envs: int
    cycles: int
    cycle_steps: int
    random_steps = 0
    is_off_policy = False

    def init(self, key: jax.Array, values: Values, task: Task, warmed: None = None) -> tuple[Member, None]:
        agent_key, env_key = jax.random.split(key)
        worker = Worker.first(self.agent, self.env, env_key, self.num_envs)
        return Member(self.first_agent(key if self.env is None else agent_key, values, task), worker), None

    def train(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: Tree
    ) -> tuple[Member, jax.Array, Metrics]:
        agent, hyperparams = self.agent, self.typed(values)
        env = for_a_round(self.env, key, self.num_envs)

        def step(member: Member, keys: jax.Array) -> tuple[Member, Rollout]:
            member, taken = explore(agent, env, (keys[0], keys[1:]), member, hyperparams, task)
            return member, Rollout.of(*taken, pixels=agent.pixels)

        def collect_and_learn(member: Member, keys: jax.Array) -> tuple[Member, Any]:
            carry = member.worker.carry
            each = jax.random.split(keys[0], (self.cycle_steps, 1 + self.num_envs))  # quicker than at each step
            member, rollout = jax.lax.scan(step, member, each)
            state, metrics = self.update(keys[1], member.agent, rollout._replace(carry=carry), hyperparams)
            return member._replace(agent=state), (unpacked(extremes(rollout.obs)), metrics)

        member, (seen, metrics) = jax.lax.scan(collect_and_learn, member, jax.random.split(key, (self.cycles, 2)))
        return member, extremes(seen), round_means(metrics)

    def learn(
        self, key: jax.Array, member: Member, values: Values, task: Task, buffer: Tree, gathered: Gathered
    ) -> tuple[Member, jax.Array, Metrics]:
        agent, hyperparams = self.agent, self.typed(values)
        (state, _), steps = observed(agent, member.agent, gathered.carry, gathered.steps, hyperparams, task)
        rollout = Rollout.of(*steps, gathered.carry, agent.pixels)
        state, metrics = self.update(jax.random.fold_in(key, gathered.cycle), state, rollout, hyperparams)
        return member._replace(agent=state), unpacked(extremes(rollout.obs)), metrics
