"""Migrations, and the stored runs of each format. tests/released has more on format 1."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import KEY, read_lines, unpack_stored
from numpy.testing import assert_allclose, assert_array_equal

import evorl_ext
from evorl_ext.reporter import Reporter
from evorl_ext.storage import arrays
from evorl_ext.storage.folder import FORMAT_VERSION
from evorl_ext.storage.migrations import current_state
from evorl_ext.storage.starts import StoredStart

NAMES = ["sac", "flash", "rebrac", "iql", "bc", "own", "race", "ppo", "log", "tuned", "ga", "es"]


@pytest.mark.parametrize(("name", "version"), [*itertools.product(NAMES, (2, 3)), ("groups", 3)])
def test_a_stored_run_opens_exports_and_resumes(name, version, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_stored(tmp_path, version))
    if version < FORMAT_VERSION or name == "groups":  # tests/export has the current format's
        assert evorl_ext.load_run(f"{name}-finished", trust=True).export("policy.onnx").is_file()
    policy = evorl_ext.load_policy(f"{name}-finished", trust=True)
    obs = np.linspace(-1, 1, policy.obs_dim)
    assert np.ravel(policy(obs, policy.reset(KEY))[0]) == pytest.approx(
        np.loadtxt(f"{name}-action.txt", ndmin=1), abs=1e-5
    )
    run = evorl_ext.resume(f"{name}-unfinished", ["population.devices=1"], trust=True)
    ours, theirs = read_lines(run.path)[3], read_lines(Path(f"{name}-finished"))[3]
    if name == "log":  # its models are fitted again, to 36 rows, where another compiler's rounding moves them by 8%
        assert_allclose(ours["critic_loss"], theirs["critic_loss"], rtol=1e-3)
        assert_allclose(ours["actor_loss"], theirs["actor_loss"], rtol=1e-3)
        assert np.isfinite(ours["fitness"]).all()
    else:
        assert ours["fitness"] == pytest.approx(theirs["fitness"], rel=0.05)


@pytest.mark.parametrize("version", [2, 3])
def test_a_run_in_shards_opens_and_goes_on_like_a_whole_one(version, tmp_path):
    run = unpack_stored(tmp_path, f"{version}-sharded") / "sharded"
    whole = unpack_stored(tmp_path, version) / "sac-finished"
    for member in (0, 1, 2, None):
        ours, theirs = (evorl_ext.load_policy(own, member)([1.0, 0.0, 0.5])[0] for own in (run, whole))
        assert_allclose(ours, theirs, atol=1e-4)
    with pytest.raises(evorl_ext.InputError, match="choose from 0 to 2"):
        evorl_ext.load_policy(run, 3)
    start = StoredStart.of_winner(str(run), Reporter()).trees["start"]
    assert_array_equal(
        start["state"]["actor.variables.params.dense0.bias"], start["policy"]["params"]["dense0"]["bias"]
    )
    for name in ("checkpoints/4", "checkpoints/5/0-of-2", "policies"):
        shutil.rmtree(run / name)
    (run / "summary.json").unlink()
    evorl_ext.resume(run, ["population.devices=1"])
    assert_allclose(read_lines(run)[3]["critic_loss"], read_lines(whole)[3]["critic_loss"], rtol=1e-3)


@pytest.mark.parametrize("name", ["sac", "flash", "rebrac", "iql"])
def test_a_run_of_version_1_goes_on_as_it_would_have(name, tmp_path, monkeypatch):
    """Round 4's losses follow from every network, target and optimiser moment, so a misplaced one would show."""
    monkeypatch.chdir(unpack_stored(tmp_path, 1))
    never_fades = ["agent.reward_memory=1e9"] if name in ("sac", "flash") else []
    run = evorl_ext.resume(f"{name}-unfinished", ["population.devices=1", *never_fades])
    ours, theirs = read_lines(run.path)[3], read_lines(Path(f"{name}-finished"))[3]
    for metric in ("fitness", "critic_loss", "actor_loss"):
        assert_allclose(ours[metric], theirs[metric], rtol=1e-3)
    if never_fades:  # the first lines lack the hyperparameters that version 2 added
        assert run.history["n_step"].tolist() == [3] * 15


def test_observation_statistics_and_both_critics_keep_their_arrays(tmp_path):
    about, (state,) = arrays.read(unpack_stored(tmp_path, 1) / "rebrac-unfinished/checkpoints/3", "state")
    migrated = current_state(about, state | {"members.agent.obs.mean": np.ones(3)})
    assert migrated["members.main.agent.obs_stats.mean"].tolist() == [1, 1, 1]
    for i in range(2):
        old = state[f"members.agent.critics.{i}.adam.nu.dense0.kernel"]
        assert migrated[f"members.main.agent.critics.opt_state.0.nu.{i}.dense0.kernel"] is old


def test_a_history_reads_by_identity_when_the_population_shrinks(tmp_path):
    folder = unpack_stored(tmp_path) / "sac-finished"
    lines, kept = read_lines(folder), [2, 0]
    for line in lines:
        line["parent"] = [0, 1, 2]
    lines[1]["parent"] = [1, 1, 2]

    def of_kept(value):
        if isinstance(value, dict):
            return {name: of_kept(row) for name, row in value.items()}
        return [value[member] for member in kept] if isinstance(value, list) and value else value

    written = [*lines[:3], *map(of_kept, lines[3:])]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in written))
    run = evorl_ext.load_run(folder)
    (folder / "summary.json").write_text(json.dumps(run.summary | {"best_member": 0}))
    assert run.history.query("round == 5")["member"].tolist() == [0, 2]
    assert run.history.query("round == 5")["fitness"].tolist() == lines[4]["fitness"][::2]
    assert run.schedule["member"].tolist() == [1, 1, 0, 0, 0]
    assert evorl_ext.report(run).is_file()


def test_a_hyperparameter_that_is_newer_than_a_run_takes_its_fixed_value(tmp_path):
    run = unpack_stored(tmp_path) / "sac-unfinished"
    about, trees = arrays.read(run / "checkpoints/3", "state", "policies")
    del trees[0]["hyperparams.tau"]
    shutil.rmtree(run / "checkpoints/3")
    arrays.write(run / "checkpoints/3", dict(zip(("state", "policies"), trees, strict=True)), about)
    resumed = evorl_ext.resume(run, ["population.devices=1"], quiet=True)
    assert resumed.history["tau"].tolist() == pytest.approx([resumed.config["agent"]["tau"]] * 15)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_stored_run_has_its_steps_and_updates_by_round(version, tmp_path):
    for path in unpack_stored(tmp_path, version).glob("*-finished"):
        run = evorl_ext.load_run(path)
        last = run.history.iloc[-1]
        assert last["updates"] == run.summary.get("updates", last["updates"]) > 0
        assert last["env_steps"] == run.summary.get("env_steps", last["env_steps"])
        axis = run.figures()["fitness"].layout.xaxis.title.text
        assert axis == ("environment steps" if last["env_steps"] else "updates")


def test_a_stored_study_opens_and_goes_on(tmp_path):
    before = evorl_ext.load_study(unpack_stored(tmp_path, "3-study") / "study").scores
    assert before["seed"].tolist() == [1]
    study = evorl_ext.study(tmp_path / "study.yaml", tmp_path / "study", quiet=True)
    assert (study.finished, study.scores["score"][0]) == (True, before["score"][0])
    assert study.history.groupby("seed")["round"].max().tolist() == [5, 5, 5]
