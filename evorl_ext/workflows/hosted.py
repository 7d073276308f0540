"""A search whose members act in a simulator on the host. A round is some cycles of gathering and learning.

With a replay buffer, the host gathers a cycle's steps while the devices learn from the last one's. So members act by
weights that are one cycle old.
"""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import jax
import numpy as np

from evorl_ext.agents.base import Metrics
from evorl_ext.backend.compiling import RunStage, Stage, directly
from evorl_ext.trees import take
from evorl_ext.workflows.acting import Gathered
from evorl_ext.workflows.decisions import SearchState
from evorl_ext.workflows.fitness import Score
from evorl_ext.workflows.gatherer import Actors, Gatherer
from evorl_ext.workflows.group import Group, Seating
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.search import Batch, Search


@dataclass(frozen=True)
class HostedSearch(Search):
    gatherers: dict[str, Gatherer] = field(default_factory=dict, compare=False)
    scores_in_training: bool = False

    @property
    def uses_the_host(self) -> bool:
        return True

    def copy(self, state: SearchState, run: RunStage = directly) -> SearchState:
        # Left in the states that its parent had reached, a member that starts again would learn the same habits.
        restarts, trains = self.population.fetch((state.decision.restarts, state.decision.trains))
        if restarts is not None and (restarts if trains is None else restarts[trains]).all():
            for gatherer in self.gatherers.values():
                gatherer.drop_episodes()
        return super().copy(state, run)

    def train(self, state: SearchState, run: RunStage = directly) -> tuple[SearchState, Metrics]:
        seating = self.population.fetch(state.seating)
        key = Stream.COLLECT.key(jax.random.wrap_key_data(seating.key), seating.round)
        fitness: Any = np.full(self.population.size, np.nan, np.float32)
        losses: dict[str, Any] = {}
        for group in self.groups:
            active = group.active(seating)
            rows = np.arange(self.population.size) if active is None else np.flatnonzero(active)
            self.gatherers[group.name].begin_round(key, int(seating.round), rows)
            if len(rows):
                state, means = self._train_group(state, group, seating, rows, run)
                # A member is NaN in all groups but its own.
                fitness = np.fmax(fitness, np.asarray(state.fitness))
                losses |= {name: np.fmax(losses.get(name, np.nan), mean) for name, mean in means.items()}
        return state._replace(fitness=self.population.place(fitness)), losses

    def score(self, state: SearchState, run: RunStage = directly) -> Score:
        if not self.scores_in_training:
            return super().score(state, run)
        by_row = np.fmax.reduce([gatherer.take_scores() for gatherer in self.gatherers.values()])
        scores = by_row[np.argsort(self.population.fetch(state.seated))]
        costs = None if state.costs is None else scores[:, 1:]
        return self.population.place(Score(scores[:, 0], np.zeros(len(scores), np.int32), costs))

    def _train_group(
        self, state: SearchState, group: Group, seating: Seating, rows: np.ndarray, run: RunStage
    ) -> tuple[SearchState, dict[str, Any]]:
        trainer, gatherer = cast(Any, group.trainer), self.gatherers[group.name]
        values = take(seating.hyperparams, seating.seated)

        def actors_of(state: SearchState) -> Actors:
            return gatherer.actors(state.members[group.name].agent, values)

        def gather(*given: Any) -> Gathered:
            if self.scores_in_training:  # the clock then goes by the time of these steps
                return run(Stage("gather", gatherer.gather, (), given, on_host=True))
            return gatherer.gather(*given)

        if seating.round == 0 and trainer.random_steps:
            gathered = gather(actors_of(state), None, group.name not in state.inputs.origins)
            state, _ = self._learn(state, group, rows, gathered, False, run)
        actors, by_cycle = actors_of(state), []
        for cycle in range(trainer.cycles):
            gathered = gather(actors, cycle, False)
            if trainer.is_off_policy:
                actors = actors_of(state)
            state, losses = self._learn(state, group, rows, gathered, True, run)
            by_cycle.append(losses)
            if not trainer.is_off_policy:
                actors = actors_of(state)
            elif not gatherer.acts_beside_learning:
                jax.block_until_ready(losses)  # or the first action would wait for it, on the simulator's time
        return state, _mean_over_cycles(jax.device_get(by_cycle))

    def _learn(
        self, state: SearchState, group: Group, rows: np.ndarray, gathered: Gathered, updates: bool, run: RunStage
    ) -> tuple[SearchState, Metrics]:
        learner = group if updates else replace(group, trainer=replace(group.trainer, updates=0))
        stage = self._training(state, ((learner,), self.population.narrowed(rows)))
        members, trained = run(stage._replace(name=f"{stage.name}, {updates=}", args=(*stage.args, gathered)))
        return self._shared(state._replace(members=state.members | members), trained, run)

    def _training_ahead(self, state: SearchState, batch: Batch) -> list[Stage]:
        return []  # their shapes come with the first steps


def _mean_over_cycles(by_cycle: list[dict[str, Any]]) -> dict[str, Any]:
    """Of each loss, over the cycles that computed it."""
    means = {}
    for name in by_cycle[-1]:
        rows = np.ma.masked_array(table := np.array([losses[name] for losses in by_cycle]), np.isnan(table))
        means[name] = rows.mean(axis=0).filled(np.nan).astype(np.float32)
    return means
