"""Puts a workflow's results in the user's terms: what that takes, and how it is done for neuroevolution."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.backend.compiling import Stage
from evorl_ext.build.experiment import Experiment
from evorl_ext.config.groups import MAIN
from evorl_ext.errors import DivergedError
from evorl_ext.networks.policy import Policy
from evorl_ext.population import cluster
from evorl_ext.runs.clock import Clock
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.recorder import newly_diverged
from evorl_ext.runs.scorer import Scorer
from evorl_ext.search.pbt import ranking
from evorl_ext.storage.folder import plain
from evorl_ext.storage.policies import Policies
from evorl_ext.trees import Tree, all_finite, take
from evorl_ext.workflows.episodes import run_episodes, score_on_host
from evorl_ext.workflows.keys import Stream


class Finalists(NamedTuple):
    policies: Policies
    summary: dict[str, Any]


@dataclass(frozen=True)
class Results(ABC):
    """`sharded` says that each process keeps only its own members' policies. Every process must make each call."""

    experiment: Experiment
    clock: Clock
    compiler: Compiler
    scorer: Scorer | None

    @abstractmethod
    def lines(self, metrics: Tree) -> list[dict[str, Any]]:
        """Of metrics.jsonl, from what `advance` gave."""

    @abstractmethod
    def standing(self, state: Tree, sharded: bool) -> Policies:
        """The policies so far, with the fittest as the winner."""

    @abstractmethod
    def fittest(self, state: Tree) -> Policy:
        """Of the last round, in every process."""

    @abstractmethod
    def finish(self, state: Tree, lines: Iterable[dict[str, Any]], sharded: bool, is_confirmed: bool) -> Finalists:
        """Chooses the winner. If the `fittest` `is_confirmed` to have the score that was asked for, it wins."""

    def confirm(self, state: Tree, round: int) -> dict[str, Any]:
        """The fittest's score on fresh episodes, as the leading process finds it."""
        assert self.scorer is not None
        played = self.scorer.score(self.fittest(state), Stream.CONFIRMATION, round)
        mean, error = cluster.leaders(np.array([played["mean_return"], played["standard_error"]], np.float32))
        return played | plain({"mean_return": mean, "standard_error": error})


def totals(lines: Iterable[dict[str, Any]], steps_key: str, rounds: int) -> tuple[int | None, int]:
    """The steps under `steps_key` in all `rounds`, unless some are lost, and how often a member diverged."""
    steps, divergences, previous = 0, 0, None
    for line in lines:
        steps, divergences = steps + line[steps_key], divergences + len(newly_diverged(line, previous))
        previous, rounds = line, rounds - 1
    return None if rounds else steps, divergences


class EvolutionResults(Results):
    def lines(self, metrics: Tree) -> list[dict[str, Any]]:
        return [
            plain(
                {
                    "fitness": fitness,
                    "parent": parent,
                    "diverged": np.flatnonzero(~np.isfinite(fitness)),
                    "env_steps": env_steps.sum(dtype=np.int64),
                    "hyperparams": {},
                }
            )
            for fitness, parent, env_steps in zip(*metrics, strict=True)
        ]

    def standing(self, state: Tree, sharded: bool) -> Policies:
        """A strategy's mean, which comes last, stands for it until the final comparison."""
        config = self.experiment.config
        best = config.population.size if config.evolution.settings else np.nanargmax(state.fitness)
        return self._with_winner(self._finalists(state), int(best), sharded)

    def fittest(self, state: Tree) -> Policy:
        return self.standing(state, cluster.is_distributed()).winner

    def finish(self, state: Tree, lines: Iterable[dict[str, Any]], sharded: bool, is_confirmed: bool) -> Finalists:
        config, policies = self.clock.config, self._finalists(state)
        fitness, steps = self._compared(state, policies)
        best = self.standing(state, sharded).best_member if is_confirmed else int(ranking(fitness)[0])
        if not np.isfinite(fitness[best]):
            raise DivergedError("Every member of the last generation has a non-finite score.")
        env_steps, divergences = totals(lines, "env_steps", int(state.round))
        summary = {
            "best_fitness": fitness[best],
            "fitness_method": "function" if config.fitness.function else "episodes",
            "best_is_mean": best == config.population.size,
            "strategy": config.evolution.strategy,
            "hyperparams": config.evolution.numbers,
            "searched": [],
            "weights": self.experiment.workflow.rollout.count_weights(),
            "divergences": divergences,
            "agent": config.agent.name,
            "updates": config.population.size * int(state.round),
            "env_steps": env_steps,
            "fitness_episodes": 0 if config.fitness.function else len(fitness) * config.fitness.episodes,
            "fitness_steps": steps.sum(dtype=np.int64),
            "final_fitness": fitness,
        }
        return Finalists(self._with_winner(policies, best, sharded), plain(summary))

    def _finalists(self, state: Tree) -> Policy:
        return self.compiler.run(self.experiment.workflow.policies(state))[MAIN]

    def _compared(self, state: Tree, policies: Policy) -> tuple[Any, Any]:
        """The finalists' fitness on more episodes than a generation has, and the steps that it took."""
        workflow, config = self.experiment.workflow, self.experiment.config
        rollout, is_member = workflow.rollout, workflow.finalist_numbers >= 0
        if not rollout.on_host:
            given = policies, state.key, state.round
            stage = Stage("compare", _compare, (workflow, config.fitness.episodes), given, quick=True)
            with self.compiler.compiling("the choice of a winner"):
                self.compiler.prepare(stage)
            return take(jax.device_get(self.compiler.run(stage)), is_member)
        key, policies = Stream.FITNESS.key(jax.random.key(config.seed), int(state.round)), jax.device_get(policies)
        if rollout.judge is not None:
            fitness = np.array([rollout.judge(key, take(policies, row)) for row in np.flatnonzero(is_member)], "f")
            return fitness, np.zeros(1)
        returns, lengths = score_on_host(rollout.env, take(policies, is_member), key, config.fitness.episodes)
        return returns.mean(axis=1).astype("f"), lengths

    def _with_winner(self, policies: Policy, best: int, sharded: bool) -> Policies:
        population, numbers = self.experiment.workflow.population, self.experiment.workflow.finalist_numbers
        groups = [MAIN] * (int(numbers.max()) + 1)
        if not sharded:
            policies = take(population.fetch(policies), numbers >= 0)
            return Policies({MAIN: policies}, groups, best, take(policies, best))
        policies, held = population.fetch_own(policies), numbers[population.own_rows(len(numbers))].tolist()
        winner = cluster.sent(take(policies, held.index(best) if best in held else 0), best in held)
        return Policies({MAIN: policies}, groups, best, winner, held)


def _compare(workflow: Any, episodes: int, policies: Policy, key: jax.Array, round: jax.Array) -> Tree:
    population, rollout = workflow.population, workflow.rollout

    def score(policy: Policy, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        if rollout.judge is not None:
            return jnp.where(all_finite(policy), rollout.judge(key, policy), np.nan), jnp.int32(0)
        returns, lengths = run_episodes(rollout.env, policy, key, episodes, anyone=population.any)
        return jnp.where(all_finite(policy), returns.mean(), np.nan), lengths.sum()

    return population.replicate(population.map(score, (policies,), (Stream.FITNESS.key(key, round),)))
