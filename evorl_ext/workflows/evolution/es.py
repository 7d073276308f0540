"""Evolution strategies: evosax moves one distribution, and the members are samples from it."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.policy import Policy
from evorl_ext.search.strategies import Strategy
from evorl_ext.trees import Tree, all_finite, repeat, select
from evorl_ext.workflows.evolution.base import Evolution, EvolutionMetrics, EvolutionState, Individual
from evorl_ext.workflows.evolution.rollout import LEAST_STEPS, Result, Settings
from evorl_ext.workflows.keys import Stream


class Distribution(NamedTuple):
    strategy: Tree
    stats: Moments  # one set for the population


@dataclass(frozen=True)
class EvolutionStrategy(Evolution):
    strategy: Strategy

    def init(self, key: jax.Array, inputs: Settings) -> EvolutionState:
        origin, stats = self.rollout.first_weights(inputs)
        search = Distribution(self.strategy.init(Stream.INIT.key(key), origin, inputs), stats)
        return self._first_state(key, Individual(repeat(origin, self.population.slots)), search, inputs)

    def propose(self, state: EvolutionState) -> tuple[Policy, jax.Array | None]:
        members = self._members(self._ask(state)[0])
        return jax.vmap(self.rollout.policy, (0, None))(members.params, state.search.stats), None

    def step(self, state: EvolutionState, played: Result | None = None) -> tuple[EvolutionState, EvolutionMetrics]:
        """One generation: sample, roll out unless the members have been `played`, and move the distribution."""
        population, settings, stats = self.population, state.inputs, state.search.stats
        samples, search = self._ask(state)
        members = self._members(samples)
        shared = Stream.FITNESS.key(state.key, state.round), stats, settings.get(LEAST_STEPS, 0)
        fitness, steps, seen, terms = population.members(population.map(self._live, (members.params, played), shared))
        merit, costs = self.rollout.merit(fitness, terms, settings), self.rollout.costs_in(terms)
        search = self.strategy.tell(Stream.EXPLOIT.key(state.key, state.round), search, samples, merit, settings)
        state = state._replace(
            round=state.round + 1,
            members=members,
            fitness=fitness,
            search=Distribution(search, stats.merge(seen.pooled())),
            costs=costs,
        )
        parent = jnp.arange(population.size, dtype=jnp.int32)
        return population.pin(state), EvolutionMetrics(fitness, parent, steps, costs)

    @property
    def finalist_numbers(self) -> np.ndarray:
        """The mean has the number after the samples', and padding -1."""
        numbers = self.population.numbers.reshape(self.population.mesh.size, -1)
        return np.append(np.pad(numbers, ((0, 0), (0, 1)), constant_values=-1).ravel()[:-1], self.population.size)

    def finalists(self, state: EvolutionState) -> Individual:
        """Each device's last samples, then the distribution's mean."""
        population = self.population
        means = repeat(self.strategy.mean(state.search.strategy, self._origin(), state.inputs), population.mesh.size)
        params = population.on_each_device(
            lambda *trees: jax.tree.map(lambda *rows: jnp.concatenate(rows), *trees), state.members.params, means
        )
        return Individual(params, repeat(state.search.stats, len(self.finalist_numbers)))

    def _ask(self, state: EvolutionState) -> tuple[jax.Array, Tree]:
        """A row of weights for each member. evosax mirrors, sorts and sums rows, so a device can keep to columns."""
        key = Stream.EXPLORE.key(state.key, state.round)
        samples, search = self.strategy.ask(key, state.search.strategy, ravel_pytree(self._origin())[0], state.inputs)
        return self.population.by_columns(samples), search

    def _members(self, samples: jax.Array) -> Individual:
        population = self.population
        rows = population.shard(population.by_columns(population.pad(samples)))
        return Individual(jax.vmap(ravel_pytree(self._origin())[1])(rows))

    def _origin(self) -> Tree:
        return self.rollout.network.create(self.rollout.env.obs_dim)

    def _live(
        self, params: Tree, played: Result | None, key: jax.Array, stats: Moments, least_steps: jax.Array
    ) -> tuple[jax.Array, jax.Array, Moments, Tree]:
        result = played or self.rollout(
            key, self.rollout.policy(params, stats), anyone=self.population.any, least_steps=least_steps
        )
        healthy = all_finite((params, result.seen, result.fitness, result.terms))
        seen = select(healthy, result.seen, Moments.empty(stats.mean.shape))
        return jnp.where(healthy, result.fitness, jnp.nan), result.steps, seen, result.terms
