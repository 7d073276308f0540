"""Neuroevolution whose members play their episodes in simulators on the host."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.policy import Policy
from evorl_ext.runs.evolution_job import EvolutionJob
from evorl_ext.runs.scorer import Scorer
from evorl_ext.trees import take
from evorl_ext.workflows.evolution.rollout import Result
from evorl_ext.workflows.evolution.state import EvolutionMetrics, EvolutionState
from evorl_ext.workflows.host_episodes import play_population
from evorl_ext.workflows.keys import Stream


class HostedEvolutionJob(EvolutionJob):
    """Its compiled step does nothing. `on_host` asks for the members, plays them, and tells their results."""

    scores_on_host = True

    def on_devices(self, state: EvolutionState) -> tuple[EvolutionState, EvolutionMetrics]:
        return state, EvolutionMetrics(state.fitness, *jnp.zeros((2, len(state.fitness)), jnp.int32))

    def on_host(self, state: EvolutionState, metrics: EvolutionMetrics) -> tuple[EvolutionState, EvolutionMetrics]:
        propose, tell = self._programs
        seen: list[list[np.ndarray]] = [[] for _ in state.fitness]
        fitness, steps = self._play(
            state,
            propose(state, self.inputs),
            self.workflow.population.numbers,
            self.config.evolution.episodes,
            lambda at, obs, *_: seen[at[0]].append(obs),
        )
        rows = [np.array(own or [np.zeros(self.env.obs_dim)], np.float64) for own in seen]
        moments = (np.array([measure(own) for own in rows], "f") for measure in (len, _mean, _variance))
        state, metrics = tell(state, self.inputs, Result(fitness, steps, Moments(*moments), None, None))  # type: ignore[arg-type]
        return state, jax.device_get(metrics)

    def round_seconds(self, on_devices: float, on_host: float, line: dict[str, Any]) -> tuple[float, ...]:
        longest = self.config.population.size * self.config.evolution.episodes * self.env.max_steps
        return (on_devices + on_host * longest / max(line["env_steps"], 1),)  # episodes may grow to their limit

    def _compared(self, state: EvolutionState, scorer: Scorer) -> tuple[Policy, tuple[Any, Any]]:
        policies, numbers = self._placed_policies(state), self.workflow.finalist_numbers
        return policies, self._play(state, policies, numbers, self.config.fitness.episodes)

    @cached_property
    def _programs(self) -> tuple[Any, Any]:
        workflow = self.workflow

        def tell(state: EvolutionState, inputs: Any, results: Result) -> tuple[EvolutionState, EvolutionMetrics]:
            state, metrics = workflow.step(state._replace(inputs=inputs), workflow.population.pad(results))
            return state._replace(inputs=None), metrics  # type: ignore[arg-type]

        return jax.jit(lambda state, inputs: workflow.propose(state._replace(inputs=inputs))), jax.jit(tell)

    def _play(
        self, state: EvolutionState, policies: Policy, numbers: np.ndarray, count: int, record: Any = None
    ) -> tuple[Any, Any]:
        """The fitness and the steps of the rows whose `numbers` are no padding."""
        key = Stream.FITNESS.key(jax.random.key(self.config.seed), int(state.round))
        returns, lengths = play_population(self.env, take(jax.device_get(policies), numbers >= 0), key, count, record)
        return returns.mean(axis=1).astype("f"), lengths.sum(axis=1).astype("i")


def _mean(rows: np.ndarray) -> np.ndarray:
    return rows.mean(axis=0)


def _variance(rows: np.ndarray) -> np.ndarray:
    return rows.var(axis=0)
