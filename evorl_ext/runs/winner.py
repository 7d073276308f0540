"""Chooses a PBT run's winner, from its last round and the checkpoints that it kept."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext.config.run import IN_A_PLAYOFF
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy
from evorl_ext.population import cluster
from evorl_ext.runs.job import Policies
from evorl_ext.runs.scorer import Scorer
from evorl_ext.trees import Tree, take
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.pbt import PBT, PODIUM, PBTState
from evorl_ext.workflows.trainer import Task

_OF_THE_LAST_ROUND = IN_A_PLAYOFF - PODIUM


class Candidate(NamedTuple):
    round: int
    member: int
    fitness: Any
    policy: Policy


class Choice:
    def __init__(self, workflow: PBT, task: Task) -> None:
        self._population, self._start = workflow.population, task.start
        self._of = jax.jit(jax.vmap(lambda state: task.policy(workflow.trainer.agent, state)))
        self._policy = jax.jit(lambda agents: workflow.population.shard(self._of(agents)))

    def own_policies(self, agents: Tree) -> Policy:
        """On the host, with a row for each of this process's slots."""
        return self._population.fetch_own(self._policy(agents))

    def choose(
        self, state: PBTState, sharded: bool, scorer: Scorer | None = None, most: int = 0
    ) -> tuple[Policies, Candidate, list[dict[str, Any]]]:
        """The members' policies, the winner, and with a `scorer` the play-off of at `most` that chose it.

        A winner from an earlier round takes its member's place. The policy that the run started from is of round 0.
        """
        light = self._population.fetch((state.round, state.identity, state.fitness, state.record, state.podium))
        round, identity, fitness, record, podium = light
        policies, held = self._held(state, identity, sharded)

        def policy_of(row: int) -> Policy:
            own = take(policies, held.index(row) if row in held else 0)
            return cluster.sent(own, row in held) if sharded else own

        rows = np.lexsort((identity, np.where(np.isnan(fitness), np.inf, -fitness)))[:_OF_THE_LAST_ROUND]
        candidates = [Candidate(int(round), int(identity[i]), fitness[i], policy_of(i)) for i in rows]
        if (kept := podium or (record and take(record, None))) is not None:
            if podium:
                then = replace(policies, params=kept.agent[0], scaling=kept.agent[1])
            else:
                then = jax.device_get(self._of(kept.agent))
            candidates += [
                Candidate(int(kept.round[i]), int(kept.member[i]), kept.fitness[i], take(then, i))
                for i in np.argsort(-kept.round)
            ]
        candidates = [own for own in candidates if np.isfinite(own.fitness)] or candidates[:1]
        if scorer is not None and (start := self._start) is not None:
            first = replace(
                candidates[0].policy,
                params=start.params,
                scaling=Scaling(*start.scaling[:2], *candidates[0].policy.scaling[2:]),
            )
            fittest = sorted(candidates, key=lambda own: -own.fitness)[: most - 1]
            candidates = [*fittest, Candidate(0, 0, np.nan, first)]
        scores, playoff = [own.fitness for own in candidates], []
        if scorer is not None:
            playoff = [
                {"round": c.round, "member": c.member} | scorer.score(c.policy, Stream.PLAYOFF) for c in candidates
            ]
            scores = list(cluster.leaders(np.array([entry["mean_return"] for entry in playoff], np.float32)))
        winner = candidates[int(np.nan_to_num(scores, nan=-np.inf).argmax())]
        members = [int(identity[row]) if row < len(identity) else -1 for row in held]

        def put(rows: np.ndarray, own: np.ndarray) -> np.ndarray:
            rows[np.equal(members, winner.member)] = own
            return rows

        params, scaling = jax.tree.map(put, *((own.params, own.scaling) for own in (policies, winner.policy)))
        chosen = Policies(
            replace(policies, params=params, scaling=scaling), len(identity), winner.member, winner.policy
        )
        return chosen._replace(members=members if sharded else None), winner, playoff

    def _held(self, state: PBTState, identity: Any, sharded: bool) -> tuple[Policy, list[int]]:
        """Policies on the host, and their rows: this process's, or all in the order of their identities."""
        population, order = self._population, np.argsort(identity)
        if sharded:
            return self.own_policies(state.members.agent), list(population.own_rows(population.slots))
        return take(population.fetch(self._policy(state.members.agent)), order), order.tolist()
