"""The host loop: it wakes once a round, or once for several generations, to write what the compiled step did."""

import copy
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jax

from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.errors import DivergedError, SimulatorError
from evorl_ext.population import cluster
from evorl_ext.reporter import Callback, Reporter, members_text
from evorl_ext.runs.job import Job, in_the_race, newly_diverged, parents
from evorl_ext.runs.loggers import Loggers
from evorl_ext.runs.programs import Step
from evorl_ext.runs.scorer import Scorer
from evorl_ext.runs.signals import Signals
from evorl_ext.runs.spare import Spare, Unwritten
from evorl_ext.runs.verdict import simulator_fault
from evorl_ext.storage import snapshot
from evorl_ext.storage.checkpoints import Saver
from evorl_ext.storage.folder import METRICS, RunFolder
from evorl_ext.storage.policy_forms import stored_form
from evorl_ext.storage.writer import RunWriter
from evorl_ext.trees import Tree, take


@dataclass(frozen=True)
class Loop:
    job: Job
    folder: RunFolder
    writer: RunWriter | None  # only the leading process has one
    saver: Saver
    signals: Signals
    scorer: Scorer
    reporter: Reporter
    loggers: Loggers
    callback: Callback | None
    began: float  # on `perf_counter`, as if the run had never stopped
    sharded: bool  # whether each process writes its own members
    spare: Spare = field(default_factory=Spare)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def run(self, state: Tree, step: Step) -> Tree:
        """The last state."""
        done = int(state.round)
        previous = next((line for line in self.folder.metrics() if line["round"] == done), None) if done else None
        ahead: tuple[Tree, Tree, float] | None = None  # a round that runs while the last is logged
        enough, over = False, self.job.is_over(state)
        raised: BaseException | None = None  # by the callback
        if self.writer is not None:
            self.loggers.open(done)
        self.reporter.begin(self.job.config.rounds, done, self.seconds)
        try:
            with self.signals.deferred():
                while not (over or enough):
                    state, lines = self._guarded(state, step, ahead, done)
                    over = self.job.is_over(state)
                    ahead = self._begun(state, step) if self._goes_straight_on(lines[-1], over) else None
                    for line in lines:
                        self._record(line, previous, over)
                        previous, done = line, line["round"]
                    if ahead:
                        continue
                    try:
                        enough = self._has_seen_enough(lines)
                    except BaseException as error:
                        if self.signals.impatient:
                            raise
                        raised = error
                    stop, due = self.signals.received or raised is not None, self.writer is not None and self.saver.due
                    stop, due, enough, spare_due = map(bool, cluster.largest(stop, due, enough, self._spare_is_due))
                    if stop or due or enough or over:
                        self.saver.wait()  # so that the host holds one copy of the state at most
                        self.spare.renew(partial(self._copied, state, done))
                        self._write_spare()
                    elif spare_due:
                        self.spare.renew(partial(self._copied, state, done))
                    if stop:
                        self.signals.agreed = True
                        raise raised or KeyboardInterrupt
                if self.signals.received and not cluster.is_distributed():
                    raise KeyboardInterrupt
                self.signals.received = False  # it came too late for the other processes to hear of it
        finally:
            self.spare.checkpoint = None
            self.reporter.end()
            if self.writer is not None:
                with suppress(OSError):  # the checkpoint's write reports it
                    self.writer.sync_metrics()
        return state

    def _goes_straight_on(self, line: dict[str, Any], over: bool) -> bool:
        """Whether nothing will need the state of the round that has just ended."""
        needed = over or self.callback or self.job.scores_on_host or isinstance(self.job.env, HostEnv)
        needed = needed or self.signals.received or len(line["diverged"]) == len(line["fitness"])
        needed = needed or self._spare_is_due or (self.writer is not None and self.saver.due)
        return not cluster.largest(bool(needed))[0]

    @property
    def _spare_is_due(self) -> bool:
        """Code on the host can fail in any round, and is slow enough to hide a copy's cost."""
        return self.job.scores_on_host or (self.spare.due and not self.saver.is_writing)

    def _guarded(
        self, state: Tree, step: Step, ahead: tuple[Tree, Tree, float] | None, done: int
    ) -> tuple[Tree, list[dict[str, Any]]]:
        """If the round fails or is given up, the spare checkpoint is written."""
        try:
            with self.signals.in_a_round():
                return self._ended(*ahead or self._begun(state, step), done)
        except BaseException as error:
            if not self.signals.impatient:
                self._write_spare()
            if isinstance(error, SimulatorError):
                raise SimulatorError(f"In round {done + 1}, {error}") from error
            raise

    def _begun(self, state: Tree, step: Step) -> tuple[Tree, Tree, float]:
        before = self.seconds
        return *step(state), before

    def _ended(self, state: Tree, metrics: Tree, before: float, done: int) -> tuple[Tree, list[dict[str, Any]]]:
        metrics = jax.device_get(jax.block_until_ready(metrics))  # this wait lets signal handlers run
        state, last = self.job.on_host(state, take(metrics, -1))
        count = len(metrics.fitness)
        share = (self.seconds - before) / count
        return state, [
            {"round": done + i + 1, "seconds": round(before + (i + 1) * share, 4)}
            | self.job.line(take(metrics, i) if i < count - 1 else last)
            for i in range(count)
        ]

    def _record(self, line: dict[str, Any], previous: dict[str, Any] | None, over: bool) -> None:
        if self.writer is not None:
            self.writer.append_metrics(line)
        if "rested" in line and "rested" not in (previous or ()):
            self.reporter.note(
                f"Nobody was well past the baselines after round {line['round'] - 1}, so some rest until one is: "
                f"{members_text(line['rested'])}."
            )
        self.reporter.round(line)
        if cut := line.get("cut"):
            left = in_the_race(line) - len(cut)
            self.reporter.note(f"Cut after round {line['round']}: {members_text(cut)}, which leaves {left}.")
        self.loggers.round(line)
        self._report_divergence(line, previous, over)

    def _has_seen_enough(self, lines: list[dict[str, Any]]) -> bool:
        """Whether the callback ends the run. It gets every line."""
        if self.writer is None or self.callback is None:
            return False
        answers = [self.callback(copy.deepcopy(line)) for line in lines]
        return any(answers)

    def _copied(self, state: Tree, done: int) -> Unwritten:
        job, population, rows = self.job, self.job.workflow.population, None
        standing = job.standing(state, self.sharded)
        policies, about = stored_form(standing.rows, standing.best_member, job.config.agent)
        if standing.members is None:
            arrays = snapshot.named(snapshot.to_host(state, population))
        else:
            arrays, own = snapshot.shard_of(state, population)
            rows = {"state": own, "policies": dict.fromkeys(policies, standing.members)}
        about |= {"config": job.config.resolved(), "compile_seconds": self.scorer.compiler.seconds}
        about |= {"seconds": self.seconds, "data_fingerprint": job.fingerprint, "data_rules": self._data_rules}
        return Unwritten(done, {"state": arrays, "policies": policies}, about, rows)

    @cached_property
    def _data_rules(self) -> int | None:
        return self.folder.about().get("data_rules")

    def _write_spare(self) -> None:
        checkpoint = self.spare.checkpoint
        if checkpoint is None or checkpoint.round == self.saver.last_round:
            return
        if self.writer is not None and isinstance(self.job.env, HostEnv) and self.job.config.budget.minutes:
            self.writer.write_config(checkpoint.about["config"])  # its plan may have changed
        if self.writer is not None or self.sharded:
            self.saver.save(*checkpoint)

    def _cause(self) -> str:
        if fault := simulator_fault(self.job.baselines):
            return fault
        return (
            "Lower the learning rates or step sizes, and check that the environment's rewards and observations stay "
            "finite in every state."
        )

    def _report_divergence(self, line: dict[str, Any], previous: dict[str, Any] | None, over: bool) -> None:
        if len(line["diverged"]) == (len(line["fitness"]) if over else in_the_race(line)):
            config = self.job.config
            keep = f" {config.ROUNDS_KEY}={line['round'] - 1}"
            if previous and "spent" in previous:
                keep = f" budget.updates={config.updates(round(previous['spent'] * config.turns(config.rounds)))}"
            raise DivergedError(
                f"Every member diverged in round {line['round']}: their weights or fitness are non-finite. "
                f"{self._cause()} {self.folder.path / METRICS} has the rounds so far."
                + (f" To finish with those: {self.folder.resume_command}{keep}" if previous else "")
            )
        for member in newly_diverged(line, previous):
            parent = parents(line)[member]
            kept = parent == member or ("spent" not in line and line["round"] == self.job.config.rounds)
            fate = "it ranks last" if kept else f"it is replaced by a copy of member {parent}"
            self.reporter.note(f"Warning: member {member} diverged in round {line['round']}; {fate}.")
