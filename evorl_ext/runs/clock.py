"""A run's budget and its clock: when it is over, and how `budget.minutes` becomes rounds.

Minutes are planned from the seconds that a round takes, which the config keeps under `budget.measured`. They are
measured once, on rounds that are thrown away, so that a resumed run is exact. A race that trains on the host is not
exact anyway, and there a round's time follows its episodes' length, so that one measures every round.
"""

import math
import time
from typing import Any

import jax
import numpy as np

from evorl_ext.config.budget import cost, is_planned, steps_in, with_measured
from evorl_ext.population import cluster
from evorl_ext.runs.compiler import Compiler
from evorl_ext.trees import Tree

_TIMED_SHARE, _TIMED_SECONDS = 0.025, (1.0, 30.0)  # of the budget, within those bounds
_CLOSING_SECONDS = 2.0  # for the last checkpoint, the policies and the report
_UPDATE_SECONDS = 1e-3  # until a round has been timed
_RECENT = 0.3  # the weight of the last round's time
_SIDE_BY_SIDE = 0.6  # what an episode of the play-off costs, against one of a round, where fewer share a call


class Clock:
    def __init__(self, config: Any, began: float, trains_on_host: bool = False, max_steps: int = 1) -> None:
        """`began` is on `perf_counter`, as if the run had never stopped. `max_steps` is the simulator's time limit."""
        self.config, self._began, self._max_steps = config, began, max_steps
        self.confirmation_steps = 0  # played for `stop.at`, which no plan foresees
        self.plans_each_round = trains_on_host and config.is_race and config.budget.minutes is not None
        self._spent: int | None = None  # turns, when it last planned
        self._turn: np.ndarray | None = None  # the seconds of a member's round, and of the host's part
        if self.plans_each_round and not is_planned(config):
            turns = self._allowed / (_UPDATE_SECONDS * config.updates(1))
            self._plan_for(max(turns, 2 * config.population.size))

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def is_over(self, rounds: int, spent: int, next_turns: int) -> bool:
        """A race goes by its turns, as its rounds depend on when the cuts come."""
        if not self._has_steps_for(spent + next_turns, 0):
            return True
        if self.config.is_race:
            return spent + next_turns > self.config.turns(self.config.rounds)
        return rounds >= self.config.rounds or not next_turns

    def has_room_for_a_test(self, spent: int) -> bool:
        """Beside the last one, which is planned for."""
        return self._has_steps_for(spent, self.config.fitness.test_episodes * self._max_steps)

    def _has_steps_for(self, turns: int, more: int) -> bool:
        config, unplanned = self.config, self.confirmation_steps + more
        if not (unplanned and config.budget.env_steps and config.budget.measured.on_host):
            return True
        return steps_in(config, turns) + unplanned <= config.budget.env_steps

    def share_spent(self, turns: int) -> float:
        return min(turns / self.config.turns(self.config.rounds), 1.0)

    def rounds_per_call(self, done: int, uses_the_host: bool) -> int:
        """A divisor of both, so that one program serves every call, and a resumed run gets the same one."""
        common = 1 if uses_the_host else math.gcd(self.config.rounds, done)
        return max(n for n in range(1, min(self.config.rounds_per_call, common) + 1) if common % n == 0)

    def plan(self, round_seconds: list[float], closing_seconds: float, done: int) -> None:
        """From a round's time at each of the population's sizes, and the time that choosing a winner will take."""
        found = np.array([self.seconds + closing_seconds + _CLOSING_SECONDS, *round_seconds], np.float32)
        outside, *agreed = cluster.leaders(found).tolist()
        measured = tuple(float(f"{seconds:.4g}") for seconds in agreed)
        if done:  # the clock so far includes those rounds
            outside -= 60 * (
                cost(with_measured(self.config, start_seconds=0.0, round_seconds=measured), "minutes", done) or 0
            )
        self.config = with_measured(self.config, start_seconds=round(max(outside, 0), 1), round_seconds=measured)

    def plan_again(self, spent: int, seconds: float, host_seconds: float) -> None:
        """After a round that brought the turns to `spent`. The host's seconds were for the episodes that scored it."""
        left, before, self._spent = self._allowed - self.seconds - _CLOSING_SECONDS, self._spent, spent
        if before is None:  # that round also compiled
            if left <= 0:
                self._plan_for(spent)
            return
        turn = np.array([seconds, host_seconds]) / (spent - before)
        self._turn = turn if self._turn is None else self._turn + _RECENT * (turn - self._turn)
        config = self.config
        episodes = config.likely_closing_episodes() + config.fitness.test_episodes
        if config.fitness.in_training:
            left -= self._turn[1] * episodes * self._max_steps / (config.env_steps(1) - config.env_steps(0))
        else:
            left -= _SIDE_BY_SIDE * self._turn[1] * episodes / config.fitness.episodes
        self._plan_for(spent + max(left, 0) / self._turn[0])

    def time_rounds(self, workflow: Any, compiler: Compiler, state: Tree, lines_of: Any, max_steps: int) -> list[float]:
        """A round's seconds at each of the population's sizes, if every episode runs to `max_steps`."""
        population, sizes = workflow.population, [size for size, _ in self.config.rungs(1)]
        rounds = self.rounds_per_call(int(state.round), workflow.uses_the_host)
        # Members that run in turn are timed at the last size alone, as their times add up.
        timed_sizes = sizes if population.layout == "vmap" else sizes[-1:]
        wanted = np.clip(_TIMED_SHARE * self._allowed, *_TIMED_SECONDS) / len(timed_sizes)
        with compiler.compiling(None):  # side by side, and before anything is timed
            for stage in workflow.narrower_stages(state):
                compiler.prepare(stage)
        seconds = []
        for size in timed_sizes:
            times = list[tuple[float, float]]()
            while not cluster.largest(np.sum(times) >= wanted)[0]:
                start, on_host, compiling = time.perf_counter(), compiler.host_seconds, compiler.seconds
                state, metrics = workflow.advance(workflow.trial(state, size, max_steps), rounds, compiler.run)
                line, on_host = lines_of(jax.device_get(metrics))[-1], compiler.host_seconds - on_host
                times.append((time.perf_counter() - start - on_host - (compiler.seconds - compiling), on_host))
            on_devices, on_host = np.mean(times[1:] or times, axis=0) / rounds  # the first also loads the programs
            if longest := size * self.config.episodes_per_turn() * max_steps:  # the host ends episodes when they end
                on_host *= longest / max(line.get("fitness_steps", line.get("env_steps")), 1)
            seconds.append(on_devices + on_host)
        if population.layout == "vmap":
            return seconds
        busiest = population.busiest(sizes[-1])
        return [on_devices * population.busiest(size) / busiest + on_host * size / sizes[-1] for size in sizes]

    @property
    def _allowed(self) -> float:
        """In seconds."""
        return 60 * self.config.budget.minutes

    def _plan_for(self, turns: float) -> None:
        """With the times by which the budget allows so many turns, so that a larger one allows more in proportion."""
        each = self._allowed / (turns + 0.5)
        seconds = tuple(float(f"{each * size:.6g}") for size, _ in self.config.rungs(1))
        self.config = with_measured(self.config, start_seconds=0.0, round_seconds=seconds)
