"""What the genetic algorithm and the evolution strategies have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.backend.compiling import RunStage, Stage
from evorl_ext.envs.base import EnvState
from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.policy import Policy
from evorl_ext.population.layout import Population
from evorl_ext.trees import Tree, take
from evorl_ext.workflows.evolution.rollout import LEAST_STEPS, Result, Rollout, Settings
from evorl_ext.workflows.keys import Stream


class Individual(NamedTuple):
    """The last three are None unless the matching transfer is on."""

    params: Tree
    stats: Moments | None = None  # None where the population has one set
    env: EnvState | None = None
    hidden: jax.Array | None = None
    fitness: jax.Array | None = None


class EvolutionState(NamedTuple):
    """Members as they were scored; the next generation starts by replacing them."""

    key: jax.Array
    round: jax.Array  # generations done
    members: Individual  # a row per slot
    fitness: jax.Array  # a row per member
    search: Tree  # the strategy's own
    inputs: Any
    costs: Any = None  # as (member, limit), if there are limits


class EvolutionMetrics(NamedTuple):
    """A row per member."""

    fitness: jax.Array
    parent: jax.Array
    env_steps: jax.Array
    costs: Any = None


@dataclass(frozen=True)
class Evolution(ABC):
    rollout: Rollout
    population: Population

    @abstractmethod
    def init(self, key: jax.Array, inputs: Settings) -> EvolutionState: ...

    @abstractmethod
    def step(self, state: EvolutionState, played: Result | None = None) -> tuple[EvolutionState, EvolutionMetrics]:
        """One generation. It rolls the members out, unless the host has `played` them."""

    @abstractmethod
    def propose(self, state: EvolutionState) -> tuple[Policy, jax.Array | None]:
        """Each slot's member in the next `step`, and any hidden state that it starts with, for the host to play."""

    @property
    @abstractmethod
    def finalist_numbers(self) -> np.ndarray:
        """The member in each row of `finalists`; padding is -1."""

    @abstractmethod
    def finalists(self, state: EvolutionState) -> Individual:
        """Those from whom the winner is chosen."""

    def _first_state(self, key: jax.Array, members: Individual, search: Tree, inputs: Settings) -> EvolutionState:
        size, limits = self.population.size, len(self.rollout.at_most)
        fitness, costs = jnp.zeros(size, jnp.float32), jnp.zeros((size, limits), jnp.float32) if limits else None
        return self.population.pin(EvolutionState(key, jnp.int32(0), members, fitness, search, inputs, costs))

    # What the runner asks of a workflow.

    def policies(self, state: EvolutionState) -> Stage:
        """Of the finalists, who are one group."""
        return Stage("policies", _policies, (self,), (state,))

    @property
    def uses_the_host(self) -> bool:
        return self.rollout.on_host

    def start(self, seed: int, inputs: Settings, plays: bool) -> Stage:
        return Stage("start", _start, (self,), (np.int32(seed), inputs), quick=True)

    def advance(self, state: EvolutionState, rounds: int, run: RunStage) -> tuple[EvolutionState, EvolutionMetrics]:
        """The metrics have a row per generation."""
        played = None
        if self.uses_the_host:
            proposed = run(Stage("propose", type(self).propose, (self,), (state,)))
            policies, hidden = take(self.population.fetch(proposed), slice(self.population.size))
            key = Stream.FITNESS.key(jax.random.wrap_key_data(self.population.fetch(state.key)), int(state.round))
            played = run(Stage("play", self.rollout.play_on_host, (), (key, policies, hidden), on_host=True))
        after, metrics = run(self._generations(state, rounds, self.population.place(played)))
        return after._replace(inputs=state.inputs), metrics

    def stages(self, state: EvolutionState, rounds: int) -> list[Stage]:
        return [] if self.uses_the_host else [self._generations(state, rounds, None)]

    def narrower_stages(self, state: EvolutionState) -> list[Stage]:
        return []

    def progress(self, state: EvolutionState) -> tuple[int, int]:
        return int(state.round) * self.population.size, self.population.size

    def trial(self, state: EvolutionState, size: int, steps: int) -> EvolutionState:
        return state._replace(inputs=state.inputs | {LEAST_STEPS: self.population.place(np.int32(steps))})

    def _generations(self, state: EvolutionState, rounds: int, played: Result | None) -> Stage:
        given = state._replace(inputs=None), state.inputs, played
        return Stage(f"{rounds} generations", _generations, (self, rounds), given, donated=1)


def _start(evolution: Evolution, seed: jax.Array, inputs: Settings) -> EvolutionState:
    return evolution.init(jax.random.key(seed), inputs)._replace(inputs=None)


def _generations(
    evolution: Evolution, count: int, state: EvolutionState, inputs: Settings, played: Result | None
) -> tuple[EvolutionState, EvolutionMetrics]:
    def generation(state: EvolutionState, _: None) -> tuple[EvolutionState, EvolutionMetrics]:
        state, metrics = evolution.step(state._replace(inputs=inputs), evolution.population.pad(played))
        return state._replace(inputs=None), metrics

    state, metrics = jax.lax.scan(generation, state, length=count)
    return evolution.population.pin(state), evolution.population.replicate(metrics)


def _policies(evolution: Evolution, state: EvolutionState) -> dict[str, Policy]:
    finalists = evolution.finalists(state)
    policies = jax.vmap(evolution.rollout.policy)(finalists.params, finalists.stats)  # type: ignore[arg-type]
    return {"main": evolution.population.shard(jax.vmap(evolution.rollout.deployed)(policies))}
