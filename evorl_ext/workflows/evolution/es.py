"""Evolution strategies: evosax moves one distribution, and the members are samples from it."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.policy import Policy
from evorl_ext.population.layout import Population
from evorl_ext.search.strategies import Strategy
from evorl_ext.trees import Tree, all_finite, repeat, select, take
from evorl_ext.workflows.evolution.rollout import Result, Rollout
from evorl_ext.workflows.evolution.state import LEAST_STEPS, EvolutionMetrics, EvolutionState, Individual, Settings
from evorl_ext.workflows.keys import Stream


class Search(NamedTuple):
    strategy: Tree
    stats: Moments  # one set for the population


@dataclass(frozen=True)
class EvolutionStrategy:
    rollout: Rollout
    population: Population
    strategy: Strategy

    def init(self, key: jax.Array, inputs: Settings) -> EvolutionState:
        origin, stats = self.rollout.first_weights(inputs)
        search = Search(self.strategy.init(Stream.INIT.key(key), origin, inputs), stats)
        members = Individual(repeat(origin, self.population.slots))
        fitness = jnp.zeros(self.population.size, jnp.float32)
        return self.population.pin(EvolutionState(key, jnp.int32(0), members, fitness, search, inputs))

    def propose(self, state: EvolutionState) -> Policy:
        """The members that the next `step` samples, for the host to play."""
        return jax.vmap(self.rollout.policy)(self._ask(state)[0], repeat(state.search.stats, self.population.size))

    def step(self, state: EvolutionState, played: Result | None = None) -> tuple[EvolutionState, EvolutionMetrics]:
        """One generation: sample, roll out unless the members have been `played`, and move the distribution."""
        population, settings, stats = self.population, state.inputs, state.search.stats
        samples, search = self._ask(state)
        members = Individual(population.pad(samples))
        shared = Stream.FITNESS.key(state.key, state.round), stats, settings.get(LEAST_STEPS, 0)
        fitness, steps, seen = population.members(population.map(self._live, (members.params, played), shared))
        search = self.strategy.tell(Stream.EXPLOIT.key(state.key, state.round), search, samples, fitness, settings)
        state = state._replace(
            round=state.round + 1, members=members, fitness=fitness, search=Search(search, stats.merge(seen.pooled()))
        )
        return population.pin(state), EvolutionMetrics(fitness, jnp.arange(population.size, dtype=jnp.int32), steps)

    def finalists(self, state: EvolutionState) -> Individual:
        """Those from whom the winner is chosen: the last samples, then the distribution's mean."""
        samples = take(state.members.params, slice(self.population.size))
        mean = self.strategy.mean(state.search.strategy, self._origin(), state.inputs)
        params = jax.tree.map(lambda rows, last: jnp.concatenate([rows, last[None]]), samples, mean)
        return Individual(params, repeat(state.search.stats, self.population.size + 1))

    def _ask(self, state: EvolutionState) -> tuple[Tree, Tree]:
        key = Stream.EXPLORE.key(state.key, state.round)
        return self.strategy.ask(key, state.search.strategy, self._origin(), state.inputs)

    def _origin(self) -> Tree:
        return self.rollout.network.create(self.rollout.env.obs_dim)

    def _live(
        self, params: Tree, played: Result | None, key: jax.Array, stats: Moments, least_steps: jax.Array
    ) -> tuple[jax.Array, jax.Array, Moments]:
        result = played or self.rollout(
            key, self.rollout.policy(params, stats), anyone=self.population.any, least_steps=least_steps
        )
        healthy = all_finite((params, result.seen, result.fitness))
        seen = select(healthy, result.seen, Moments.empty(stats.mean.shape))
        return jnp.where(healthy, result.fitness, jnp.nan), result.steps, seen
