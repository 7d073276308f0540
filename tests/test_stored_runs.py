"""What a release stored must open in every later one. The archives are never made again."""

from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import KEY, read_lines, unpack_stored

import evorl_ext
from evorl_ext.storage.folder import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_stored(tmp_path, request.param))


@pytest.mark.parametrize("name", ["sac", "flash", "rebrac", "iql", "own", "ga", "es"])
def test_stored_runs_load_and_resume(stored, name):
    finished, unfinished = Path(f"{name}-finished"), Path(f"{name}-unfinished")
    obs, policy = np.linspace(-1, 1, 4 if name == "ga" else 3), evorl_ext.load_policy(finished)
    assert np.ravel(policy(obs, policy.reset(KEY))[0]) == pytest.approx(
        np.loadtxt(f"{name}-action.txt", ndmin=1), abs=1e-5
    )
    with pytest.warns(UserWarning, match="round 3"):
        early = evorl_ext.load_policy(unfinished)
    assert list(map(np.shape, jax.tree.leaves(early))) == list(map(np.shape, jax.tree.leaves(policy)))

    before, expected = read_lines(unfinished), read_lines(finished)
    evorl_ext.resume(unfinished, ["population.devices=1"])
    assert read_lines(unfinished)[:3] == before
    # Round 4 follows from the stored weights; a later release may draw other random numbers to train them.
    assert read_lines(unfinished)[3]["fitness"] == pytest.approx(expected[3]["fitness"], rel=0.05)


@pytest.mark.parametrize(("name", "longer"), [("own", "pbt.rounds=6"), ("ga", "evolution.generations=6")])
def test_stored_runs_are_extended(stored, name, longer):
    finished = Path(f"{name}-finished")
    expected = read_lines(finished)
    assert evorl_ext.resume(finished, [longer, "population.devices=1"]).summary["rounds"] == 6
    assert read_lines(finished)[:5] == expected
