"""A search over groups of gradient-trained members. A round is: apply the last decision, train, score, decide.

Each of those is a stage. A run compiles every stage by itself, and a user's `jit` compiles them as one.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Metrics
from evorl_ext.backend.compiling import RunStage, Stage, directly
from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.population import cluster
from evorl_ext.population.layout import Population, Spread
from evorl_ext.search.scheduler import Decision
from evorl_ext.trees import Tree, repeat, take
from evorl_ext.workflows import decisions
from evorl_ext.workflows.decisions import SearchInputs, SearchState
from evorl_ext.workflows.fitness import Score
from evorl_ext.workflows.group import Group, Seating, Trained
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.trainer import Member, OfflineTrainer, Task

Batch = tuple[tuple[Group, ...], Population]  # groups that one program runs, and its layout


class SearchMetrics(NamedTuple):
    """Each array has an entry per member, in the order of their numbers."""

    fitness: jax.Array
    hyperparams: dict[str, jax.Array]
    parent: jax.Array
    diverged: jax.Array
    identity: jax.Array
    trained: jax.Array
    decision: Decision
    was_in: jax.Array | None  # whether it was still in the race
    turns: dict[str, jax.Array]  # so far, by each group's members together
    fitness_steps: Any = None
    losses: Any = None
    costs: Any = None  # as (member, limit)


@dataclass(frozen=True)
class Search:
    groups: tuple[Group, ...]
    population: Population
    archive_size: int = 0  # the best checkpoints that are kept
    same_episodes: bool = False  # rounds that are compared must play the same episodes, or the easiest would win
    shards: int = 1  # of the replay buffer
    schedules: bool = False  # whether the scheduler gives values that are neither fixed nor searched
    later_sizes: tuple[int, ...] = ()  # of a race, after each cut

    def init(self, key: jax.Array, inputs: SearchInputs, warmed: Any = None) -> SearchState:
        """Make the first state.

        Args:
            key: Decides everything random.
            inputs: From `make_workflow`. It holds the data, and the values and ranges of the hyperparameters.

        Returns:
            The state before the first round.
        """
        state = decisions.first_state(key, inputs, self.population.size, self.schedules)
        members, trained = {}, {}
        for group in self.groups:
            given = inputs.origins.get(group.name), (warmed or {}).get(group.name)
            members[group.name], trained[group.name] = group.init(self.population, state.seating, inputs.task, *given)
        buffer = next(
            (group.trainer.first_buffer(inputs.task) for group in self.groups if group.trainer.shares_steps), None
        )
        if self.shards > 1:
            buffer = Spread(repeat(buffer, self.shards))
        buffer = _share(self.groups, self.population, buffer, trained)
        state = state._replace(members=members, buffer=buffer, turns=dict.fromkeys(members, jnp.int32(0)))
        if not isinstance(trainer := self.groups[0].trainer, OfflineTrainer):
            nothing = jnp.tile(jnp.array([[jnp.inf], [-jnp.inf]], jnp.float32), trainer.agent.obs_dim)
            state = state._replace(seen=_widened(self.population, nothing, trained))
        if self.archive_size:
            empty = decisions.fittest(self.groups, self.population, state)
            state = state._replace(archive=repeat(empty, self.archive_size))
        return self.population.pin(state)

    def step(self, state: SearchState, run: RunStage = directly) -> tuple[SearchState, SearchMetrics]:
        """Run one round. It leaves the members as they were scored, and copies when it is next called.

        Args:
            state: From `init`, or from the last round.

        Returns:
            The next state, and the round's metrics.
        """
        state, losses = self.train(self.copy(state, run), run)
        score = self.score(state, run)
        changes, metrics = run(self._deciding(state, score.fitness, score.costs))
        return state._replace(**changes), metrics._replace(fitness_steps=score.env_steps, losses=losses)

    def train(self, state: SearchState, run: RunStage = directly) -> tuple[SearchState, Metrics]:
        """Let every member learn for a round.

        Args:
            state: From `init` or `copy`.

        Returns:
            The state, in which each fitness is 0, or NaN for a member that diverged; and each member's mean losses.
        """
        members, trained = dict(state.members), dict[str, Trained]()
        for batch in self._batches(state, run):
            changed, results = run(self._training(state, batch))
            members, trained = members | changed, trained | results
        return self._shared(state._replace(members=members), trained, run)

    def score(self, state: SearchState, run: RunStage = directly) -> Score:
        """Score every member, on the same random numbers.

        Args:
            state: From `train`.

        Returns:
            Each member's `fitness`, the `env_steps` that it took, and with limits its `costs`.
        """
        if self.groups[0].host_fitness is not None:
            return self._score_on_host(state, run)
        scores = [run(self._scoring(state, batch)) for batch in self._batches(state, run)]
        return scores[0] if len(scores) == 1 else run(Stage(f"sum of {len(scores)}", _summed, (), tuple(scores)))

    def select(self, state: SearchState, fitness: jax.Array, costs: jax.Array | None = None) -> SearchState:
        """End the round, and have the scheduler choose each member's `parent`.

        Args:
            state: From `train`.
            fitness: A number per member, from `score` or of your own.
            costs: With limits, each member's mean cost of an episode, as (member, limit).

        Returns:
            The state with that fitness and decision.
        """
        if jnp.shape(fitness) != state.fitness.shape:
            raise InputError(
                f"fitness has shape {jnp.shape(fitness)}, and needs a number per member: {state.fitness.shape}."
            )
        if (wanted := getattr(state.costs, "shape", None)) != getattr(costs, "shape", None):
            raise InputError(f"costs must have the shape {wanted}, as those from score do.")
        return state._replace(**directly(self._deciding(state, fitness, costs))[0])

    def copy(self, state: SearchState, run: RunStage = directly) -> SearchState:
        """Apply the last decision: members become mutated copies of their parents.

        Args:
            state: From `select`.

        Returns:
            The state to train next.
        """
        return run(self._applying(state))._replace(inputs=state.inputs)

    # What the runner asks of a workflow.

    def policies(self, state: SearchState) -> Stage:
        return Stage("policies", _policies, (self.groups, self.population), (state.members, state.inputs.task))

    @property
    def uses_the_host(self) -> bool:
        return self.groups[0].host_fitness is not None

    def start(self, seed: int, inputs: SearchInputs, plays: bool) -> Stage:
        warm_ups = {group.name: group.warm_up for group in self.groups if group.warm_up}
        scaling = jax.device_get(inputs.task.scaling) if plays and warm_ups else None
        warmed = {name: steps.play(seed, scaling) if plays else steps.shapes for name, steps in warm_ups.items()}
        return Stage("start", _start, (self,), (np.int32(seed), inputs, warmed), quick=True)

    def advance(self, state: SearchState, rounds: int, run: RunStage) -> tuple[SearchState, SearchMetrics]:
        return self.step(state, run)

    def stages(self, state: SearchState, rounds: int) -> list[Stage]:
        stages = [self._applying(state), self._deciding(state, state.fitness, state.costs)]
        if self.population.layout == "vmap" and len(self.groups) > 1:
            return stages  # each group's size is known only from the first state
        batch = self.groups, self.population
        scoring = [] if self.groups[0].host_fitness else [self._scoring(state, batch)]
        return [*self._training_ahead(state, batch), *scoring, *stages]

    def narrower_stages(self, state: SearchState) -> list[Stage]:
        """It takes each group to keep its share of the members. Any other size is compiled when it is needed."""
        population = self.population
        if population.layout == "map" or self.uses_the_host or not self.later_sizes:
            return []
        seating: Any = population.fetch(state.seating)
        stages = []
        for size in self.later_sizes:
            rows = population.seats()[:size]
            for group in self.groups if size < seating.trains.sum() else ():
                if count := round(
                    size * np.count_nonzero(group.has(seating.hyperparams) & seating.trains) / seating.trains.sum()
                ):
                    batch = (group,), population.narrowed(rows[:count])
                    stages += [self._training(state, batch), self._scoring(state, batch)]
        return stages

    def progress(self, state: SearchState) -> tuple[int, int]:
        turns, trains = jax.device_get((state.turns, state.decision.trains))
        return int(sum(turns.values())), self.population.size if trains is None else int(trains.sum())

    def trial(self, state: SearchState, size: int, steps: int) -> SearchState:
        task = replace(state.inputs.task, least_steps=self.population.place(np.int32(steps)))
        state = state._replace(inputs=state.inputs._replace(task=task))
        if state.decision.trains is None:
            return state
        left = np.arange(self.population.size) < size
        stays, trains = self.population.place((left, left.copy()))  # a stage writes over each
        return state._replace(decision=state.decision._replace(stays=stays, trains=trains))

    # The stages.

    def _batches(self, state: SearchState, run: RunStage) -> list[Batch]:
        """Under `vmap`, each group has a program as wide as it now is, and one with no members has none.

        Members that run in turn cost nothing while they are idle. There the groups are linked into one program, as XLA
        runs only one at a time on a CPU's devices, and each core would wait for the others' groups.
        """
        if run is directly or self.population.layout == "map" or self.groups[0].active(state.seating) is None:
            return [(self.groups, self.population)]
        seating = self.population.fetch(state.seating)
        active = {group.name: np.flatnonzero(np.asarray(group.active(seating))) for group in self.groups}
        busy = [group for group in self.groups if len(active[group.name])]
        return [((group,), self.population.narrowed(active[group.name])) for group in busy]

    def _training(self, state: SearchState, batch: Batch) -> Stage:
        members = {group.name: state.members[group.name] for group in batch[0]}
        given = members, state.seating, state.inputs.task, state.buffer
        return Stage(_named("train", batch), train_groups, batch, given, donated=1)

    def _training_ahead(self, state: SearchState, batch: Batch) -> list[Stage]:
        return [self._training(state, batch)]

    def _shared(self, state: SearchState, trained: dict[str, Trained], run: RunStage) -> tuple[SearchState, Metrics]:
        shapes = [leaf.shape for leaf in jax.tree.leaves(trained)]
        given = state.buffer, trained, state.seating, state.seen
        stage = Stage(f"share {[*trained]} {shapes}", _end_training, (self.groups, self.population), given, donated=1)
        buffer, fitness, losses, seen = run(stage)
        return state._replace(buffer=buffer, fitness=fitness, seen=seen), losses

    def _scoring(self, state: SearchState, batch: Batch) -> Stage:
        agents = {group.name: state.members[group.name].agent for group in batch[0]}
        given = agents, state.seating, state.inputs.task
        return Stage(_named("score", batch), _score_groups, (*batch, self.same_episodes), given)

    def _deciding(self, state: SearchState, fitness: Any, costs: Any) -> Stage:
        light = state._replace(members=None, buffer=None, archive=None, inputs=state.inputs._replace(task=None))
        return Stage("decide", _decide, (self.groups, self.population), (light, fitness, costs), quick=True)

    def _applying(self, state: SearchState) -> Stage:
        given = state._replace(inputs=None), state.inputs
        return Stage("apply", decisions.apply, (self.groups, self.population), given, donated=1, quick=True)

    def _score_on_host(self, state: SearchState, run: RunStage) -> Score:
        """Each process scores its own members."""
        population = self.population
        seating, so_far = population.fetch((state.seating, state.fitness))
        key = _fitness_key(seating._replace(key=jax.random.wrap_key_data(seating.key)), self.same_episodes)
        policies, held = population.fetch_own(run(self.policies(state))), population.own_rows(population.slots)
        costs = None if state.costs is None else np.full((len(held), state.costs.shape[1]), np.nan, np.float32)
        score = Score(np.full(len(held), np.nan, np.float32), np.zeros(len(held), np.int32), costs)
        for group in self.groups:
            active = group.active(seating)
            rows = np.intersect1d(np.arange(population.size) if active is None else np.flatnonzero(active), held)
            if len(rows) and group.host_fitness is not None:
                players = jax.device_put(take(policies[group.name], rows - held.start))
                given = key, players, ~np.isnan(so_far[seating.seated[rows]])
                with np.errstate(over="ignore"):  # the decision refuses an infinity
                    scored = run(Stage("score", group.host_fitness, (), given, on_host=True))
                    for whole, part in zip(jax.tree.leaves(score), jax.tree.leaves(scored), strict=True):
                        whole[rows - held.start] = part
        return population.place(take(cluster.joined(score), np.argsort(seating.seated)))


def _named(work: str, batch: Batch) -> str:
    return f"{work} {[group.name for group in batch[0]]} in {batch[1].lanes} lanes"


def _start(search: Search, seed: jax.Array, inputs: SearchInputs, warmed: Any) -> SearchState:
    return search.init(jax.random.key(seed), inputs, warmed)._replace(inputs=None)


def train_groups(
    groups: tuple[Group, ...], population: Population, members: dict[str, Member], *shared: Tree
) -> tuple[dict[str, Member], dict[str, Trained]]:
    changed, trained = {}, {}
    for group in groups:
        changed[group.name], trained[group.name] = group.train(population, members[group.name], *shared)
    return population.shard((changed, trained))


def _share(groups: tuple[Group, ...], population: Population, buffer: Tree, trained: dict[str, Trained]) -> Tree:
    """A sharded buffer takes the steps of its own device's members, so that none are sent."""
    for group in groups:
        if group.name not in trained or not group.trainer.shares_steps:
            continue
        steps, _, healthy, _ = trained[group.name]
        if not isinstance(buffer, Spread):
            buffer = population.replicate(buffer.add(*population.members((steps, healthy))))
            continue
        shards = len(buffer.parts.size)
        by_shard = jax.tree.map(
            lambda rows, n=shards: rows.reshape(n, len(rows) // n, *rows.shape[1:]), (steps, healthy)
        )
        buffer = Spread(population.on_each_device(jax.vmap(type(buffer.parts).add), buffer.parts, *by_shard))
    return buffer


def _widened(population: Population, seen: Any, trained: dict[str, Trained]) -> Any:
    """Each device sends one range, and not one for each of its members."""
    for result in trained.values():
        if result.seen is not None:
            counts = result.healthy & (population.numbers >= 0)
            ranges = jnp.where(counts[:, None, None], result.seen, seen)
            seen = _hull(population.replicate(population.on_each_device(_hull, ranges)), seen)[0]
    return seen


def _hull(ranges: jax.Array, *others: jax.Array) -> jax.Array:
    """Of ranges as (row, end, entry), as one such row."""
    ranges = jnp.concatenate([ranges, *(other[None] for other in others)])
    return jnp.stack([ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)])[None]


