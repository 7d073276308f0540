"""A group: members that share one compiled program, as they have the same agent and shapes.

Every group has a row for every member, so that a copy can join its parent's group. Only the rows of the group's own
members are active, and only they cost time.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Metrics
from evorl_ext.buffers.shared import Shard
from evorl_ext.networks.policy import Policy
from evorl_ext.population.layout import Population, Spread
from evorl_ext.search.space import Values
from evorl_ext.trees import Tree, all_finite, select, take
from evorl_ext.workflows.acting import Gathered
from evorl_ext.workflows.fitness import Fitness, HostFitness, Score
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.trainer import Member, Origin, Task, Trainer
from evorl_ext.workflows.warm_up import WarmUp


class Seating(NamedTuple):
    """What a group needs to know of a round. `hyperparams` and `trains` are in the order of the members' numbers."""

    key: jax.Array
    round: jax.Array
    seated: jax.Array  # the member in each row
    hyperparams: Values
    trains: jax.Array | None  # None is all


class Trained(NamedTuple):
    """What a group's round gave, with a row per slot."""

    steps: Tree
    losses: Metrics
    healthy: jax.Array  # false for a row that was not active, so that it adds no steps
    seen: jax.Array | None = None  # the least and the greatest of each observed entry


@dataclass(frozen=True)
class Group:
    name: str
    trainer: Trainer
    fitness: Fitness | None = None  # with neither, every healthy member scores 0
    host_fitness: HostFitness | None = field(default=None, compare=False)  # no program holds it
    chosen_by: tuple[str, int] | None = None  # the hyperparameter that says who belongs to it, and its value for them
    warm_up: WarmUp | None = None

    def has(self, hyperparams: Values) -> jax.Array:
        """Whether each member belongs to it."""
        if self.chosen_by is None:
            return hyperparams["variant"] >= 0
        return hyperparams[self.chosen_by[0]] == self.chosen_by[1]

    def active(self, seating: Seating) -> jax.Array | None:
        """Whether each row trains in this group. None says that all always do."""
        if self.chosen_by is None and seating.trains is None:
            return None
        belongs = self.has(seating.hyperparams)
        return (belongs if seating.trains is None else belongs & seating.trains)[seating.seated]

    def init(
        self, population: Population, seating: Seating, task: Task, origin: Origin | None, warmed: Tree
    ) -> tuple[Member, Trained]:
        def init_member(key: jax.Array, values: Values, warmed: Tree, task: Task) -> tuple[Member, Trained]:
            member, steps = self.trainer.init(key, values, task.for_member(values), warmed)
            return member, Trained(steps, {}, all_finite(steps), self.trainer.seen_in(steps))

        each = population.keys(Stream.INIT.key(seating.key)), population.pad(seating.hyperparams), warmed
        members, trained = population.map(init_member, each, (replace(task, start=origin),))
        if (active := self.active(seating)) is None:
            return members, trained
        return members, trained._replace(healthy=trained.healthy & population.pad(active))

    def train(
        self,
        population: Population,
        members: Member,
        seating: Seating,
        task: Task,
        buffer: Tree,
        gathered: Gathered | None = None,
    ) -> tuple[Member, Trained]:
        """A round or, with steps that the host has `gathered`, a cycle."""

        def train_member(member: Member, key: jax.Array, values: Values, *rest: Tree) -> tuple[Member, Trained]:
            shard, gathered, task, buffer = rest
            task = task.for_member(values)
            if shard is not None:
                buffer = Shard(buffer.parts, shard % len(buffer.parts.size))
            if gathered is None:
                member, steps, losses = self.trainer.train(key, member, values, task, buffer)
            else:
                member, steps, losses = self.trainer.learn(key, member, values, task, buffer, gathered)  # type: ignore[attr-defined]
            # A broken critic counts even while its actor still scores well.
            return member, Trained(steps, losses, all_finite((member.agent, steps)), self.trainer.seen_in(steps))

        shard = None
        if isinstance(buffer, Spread):
            shard = jnp.arange(population.size) * len(buffer.parts.size) // population.size
        keys = population.keys(Stream.TRAIN.key(seating.key, seating.round), seating.seated)
        values, gathered = population.pad((take(seating.hyperparams, seating.seated), gathered))
        each = keys, values, shard, gathered
        return population.update(train_member, members, each, (task, buffer), self.active(seating))

    def score(self, population: Population, agents: Tree, seating: Seating, key: jax.Array, task: Task) -> Score:
        """With a row per slot. All are scored on the same random numbers."""
        if (fitness := self.fitness) is None:
            return Score(jnp.zeros(population.slots, jnp.float32), jnp.zeros(population.slots, jnp.int32))

        def score_member(agent: Tree, key: jax.Array, task: Task) -> Score:
            return fitness(key, self.trainer.agent, agent, task)

        return population.map(score_member, (agents,), (key, task), self.active(seating))

    def restarted(
        self,
        population: Population,
        agents: Tree,
        seating: Seating,
        is_copy: jax.Array,
        task: Task,
        origin: Origin | None,
    ) -> Tree:
        """With new weights for those of its members that `seating.trains` marks. A copy keeps some of what it has."""

        def restart(agent: Tree, key: jax.Array, values: Values, is_copy: jax.Array, task: Task) -> tuple[Tree, None]:
            fresh = self.trainer.first_agent(key, values, task.for_member(values))
            return select(is_copy, self.trainer.agent.shrunk(agent, fresh, self.trainer.typed(values)), fresh), None

        keys = population.keys(Stream.INIT.key(seating.key, seating.round), seating.seated)
        each = keys, *population.pad(take((seating.hyperparams, is_copy), seating.seated))
        shared = (replace(task, start=origin),)
        return population.update(restart, agents, each, shared, self.active(seating))[0]

    def policies(self, agents: Tree, task: Task) -> Policy:
        """One policy whose arrays have a row for each of `agents`."""
        return jax.vmap(lambda agent: task.policy(self.trainer.agent, agent))(agents)
