"""The runner and its clock, on a workflow that only counts."""

import signal
from contextlib import nullcontext
from typing import Any, NamedTuple

import pytest

from evorl_ext import SimulatorError
from evorl_ext.backend.compiling import Stage
from evorl_ext.config.resolve import resolve
from evorl_ext.reporter import Reporter
from evorl_ext.runs.clock import Clock
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.runner import Runner
from evorl_ext.runs.signals import Signals
from evorl_ext.runs.stopping import Stopper


class State(NamedTuple):
    round: int = 0
    turns: int = 0
    inputs: Any = None


class Counting:
    """Both the workflow and the recorder. `sizes` are the members that train in each round; the last one holds."""

    checkpoint_is_due = spare_is_due = uses_the_host = False
    spare_is_cheap = True

    def __init__(self, sizes=(8,), fails_in=None):
        self.sizes, self.fails_in, self.events = sizes, fails_in, []

    def narrower_stages(self, state):
        return []

    def progress(self, state):
        return state.turns, self.sizes[min(state.round, len(self.sizes) - 1)]

    def advance(self, state, rounds, run):
        if state.round + 1 == self.fails_in:
            raise SimulatorError("the valve is stuck.")
        self.events.append(f"train {state.round + rounds}")
        return State(state.round + rounds, state.turns + rounds * self.progress(state)[1]), rounds

    def lines(self, rounds):
        return [{"fitness": [0.0], "diverged": []}] * int(rounds)

    def recording(self, done):
        return nullcontext()

    def write_line(self, line, is_last):
        self.events.append(f"log {line['round']}")

    def write_checkpoint(self, state):
        self.events.append(f"save {state.round}")

    def keep_spare(self, state):
        self.events.append(f"spare {state.round}")

    def write_spare(self):
        self.events.append("save spare")

    def run(self, keys=("pbt.rounds=3",), callback=None, done=0, preset="pbt-sac-pendulum"):
        clock = Clock(resolve(preset, keys)[0], began=0.0)
        with Signals(Reporter()) as signals:
            parts = clock, Compiler(Reporter()), self, signals, Stopper(clock, None, 1, None), callback
            return Runner(self, self.lines, None, *parts).run(State(done))


def test_the_next_round_is_under_way_while_the_last_is_logged():
    (workflow := Counting()).run()
    assert workflow.events == ["train 1", "train 2", "log 1", "train 3", "log 2", "log 3", "save 3"]


def test_a_checkpoint_that_is_due_is_written_before_the_next_round():
    workflow = Counting()
    workflow.checkpoint_is_due = True
    workflow.run(["pbt.rounds=2"])
    assert workflow.events == ["train 1", "log 1", "save 1", "train 2", "log 2", "save 2"]


def test_a_resumed_run_does_only_what_is_left():
    (workflow := Counting()).run(done=2)
    assert workflow.events == ["train 3", "log 3", "save 3"]
    assert Counting().run(done=3) == State(3)


def test_a_callback_ends_the_run_after_a_checkpoint():
    workflow = Counting()
    assert workflow.run(callback=lambda line: line["round"] == 2).round == 2
    assert workflow.events[-1] == "save 2"


@pytest.mark.parametrize(
    ("callback", "error"),
    [(lambda _: 1 / 0, ZeroDivisionError), (lambda _: signal.raise_signal(signal.SIGINT), KeyboardInterrupt)],
)
def test_a_stop_or_a_fault_in_the_callback_loses_no_round(callback, error):
    workflow = Counting()
    with pytest.raises(error):
        workflow.run(callback=callback)
    assert workflow.events == ["train 1", "log 1", "save 1"]


def test_a_round_that_fails_on_the_host_leaves_the_last_one_saved():
    workflow = Counting(fails_in=2)
    workflow.uses_the_host = True
    with pytest.raises(SimulatorError, match="In round 2, the valve"):
        workflow.run()
    assert workflow.events == ["train 1", "log 1", "spare 1", "save spare"]


@pytest.mark.parametrize(("sizes", "last"), [((8,), State(4, 32)), ((8, 4, 2, 1), State(28, 39))])
def test_a_race_spends_its_turns_whenever_the_cuts_come(sizes, last):
    keys = ["race.survivors=1", "pbt.updates_per_round=10", "budget.updates=400"]
    assert Counting(sizes).run(keys) == last  # the plan has 39 turns


def test_a_run_ends_when_nobody_is_left_to_train():
    assert Counting((8, 0)).run().round == 1


def test_several_generations_are_one_call_and_a_line_each():
    workflow = Counting()
    workflow.run(["evolution.generations=4", "evolution.generations_per_call=2"], preset="ga-rnn-cartpole")
    assert workflow.events == ["train 2", "train 4", "log 1", "log 2", "log 3", "log 4", "save 4"]


@pytest.mark.parametrize(("cores", "begun"), [(1, 1), (2, 1), (6, 3), (16, 4)])
def test_later_programs_compile_on_up_to_half_of_the_cores(cores, begun, monkeypatch):
    monkeypatch.setattr("evorl_ext.runs.compiler.usable_cores", lambda: cores)
    stages = [Stage(number, abs, (), (1.0,)) for number in range(4)]
    compiler = Compiler(Reporter())
    compiler.prepare_next(stages)
    assert list(map(compiler.has, stages)) == [True] * begun + [False] * (4 - begun)
    assert compiler.run(stages[0]) == 1
