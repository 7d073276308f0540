"""Keeps `budget.minutes` in a race on the host, by planning again after each round.

A round's time there follows its episodes' length, which changes many times over as members learn.
"""

import time

from evorl_ext.config.budget import is_planned, with_measured
from evorl_ext.config.run import PBTRunConfig

_UPDATE_SECONDS = 1e-3  # until a round has been timed
_RECENT = 0.3  # the weight of the last round
_SIDE_BY_SIDE = 0.6  # what an episode of the play-off costs, against one of a round, where fewer share a call
_CLOSING_SECONDS = 2.0


class Timekeeper:
    def __init__(self, began: float) -> None:
        """`began` is on `perf_counter`."""
        self._began, self._has_compiled = began, False
        self._turn: tuple[float, float] | None = None  # the seconds of a member's training and of its scoring

    def first_plan(self, config: PBTRunConfig) -> PBTRunConfig:
        turns = _seconds(config) / (_UPDATE_SECONDS * config.pbt.updates_per_round)
        return config if is_planned(config) else _lasting(config, max(turns, 2 * config.population.size))

    def next_plan(
        self, config: PBTRunConfig, spent: int, members: int, training: float, scoring: float
    ) -> PBTRunConfig:
        """After a round of so many `members`, which took those seconds. `spent` counts the turns so far."""
        left = _seconds(config) - (time.perf_counter() - self._began) - _CLOSING_SECONDS
        if not self._has_compiled:
            self._has_compiled = True
            return config if left > 0 else _lasting(config, spent)
        now = training / members, scoring / members
        before = self._turn or now
        self._turn = before[0] + _RECENT * (now[0] - before[0]), before[1] + _RECENT * (now[1] - before[1])
        episodes = (1 + config.in_the_playoff) * config.fitness.test_episodes
        left -= _SIDE_BY_SIDE * self._turn[1] * episodes / config.fitness.episodes
        return _lasting(config, spent + max(left, 0) / sum(self._turn))


def _seconds(config: PBTRunConfig) -> float:
    return 60 * (config.budget.minutes or 0)


def _lasting(config: PBTRunConfig, turns: float) -> PBTRunConfig:
    """With the times by which the budget allows so many turns, so that a larger one allows more in proportion."""
    each = _seconds(config) / (turns + 0.5)
    return with_measured(
        config, start_seconds=0.0, round_seconds=tuple(float(f"{each * size:.6g}") for size, _ in config.rungs(1))
    )
