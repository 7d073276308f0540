"""Puts a search's results in the user's terms, and chooses its winner from the last round and the archive."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext.config.reward import weight_name
from evorl_ext.errors import InputError
from evorl_ext.networks.history import Recent
from evorl_ext.networks.policy import Policy
from evorl_ext.population import cluster
from evorl_ext.runs.limits import Compared, best_first, cost_columns, estimated
from evorl_ext.runs.results import Finalists, Results, steps_of_others, totals
from evorl_ext.runs.scorer import described
from evorl_ext.runs.stats import sweep_table
from evorl_ext.search.challenge import Contest
from evorl_ext.storage.folder import plain
from evorl_ext.storage.history import members_of
from evorl_ext.storage.policies import Policies
from evorl_ext.trees import take
from evorl_ext.workflows.decisions import SearchState
from evorl_ext.workflows.episodes import Played
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.ope.estimator import is_possible
from evorl_ext.workflows.ope.fqe import ESTIMATE_NOTE
from evorl_ext.workflows.search import SearchMetrics

_OF_THE_LAST_ROUND = 2  # candidates, beside those of the archive


class Candidate(NamedTuple):
    round: int  # 0 for the policy that the run started from
    member: int
    fitness: Any
    group: str
    policy: Policy
    costs: Any = None


class Field(NamedTuple):
    """Every member's policy, and those of the last round and the archive from which the winner is chosen."""

    policies: Policies  # with no winner yet
    candidates: list[Candidate]

    def won_by(self, winner: Candidate) -> Policies:
        """A winner from an earlier round takes its member's place."""
        rows, groups, _, _, members = self.policies

        def put(by_member: np.ndarray, winners: np.ndarray) -> None:
            by_member[np.equal(members or range(len(groups)), winner.member)] = winners

        jax.tree.map(put, rows[winner.group], winner.policy)
        groups[winner.member] = winner.group
        return self.policies._replace(best_member=winner.member, winner=winner.policy)


def _of_the_last_round(state: SearchState) -> SearchState:
    """With nothing to choose a winner by but that round's fitness."""
    return state._replace(archive=None, scheduler=None)


def _entry(candidate: Candidate, played: Played, limits: Mapping[str, float]) -> dict[str, Any]:
    """Of the play-off, whose episodes are too few for a verdict on the limits."""
    entry = {"round": candidate.round, "member": candidate.member} | described(played, {})
    return entry | {"costs": dict(zip(limits, played.mean_costs, strict=True))} if limits else entry


