"""Ends a run before its budget is spent, as the section `stop` asks, and says whether more time would have helped.

It goes by the lines of metrics.jsonl alone, so a resumed run stops where an unbroken one would.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evorl_ext.config.run import PBTRunConfig
from evorl_ext.reporter import counted_fitness, points
from evorl_ext.runs.clock import Clock
from evorl_ext.runs.limits import is_within
from evorl_ext.trees import Tree
from evorl_ext.workflows.baselines import Baselines

Line = dict[str, Any]
_SMOOTHING = 0.5  # the weight of a round's best fitness in the run's level
_OF_THE_LEAD, _OF_THE_LEVEL = (0.001, 0.01), 0.02  # see `_least_gain`
_MOST_NOISE = 0.05  # of the lead, that a gain can be put down to
_NOISE_ROUNDS = 12  # the last, from which noise is judged
_FEWEST_ROUNDS = 3  # without a gain
_FEWEST_EPISODES = 8  # of an environment, so that each quarter of a run sees some end
_UNCHALLENGED = 0.7  # of the budget, after which no challenge is waited for
_RISING = 3  # so many least gains, from a run's third quarter to its last


@dataclass
class Stopper:
    clock: Clock
    baselines: Baselines | None
    max_steps: int
    confirm: Callable[[Tree, int], dict[str, Any]]  # scores a state's fittest member on a round's fresh episodes
    _spent: int = 0  # turns
    _turns: list[int] = field(default_factory=list)  # spent, after each round whose fitness counts
    _best: list[float] = field(default_factory=list)  # of each of those
    _level: float = np.nan
    _record: float = -np.inf  # the level at the last gain
    _gained_in: int = 0  # that round's place in the lists
    _on_trial: set[int] = field(default_factory=set)  # challengers that have not yet reached the run's level
    _was_challenged: bool = False
    _tries: int = 0  # confirmations so far
    _next_try: int = 0  # the first round that may have another
    _confirmed: float = -np.inf  # by the last round's, if it had one

    @property
    def reason(self) -> str | None:
        """Why the run ends after the rounds seen so far: `score`, `plateau`, or None if it goes on."""
        stop = self.clock.config.stop
        if stop.at is not None and self._confirmed >= stop.at:
            return "score"
        return "plateau" if stop.patience is not None and self._has_levelled_off(stop.patience) else None

    def recall(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._see(line)

    def review(self, state: Tree, lines: list[Line], is_over: bool) -> None:
        """Of a call's new lines. If `state` is scored on fresh episodes, the last line gets the result."""
        at, last = self.clock.config.stop.at, lines[-1]
        is_due = at is not None and not is_over and last["round"] >= self._next_try and _best_of(last) >= at
        if is_due and self.clock.has_room_for_a_test(self._spent + sum(len(line["fitness"]) for line in lines)):
            last["confirmation"] = self.confirm(state, last["round"])
        self.recall(lines)

    def summary(self, is_over: bool, learned: bool | None = None) -> dict[str, Any]:
        """`is_over` says whether the budget is spent, and `learned` is the verdict of the winner's test."""
        config, rise = self.clock.config, self._last_rise()
        reason = self.reason or ("budget" if is_over else "callback")
        helps, note = None, None
        if reason == "score":
            note = f"Fresh episodes confirmed a score of at least {config.stop.at:g}, as stop.at asks."
        elif learned is False and not rise:
            # The fitness can be ahead of the baselines where the test is not, and learning may yet take off.
            if reason == "plateau":
                note = "Its fitness had stopped improving."
        elif reason == "plateau":
            helps, note = False, "It had stopped improving, so more time is unlikely to help."
        elif rise:
            helps = True
            note = f"It still gained {points(rise)} in its last quarter, so a larger budget would probably help."
        elif rise is not None:
            helps, note = False, "Its last quarter brought little, so more time is unlikely to help."
        if reason == "budget" and config.stop.at is not None:
            note = f"The budget ran out before a score of {config.stop.at:g} was confirmed. {note or ''}".strip()
        confirmed = {"confirmed_score": self._confirmed} if reason == "score" else {}
        return {"stopped_by": reason, "more_time_helps": helps, "stop_note": note} | confirmed

    def _see(self, line: Line) -> None:
        self._confirmed = -np.inf
        if (played := line.get("confirmation")) is not None:
            if is_within(played):
                self._confirmed = played["mean_return"] - (played["standard_error"] or 0)
            # Each failure puts the next try off for longer, so that they take a shrinking share of the run.
            self._tries += 1
            self._next_try = line["round"] + self._tries
            self.clock.confirmation_steps += played["steps"]
        self._spent += len(line["fitness"])
        is_a_trial = self.clock.config.is_challenge and self._is_a_trial(line)
        if np.isfinite(best := _best_of(line)) and self.baselines is not None and not is_a_trial:
            self._turns.append(self._spent)
            self._best.append(best)
            self._level = best if np.isnan(self._level) else self._level + _SMOOTHING * (best - self._level)
            noise = min(self._noise(), _MOST_NOISE * self._lead())
            if self._level > self._record + max(self._least_gain(), noise) or len(self._best) == 1:
                self._record, self._gained_in = self._level, len(self._best) - 1

    def _is_a_trial(self, line: Line) -> bool:
        """Whether only challengers trained that are still catching up. Their fitness says nothing of the run's."""
        has_caught_up = _best_of(line) >= self._level
        is_a_trial = set(line["member"]) <= self._on_trial and not has_caught_up
        if not is_a_trial:
            self._on_trial.clear()
        if self.clock.config.rungs(1)[0][0] == 1:  # with more places, the leader always trains
            self._on_trial.update(map(int, line.get("woken_as", ())))
        self._was_challenged |= "woken_as" in line
        return is_a_trial

    def _awaits_a_challenge(self) -> bool:
        """A stall is what a challenge is for, so one gets its chance first."""
        config = self.clock.config
        if not config.is_challenge:
            return False
        share = self._spent / config.turns(config.rounds)
        is_to_come = config.population.size > 1 and not self._was_challenged and share < _UNCHALLENGED
        return bool(self._on_trial) or is_to_come or share < config.race.grace

    def _lead(self) -> float:
        assert self.baselines is not None
        return float(abs(self._level - np.fmax.reduce([each.mean for each in self.baselines.bars.values()] or [0])))

    def _least_gain(self) -> float:
        """1% of the lead over the baselines. Where the level is much nearer 0, as with costs, it is 2% of that."""
        return float(np.clip(_OF_THE_LEVEL * abs(self._level), *np.multiply(_OF_THE_LEAD, self._lead())))

    def _noise(self) -> float:
        """About 1.6 standard deviations of a round's fitness. Second differences leave a steady trend out."""
        recent = self._best[-_NOISE_ROUNDS:]
        return float(np.median(np.abs(np.diff(recent, 2)))) if len(recent) > _FEWEST_ROUNDS else 0.0

    def _has_levelled_off(self, patience: float) -> bool:
        """Never at the baselines, or standing still, as learning often takes off from there."""
        config = self.clock.config
        if len(self._best) - 1 - self._gained_in < _FEWEST_ROUNDS or not self._has_learned() or self._is_stale():
            return False
        if self._awaits_a_challenge():
            return False
        gained_at = self._turns[self._gained_in]
        has_waited = self._spent - gained_at >= max(patience * config.turns(config.rounds), gained_at)
        return has_waited and not self._last_rise()

    def _has_learned(self) -> bool:
        """By the rounds since the last gain. That gain alone may have been luck."""
        assert self.baselines is not None
        held = float(np.mean(self._best[self._gained_in + 1 :] or self._best[-1:]))
        is_ahead = held > self.baselines.to_lead(self.clock.config.fitness.test_episodes)
        return is_ahead and not self.baselines.only_survives(held / self.max_steps)

    def _last_rise(self) -> float | None:
        """In the best fitness, from the run's third quarter to its last.

        It is 0 if that is too little to count, and None where it says nothing of what more time would bring.
        """
        if self.clock.config.fitness.function or not self._best:
            return None
        best, turns = np.array(self._best), np.array(self._turns)
        if self.clock.config.is_challenge:  # its rounds are all alike, and the trials' are left out
            turns = np.arange(len(best)) + 1
        quarter = np.ceil(4 * turns / turns[-1])
        if not (quarter == 3).any():
            return None
        rise = float(best[quarter == 4].mean() - best[quarter == 3].mean())
        if rise > _RISING * self._least_gain() + self._noise() / np.sqrt(np.sum(quarter == 4)):
            return rise
        return 0.0 if self._has_learned() and not self._is_stale() else None

    def _is_stale(self) -> bool:
        """A fitness from training episodes repeats until the next one ends, and that can pass for a plateau."""
        config = self.clock.config
        if not (isinstance(config, PBTRunConfig) and config.fitness.in_training) or len(set(self._best[-2:])) > 1:
            return False
        steps = len(self._best) * max(group.steps_per_round for group in config.all_groups.values())
        return steps < _FEWEST_EPISODES * self.max_steps


def _best_of(line: Line) -> float:
    return max(counted_fitness(line), default=-np.inf)
