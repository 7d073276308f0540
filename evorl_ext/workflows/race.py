"""PBT in which the population shrinks, and the budget that is freed goes to those left."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from evorl_ext.search.race import Standings, judge, seats
from evorl_ext.trees import take
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.pbt import PBT, PBTInputs, PBTState
from evorl_ext.workflows.trainer import Values


@dataclass(frozen=True)
class Race(PBT):
    """A member that is cut or rests keeps its row, so one program serves every size."""

    def init(self, key: jax.Array, inputs: PBTInputs) -> PBTState:
        return self.population.pin(super().init(key, inputs)._replace(standings=Standings.first(self.population.size)))

    def _active(self, state: PBTState) -> jax.Array | None:
        return state.standings.plays if state.standings else None

    def _choose(self, state: PBTState, fitness: jax.Array) -> PBTState:
        inputs, key = state.inputs, Stream.EXPLOIT.key(state.key, state.round)
        assert state.standings is not None
        assert inputs.rules is not None
        copies = (self.exploit != "none") & (state.round >= inputs.warmup_rounds)
        standings, parent = judge(key, state.standings, fitness, state.identity, inputs.rules, copies * inputs.fraction)
        return state._replace(standings=standings, parent=parent)

    def _reseat(self, state: PBTState, parent: jax.Array) -> tuple[PBTState, jax.Array]:
        """Survivors move to rows that are spread over the devices. The rows' environments stay."""
        standings = state.standings
        assert standings is not None
        order = jnp.lexsort((state.identity, ~standings.plays))
        old = order.astype(jnp.int32)[seats(len(order)).argsort()]
        identity, hyperparams, fitness = take((state.identity, state.hyperparams, state.fitness), old)
        state = state._replace(identity=identity, hyperparams=hyperparams, fitness=fitness)
        return state._replace(standings=standings.reordered(old)), parent[old]

    def _scheduled(self, state: PBTState) -> Values:
        values, standings, rules = super()._scheduled(state), state.standings, state.inputs.rules
        assert standings is not None
        assert rules is not None
        rounds = standings.turns + rules.rounds_left(standings.spent, standings.alive.sum())
        return values | dict.fromkeys(self.run_length, (rounds * self.trainer.updates).astype(jnp.float32))