class SearchResults(Results):
    def lines(self, metrics: SearchMetrics) -> list[dict[str, Any]]:
        """A line lists the members that trained."""
        members, decision, size = np.flatnonzero(metrics.trained), metrics.decision, len(metrics.trained)
        if metrics.parent.min() < 0 or metrics.parent.max() >= size:
            raise InputError(f"pbt.scheduler: a parent must be from 0 to {size - 1}, and it gave {metrics.parent}.")
        steps, updates = self._spent(metrics.turns)
        line: dict[str, Any] = {
            "total_env_steps": steps,
            "total_updates": updates,
            "member": members,
            "fitness": metrics.fitness[members] if self._is_ranked else [None] * len(members),
            "parent": metrics.parent[members],
            "diverged": members[metrics.diverged[members]],
            **take(metrics.losses, members),
            **cost_columns(take(metrics.costs, members), self.clock.config.at_most),
            "fitness_steps": metrics.fitness_steps[members].sum(dtype=np.int64),
            "hyperparams": self._decoded(take(metrics.hyperparams, members)),
        }
        if metrics.was_in is not None:
            line["cut"] = np.flatnonzero(metrics.was_in & ~decision.stays)
            if (rested := metrics.was_in & ~metrics.trained).any():
                line["rested"] = np.flatnonzero(rested)
        if len(woken := np.flatnonzero(~metrics.trained & (metrics.parent != metrics.identity))):
            line["woken_as"] = {str(member): metrics.parent[member] for member in woken}
        if decision.restarts is not None and decision.restarts.any():
            line["restarted"] = np.flatnonzero(decision.restarts)
        if self.clock.config.is_race:
            line["spent"] = round(self.clock.share_spent(int(sum(metrics.turns.values()))), 6)
        return [plain(line)]

    def standing(self, state: SearchState, sharded: bool) -> Policies:
        return self._choose(state, sharded, plays_off=False)[0].policies

    def ranges(self, state: SearchState) -> dict[str, Any] | None:
        task, both = self.experiment.inputs_for(self.clock.config, None).task, []
        if state.seen is not None and np.isfinite(seen := self.experiment.workflow.population.fetch(state.seen)).all():
            both.append(seen * np.asarray(task.scaling.obs_std) + np.asarray(task.scaling.obs_mean))
        if self.experiment.data_range is not None:
            both.append(self.experiment.data_range)
        if not both:
            return None
        rows = np.concatenate(both, dtype=np.float32)
        if isinstance(task.history, Recent):
            rows = task.history.without(rows, np)
        elif task.history is not None:
            rows = rows[:, : task.readings(rows.shape[1])]
        return plain({"low": rows.min(axis=0), "high": rows.max(axis=0)})

    def fittest(self, state: SearchState) -> Policy:
        return self._choose(_of_the_last_round(state), cluster.is_distributed(), plays_off=False)[0].policies.winner

    def finish(
        self, state: SearchState, lines: Iterable[dict[str, Any]], sharded: bool, is_confirmed: bool
    ) -> Finalists:
        config, method = self.clock.config, self.clock.config.fitness.method
        if is_confirmed:
            chosen, winner = self._choose(_of_the_last_round(state), sharded, plays_off=False)
        else:
            chosen, winner = self._choose(state, sharded, plays_off=config.in_the_playoff > 0, is_final=True)
        values, cuts = {}, []

        def noted(line: dict[str, Any]) -> dict[str, Any]:
            if line.get("cut"):
                cuts.append({"round": line["round"], "members": line["cut"]})
            # The state's values may have changed since, on resuming. A leader may have rested in the last rounds.
            if line["round"] <= winner.round and winner.member in members_of(line):
                row = members_of(line).index(winner.member)
                values.update({name: column[row] for name, column in line["hyperparams"].items()})
            return line

        fitness_steps, divergences = totals(map(noted, lines), "fitness_steps", int(state.round))
        fitness, turns, codes = jax.device_get((state.fitness, state.turns, state.hyperparams))
        if not values and winner.round == state.round:  # its line is lost
            values = {name: column[winner.member] for name, column in self._decoded(codes).items()}
        if (costs := jax.device_get(state.costs)) is not None:  # so that a table ranks such a member last
            fitness = np.where(cost_columns(costs, config.at_most)["within_limits"], fitness, np.nan)
        groups, (steps, updates) = self._sections(turns), self._spent(turns)
        agent, hyperparams = groups[winner.group].agent.name, {"group": winner.group} if config.groups else {}
        if values:
            known = ("group", "variant", *groups[winner.group].agent.DECLARED)
            agent, hyperparams = groups[winner.group].agent.in_effect({k: v for k, v in values.items() if k in known})
            hyperparams |= {name: values[name] for name in map(weight_name, config.weighed)}
        summary = {
            "agent": agent,
            "best_round": winner.round,
            "best_fitness": winner.fitness if self._is_ranked and self._is_a_score(winner.fitness) else None,
            "fitness_method": method,
            "fitness_note": ESTIMATE_NOTE if method == "fqe" else None,
            "hyperparams": hyperparams,
            "searched": [name for name in config.varied if name in hyperparams],
            "table": sweep_table(config.settings, fitness) if config.is_sweep and self._is_ranked else None,
            "divergences": divergences,
            "updates": updates,
            "env_steps": steps,
            "fitness_episodes": int(sum(turns.values())) * config.episodes_per_turn(),
            "fitness_steps": fitness_steps,
        }
        if config.in_the_playoff:
            summary["playoff"] = []
        if state.decision.stays is not None:
            is_over = self.clock.is_over(int(state.round), *self.experiment.workflow.progress(state))
            summary |= {"cuts": cuts, "planned_rounds": config.rounds if is_over else None}
        return chosen._replace(summary=plain(summary | chosen.summary))

    def _sections(self, groups: Iterable[str]) -> dict[str, Any]:
        """Each group's part of the config. The portfolio's groups share one."""
        config = self.clock.config
        return {name: config.groups.get(name) or config.group_of({}) for name in groups}

    def _spent(self, turns: Mapping[str, Any]) -> tuple[int, int]:
        """The training steps and the updates of all members, once each group has had so many turns."""
        steps, updates = self.clock.config.random_steps(), 0
        for name, group in self._sections(turns).items():
            steps += int(turns[name]) * group.online.num_envs * group.steps_per_round
            updates += int(turns[name]) * group.updates_per_round
        return steps, updates

    def _choose(
        self, state: SearchState, sharded: bool, plays_off: bool, is_final: bool = False
    ) -> tuple[Finalists, Candidate]:
        """Its summary says only how the winner was chosen. If that `is_final`, a front is kept too."""
        config, field, summary = self.clock.config, self._field(state, sharded), dict[str, Any]()
        candidates, limits = field.candidates, config.at_most
        fitness = np.array([candidate.fitness for candidate in candidates], np.float32)
        costs = np.array([candidate.costs for candidate in candidates]) if limits else None
        if plays_off:
            candidates = self._with_the_start(candidates, field.policies.rows)
            played = [self._played(each.policy, Stream.PLAYOFF, 0, config.playoff_episodes) for each in candidates]
            pairs = zip(candidates, played, strict=True)
            summary["playoff"] = [_entry(candidate, episodes, limits) for candidate, episodes in pairs]
            fitness = np.array([each.returns.mean(dtype=np.float64) for each in played], np.float32)
            costs = np.array([each.mean_costs for each in played]) if limits else None
        place, tests = best_first(fitness, costs, limits)[0], dict[int, Played]()
        if costs is None or not is_final:
            return Finalists(field.won_by(candidates[place]), summary), candidates[place]

        found = Compared.of(fitness, costs, config.playoff_episodes if plays_off else 0)
        if plays_off:
            place, tests = self._within_limits(lambda at: candidates[at].policy, found)
            summary["failed_test_steps"] = steps_of_others(tests, place)
        else:
            summary |= estimated(costs[place], self.experiment.inputs_for(config, None).task.costs.logged, limits)
        policies, summary["front"] = field.won_by(candidates[place]), []
        for at in found.front(place):
            member = policies.best_member
            if at != place:
                member, policies = (
                    len(policies.groups),
                    policies.with_member(candidates[at].policy, candidates[at].group),
                )
            summary["front"].append(found.point(at, member, limits) | {"round": candidates[at].round})
        return Finalists(policies, summary, tests.get(place)), candidates[place]

    def _field(self, state: SearchState, sharded: bool) -> Field:
        workflow, population = self.experiment.workflow, self.experiment.workflow.population
        seated, hyperparams = population.fetch((state.seated, state.hyperparams))
        belongs = np.array([group.has(hyperparams) for group in workflow.groups])
        groups = [workflow.groups[place].name for place in belongs.argmax(axis=0)]
        on_devices = self.compiler.run(workflow.policies(state))
        if sharded:
            rows = population.fetch_own(on_devices)
            members = [int(seated[row]) if row < len(seated) else -1 for row in population.own_rows(population.slots)]
        else:
            rows, members = take(population.fetch(on_devices), np.argsort(seated)), list(range(len(seated)))

        def policy_of(member: int) -> Policy:
            policy = take(rows[groups[member]], members.index(member) if member in members else 0)
            policy = jax.tree.map(np.copy, policy)  # a winner is written over its member's row
            return cluster.sent(policy, member in members) if sharded else policy

        round, fitness, costs, archive = population.fetch((state.round, state.fitness, state.costs, state.archive))
        # A challenger has proved nothing yet, and the leader may be resting. With limits, the archive has its best.
        if isinstance(state.scheduler, Contest) and costs is None:
            leader, level = population.fetch((state.scheduler.leader, state.scheduler.progress.level))
            if np.isfinite(level[leader]):
                fitness = np.where(np.arange(len(level)) == leader, level, np.nan)
        fittest = best_first(fitness, costs, self.clock.config.at_most)[:_OF_THE_LAST_ROUND]
        candidates = [Candidate(int(round), m, fitness[m], groups[m], policy_of(m), take(costs, m)) for m in fittest]
        for kept in [take(archive, place) for place in np.argsort(-archive.round)] if archive else ():
            group = workflow.groups[kept.group].name
            policy = replace(rows[group], params=kept.policies[group][0], scaling=kept.policies[group][1])
            candidates.append(Candidate(int(kept.round), int(kept.member), kept.fitness, group, policy, kept.costs))
        candidates = [candidate for candidate in candidates if np.isfinite(candidate.fitness)] or candidates[:1]
        return Field(Policies(rows, groups, 0, candidates[0].policy, members if sharded else None), candidates)

    def _with_the_start(self, candidates: list[Candidate], rows: dict[str, Policy]) -> list[Candidate]:
        """A policy that the run started from is held against the fittest."""
        origins = self.experiment.inputs_for(self.clock.config, None).origins
        if not origins:
            return candidates
        group, start = next(iter(origins.items()))
        like = take(rows[group], 0)
        scaling = like.scaling._replace(obs_mean=start.scaling.obs_mean, obs_std=start.scaling.obs_std)
        first = replace(like, params=start.params, scaling=scaling)
        fittest = sorted(candidates, key=lambda candidate: -candidate.fitness)[: self.clock.config.in_the_playoff - 1]
        return [*fittest, Candidate(0, 0, np.nan, group, first)]

    def _is_a_score(self, fitness: float) -> bool:
        """An estimate that the rewards rule out is a failed fit. With guards, that ranks as the least possible."""
        config, evidence = self.clock.config, self.experiment.evidence
        if config.fitness.method != "fqe":
            return True
        if evidence:
            low, high = evidence.selection.bounds
            return evidence.estimator.by_models or fitness > low or low == high
        task = self.experiment.inputs_for(config, None).task
        rewards = (task.table.rewards - task.fitness.reward_shift) / task.fitness.reward_scale
        ends = np.array([min(rewards.min(), 0), max(rewards.max(), 0)]) / (1 - task.fitness.discount)
        return is_possible(fitness, *ends)

    @property
    def _is_ranked(self) -> bool:
        return self.clock.config.fitness.method != "none"

    def _decoded(self, hyperparams: dict[str, Any]) -> dict[str, list[Any]]:
        """Each member has None for those that its agent lacks."""
        config, numbers = self.clock.config, plain(hyperparams)
        settings = config.settings
        of_members = [settings[int(variant)] for variant in numbers["variant"]]
        agents = [config.group_of(setting).agent for setting in of_members]

        def decoded(name: str, column: list[float | None]) -> list[Any]:
            if name in ("variant", "group"):
                return [setting[name] for setting in of_members]
            if name in map(weight_name, config.weighed):
                return column
            pairs = zip(agents, column, strict=True)
            return [
                agent.decode(name, code) if code is not None and name in agent.DECLARED else None
                for agent, code in pairs
            ]

        return {name: decoded(name, column) for name, column in numbers.items()}
