"""Runs a PBT workflow for the host loop, and puts its results in the user's terms."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np

from evorl_ext.config.build_pbt import BuiltPBT, pbt_inputs
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.envs.physics import Physics
from evorl_ext.networks.policy import Policy
from evorl_ext.population import cluster
from evorl_ext.runs.assessment import Assessor
from evorl_ext.runs.job import Finalists, Policies, totals
from evorl_ext.runs.scorer import Scorer, baselines_of
from evorl_ext.runs.stats import sweep_table
from evorl_ext.runs.winner import Choice
from evorl_ext.search.race import seats
from evorl_ext.storage.folder import plain
from evorl_ext.storage.history import members_of
from evorl_ext.trees import take
from evorl_ext.workflows.baselines import Baselines
from evorl_ext.workflows.fitness import HostEpisodes, Score
from evorl_ext.workflows.ope.estimator import is_possible
from evorl_ext.workflows.ope.fqe import ESTIMATE_NOTE
from evorl_ext.workflows.pbt import PBTInputs, PBTMetrics, PBTState
from evorl_ext.workflows.warm_up import WarmUp


class PBTJob:
    def __init__(self, built: BuiltPBT, baselines: Baselines | None = None, physics: Physics | None = None) -> None:
        self.physics = physics
        self.warm_up = WarmUp.of(physics, built.workflow.trainer, built.workflow.population, built.task)
        self.env, self.workflow, self.fingerprint = built.env, built.workflow, built.fingerprint
        self.data_returns, self.scores_on_host = built.data_returns, built.host_fitness is not None
        self._task, self._host_fitness, self._baselines = built.task, built.host_fitness, baselines
        self._select = jax.jit(self.workflow.select)
        self._choice = Choice(built.workflow, built.task)
        self._evidence, self.assessor = built.evidence, None
        if built.evidence and built.env is None:
            agent = built.workflow.trainer.agent
            self.assessor = Assessor(built.evidence, built.task, agent, built.config.seed, built.flaw)
        self.replan(built.config)

    def replan(self, config: PBTRunConfig) -> None:
        self.config, self.host_inputs = config, pbt_inputs(config, self._task)
        vars(self).pop("inputs", None)

    @cached_property
    def baselines(self) -> Baselines | None:
        return None if self.env is None else self._baselines or baselines_of(self.config, self.env, self.physics)

    @cached_property
    def inputs(self) -> PBTInputs:
        config = self.config
        if config.race.survivors and config.fitness.method == "episodes" and self.baselines:
            floor = cluster.leaders(np.float32(self.baselines.floor(config.fitness.episodes)))
            self.host_inputs = pbt_inputs(config, self._task, float(floor))
        elif config.race.survivors and self._evidence and self._evidence.estimator.by_models:
            self.host_inputs = pbt_inputs(config, self._task, self._evidence.selection.starts.returns.mean())
        return self.workflow.population.place(self.host_inputs)

    @property
    def closing_episodes(self) -> int:
        return self.config.in_the_playoff * self.config.fitness.test_episodes

    def keeps_time(self, began: float) -> bool:
        return False

    def is_over(self, state: PBTState) -> bool:
        if state.standings is None:
            return int(state.round) >= self.config.rounds
        spent, plays = jax.device_get((state.standings.spent, state.standings.plays))
        return spent + plays.sum() > self.config.turns(self.config.rounds)

    def trial(self, state: PBTState) -> tuple[PBTState, PBTInputs]:
        place, inputs = self.workflow.population.place, self.inputs
        longest = place(np.int32(self.env.max_steps if self.env else 0))
        inputs = inputs._replace(task=replace(inputs.task, least_steps=longest))
        if state.standings is not None:
            left: Any = np.arange(self.config.population.size) < self.config.rungs(1)[-1][0]
            state = state._replace(standings=state.standings._replace(alive=place(left), plays=place(left.copy())))
        return state, inputs

    def round_seconds(self, on_devices: float, on_host: float, line: dict[str, Any]) -> tuple[float, ...]:
        population, sizes = self.workflow.population, [size for size, _ in self.config.rungs(1)]
        if isinstance(self._host_fitness, HostEpisodes):  # episodes may grow to their time limit
            longest = sizes[-1] * self._host_fitness.episodes * self._host_fitness.env.max_steps
            on_host *= longest / max(line["fitness_steps"], 1)
        turns = [population.turns(seats(population.size)[:size]) for size in sizes]
        return tuple(
            on_devices * own / turns[-1] + on_host * size / sizes[-1] for size, own in zip(sizes, turns, strict=True)
        )

    def a_policy(self, state: PBTState) -> Policy:
        return self._task.policy(self.workflow.trainer.agent, take(state.members.agent, 0))

    @property
    def memory_advice(self) -> dict[str, tuple[str, str]]:
        own = "online.buffer_size " if self.config.online.buffer == "private" else ""
        work = "agent.batch_size, agent.hidden_sizes, fitness.episodes, pbt.updates_per_round or population.size"
        return {
            "members": ("the members' state", f"population.size, {own}or agent.hidden_sizes, or use more devices"),
            "shared": self.config.SHARED_STATE,
            "work": ("a round's working space", work),
            "inputs": ("the dataset", "the size of data.path"),
        }

    def on_devices(self, state: PBTState) -> tuple[PBTState, PBTMetrics]:
        workflow = self.workflow
        if self._host_fitness is None:
            return workflow.step(state)
        state, losses = workflow.train(workflow.copy(state))
        return state, workflow.metrics(state, workflow.score(state), losses)

    def on_host(self, state: PBTState, metrics: Any) -> tuple[PBTState, PBTMetrics]:
        """Score and select, where the fitness cannot be compiled."""
        if self._host_fitness is None:
            return state, metrics
        population = self.workflow.population
        heavy: Any = dict.fromkeys(("members", "buffer", "record", "podium", "history"))
        light: Any = population.fetch(state._replace(**heavy))
        light = light._replace(
            key=jax.random.wrap_key_data(light.key), inputs=self.host_inputs._replace(task=cast(Any, None))
        )
        playing = np.flatnonzero(light.standings.plays) if light.standings else np.arange(population.size)
        held = population.own_rows(population.slots)  # each process scores its own members
        playing = np.intersect1d(playing, held)
        rows, policies = playing - held.start, self._choice.own_policies(state.members.agent)
        score = Score(np.full(len(held), np.nan, np.float32), np.zeros(len(held), np.int32))
        if len(rows):
            key, healthy = self.workflow.fitness_key(light), ~metrics.diverged[playing]
            own = self._host_fitness(key, jax.device_put(take(policies, rows)), healthy)
            with np.errstate(over="ignore"):  # `select` refuses an infinity
                score.fitness[rows], score.env_steps[rows] = own
        score = take(cluster.joined(score), slice(population.size))
        light = self._select(light, score.fitness)
        chosen = {name: getattr(light, name) for name in ("round", "fitness", "parent", "standings")}
        placed: Any = population.place(jax.tree.map(np.array, chosen))  # copies, as the next step writes over them
        return state._replace(**placed), jax.device_get(self.workflow.metrics(light, score, metrics.losses))

    def line(self, metrics: PBTMetrics) -> dict[str, Any]:
        """It lists the members that trained, in the order of their identities."""
        identity, standings = metrics.identity, metrics.standings
        rows = np.argsort(identity)
        rows = rows[standings.ran[rows]] if standings else rows
        own = take(metrics._replace(standings=None), rows)
        line: dict[str, Any] = {
            "member": own.identity,
            "fitness": own.fitness if self._ranked else [None] * len(rows),
            "parent": identity[own.parent],
            "diverged": own.identity[own.diverged],
            **own.losses,
            "fitness_steps": own.fitness_steps.sum(dtype=np.int64),
            "hyperparams": self._decode(own.hyperparams),
        }
        if standings:
            share = min(int(standings.spent) / self.config.turns(self.config.rounds), 1.0)
            line |= {"cut": np.sort(identity[standings.cut]), "spent": round(share, 6)}
            if (rested := (standings.alive | standings.cut) & ~standings.ran).any():
                line["rested"] = np.sort(identity[rested])
        return plain(line)

    def adopt(self, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        variant = stored["hyperparams.variant"].astype(int)
        return stored | {f"hyperparams.{k}": np.asarray(v)[variant] for k, v in self.host_inputs.fixed.items()}

    def standing(self, state: PBTState, sharded: bool) -> Policies:
        return self._choice.choose(state, sharded)[0]

    def finish(self, state: PBTState, lines: Iterator[dict[str, Any]], scorer: Scorer, sharded: bool) -> Finalists:
        config, method = self.config, self.config.fitness.method
        plays_off = config.in_the_playoff > 0
        judge = scorer if plays_off else None
        policies, winner, playoff = self._choice.choose(state, sharded, judge, config.in_the_playoff)
        values, cuts = {}, []
        turns = int(state.standings.spent if state.standings else state.round * config.population.size)

        def note(line: dict[str, Any]) -> dict[str, Any]:
            cuts.extend([{"round": line["round"], "members": line["cut"]}] if line.get("cut") else [])
            if line["round"] == winner.round:  # the state's values may have changed since, on resuming
                row = members_of(line).index(winner.member)
                values.update({name: own[row] for name, own in line["hyperparams"].items()})
            return line

        fitness_steps, divergences = totals(map(note, lines), "fitness_steps", int(state.round))
        if not values and winner.round == state.round:  # its line is lost
            identity, codes = self.workflow.population.fetch((state.identity, state.hyperparams))
            values = {name: own[identity.tolist().index(winner.member)] for name, own in self._decode(codes).items()}
        agent, hyperparams = config.agent.in_effect(values) if values else (config.agent.name, {})
        fitness = jax.device_get(state.fitness)
        summary = {
            "agent": agent,
            "best_round": winner.round,
            "best_fitness": winner.fitness if self._ranked and self._is_a_score(winner.fitness) else None,
            "fitness_method": method,
            "fitness_note": ESTIMATE_NOTE if method == "fqe" else None,
            "hyperparams": hyperparams,
            "searched": [name for name in config.varied if name in hyperparams],
            "table": sweep_table(config.settings, fitness) if config.is_sweep and self._ranked else None,
            "divergences": divergences,
            "updates": config.updates(turns),
            "env_steps": config.env_steps(turns),
            "fitness_episodes": turns * config.fitness.episodes if method == "episodes" else 0,
            "fitness_steps": fitness_steps,
        }
        summary |= {"playoff": playoff} if plays_off else {}
        if config.race.survivors:
            summary |= {"cuts": cuts, "planned_rounds": config.rounds if self.is_over(state) else None}
        return Finalists(policies, plain(summary))

    def _is_a_score(self, fitness: float) -> bool:
        """An estimate that the rewards rule out is a failed fit. With guards, that ranks as the least possible."""
        if self.config.fitness.method != "fqe":
            return True
        if self._evidence:
            low, high = self._evidence.selection.bounds
            return self._evidence.estimator.by_models or fitness > low or low == high
        table, inputs = self._task.table, self._task.fitness
        assert table is not None
        rewards = (table.rewards - inputs.reward_shift) / inputs.reward_scale
        return is_possible(fitness, *np.array([min(rewards.min(), 0), max(rewards.max(), 0)]) / (1 - inputs.discount))

    @property
    def _ranked(self) -> bool:
        return self.config.fitness.method != "none"

    def _decode(self, hyperparams: dict[str, Any]) -> dict[str, list[Any]]:
        variants = self.config.variants

        def decode(name: str, number: float | None) -> Any:
            if number is None or name == "discount_g":
                return number
            return variants[int(number)] if name == "variant" else self.config.agent.decode(name, number)

        return {name: [decode(name, number) for number in numbers] for name, numbers in plain(hyperparams).items()}
