"""Population-based training (Jaderberg et al. 2017, arXiv 1711.09846), for any agent."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.agents.base import Metrics
from evorl_ext.buffers.shared import Shard
from evorl_ext.errors import InputError
from evorl_ext.population.layout import Population, Spread
from evorl_ext.search import pb2
from evorl_ext.search import space as spaces
from evorl_ext.search.exploit import truncation
from evorl_ext.search.explore import Explore, explore
from evorl_ext.search.race import Rules, Standings
from evorl_ext.trees import Tree, all_finite, repeat, select, take
from evorl_ext.workflows.fitness import Fitness, Score
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.trainer import Member, Task, Trainer, Values

PODIUM = 3  # checkpoints kept for a play-off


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
    starts: dict[str, ArrayLike] | None = None  # each setting's first searched values; NaN is drawn from the space
    rules: Rules | None = None  # of a race
    warmed: Tree = None  # for `init` alone: each slot's first steps, if they have been played already


class Record(NamedTuple):
    """The fittest member of the rounds before the last, as it was scored."""

    round: jax.Array
    member: jax.Array
    fitness: jax.Array
    agent: Tree


class PBTState(NamedTuple):
    """Members as they were scored. The copies that `parent` names are made when the next round starts."""

    key: jax.Array
    round: jax.Array  # rounds done
    members: Member  # a row per slot; the next four have a row per member
    identity: jax.Array  # a member's number, which it keeps whatever row it is in
    hyperparams: Values
    fitness: jax.Array
    parent: jax.Array  # a row
    buffer: Tree
    inputs: PBTInputs
    history: pb2.History | None = None
    record: Record | None = None
    podium: Record | None = None  # the fittest rounds before the last, with only a policy's params and scaling
    standings: Standings | None = None  # of a race


class PBTMetrics(NamedTuple):
    """A row per member."""

    fitness: jax.Array
    hyperparams: Values
    parent: jax.Array
    diverged: jax.Array
    fitness_steps: jax.Array
    losses: Metrics
    identity: jax.Array
    standings: Standings | None = None


@dataclass(frozen=True)
class PBT:
    """A round is `train`, `score`, `select` and `copy`. `step` runs all four, the last round's copy first."""

    trainer: Trainer
    fitness: Fitness | None  # with none, every healthy member scores 0
    population: Population
    exploit: Literal["truncation", "none"] = "truncation"
    explore: Explore = "perturb"
    winner: Literal["last", "best", "playoff"] = "last"
    run_length: tuple[str, ...] = ()  # the hyperparameters that a race sets to its survivors' expected updates

    def init(self, key: jax.Array, inputs: PBTInputs) -> PBTState:
        """The first state. `inputs` holds the data and the values and ranges of the hyperparameters."""
        population = self.population
        index = jnp.arange(population.size, dtype=jnp.int32)
        keys = population.keys(Stream.HYPERPARAMS.key(key))[: population.size]

        def draw(key: jax.Array, index: jax.Array) -> Values:
            searched = spaces.sample(key, inputs.space)
            searched.pop("variant", None)  # members take the variants in turn, so that all are tried
            return _complete(_started(key, searched, index, inputs), index, inputs)

        hyperparams = jax.vmap(draw)(keys, index) | _scheduled(inputs, 0, population.size)
        hyperparams = dict.fromkeys(self.run_length, jnp.ones(population.size, jnp.float32)) | hyperparams

        def init_member(key: jax.Array, hyperparams: Values, warmed: Tree, task: Task) -> tuple[Member, Tree, Tree]:
            member, steps = self.trainer.init(key, hyperparams, task, *[warmed] * (warmed is not None))
            return member, steps, all_finite(steps)

        each = population.keys(Stream.INIT.key(key)), population.pad(hyperparams), inputs.warmed
        members, *gathered = population.map(init_member, each, (inputs.task,))
        inputs = inputs._replace(warmed=None)
        empty = self.trainer.empty_buffer()
        buffer = self._share(Spread(repeat(empty, self._shards)) if self._shards > 1 else empty, *gathered)
        fitness = jnp.zeros(population.size, jnp.float32)
        fits = self.explore == "pb2" and self.exploit != "none" and inputs.space
        history = pb2.History.empty(population.size, inputs.space) if fits else None
        state = PBTState(key, jnp.int32(0), members, index, hyperparams, fitness, index, buffer, inputs, history)
        if self.winner == "best":
            state = state._replace(record=self._fittest(state))
        if self.winner == "playoff":
            state = state._replace(podium=repeat(self._fittest(state, light=True), PODIUM))
        return population.pin(state)

    def step(self, state: PBTState) -> tuple[PBTState, PBTMetrics]:
        """One round, and its metrics. It leaves the members as they were scored, and copies when it is next called."""
        state, losses = self.train(self.copy(state))
        score = self.score(state)
        state = self.select(state, score.fitness)
        return self.population.pin(state), self.metrics(state, score, losses)

    def train(self, state: PBTState) -> tuple[PBTState, Metrics]:
        """Every member learns. It gives the state and the mean losses. Until `select`, a fitness is 0, or NaN."""
        population, inputs = self.population, state.inputs
        hyperparams = state.hyperparams | self._scheduled(state)

        def learn(key: jax.Array, member: Member, values: Values, shard: Tree, task: Task, buffer: Tree) -> Tree:
            buffer = buffer if shard is None else Shard(buffer.parts, shard % len(buffer.parts.size))
            member, steps, losses = self.trainer.train(key, member, values, task, buffer)
            # A broken critic counts even while its actor still scores well.
            return member, steps, losses, all_finite((member.agent, steps))

        keys = population.keys(Stream.TRAIN.key(state.key, state.round), state.identity)
        shard = jnp.arange(population.size) * self._shards // population.size if self._shards > 1 else None
        members, steps, losses, healthy = population.map(
            learn,
            (keys, state.members, population.pad(hyperparams), shard),
            (inputs.task, state.buffer),
            self._active(state),
            lambda zeros, key, member, *_: (member, *zeros[1:]),  # not healthy, so it adds no steps
        )
        buffer, (losses, healthy) = self._share(state.buffer, steps, healthy), population.members((losses, healthy))
        fitness = jnp.where(healthy, jnp.float32(0), jnp.nan)
        return population.pin(
            state._replace(members=members, hyperparams=hyperparams, fitness=fitness, buffer=buffer)
        ), losses

    def score(self, state: PBTState) -> Score:
        """Every member's `fitness`, on the same random numbers, and the `env_steps` that it took."""
        if (fitness := self.fitness) is None:
            return Score(*(jnp.zeros(self.population.size, kind) for kind in (jnp.float32, jnp.int32)))

        def judge(agent: Tree, key: jax.Array, task: Task) -> Score:
            return fitness(key, self.trainer.agent, agent, task)

        shared = self.fitness_key(state), state.inputs.task
        return self.population.members(self.population.map(judge, (state.members.agent,), shared, self._active(state)))

    def fitness_key(self, state: PBTState) -> jax.Array:
        """Rounds that are compared with each other play the same episodes, or the easiest would win."""
        return Stream.FITNESS.key(state.key, 0 if self.winner == "playoff" or state.standings else state.round)

    def select(self, state: PBTState, fitness: jax.Array) -> PBTState:
        """End the round with `fitness`, which may be your own, and choose each member's `parent`."""
        if jnp.shape(fitness) != state.fitness.shape:
            raise InputError(
                f"fitness has shape {jnp.shape(fitness)}, and needs a number per member: {state.fitness.shape}."
            )
        fitness = jnp.asarray(fitness, jnp.float32)
        fitness = jnp.where(jnp.isfinite(state.fitness) & jnp.isfinite(fitness), fitness, jnp.nan)
        return self._choose(state, fitness)._replace(round=state.round + 1, fitness=fitness)

    def copy(self, state: PBTState) -> PBTState:
        """Members become mutated copies of their parents."""
        population, inputs = self.population, state.inputs
        if state.record is not None:
            last = self._fittest(state)
            state = state._replace(record=select(last.fitness >= state.record.fitness, last, state.record))
        if state.podium is not None:
            last, lowest = self._fittest(state, light=True), state.podium.fitness.argmin()
            enters = (jnp.arange(PODIUM) == lowest) & (last.fitness >= state.podium.fitness)
            state = state._replace(podium=jax.vmap(select, (0, None, 0))(enters, last, state.podium))
        if self.exploit == "none" and state.standings is None:
            return state

        def mutate(key: jax.Array, values: Values) -> Values:
            return explore(key, values, inputs.space, self.explore, inputs.step, inputs.resample)

        def settle(moved: Values, values: Values, is_copy: jax.Array) -> Values:
            variant = moved.pop("variant", values["variant"])
            return select(is_copy, values | _complete(moved, variant, inputs), values)

        keys = population.keys(Stream.EXPLORE.key(state.key, state.round), state.identity)[: population.size]
        rows, history = jnp.arange(population.size, dtype=jnp.int32), state.history
        inherited, is_copy = take(state.hyperparams, state.parent), state.parent != rows
        moved = jax.vmap(mutate)(keys, inherited)
        if history is not None:
            fitness = jnp.where(state.round > 0, state.fitness, jnp.nan)
            history = history.add(state.hyperparams, fitness, state.parent, inputs.space)
            moved = pb2.choose(Stream.PB2.key(state.key, state.round), history, inputs.space, is_copy, moved)
        state, source = self._reseat(
            state._replace(hyperparams=jax.vmap(settle)(moved, inherited, is_copy), history=history), state.parent
        )
        agents = population.take(state.members.agent, jnp.append(source, jnp.arange(population.size, population.slots)))
        return state._replace(members=state.members._replace(agent=agents), parent=rows)

    def metrics(self, state: PBTState, score: Score, losses: Metrics) -> PBTMetrics:
        rows = state.fitness, state.hyperparams, state.parent, jnp.isnan(state.fitness), score.env_steps
        return PBTMetrics(*rows, losses, state.identity, state.standings)

    @property
    def _shards(self) -> int:
        return getattr(self.trainer, "shards", 1)

    def _share(self, buffer: Tree, steps: Tree, healthy: jax.Array) -> Tree:
        """A sharded buffer takes the steps of its own device's members, so that none are sent."""
        if not isinstance(buffer, Spread):
            return self.trainer.share(buffer, *self.population.members((steps, healthy)))
        grouped = jax.tree.map(
            lambda own: own.reshape(self._shards, len(own) // self._shards, *own.shape[1:]), (steps, healthy)
        )
        return Spread(self.population.on_each_device(jax.vmap(self.trainer.share), buffer.parts, *grouped))

    def _fittest(self, state: PBTState, light: bool = False) -> Record:
        """Of the last round. A `light` one has only its policy's params and scaling."""
        fitness = jnp.where(jnp.isnan(state.fitness) | (state.round == 0), -jnp.inf, state.fitness)
        agents, row = state.members.agent, fitness.argmax()
        if light:
            policies = jax.vmap(lambda agent: state.inputs.task.policy(self.trainer.agent, agent))(agents)
            agents = policies.params, policies.scaling
        return Record(state.round, state.identity[row], fitness[row], self.population.take(agents, row))

    def _choose(self, state: PBTState, fitness: jax.Array) -> PBTState:
        inputs, parent = state.inputs, jnp.arange(len(fitness), dtype=jnp.int32)
        if self.exploit != "none":
            key = Stream.EXPLOIT.key(state.key, state.round)
            parent = truncation(key, fitness, inputs.fraction, state.round >= inputs.warmup_rounds)
        return state._replace(parent=parent)

    def _active(self, state: PBTState) -> jax.Array | None:
        return None

    def _reseat(self, state: PBTState, parent: jax.Array) -> tuple[PBTState, jax.Array]:
        """The state with its members in the rows that they will train in, and the row whose agent each takes."""
        return state, parent

    def _scheduled(self, state: PBTState) -> Values:
        return _scheduled(state.inputs, state.round, self.population.size)


def _scheduled(inputs: PBTInputs, round: ArrayLike, size: int) -> Values:
    schedule = inputs.schedule or {}
    return {name: jnp.full(size, jnp.asarray(values).at[round].get(mode="clip")) for name, values in schedule.items()}


def _started(key: jax.Array, drawn: Values, index: jax.Array, inputs: PBTInputs) -> Values:
    """The first members take the given values, and any others a mutation of them."""
    if not inputs.starts:
        return drawn
    count = max(jnp.size(values) for values in inputs.starts.values())
    given = {name: jnp.asarray(values)[index % count] for name, values in inputs.starts.items()}
    exact = drawn | {name: jnp.where(jnp.isnan(value), drawn[name], value) for name, value in given.items()}
    space = {name: inputs.space[name] for name in drawn}
    near = explore(jax.random.fold_in(key, 1), exact, space, "perturb", inputs.step, inputs.resample)
    return select(index < count, exact, near)


def _complete(searched: Values, variant: jax.Array, inputs: PBTInputs) -> Values:
    """A member's hyperparameters: its variant's, under the searched ones."""
    variants = max((jnp.size(values) for values in inputs.fixed.values()), default=1)
    variant = variant.astype(jnp.int32) % variants
    fixed = {
        name: jnp.broadcast_to(jnp.asarray(values, jnp.float32), variants)[variant]
        for name, values in inputs.fixed.items()
    }
    return spaces.with_derived(fixed | searched | {"variant": variant.astype(jnp.float32)})
