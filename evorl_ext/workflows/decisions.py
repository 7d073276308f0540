"""A search's state, and how a scheduler's decisions change it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.errors import InputError
from evorl_ext.population.layout import Population
from evorl_ext.search import limits
from evorl_ext.search.scheduler import Decision, Scheduler, Scores
from evorl_ext.search.space import Mutation, Space, Values, sample
from evorl_ext.trees import Tree, select, take
from evorl_ext.workflows.group import Group, Seating
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.trainer import Origin


class SearchInputs(NamedTuple):
    """What a run reads and never changes. It is an argument, so new values need no new program."""

    task: Any
    scheduler: Scheduler
    fixed: dict[str, ArrayLike]  # each hyperparameter that is not searched, with a value per variant or setting
    space: Space
    mutation: Mutation = Mutation()
    starts: dict[str, ArrayLike] = {}  # noqa: RUF012  each setting's first searched values; NaN is drawn
    origins: dict[str, Origin] = {}  # noqa: RUF012  for each group, another run's winner that its members begin as
    first_weights: dict[str, ArrayLike] = {}  # noqa: RUF012  of the reward, for each member; NaN is drawn
    at_most: Any = None  # for each limit


class Checkpoint(NamedTuple):
    """A round's fittest member, as it was scored. An archive has a row of these for each place."""

    round: jax.Array
    member: jax.Array
    fitness: jax.Array
    group: jax.Array  # its place in the list of groups
    policies: dict[str, Tree]  # for each group, a policy's params and scaling
    costs: Any = None


class SearchState(NamedTuple):
    """Members as they were scored. The `decision` is applied when the next round starts.

    `members` has a row per slot. Every other array with an entry per member is in the order of their numbers.
    """

    key: jax.Array
    round: jax.Array  # rounds done
    seated: jax.Array  # the member in each row
    hyperparams: Values
    fitness: jax.Array
    trained: jax.Array  # in the last round
    decision: Decision
    scheduler: Tree  # what it remembers
    inputs: Any
    members: Any = None  # for each group
    turns: Any = None  # for each group, its members' rounds so far
    buffer: Tree = None
    archive: Checkpoint | None = None  # of the fittest rounds before the last
    costs: Any = None  # as (member, limit), if there are limits
    seen: Any = None  # the least and the greatest of each entry that members have observed, in their units

    @property
    def identity(self) -> jax.Array:
        return jnp.arange(len(self.fitness), dtype=jnp.int32)

    @property
    def parent(self) -> jax.Array:
        return self.identity if self.decision.parent is None else self.decision.parent

    @property
    def seating(self) -> Seating:
        return Seating(self.key, self.round, self.seated, self.hyperparams, self.decision.trains)

    @property
    def scores(self) -> Scores:
        space, mutation = self.inputs.space, self.inputs.mutation
        return Scores(self.round, self.fitness, self.trained, self.hyperparams, space, mutation, self.costs)


def first_state(key: jax.Array, inputs: SearchInputs, size: int, schedules: bool) -> SearchState:
    """With no agents yet."""
    members, everyone = jnp.arange(size, dtype=jnp.int32), jnp.ones(size, bool)
    values = jax.vmap(_first_values, (None, 0, None))(key, members, inputs)
    values |= {name: jnp.where(jnp.isnan(first), values[name], first) for name, first in inputs.first_weights.items()}
    hyperparams = _with_fixed(values, members, inputs)
    remembered = inputs.scheduler.init(jax.random.fold_in(key, Stream.SCHEDULER), size, inputs.space)
    remembered = _strongly_typed(remembered)
    fitness = jnp.zeros(size, jnp.float32)
    state = SearchState(key, jnp.int32(0), members, hyperparams, fitness, everyone, Decision(), remembered, inputs)
    if inputs.at_most is not None:
        state = state._replace(costs=jnp.full((size, len(inputs.at_most)), jnp.nan, jnp.float32))
    # The state has room for each kind of choice that this scheduler makes.
    made = jax.eval_shape(lambda: _checked_decision(state)[1])
    nothing_changes = Decision(members, everyone, inputs.scheduler.first_to_train(size), ~everyone)
    state = state._replace(
        decision=Decision(*(None if a is None else b for a, b in zip(made, nothing_changes, strict=True)))
    )
    return _with_next_values(state) if schedules else state


