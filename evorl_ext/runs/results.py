"""Puts a workflow's results in the user's terms: what that takes, and how it is done for neuroevolution."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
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
from evorl_ext.runs.limits import Compared, best_first, confirmed, cost_columns
from evorl_ext.runs.recorder import newly_diverged
from evorl_ext.runs.scorer import Scorer, described
from evorl_ext.storage.folder import plain
from evorl_ext.storage.policies import Policies
from evorl_ext.trees import Tree, all_finite, take
from evorl_ext.workflows.episodes import Played, score_compiled, score_on_host
from evorl_ext.workflows.fitness import Score
from evorl_ext.workflows.keys import Stream


class Finalists(NamedTuple):
    policies: Policies
    summary: dict[str, Any]
    test: Played | None = None  # the winner's, if it has been played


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

    def ranges(self, state: Tree) -> dict[str, Any] | None:
        """The least and the greatest of each observed entry in training, if they were kept."""
        return None

    def confirm(self, state: Tree, round: int) -> dict[str, Any]:
        """The fittest's score on fresh episodes, as the leading process finds it."""
        return described(self._played(self.fittest(state), Stream.CONFIRMATION, round), self.clock.config.at_most)

    def _played(self, policy: Policy, stream: Stream, round: int = 0, episodes: int | None = None) -> Played:
        """As the leading process finds them, so that all decide alike."""
        assert self.scorer is not None
        return cluster.leaders(self.scorer.play(policy, stream, round, episodes))

    def _within_limits(self, policy_of: Callable[[int], Policy], candidates: Compared) -> tuple[int, dict[int, Played]]:
        """The place of the winner among some candidates, and the tests that were played. Those correct `candidates`."""
        limits, tests = self.clock.config.at_most, {}

        def test(place: int) -> dict[str, Any]:
            tests[place] = self._played(policy_of(place), Stream.TEST)
            return described(tests[place], limits)

        winner, _ = confirmed(candidates.fitness, candidates.costs, limits, test, self.clock.config.most_tested)
        for place, played in tests.items():
            candidates.fitness[place], candidates.costs[place] = played.returns.mean(), played.mean_costs
            candidates.episodes[place] = len(played.returns)
        return winner, tests


def steps_of_others(tests: dict[int, Played], winner: int) -> int:
    return sum(int(played.lengths.sum()) for place, played in tests.items() if place != winner)


def totals(lines: Iterable[dict[str, Any]], steps_key: str, rounds: int) -> tuple[int | None, int]:
    """The steps under `steps_key` in all `rounds`, unless some are lost, and how often a member diverged."""
    steps, divergences, previous = 0, 0, None
    for line in lines:
        steps, divergences = steps + line[steps_key], divergences + len(newly_diverged(line, previous))
        previous, rounds = line, rounds - 1
    return None if rounds else steps, divergences


class EvolutionResults(Results):
    def lines(self, metrics: Tree) -> list[dict[str, Any]]:
        lines = []
        for fitness, parent, env_steps, costs in (take(metrics, row) for row in range(len(metrics.fitness))):
            line = {"fitness": fitness, "parent": parent, "diverged": np.flatnonzero(~np.isfinite(fitness))}
            line |= {"env_steps": env_steps.sum(dtype=np.int64), "hyperparams": {}}
            lines.append(plain(line | cost_columns(costs, self.clock.config.at_most)))
        return lines

    def standing(self, state: Tree, sharded: bool) -> Policies:
        """A strategy's mean, which comes last, stands for it until the final comparison."""
        config = self.experiment.config
        best = config.population.size
        if not config.evolution.settings:
            fitness, costs = jax.device_get((state.fitness, state.costs))
            best = best_first(fitness, costs, config.at_most)[0]
        return self._with_winner(self._finalists(state), int(best), sharded)

    def fittest(self, state: Tree) -> Policy:
        return self.standing(state, cluster.is_distributed()).winner

    def finish(self, state: Tree, lines: Iterable[dict[str, Any]], sharded: bool, is_confirmed: bool) -> Finalists:
        config, policies = self.clock.config, self._finalists(state)
        fitness, steps, costs = self._compared(state, policies)
        best, tests, front = best_first(fitness, costs, config.at_most)[0], dict[int, Played](), {}
        if is_confirmed:
            best = self.standing(state, sharded).best_member
        elif costs is not None and np.isfinite(fitness[best]):
            found = Compared.of(fitness, costs, config.fitness.episodes)
            best, tests = self._within_limits(lambda member: self._with_winner(policies, member, sharded).winner, found)
            front = {"front": [found.point(member, member, config.at_most) for member in found.front(best)]}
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
            "fitness_steps": steps.sum(dtype=np.int64) + steps_of_others(tests, best),
            "final_fitness": fitness,
        }
        return Finalists(self._with_winner(policies, best, sharded), plain(summary | front), tests.get(best))

    def _finalists(self, state: Tree) -> Policy:
        return self.compiler.run(self.experiment.workflow.policies(state))[MAIN]

    def _compared(self, state: Tree, policies: Policy) -> Score:
        """The finalists, on more episodes than a generation has."""
        workflow, config, simulator = self.experiment.workflow, self.experiment.config, self.experiment.simulator
        assert simulator is not None
        rollout, is_member = workflow.rollout, workflow.finalist_numbers >= 0
        if not rollout.on_host:
            given = policies, state.key, state.round
            stage = Stage("compare", _compare, (workflow, simulator, config.fitness.episodes), given, quick=True)
            with self.compiler.compiling("the choice of a winner"):
                self.compiler.prepare(stage)
            return take(jax.device_get(self.compiler.run(stage)), is_member)
        key, policies = Stream.FITNESS.key(jax.random.key(config.seed), int(state.round)), jax.device_get(policies)
        if rollout.judge is not None:
            fitness = np.array([rollout.judge(key, take(policies, row)) for row in np.flatnonzero(is_member)], "f")
            return Score(fitness, np.zeros(1))
        played = score_on_host(simulator, take(policies, is_member), key, config.fitness.episodes)
        return Score(played.returns.mean(axis=1).astype("f"), played.lengths, played.mean_costs)

    def _with_winner(self, policies: Policy, best: int, sharded: bool) -> Policies:
        population, numbers = self.experiment.workflow.population, self.experiment.workflow.finalist_numbers
        groups = [MAIN] * (int(numbers.max()) + 1)
        if not sharded:
            policies = take(population.fetch(policies), numbers >= 0)
            return Policies({MAIN: policies}, groups, best, take(policies, best))
        policies, held = population.fetch_own(policies), numbers[population.own_rows(len(numbers))].tolist()
        winner = cluster.sent(take(policies, held.index(best) if best in held else 0), best in held)
        return Policies({MAIN: policies}, groups, best, winner, held)


def _compare(workflow: Any, simulator: Any, episodes: int, policies: Policy, key: jax.Array, round: jax.Array) -> Tree:
    population, rollout = workflow.population, workflow.rollout

    def score(policy: Policy, key: jax.Array) -> Score:
        if rollout.judge is not None:
            return Score(jnp.where(all_finite(policy), rollout.judge(key, policy), np.nan), jnp.int32(0))
        played = score_compiled(simulator, policy, key, episodes, anyone=population.any)
        fitness = jnp.where(all_finite(policy), played.returns.mean(), np.nan)
        return Score(fitness, played.lengths.sum(), played.mean_costs)

    return population.replicate(population.map(score, (policies,), (Stream.FITNESS.key(key, round),)))
