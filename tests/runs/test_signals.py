"""Signals that come at awkward times, and rounds that fail on the host."""

import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest
from processes import record
from racers import PLAIN

import evorl_ext
from evorl_ext.reporter import Reporter
from evorl_ext.runs import signals
from evorl_ext.runs.recorder import Recorder
from evorl_ext.storage.folder import RunFolder


class Swallows:
    """Python drops what is raised in a finaliser."""

    def __del__(self):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_that_python_drops_while_planning_still_stops_the_run(tmp_path):
    def simulator():
        Swallows()
        time.sleep(60)

    with pytest.raises(KeyboardInterrupt):
        evorl_ext.train("auto", {"env": simulator}, tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()


def test_an_interrupt_that_a_library_turns_into_an_error_stays_an_interrupt():
    def importing():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as stop:
            raise ImportError("initialization failed") from stop

    with pytest.raises(KeyboardInterrupt), signals.Signals(Reporter()):
        importing()


def test_saving_on_the_way_out_is_not_interrupted():
    saved = []

    def stop_and_save():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            time.sleep(0.6)
            saved.append(True)

    with pytest.raises(KeyboardInterrupt), signals.Signals(Reporter()):
        stop_and_save()
    assert saved


class Fitness:
    """It is called once as a check, and then for each of two members in each round."""

    def __init__(self, in_round_3=lambda: None):
        self.calls, self.in_round_3 = 0, in_round_3

    def __call__(self, key, policy):
        score = float(np.asarray(policy(np.ones(1))[0])[0])
        self.calls += 1
        if self.calls == 6:
            self.in_round_3()
        return score


def terminated_and_slow():
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(600)


@pytest.mark.parametrize(
    ("fault", "error"), [(terminated_and_slow, KeyboardInterrupt), (lambda: 1 / 0, ZeroDivisionError)]
)
def test_a_round_that_fails_or_outlasts_a_sigterm_loses_none_before_it(fault, error, tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "PATIENCE", 0.1)
    config = PLAIN | {"population.size": 2, "pbt.rounds": 4}
    with pytest.raises(error):
        evorl_ext.train(config, {"fitness.function": Fitness(fault)}, tmp_path / "run", quiet=True)
    assert RunFolder(tmp_path / "run").checkpoint_rounds() == [2]
    whole = evorl_ext.train(config, {"fitness.function": Fitness()}, tmp_path / "whole", quiet=True)
    assert record(evorl_ext.resume(tmp_path / "run", quiet=True).path) == record(whole.path)


def test_a_spare_checkpoint_costs_a_hundredth_of_the_time(monkeypatch):
    clock, copies = SimpleNamespace(now=0.0), []
    monkeypatch.setattr("evorl_ext.runs.recorder.time", SimpleNamespace(perf_counter=lambda: clock.now))

    def copy_of(state):
        clock.now += 0.5
        copies.append(state)

    recorder = Recorder(None, None, SimpleNamespace(is_writing=False), None, None, None, copy_of)
    for state in range(1000):
        clock.now += 1
        if recorder.spare_is_due:
            recorder.keep_spare(state)
    assert len(copies) == 21
