"""PBT whose members act in simulators on the host. The agents and the search are those of any other run."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.config.build_pbt import BuiltPBT
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.runs.pbt_job import PBTJob
from evorl_ext.runs.timekeeper import Timekeeper
from evorl_ext.trees import Tree
from evorl_ext.workflows.baselines import Baselines
from evorl_ext.workflows.fitness import Score
from evorl_ext.workflows.host_steps import Gathered, Gatherer
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.pbt import PBT, PBTInputs, PBTMetrics, PBTState


def _learn(workflow: PBT, state: PBTState, inputs: PBTInputs, gathered: Gathered) -> tuple[PBTState, Tree]:
    def holding(state: PBTState, steps: Tree) -> PBTState:
        return state._replace(members=state.members._replace(worker=state.members.worker._replace(envs=steps)))

    population = workflow.population
    state, losses = workflow.train(holding(state, population.shard(population.pad(gathered)))._replace(inputs=inputs))
    return population.pin(holding(state, None)._replace(inputs=None)), population.replicate(losses)  # type: ignore[arg-type]


class HostedPBTJob(PBTJob):
    """Its compiled step only makes the copies. The rest of a round is in `on_host`."""

    def __init__(self, built: BuiltPBT, baselines: Baselines | None = None) -> None:
        super().__init__(built, baselines)
        assert isinstance(self.env, HostEnv)
        trainer: Any = (workflow := self.workflow).trainer
        self.scores_on_host, self._trainer = True, trainer
        self._gatherer = Gatherer(
            trainer.agent, self.env, trainer.typed, built.task.scaling, workflow.population.size, trainer.num_envs
        )
        self._learn = jax.jit(partial(_learn, workflow), donate_argnums=0)
        self._store = jax.jit(partial(_learn, replace(workflow, trainer=replace(trainer, updates=0))), donate_argnums=0)
        self._end = jax.jit(self._ended)
        self._next_round, self._training_seconds = -1, 0.0
        self._timekeeper: Timekeeper | None = None

    def keeps_time(self, began: float) -> bool:
        if self.config.race.survivors:
            self._timekeeper = Timekeeper(began)
            self.replan(self._timekeeper.first_plan(self.config))
        return self._timekeeper is not None

    def on_devices(self, state: PBTState) -> tuple[PBTState, PBTMetrics]:
        state = self.workflow.copy(state)
        return state, self.workflow.metrics(state, Score(state.fitness, jnp.zeros_like(state.parent)), {})

    def on_host(self, state: PBTState, metrics: Any) -> tuple[PBTState, PBTMetrics]:
        trainer, done, start = self._trainer, int(state.round), time.perf_counter()
        rows = np.flatnonzero(state.standings.plays) if state.standings else np.arange(len(state.fitness))

        def cycle(program: Any, steps: int, number: int, hold: int | None = None) -> tuple[PBTState, Tree]:
            gathered = self._gatherer.gather(state.members.agent, state.hyperparams, rows, steps, number, hold)
            return program(state, self.inputs, gathered)

        if done != self._next_round or not done:
            self._gatherer.restart(Stream.COLLECT.key(jax.random.key(self.config.seed), done))
        if not done and trainer.random_steps:
            state, _ = cycle(self._store, trainer.random_steps, 0, None if self._task.start else trainer.random_hold)
        losses = []
        for number in range(trainer.cycles):
            state, own = cycle(self._learn, trainer.cycle_steps, number)
            losses.append(own)
        means = {name: _mean(np.array([own[name] for own in losses])) for name in losses[0]}
        changed, metrics = self._end(state, self.inputs)
        state, metrics = state._replace(**changed), jax.device_get(metrics)._replace(losses=means)
        self._next_round, self._training_seconds = done + 1, time.perf_counter() - start
        state, metrics = super().on_host(state, metrics)
        if self._timekeeper and state.standings:
            times = self._training_seconds, time.perf_counter() - start - self._training_seconds
            self.replan(self._timekeeper.next_plan(self.config, int(state.standings.spent), len(rows), *times))
        return state, metrics

    def round_seconds(self, on_devices: float, on_host: float, line: dict[str, Any]) -> tuple[float, ...]:
        training = min(self._training_seconds, on_host)
        return super().round_seconds(on_devices + training, on_host - training, line)

    def _ended(self, state: PBTState, inputs: PBTInputs) -> tuple[dict[str, Any], PBTMetrics]:
        """Scores and selects, if the fitness is compiled."""
        state = state._replace(inputs=inputs)
        score, changed = self.workflow.score(state), dict[str, Any]()
        if self._host_fitness is None:
            state = self.workflow.select(state, score.fitness)
            changed = {name: getattr(state, name) for name in ("round", "fitness", "parent", "standings")}
        return self.workflow.population.replicate((changed, self.workflow.metrics(state, score, {})))


def _mean(cycles: np.ndarray) -> np.ndarray:
    """Over those that computed it."""
    known = ~np.isnan(cycles)
    return np.where(known.any(axis=0), np.nansum(cycles, axis=0) / np.maximum(known.sum(axis=0), 1), np.nan).astype("f")