def _end_training(
    groups: tuple[Group, ...],
    population: Population,
    buffer: Tree,
    trained: dict[str, Trained],
    seating: Seating,
    seen: Any,
) -> tuple[Tree, jax.Array, Metrics, Any]:
    """The buffer with the new steps, each member's fitness so far and losses, and the range of all that was seen."""
    unknown, rows = jnp.full(population.size, jnp.nan, jnp.float32), jnp.argsort(seating.seated)
    fitness, losses = unknown, Metrics()
    for group in groups:
        if (result := trained.get(group.name)) is not None:
            new_losses, healthy = take(population.members((result.losses, result.healthy)), rows)
            fitness, belongs = jnp.where(healthy, 0, fitness), group.has(seating.hyperparams)
            losses |= {name: jnp.where(belongs, loss, losses.get(name, unknown)) for name, loss in new_losses.items()}
    return _share(groups, population, buffer, trained), *population.replicate(
        (fitness, losses, _widened(population, seen, trained))
    )


def _fitness_key(seating: Seating, same_episodes: bool) -> jax.Array:
    return Stream.FITNESS.key(seating.key, 0 if same_episodes else seating.round)


def _score_groups(
    groups: tuple[Group, ...], population: Population, same_episodes: bool, agents: Tree, seating: Seating, task: Task
) -> Score:
    """In the order of the members' numbers. One of another group gets 0, so the groups' scores add up."""
    key = _fitness_key(seating, same_episodes)
    score = _summed(*(group.score(population, agents[group.name], seating, key, task) for group in groups))
    return population.replicate(take(population.members(score), jnp.argsort(seating.seated)))


def _summed(*scores: Score) -> Score:
    return jax.tree.map(lambda first, *rest: sum(rest, first), *scores)


def _decide(
    groups: tuple[Group, ...], population: Population, state: SearchState, fitness: jax.Array, costs: Any
) -> tuple[dict[str, Any], SearchMetrics]:
    """The fields of the state that change, and the round's metrics."""
    new = decisions.decide(groups, state, fitness, costs)
    metrics = SearchMetrics(
        *(new.fitness, new.hyperparams, new.parent, jnp.isnan(new.fitness), new.identity, new.trained),
        *(new.decision, state.decision.stays, new.turns),
        costs=new.costs,
    )
    changed = ("round", "fitness", "trained", "turns", "decision", "scheduler", "costs")
    return population.replicate(({name: getattr(new, name) for name in changed}, metrics))


def _policies(
    groups: tuple[Group, ...], population: Population, members: dict[str, Member], task: Task
) -> dict[str, Policy]:
    return population.shard({group.name: group.policies(members[group.name].agent, task) for group in groups})
