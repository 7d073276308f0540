"""The one host loop. It knows nothing of any agent, scheduler or simulator."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax

from evorl_ext.backend.compiling import RunStage, Stage
from evorl_ext.errors import SimulatorError
from evorl_ext.population import cluster
from evorl_ext.population.layout import Population
from evorl_ext.reporter import Callback
from evorl_ext.runs.clock import Clock
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.recorder import Recorder
from evorl_ext.runs.signals import Signals
from evorl_ext.runs.stopping import Stopper
from evorl_ext.trees import Tree

Line = dict[str, Any]  # of metrics.jsonl


class Workflow(Protocol):
    """A search, or neuroevolution. Its state is a named tuple with at least `round`, `members` and `inputs`."""

    @property
    def population(self) -> Population: ...

    @property
    def uses_the_host(self) -> bool:
        """Whether a round runs a simulator or the user's code on the host, which is slow and can fail."""

    def start(self, seed: int, inputs: Tree, plays: bool) -> Stage:
        """What makes the first state. Unless it `plays` any first steps, its arguments are good only as shapes."""

    def stages(self, state: Tree, rounds: int) -> list[Stage]:
        """Those of `advance` that can be compiled ahead, the slowest first. `state` needs only shapes."""

    def narrower_stages(self, state: Tree) -> list[Stage]:
        """Those that it will need once members are cut, in that order."""

    def advance(self, state: Tree, rounds: int, run: RunStage) -> tuple[Tree, Tree]:
        """The state after so many rounds, and their metrics. It may write over the state that it is given."""

    def progress(self, state: Tree) -> tuple[int, int]:
        """The turns that are spent, and those that the next round takes. A turn is one member's round."""

    def trial(self, state: Tree, size: int, steps: int) -> Tree:
        """A state to be timed and thrown away, in which `size` members train and episodes last so many `steps`."""

    def policies(self, state: Tree) -> Stage:
        """What gives, for each group, one policy whose arrays have a row per slot."""


class _Begun(NamedTuple):
    """Rounds that the devices are working on."""

    state: Tree
    metrics: Tree
    seconds: float  # on the run's clock, when they began
    host_seconds: float  # that the compiler had counted then


class _Wishes(NamedTuple):
    """What a process wants to happen after a round."""

    interrupt: bool
    finish: bool
    checkpoint: bool
    spare: bool

    def of_any_process(self) -> "_Wishes":
        return _Wishes(*map(bool, cluster.largest(*self)))


@dataclass(frozen=True)
class Runner:
    workflow: Workflow
    lines_of: Callable[[Tree], list[Line]]  # a call's metrics, in the user's terms
    inputs_for: Callable[[Any], Tree]  # the workflow's, for a config whose plan has changed
    clock: Clock
    compiler: Compiler
    recorder: Recorder
    signals: Signals
    stopper: Stopper
    callback: Callback | None = None

    def run(self, state: Tree) -> Tree:
        """Goes on until the budget is spent, or the stopper or the callback ends it. It returns the last state."""
        recorder, done = self.recorder, int(state.round)
        rounds = self.clock.rounds_per_call(done, self.workflow.uses_the_host)
        ahead: _Begun | None = None  # rounds that run while the last are recorded
        is_over, has_seen_enough = self.is_over(state), False
        with recorder.recording(done), self.signals.deferred():
            while not (is_over or has_seen_enough):
                state, lines = self._call(state, rounds, ahead, done)
                self.stopper.review(state, lines, self._is_spent(state))
                done, is_over = lines[-1]["round"], self.is_over(state)
                ahead = None if self._is_needed(lines[-1], is_over) else self._begin(state, rounds)
                for line in lines:
                    recorder.write_line(line, is_over)
                if ahead is None:
                    has_seen_enough = self._pause(state, lines, is_over)
            if self.signals.received and not cluster.is_distributed():
                raise KeyboardInterrupt
            self.signals.received = False  # it came too late for the other processes to hear of it
        return state

    def is_over(self, state: Tree) -> bool:
        return self.stopper.reason is not None or self._is_spent(state)

    def _is_spent(self, state: Tree) -> bool:
        return self.clock.is_over(int(state.round), *self.workflow.progress(state))

    def _begin(self, state: Tree, rounds: int) -> _Begun:
        self.compiler.prepare_next(self.workflow.narrower_stages(state))
        times = self.clock.seconds, self.compiler.host_seconds
        return _Begun(*self.workflow.advance(state, rounds, self.compiler.run), *times)

    def _call(self, state: Tree, rounds: int, begun: _Begun | None, done: int) -> tuple[Tree, list[Line]]:
        """If the rounds fail or are given up, the spare checkpoint is written."""
        try:
            with self.signals.in_a_round():
                state, metrics, began, host_before = begun or self._begin(state, rounds)
                metrics = jax.device_get(jax.block_until_ready(metrics))  # this wait lets signal handlers run
        except BaseException as error:
            if not self.signals.impatient:
                self.recorder.write_spare()
            if isinstance(error, SimulatorError):
                raise SimulatorError(f"In round {done + 1}, {error}") from error
            raise
        seconds = self.clock.seconds - began
        if self.clock.plans_each_round:
            self.clock.plan_again(self.workflow.progress(state)[0], seconds, self.compiler.host_seconds - host_before)
            state = state._replace(inputs=self.inputs_for(self.clock.config))
        lines = enumerate(self.lines_of(metrics), 1)
        return state, [
            {"round": done + n, "seconds": round(began + n * seconds / rounds, 4)} | line for n, line in lines
        ]

    def _is_needed(self, line: Line, is_over: bool) -> bool:
        """Whether any process will want the state of the round that has just ended."""
        may_end = is_over or self.callback or self.signals.received or len(line["diverged"]) == len(line["fitness"])
        may_save = self.workflow.uses_the_host or self.recorder.checkpoint_is_due or self.recorder.spare_is_due
        return bool(cluster.largest(bool(may_end or may_save))[0])

    def _pause(self, state: Tree, lines: list[Line], is_over: bool) -> bool:
        """Asks the callback, and saves or stops if that is due. It returns whether the callback ends the run."""
        recorder, has_seen_enough, raised = self.recorder, False, None
        try:
            if self.callback is not None and cluster.is_leader():
                answers = [self.callback(copy.deepcopy(line)) for line in lines]  # it gets every line
                has_seen_enough = any(answers)
        except BaseException as error:
            if self.signals.impatient:
                raise
            raised = error
        # Code on the host can fail in any round.
        wants_a_spare = (self.workflow.uses_the_host and recorder.spare_is_cheap) or recorder.spare_is_due
        wishes = _Wishes(
            interrupt=self.signals.received or raised is not None,
            finish=has_seen_enough,
            checkpoint=recorder.checkpoint_is_due,
            spare=wants_a_spare,
        ).of_any_process()
        if wishes.interrupt or wishes.finish or wishes.checkpoint or is_over:
            recorder.write_checkpoint(state)
        elif wishes.spare:
            recorder.keep_spare(state)
        if wishes.interrupt:
            self.signals.agreed = True
            raise raised or KeyboardInterrupt
        return wishes.finish
