"""Runs a neuroevolution workflow for the host loop, and chooses its winner."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.config.budget import counting_steps
from evorl_ext.config.build_evolution import build_evolution, count_weights
from evorl_ext.config.evolution import EvolutionRunConfig
from evorl_ext.config.start import Start
from evorl_ext.envs.physics import Physics
from evorl_ext.errors import DivergedError
from evorl_ext.networks.policy import Policy
from evorl_ext.population import cluster
from evorl_ext.population.layout import Population
from evorl_ext.reporter import Reporter
from evorl_ext.runs.job import Finalists, Policies, totals
from evorl_ext.runs.scorer import Scorer, baselines_of
from evorl_ext.search.exploit import ranking
from evorl_ext.storage.folder import plain
from evorl_ext.trees import all_finite, take
from evorl_ext.workflows.baselines import Baselines
from evorl_ext.workflows.episodes import run_episodes
from evorl_ext.workflows.evolution.state import LEAST_STEPS, START, EvolutionMetrics, EvolutionState
from evorl_ext.workflows.keys import Stream


class EvolutionJob:
    fingerprint = assessor = warm_up = None
    scores_on_host = False
    data_returns = np.zeros(0)
    memory_advice: ClassVar[dict[str, tuple[str, str]]] = {
        "members": ("the members' weights", "population.size or agent.hidden_size"),
        "shared": ("the strategy's state", "agent.hidden_size, or choose another evolution.strategy"),
        "work": ("a generation's working space", "population.size, evolution.episodes or agent.hidden_size"),
    }

    def __init__(
        self,
        config: EvolutionRunConfig,
        env: Any,
        population: Population,
        reporter: Reporter,
        baselines: Baselines | None = None,
        start: Start | None = None,
        physics: Physics | None = None,
    ) -> None:
        if config.budget.env_steps is not None:
            config = counting_steps(config, env.max_steps, self.scores_on_host)
        self.config, self.env, self._baselines, self.physics = config, env, baselines, physics
        self.workflow, self._settings = build_evolution(config, env, population, reporter)
        self.host_inputs: dict[str, Any] = {name: np.float32(value) for name, value in self._settings.items()}
        self.host_inputs[LEAST_STEPS] = np.int32(0)
        self._placed_policies = jax.jit(self._policies)
        if start is not None:
            start.check_spaces(env)
            start.check_params(jax.eval_shape(self.workflow.rollout.first_weights, {}))
            self.host_inputs[START] = jax.device_get(start.policy.params)
            reporter.note(f"The population begins as the winner of {start.path}.")

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return self.workflow.population.place(self.host_inputs)

    @cached_property
    def baselines(self) -> Baselines:
        return self._baselines or baselines_of(self.config, self.env, self.physics)

    @property
    def closing_episodes(self) -> int:
        return self.scores_on_host * (self.config.population.size + 1) * self.config.fitness.episodes

    def replan(self, config: EvolutionRunConfig) -> None:
        self.config = config

    def keeps_time(self, began: float) -> bool:
        return False

    def is_over(self, state: EvolutionState) -> bool:
        return int(state.round) >= self.config.rounds

    def trial(self, state: EvolutionState) -> tuple[EvolutionState, dict[str, Any]]:
        return state, self.workflow.population.place(self.host_inputs | {LEAST_STEPS: np.int32(self.env.max_steps)})

    def round_seconds(self, on_devices: float, on_host: float, line: dict[str, Any]) -> tuple[float, ...]:
        return (on_devices + on_host,)

    def a_policy(self, state: EvolutionState) -> Policy:
        return take(self._policies(state._replace(inputs=self.host_inputs)), 0)

    def on_devices(self, state: EvolutionState) -> tuple[EvolutionState, EvolutionMetrics]:
        return self.workflow.step(state)

    def on_host(self, state: EvolutionState, metrics: EvolutionMetrics) -> tuple[EvolutionState, EvolutionMetrics]:
        return state, metrics

    def line(self, metrics: EvolutionMetrics) -> dict[str, Any]:
        return plain(
            {
                "fitness": metrics.fitness,
                "parent": metrics.parent,
                "diverged": np.flatnonzero(~np.isfinite(metrics.fitness)),
                "env_steps": metrics.env_steps.sum(dtype=np.int64),
                "hyperparams": {},
            }
        )

    def adopt(self, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return stored

    def standing(self, state: EvolutionState, sharded: bool) -> Policies:
        """A strategy's mean, which comes last, stands for it until the final comparison."""
        best = self.config.population.size if self.config.evolution.settings else np.nanargmax(state.fitness)
        return self._with_winner(self._placed_policies(state._replace(inputs=self.inputs)), int(best), sharded)

    def finish(
        self, state: EvolutionState, lines: Iterator[dict[str, Any]], scorer: Scorer, sharded: bool
    ) -> Finalists:
        policies, (fitness, steps) = self._compared(state, scorer)
        best = int(ranking(fitness)[0])
        if not np.isfinite(fitness[best]):
            raise DivergedError("Every member of the last generation has a non-finite score.")
        env_steps, divergences = totals(lines, "env_steps", int(state.round))
        summary = {
            "best_fitness": fitness[best],
            "fitness_method": "function" if self.config.fitness.function else "episodes",
            "best_is_mean": best == self.config.population.size,
            "strategy": self.config.evolution.strategy,
            "hyperparams": self._settings,
            "searched": [],
            "weights": count_weights(self.workflow.rollout),
            "divergences": divergences,
            "agent": self.config.agent.name,
            "updates": self.config.population.size * int(state.round),
            "env_steps": env_steps,
            "fitness_episodes": 0 if self.config.fitness.function else len(fitness) * self.config.fitness.episodes,
            "fitness_steps": steps.sum(dtype=np.int64),
            "final_fitness": fitness,
        }
        return Finalists(self._with_winner(policies, best, sharded), plain(summary))

    def _compared(self, state: EvolutionState, scorer: Scorer) -> tuple[Policy, tuple[Any, Any]]:
        policies, scores = scorer.compiler.run("the choice of a winner", self._judge, state)
        return policies, take(jax.device_get(scores), self.workflow.finalist_numbers >= 0)

    def _policies(self, state: EvolutionState) -> Policy:
        """Of the finalists, each on its own device."""
        finalists = self.workflow.finalists(state)
        assert finalists.stats is not None
        return self.workflow.population.shard(jax.vmap(self.workflow.rollout.policy)(finalists.params, finalists.stats))

    def _judge(self, state: EvolutionState) -> tuple[Policy, tuple[jax.Array, jax.Array]]:
        """The finalists' policies, and their scores on more episodes than a generation has."""
        population, policies = self.workflow.population, self._policies(state)

        def play(policy: Policy, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            if (judge := self.workflow.rollout.judge) is not None:
                return jnp.where(all_finite(policy), judge(key, policy), np.nan), jnp.int32(0)
            returns, lengths = run_episodes(self.env, policy, key, self.config.fitness.episodes, anyone=population.any)
            return jnp.where(all_finite(policy), returns.mean(), np.nan), lengths.sum()

        key = Stream.FITNESS.key(state.key, state.round)
        return policies, population.replicate(population.map(play, (policies,), (key,)))

    def _with_winner(self, policies: Policy, best: int, sharded: bool) -> Policies:
        """On the host: all the finalists' policies, or if `sharded` those of this process."""
        population, numbers = self.workflow.population, self.workflow.finalist_numbers
        size = int(numbers.max()) + 1
        if not sharded:
            policies = take(population.fetch(policies), numbers >= 0)
            return Policies(policies, size, best, take(policies, best))
        policies, held = population.fetch_own(policies), numbers[population.own_rows(len(numbers))].tolist()
        winner = cluster.sent(take(policies, held.index(best) if best in held else 0), best in held)
        return Policies(policies, size, best, winner, held)
