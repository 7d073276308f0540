"""Writes down what the runner's rounds did: their lines, what the user should know of them, and checkpoints.

A round writes over the state that it starts from, so nothing can be saved while one is under way. A spare checkpoint of
a recent round is therefore held in memory, for when the next one fails or must be given up.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from evorl_ext.config.evolution import EvolutionRunConfig
from evorl_ext.errors import DivergedError
from evorl_ext.reporter import Reporter, members_text, points
from evorl_ext.runs.clock import Clock
from evorl_ext.runs.loggers import Loggers
from evorl_ext.storage.checkpoints import Saver, Unwritten
from evorl_ext.storage.folder import METRICS, RunFolder
from evorl_ext.storage.history import members_of
from evorl_ext.storage.writer import RunWriter
from evorl_ext.trees import Tree

_MOST_COST = 0.01  # of the run's time, for spare checkpoints
_CHEAP = 0.03  # seconds, for a copy of about 100 MB
_WORTH_KEEPING = 1.0  # seconds of work
_USUAL_CAUSE = (
    "Lower the learning rates or step sizes, and check that the environment's rewards and observations stay finite in "
    "every state."
)


@dataclass
class Recorder:
    folder: RunFolder
    writer: RunWriter | None  # only the leading process has one
    saver: Saver
    loggers: Loggers
    reporter: Reporter
    clock: Clock
    copy_of: Callable[[Tree], Unwritten]  # a state, as a checkpoint on the host
    simulator_fault: str | None = None  # the likely cause, if every member diverges
    _previous: dict[str, Any] | None = None  # line
    _evolved_steps: int | None = 0  # so far; None once the record of some is lost
    _spare: Unwritten | None = None
    _spare_costs: list[float] = field(default_factory=list)  # in seconds, of the last two
    _spare_taken: float = 0.0

    @contextmanager
    def recording(self, done: int) -> Iterator[None]:
        """Around the rounds that follow those `done`."""
        self._previous, steps = None, []
        for line in self.folder.metrics() if done else ():
            if line["round"] <= done:
                steps.append(line.get("env_steps", 0))
            if line["round"] == done:
                self._previous = line
        if isinstance(self.clock.config, EvolutionRunConfig):
            self._evolved_steps = sum(steps) if len(steps) == done else None
        self._spare_taken = time.perf_counter()
        if self.writer is not None:
            self.loggers.open(done)
        self.reporter.begin(self.clock.config.rounds, done, self.clock.seconds)
        try:
            yield
        finally:
            self._spare = None
            self.reporter.end()
            if self.writer is not None:
                with suppress(OSError):  # the checkpoint's write reports it
                    self.writer.sync_metrics()

    def write_line(self, line: dict[str, Any], is_last: bool) -> None:
        """Raises `DivergedError` if nobody is left to copy."""
        previous, self._previous = self._previous, line
        config = self.clock.config
        if isinstance(config, EvolutionRunConfig):  # a generation's steps follow its episodes, and no state counts them
            if self._evolved_steps is not None:
                self._evolved_steps += line["env_steps"]
            line |= {"total_env_steps": self._evolved_steps, "total_updates": config.population.size * line["round"]}
        if self.writer is not None:
            self.writer.append_metrics(line)
        if config.is_race and not config.is_challenge and "rested" in line and "rested" not in (previous or ()):
            self.reporter.note(
                f"Nobody was well past the baselines after round {line['round'] - 1}, so some rest until one is: "
                f"{members_text(line['rested'])}."
            )
        if config.is_challenge and previous is not None:
            for member in set(line["member"]) - {*previous["member"], *map(int, previous.get("woken_as", ()))}:
                self.reporter.note(f"From round {line['round']}, member {member} goes on from its own weights.")
        self.reporter.round(line)
        left = len(line["fitness"]) + len(line.get("rested", ()))
        if cut := line.get("cut"):
            self.reporter.note(f"Cut after round {line['round']}: {members_text(cut)}, which leaves {left - len(cut)}.")
        for member, parent in line.get("woken_as", {}).items() if not is_last else ():
            how = "starts again from the shrunken weights" if int(member) in line.get("restarted", ()) else "is a copy"
            self.reporter.note(f"After round {line['round']}, member {member} {how} of member {parent}.")
        stalled = [member for member in line.get("restarted", ()) if member not in line["diverged"]]
        if stalled and config.is_race and not (config.is_challenge or is_last):
            self.reporter.note(f"The race has stalled, so it starts {members_text(stalled)} again from the best.")
        if played := line.get("confirmation"):
            self.reporter.note(
                f"Trying stop.at after round {line['round']}: the fittest scores {points(played['mean_return'])}."
            )
        self.loggers.round(line)
        if len(line["diverged"]) == (len(line["fitness"]) if is_last else left) and (
            is_last or not line.get("restarted")
        ):
            raise DivergedError(self._all_diverged(line, previous))
        for member in newly_diverged(line, previous):
            fate = "it ranks last"
            if member in line.get("restarted", ()) and not is_last:
                fate = "it starts again"
            elif (parent := _parents(line)[member]) != member and (self.clock.config.is_race or not is_last):
                fate = f"it is replaced by a copy of member {parent}"
            self.reporter.note(f"Warning: member {member} diverged in round {line['round']}; {fate}.")

    def _all_diverged(self, line: dict[str, Any], previous: dict[str, Any] | None) -> str:
        config = self.clock.config
        message = (
            f"Every member diverged in round {line['round']}: their weights or fitness are non-finite. "
            f"{self.simulator_fault or _USUAL_CAUSE} {self.folder.path / METRICS} has the rounds so far."
        )
        if previous is None:
            return message
        shorter = f"{config.ROUNDS_KEY}={previous['round']}"
        if config.is_race:
            shorter = f"budget.updates={config.updates(round(previous['spent'] * config.turns(config.rounds)))}"
        return f"{message} To finish with those: {self.folder.resume_command} {shorter}"

    @property
    def checkpoint_is_due(self) -> bool:
        return self.writer is not None and self.saver.due

    @property
    def spare_is_due(self) -> bool:
        """The first may also compile, so its cost says nothing."""
        wait = min(self._spare_costs) / _MOST_COST if len(self._spare_costs) > 1 else 0.0
        return not self.saver.is_writing and time.perf_counter() - self._spare_taken >= max(wait, _WORTH_KEEPING)

    @property
    def spare_is_cheap(self) -> bool:
        return len(self._spare_costs) < 2 or min(self._spare_costs) < _CHEAP

    def keep_spare(self, state: Tree) -> None:
        self._spare, start = None, time.perf_counter()  # so that two are never held at once
        self._spare = self.copy_of(state)
        self._spare_taken = time.perf_counter()
        self._spare_costs = [*self._spare_costs[-1:], self._spare_taken - start]

    def write_checkpoint(self, state: Tree) -> None:
        self.saver.wait()  # so that the host holds one copy of the state at most
        self.keep_spare(state)
        self.write_spare()

    def write_spare(self) -> None:
        spare = self._spare
        if spare is None or spare.round == self.saver.last_round:
            return
        if self.writer is not None and self.clock.plans_each_round:
            self.writer.write_config(spare.about["config"])
        if self.writer is not None or spare.rows is not None:
            self.saver.save(spare)


def _parents(line: dict[str, Any]) -> dict[int, int]:
    """Whom each member copies after the round."""
    return dict(zip(members_of(line), line["parent"], strict=True))


def newly_diverged(line: dict[str, Any], previous: dict[str, Any] | None) -> list[int]:
    """Leaves out members that had diverged a round ago, and have not been replaced."""
    if previous is None:
        return line["diverged"]
    parents, restarted = _parents(previous), previous.get("restarted", ())
    return [
        member for member in line["diverged"] if member in restarted or parents.get(member) not in previous["diverged"]
    ]