def _first_values(key: jax.Array, member: jax.Array, inputs: SearchInputs) -> Values:
    """The first members take the given starts, and any others a mutation of them."""
    key = jax.random.fold_in(Stream.HYPERPARAMS.key(key), member)
    drawn = sample(key, inputs.space)
    drawn.pop("variant", None)  # members take the variants in turn, so that all are tried
    if not inputs.starts:
        return drawn
    count = max(jnp.size(values) for values in inputs.starts.values())
    given = {name: jnp.asarray(values)[member % count] for name, values in inputs.starts.items()}
    exact = drawn | {name: jnp.where(jnp.isnan(value), drawn[name], value) for name, value in given.items()}
    perturb = Mutation(inputs.mutation.size, inputs.mutation.resample)
    near = perturb(jax.random.fold_in(key, 1), exact, {name: inputs.space[name] for name in drawn})
    return select(member < count, exact, near)


def _with_fixed(values: Values, variant: jax.Array, inputs: SearchInputs) -> Values:
    """Members' hyperparameters, with those that follow from each one's variant."""
    variants = max((jnp.size(row) for row in inputs.fixed.values()), default=1)
    variant = variant.astype(jnp.int32) % variants
    fixed = {name: jnp.broadcast_to(jnp.asarray(row, "f"), variants)[variant] for name, row in inputs.fixed.items()}
    return values | fixed | {"variant": variant.astype(jnp.float32)}


def decide(groups: tuple[Group, ...], state: SearchState, fitness: jax.Array, costs: Any = None) -> SearchState:
    """Ends the round with that fitness, and those costs if there are limits."""
    fitness = jnp.asarray(fitness, jnp.float32)
    is_sound = jnp.isfinite(state.fitness) & jnp.isfinite(fitness)
    if costs is not None:
        is_sound &= jnp.isfinite(costs).all(axis=1)
        state = state._replace(costs=jnp.where(is_sound[:, None], jnp.asarray(costs, jnp.float32), jnp.nan))
    fitness = jnp.where(is_sound, fitness, jnp.nan)
    trained = jnp.ones(len(fitness), bool) if state.decision.trains is None else state.decision.trains
    turns = {g.name: state.turns[g.name] + jnp.sum(trained & g.has(state.hyperparams), dtype=jnp.int32) for g in groups}
    state = state._replace(round=state.round + 1, fitness=fitness, trained=trained, turns=turns)
    remembered, decision = _checked_decision(state)
    return state._replace(scheduler=remembered, decision=decision)


def _checked_decision(state: SearchState) -> tuple[Tree, Decision]:
    """The scheduler's, which may be a user's. It says both who stays and who trains, or neither."""
    key = Stream.EXPLOIT.key(state.key, state.round - 1)
    result = state.inputs.scheduler.decide(key, state.scheduler, state.scores)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Decision)):
        raise InputError("pbt.scheduler: its decide must return its next state and an evorl_ext.Decision.")
    fields = {}
    for name, value in result[1]._asdict().items():
        if value is not None and jnp.shape(value) != state.fitness.shape:
            raise InputError(
                f"pbt.scheduler: its decision's {name} has shape {jnp.shape(value)}, and needs an entry per member: "
                f"{state.fitness.shape}."
            )
        fields[name] = None if value is None else jnp.asarray(value).astype(jnp.int32 if name == "parent" else bool)
    decision = Decision(**fields)
    if decision.stays is not None or decision.trains is not None:
        stays = jnp.ones(len(state.fitness), bool)
        for flags in (state.decision.stays, decision.stays):  # a cut is for good
            stays = stays if flags is None else stays & flags
        decision = decision._replace(stays=stays, trains=stays if decision.trains is None else stays & decision.trains)
    return _like(state.scheduler, result[0]), decision


def _like(before: Tree, after: Tree) -> Tree:
    """A scheduler's next state, which a checkpoint and a compiled round need to keep its form."""
    forms = [jax.tree.map(lambda leaf: f"{jax.typeof(leaf).dtype}{list(jnp.shape(leaf))}", s) for s in (before, after)]
    if forms[0] != forms[1]:
        raise InputError(f"pbt.scheduler: its state was {forms[0]}, and becomes {forms[1]}. It must keep that form.")
    return _strongly_typed(after)


