"""Population-based training (Jaderberg et al. 2017, arXiv 1711.09846), for any agent."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.agents.base import Metrics
from evorl_ext.population.layout import Population
from evorl_ext.search import pb2
from evorl_ext.search import space as spaces
from evorl_ext.search.exploit import truncation
from evorl_ext.search.explore import Explore, explore
from evorl_ext.trees import Tree, all_finite, select, take
from evorl_ext.workflows.fitness import Fitness, Score
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.trainer import Member, Task, Trainer

Values = dict[str, jax.Array]


class PBTInputs(NamedTuple):
    """What a run reads and never changes. It is an argument, so new values need no new program."""

    task: Task
    fixed: dict[str, ArrayLike]  # each hyperparameter that is not searched, with a value per variant or setting
    space: spaces.Space
    warmup_rounds: ArrayLike = 0
    fraction: ArrayLike = 0.2
    step: ArrayLike = 0.2
    resample: ArrayLike = 0.1
    schedule: dict[str, ArrayLike] | None = None  # a value per round; the last one holds


class Record(NamedTuple):
    """The fittest member of the rounds before the last, as it was scored."""

    round: jax.Array
    member: jax.Array
    fitness: jax.Array
    agent: Tree

    @classmethod
    def of_last_round(cls, state: "PBTState") -> "Record":
        fitness = jnp.where(jnp.isnan(state.fitness) | (state.round == 0), -jnp.inf, state.fitness)
        member = fitness.argmax().astype(jnp.int32)
        return cls(state.round, member, *take((fitness, state.members.agent), member))


class PBTState(NamedTuple):
    """Members as they were scored. The copies that `parent` names are made when the next round starts."""

    key: jax.Array
    round: jax.Array  # rounds done
    members: Member  # a row per slot; the next three have a row per member
    hyperparams: Values
    fitness: jax.Array
    parent: jax.Array
    buffer: Tree
    inputs: PBTInputs
    history: pb2.History | None = None
    record: Record | None = None


class PBTMetrics(NamedTuple):
    """A row per member."""

    fitness: jax.Array
    hyperparams: Values
    parent: jax.Array
    diverged: jax.Array
    fitness_steps: jax.Array
    losses: Metrics


@dataclass(frozen=True)
class PBT:
    trainer: Trainer
    fitness: Fitness | None  # with none, every healthy member scores 0
    population: Population
    exploit: Literal["truncation", "none"] = "truncation"
    explore: Explore = "perturb"
    keeps_record: bool = False

    def init(self, key: jax.Array, inputs: PBTInputs) -> PBTState:
        population = self.population
        index = jnp.arange(population.size, dtype=jnp.int32)
        keys = population.keys(Stream.HYPERPARAMS.key(key))[: population.size]

        def draw(key: jax.Array, index: jax.Array) -> Values:
            searched = spaces.sample(key, inputs.space)
            searched.pop("variant", None)  # members take the variants in turn, so that all are tried
            return _complete(searched, index, inputs)

        hyperparams = jax.vmap(draw)(keys, index) | self._scheduled(inputs, 0)

        def init_member(key: jax.Array, hyperparams: Values, task: Task) -> tuple[Member, Tree, jax.Array]:
            member, steps = self.trainer.init(key, hyperparams, task)
            return member, steps, all_finite(steps)

        members, *gathered = population.map(
            init_member, (population.keys(Stream.INIT.key(key)), population.pad(hyperparams)), (inputs.task,)
        )
        buffer = self.trainer.share(self.trainer.empty_buffer(), *population.members(gathered))
        fitness = jnp.zeros(population.size, jnp.float32)
        fits = self.explore == "pb2" and self.exploit != "none" and inputs.space
        history = pb2.History.empty(population.size, inputs.space) if fits else None
        state = PBTState(key, jnp.int32(0), members, hyperparams, fitness, index, buffer, inputs, history)
        return population.pin(state._replace(record=Record.of_last_round(state) if self.keeps_record else None))

    def step(self, state: PBTState) -> tuple[PBTState, PBTMetrics]:
        """One round: make last round's copies, train, score, and choose the next copies."""
        population, inputs = self.population, state.inputs
        if state.record is not None:  # only now, as a host may have scored the last round
            last = Record.of_last_round(state)
            state = state._replace(record=select(last.fitness >= state.record.fitness, last, state.record))
        if self.exploit != "none":
            state = self._copy_parents(state)
        state = state._replace(hyperparams=state.hyperparams | self._scheduled(inputs, state.round))

        keys = population.keys(Stream.TRAIN.key(state.key, state.round))
        results = population.map(
            self._member_round,
            (keys, state.members, population.pad(state.hyperparams)),
            (inputs.task, state.buffer, Stream.FITNESS.key(state.key, state.round)),
        )
        steps, losses, score, healthy = population.members(results[1:])
        fitness = jnp.where(healthy, score.fitness, jnp.nan)

        parent = self.choose_parents(state.key, state.round, fitness, inputs)
        state = state._replace(
            round=state.round + 1,
            members=results[0],
            fitness=fitness,
            parent=parent,
            buffer=self.trainer.share(state.buffer, steps, healthy),
        )
        return population.pin(state), PBTMetrics(fitness, state.hyperparams, parent, ~healthy, score.env_steps, losses)

    def choose_parents(self, key: jax.Array, round: jax.Array, fitness: jax.Array, inputs: PBTInputs) -> jax.Array:
        """Whom each member copies after `round`, which counts from 0. A host can call it with its own fitness."""
        if self.exploit == "none":
            return jnp.arange(len(fitness), dtype=jnp.int32)
        return truncation(Stream.EXPLOIT.key(key, round), fitness, inputs.fraction, round >= inputs.warmup_rounds)

    def _member_round(
        self,
        key: jax.Array,
        member: Member,
        hyperparams: Values,
        task: Task,
        buffer: Tree,
        fitness_key: jax.Array,
    ) -> tuple[Member, Tree, Metrics, Score, jax.Array]:
        member, steps, losses = self.trainer.train(key, member, hyperparams, task, buffer)
        score = Score(jnp.float32(0), jnp.int32(0))
        if self.fitness is not None:
            score = self.fitness(fitness_key, self.trainer.agent, member.agent, task)
        # A broken critic counts even while its actor still scores well.
        return member, steps, losses, score, all_finite((member.agent, steps, score.fitness))

    def _copy_parents(self, state: PBTState) -> PBTState:
        population, inputs = self.population, state.inputs

        def mutate(key: jax.Array, values: Values) -> Values:
            return explore(key, values, inputs.space, self.explore, inputs.step, inputs.resample)

        def settle(moved: Values, values: Values, is_copy: jax.Array) -> Values:
            variant = moved.pop("variant", values["variant"])
            return select(is_copy, values | _complete(moved, variant, inputs), values)

        key, history = Stream.EXPLORE.key(state.key, state.round), state.history
        inherited, is_copy = take(state.hyperparams, state.parent), state.parent != jnp.arange(population.size)
        moved = jax.vmap(mutate)(population.keys(key)[: population.size], inherited)
        if history is not None:
            fitness = jnp.where(state.round > 0, state.fitness, jnp.nan)
            history = history.add(state.hyperparams, fitness, state.parent, inputs.space)
            moved = pb2.choose(Stream.PB2.key(state.key, state.round), history, inputs.space, is_copy, moved)
        agents = population.shard(take(state.members.agent, population.pad(state.parent)))
        return state._replace(
            members=state.members._replace(agent=agents),
            hyperparams=jax.vmap(settle)(moved, inherited, is_copy),
            history=history,
        )

    def _scheduled(self, inputs: PBTInputs, round: ArrayLike) -> Values:
        return {
            name: jnp.full(self.population.size, jnp.asarray(values).at[round].get(mode="clip"))
            for name, values in (inputs.schedule or {}).items()
        }


def _complete(searched: Values, variant: jax.Array, inputs: PBTInputs) -> Values:
    """A member's hyperparameters: its variant's, under the searched ones."""
    variants = max((jnp.size(values) for values in inputs.fixed.values()), default=1)
    variant = variant.astype(jnp.int32) % variants
    fixed = {
        name: jnp.broadcast_to(jnp.asarray(values, jnp.float32), variants)[variant]
        for name, values in inputs.fixed.items()
    }
    return spaces.with_derived(fixed | searched | {"variant": variant.astype(jnp.float32)})
