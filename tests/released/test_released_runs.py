"""The runs that the first release stored."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from released_parts import lines, stored_runs

import evorl_ext

NAMES = ["sac", "flash", "rebrac", "iql", "own", "ga", "es"]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(stored_runs(tmp_path))


def action(policy, name):
    return np.ravel(policy(np.linspace(-1, 1, 4 if name == "ga" else 3), policy.reset(jax.random.key(0)))[0])


@pytest.mark.parametrize("name", NAMES)
def test_a_finished_run_opens_whole(name):
    run = evorl_ext.load_run(f"{name}-finished")
    assert action(run.policy(), name) == pytest.approx(np.loadtxt(f"{name}-action.txt", ndmin=1), abs=1e-5)
    assert run.summary == json.loads((run.path / "summary.json").read_text())
    assert run.history["fitness"].tolist() == [value for line in lines(run) for value in line["fitness"]]
    assert evorl_ext.report(run).is_file()
    assert run.export("policy.onnx").is_file()


@pytest.mark.parametrize("name", NAMES)
def test_an_unfinished_run_resumes(name):
    folder = Path(f"{name}-unfinished")
    with pytest.warns(UserWarning, match="round 3"):
        assert np.isfinite(action(evorl_ext.load_policy(folder), name)).all()
    before, expected = lines(folder), lines(f"{name}-finished")
    run = evorl_ext.resume(folder, ["population.devices=1"])
    assert lines(folder)[:3] == before
    # Round 4 follows from the stored weights; a later release may draw other random numbers to train them.
    assert lines(folder)[3]["fitness"] == pytest.approx(expected[3]["fitness"], rel=0.05)
    assert run.history["round"].max() == 5


@pytest.mark.parametrize("name", NAMES)
def test_a_finished_run_is_extended(name):
    folder, longer = f"{name}-finished", "evolution.generations=6" if name in ("ga", "es") else "pbt.rounds=6"
    before = lines(folder)
    assert evorl_ext.resume(folder, [longer, "population.devices=1"]).summary["rounds"] == 6
    assert lines(folder)[:5] == before
    assert evorl_ext.load_run(f"{folder}/earlier/5").summary["rounds"] == 5