def _strongly_typed(tree: Tree) -> Tree:
    """A Python number is weakly typed, and a compiled program's arguments must keep their types."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def _with_next_values(state: SearchState) -> SearchState:
    inputs, key = state.inputs, Stream.EXPLORE.key(state.key, state.round)
    remembered, proposed = inputs.scheduler.propose(key, state.scheduler, state.scores, state.decision)
    values = take(state.hyperparams, state.parent) | {name: jnp.asarray(value, "f") for name, value in proposed.items()}
    hyperparams = _with_fixed(values, values["variant"], inputs)
    return state._replace(hyperparams=hyperparams, scheduler=_like(state.scheduler, remembered))


def apply(groups: tuple[Group, ...], population: Population, state: SearchState, inputs: SearchInputs) -> SearchState:
    """The state with the last decision carried out, and without its inputs."""
    state = state._replace(inputs=inputs)
    if state.archive is not None:
        state = state._replace(archive=_with_the_last_round(groups, population, state, state.archive))

    decision, rows = state.decision, jnp.argsort(state.seated)
    state, members = _with_next_values(state), dict(state.members)
    # Those that train move to rows that are spread over the devices. Environments and buffers stay in their rows.
    moves = decision.trains is not None and not any(getattr(group.trainer, "private", False) for group in groups)
    if moves:
        trainees_first = jnp.argsort(~decision.trains, stable=True).astype(jnp.int32)
        state = state._replace(seated=trainees_first[population.seats().argsort()])
    source = jnp.append(rows[state.parent[state.seated]], jnp.arange(population.size, population.slots))
    for group in groups:
        agents = members[group.name].agent
        if moves or decision.parent is not None:
            agents = population.take(agents, source.astype(jnp.int32))
        if decision.restarts is not None:
            seating = state.seating._replace(trains=decision.restarts)
            origin, is_copy = inputs.origins.get(group.name), state.parent != state.identity
            agents = group.restarted(population, agents, seating, is_copy, inputs.task, origin)
        members[group.name] = members[group.name]._replace(agent=agents)

    if decision.parent is not None:
        decision = decision._replace(parent=state.identity)
    if decision.restarts is not None:
        decision = decision._replace(restarts=jnp.zeros_like(decision.restarts))
    return population.pin(state._replace(members=members, decision=decision, inputs=None))


def _with_the_last_round(
    groups: tuple[Group, ...], population: Population, state: SearchState, archive: Checkpoint
) -> Checkpoint:
    """Its fittest takes the place of a less fit checkpoint. With limits, that is so in each band of costs."""
    places = len(archive.fitness)
    band_of_place = np.zeros(places, np.int32) if state.costs is None else limits.BAND_OF_PLACE
    for band in np.unique(band_of_place):
        entrants = state
        if state.costs is not None:
            is_in_band = limits.band(state.costs, state.inputs.at_most) == band
            entrants = state._replace(fitness=jnp.where(is_in_band, state.fitness, jnp.nan))
        last = fittest(groups, population, entrants)
        lowest = jnp.where(band_of_place == band, archive.fitness, jnp.inf).argmin()
        enters = (jnp.arange(places) == lowest) & (last.fitness >= archive.fitness)
        archive = jax.vmap(select, (0, None, 0))(enters, last, archive)
    return archive


def fittest(groups: tuple[Group, ...], population: Population, state: SearchState) -> Checkpoint:
    """Of the last round."""
    fitness = jnp.where(jnp.isnan(state.fitness) | (state.round == 0), -jnp.inf, state.fitness)
    member, policies = fitness.argmax().astype(jnp.int32), {}
    for group in groups:
        rows = group.policies(state.members[group.name].agent, state.inputs.task)
        policies[group.name] = population.take((rows.params, rows.scaling), jnp.argmax(state.seated == member))
    place = jnp.argmax(jnp.array([group.has(state.hyperparams)[member] for group in groups])).astype(jnp.int32)
    return Checkpoint(state.round, member, fitness[member], place, policies, take(state.costs, member))
