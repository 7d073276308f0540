"""A genetic algorithm: Gaussian mutation and half truncation."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from evorl_ext.networks.policy import Policy
from evorl_ext.search.pbt import half_truncation
from evorl_ext.trees import Tree, all_finite, repeat
from evorl_ext.workflows.evolution.base import Evolution, EvolutionMetrics, EvolutionState, Individual
from evorl_ext.workflows.evolution.rollout import LEAST_STEPS, Result, Settings
from evorl_ext.workflows.keys import Stream


@dataclass(frozen=True)
class GeneticAlgorithm(Evolution):
    """Its `search` state is each member's parent."""

    env_transfer: bool = False
    mem_transfer: bool = False
    fit_transfer: bool = False

    def init(self, key: jax.Array, inputs: Settings) -> EvolutionState:
        rollout, population = self.rollout, self.population
        env = None
        if self.env_transfer:
            env = jax.vmap(rollout.env.reset)(jax.random.split(Stream.INIT.key(key), rollout.lanes))
        first = Individual(
            *rollout.first_weights(inputs),
            env=env,
            hidden=repeat(rollout.network.first_hidden(), rollout.lanes) if self.mem_transfer else None,
            fitness=jnp.float32(0) if self.fit_transfer else None,
        )
        parent = jnp.arange(population.size, dtype=jnp.int32)
        return self._first_state(key, repeat(first, population.slots), parent, inputs)

    def propose(self, state: EvolutionState) -> tuple[Policy, jax.Array | None]:
        keys, parents = self._parents(state)
        mutated = jax.vmap(_mutated, (0, 0, None))(keys, parents.params, state.inputs["mutation_std"])
        return jax.vmap(self.rollout.policy)(mutated, parents.stats), parents.hidden  # type: ignore[arg-type]

    def step(self, state: EvolutionState, played: Result | None = None) -> tuple[EvolutionState, EvolutionMetrics]:
        """One generation: copy, mutate, roll out unless the members have been `played`, and choose the next copies."""
        population, shared = self.population, (Stream.FITNESS.key(state.key, state.round), state.inputs)
        members, scores = population.map(self._live, (*self._parents(state), played), shared)
        fitness, steps, terms = population.members(scores)
        parent, costs = half_truncation(self.rollout.merit(fitness, terms, state.inputs)), self.rollout.costs_in(terms)
        state = state._replace(round=state.round + 1, members=members, fitness=fitness, search=parent, costs=costs)
        return population.pin(state), EvolutionMetrics(fitness, parent, steps, costs)

    @property
    def finalist_numbers(self) -> np.ndarray:
        return self.population.numbers

    def finalists(self, state: EvolutionState) -> Individual:
        """The last population."""
        return Individual(state.members.params, state.members.stats)

    def _parents(self, state: EvolutionState) -> tuple[jax.Array, Individual]:
        """Each slot's key for its mutation, and whom it copies."""
        population = self.population
        keys = population.keys(Stream.EXPLORE.key(state.key, state.round))
        return keys, population.take(state.members, population.pad(state.search), many=True)

    def _live(
        self, key: jax.Array, member: Individual, played: Result | None, rollout_key: jax.Array, settings: Settings
    ) -> tuple[Individual, tuple[jax.Array, jax.Array, Tree]]:
        assert member.stats is not None
        params, least_steps = _mutated(key, member.params, settings["mutation_std"]), settings.get(LEAST_STEPS, 0)
        policy = self.rollout.policy(params, member.stats)
        result = played or self.rollout(
            rollout_key, policy, member.env, member.hidden, self.population.any, least_steps
        )
        stats = member.stats.merge(result.seen)
        fitness = result.fitness if member.fitness is None else member.fitness + result.fitness
        fitness = jnp.where(all_finite((params, stats, fitness, result.terms)), fitness, jnp.nan)
        return Individual(
            params,
            stats,
            env=result.env if self.env_transfer else None,
            hidden=result.hidden if self.mem_transfer else None,
            fitness=fitness if self.fit_transfer else None,
        ), (fitness, result.steps, result.terms)


def _mutated(key: jax.Array, params: Tree, std: jax.Array) -> Tree:
    weights, unravel = ravel_pytree(params)
    return unravel(weights + std * jax.random.normal(key, weights.shape, weights.dtype))
