"""Each file of a run folder is deleted, emptied or cut in half. The result is right, or the message's remedy works."""

import errno
import os
import re
import shlex
import shutil
from functools import partial

import numpy as np
import pytest
from helpers import TINY, call, pendulum_file, read_lines
from processes import policy_bytes

import evorl_ext
from evorl_ext import InputError
from evorl_ext.datasets.load import read_dataset
from evorl_ext.datasets.rules import RULES
from evorl_ext.storage import arrays, checkpoints, files, writer

PRESET = "pbt-iql-pendulum"
HARMS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
}
OBS = np.float32([1, 2, 3])
# The same programs as in test_resume.py.
SMALL = [*TINY, "pbt.rounds=5", "checkpoint.every_seconds=0", "population.devices=2"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return pendulum_file(tmp_path_factory.mktemp("data") / "d.h5")


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    return evorl_ext.train(PRESET, [*SMALL, f"data.path={data}"], tmp_path_factory.mktemp("whole"), quiet=True)


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole.path, tmp_path / "run")


def action(run):
    return evorl_ext.load_policy(run)(OBS)[0].tolist()


def remedy(capsys, message):
    command = re.search(r"evorl-ext (resume \S+)", message)
    assert call(capsys, *shlex.split(command[1]))[0] == 0


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
@pytest.mark.parametrize("name", ["config.yaml", "run.json", "summary.json", "metrics.jsonl", "report.html", ".lock"])
def test_the_policy_and_the_report_survive(run, whole, name, harm):
    (run / name).touch()
    harm(run / name)
    assert action(run) == action(whole)
    assert evorl_ext.load_run(run).config == whole.config
    page = evorl_ext.report(run).read_text()
    assert ("has lost round" in page) == (name == "metrics.jsonl")
    assert ("Unfinished" in page) == (name == "summary.json")


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_every_file_of_the_policies_is_checked(run, whole, harm):
    paths = [path for path in (run / "policies").rglob("*") if path.is_file()]
    assert len(paths) > 5
    for path in paths:
        before = path.read_bytes()
        harm(path)
        try:
            outcome = action(run)
        except InputError as error:
            outcome = str(error)
        assert outcome == action(whole) or f"evorl-ext resume {run}" in outcome
        path.write_bytes(before)


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_a_checkpoint_with_any_damaged_file_is_whole_or_passed_over(run, harm):
    folder = writer.RunFolder(run)
    intact = {round: arrays.read(run / f"checkpoints/{round}", "state")[1][0] for round in (4, 5)}
    paths = [path for path in (run / "checkpoints/5").rglob("*") if path.is_file() and "policies" not in path.parts]
    rounds = set()
    for path in paths:
        before, warnings = path.read_bytes(), []
        harm(path)
        found = checkpoints.newest(folder, "state", warnings.append)
        np.testing.assert_equal(found.tree, intact[found.round])
        assert bool(warnings) == (found.round == 4)
        rounds.add(found.round)
        path.write_bytes(before)
    assert 4 in rounds


def test_lost_data_that_was_given_in_memory_can_be_given_again(data, tmp_path):
    run = evorl_ext.train(PRESET, [*SMALL, {"data.path": evorl_ext.load_dataset(data)}], tmp_path, quiet=True)
    HARMS["halved"](tmp_path / "given-data.npz")
    with pytest.raises(InputError, match=r"cut off.*data\.path"):
        evorl_ext.resume(run, {"pbt.rounds": 6})
    resumed = evorl_ext.resume(run, {"pbt.rounds": 6, "data.path": evorl_ext.load_dataset(data)}, quiet=True)
    assert len(evorl_ext.load_dataset(resumed.config["data"]["path"])) == 36


def test_the_remedy_for_damaged_policies_and_a_damaged_summary_works(run, whole, capsys):
    HARMS["halved"](run / "policies/_CHECKPOINT_METADATA")
    with pytest.raises(InputError, match="damaged") as error:
        action(run)
    remedy(capsys, str(error.value))
    assert policy_bytes(run) == policy_bytes(whole.path)

    HARMS["halved"](run / "summary.json")
    with pytest.raises(InputError, match=r"damaged summary\.json") as error:
        _ = evorl_ext.load_run(run).summary
    remedy(capsys, str(error.value))
    assert evorl_ext.load_run(run).summary["test_return"] == whole.summary["test_return"]


def test_with_policies_and_checkpoints_gone_both_say_to_train_again(run):
    shutil.rmtree(run / "policies")
    shutil.rmtree(run / "checkpoints")
    for attempt in (evorl_ext.load_policy, evorl_ext.resume):
        with pytest.raises(InputError, match=f"evorl-ext train {run}/config.yaml"):
            attempt(run)


def test_policies_are_kept_when_the_summary_and_the_checkpoints_are_gone(run, whole):
    (run / "summary.json").unlink()
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(InputError, match="has finished"):
        evorl_ext.resume(run)
    assert action(run) == action(whole)


@pytest.fixture(scope="module")
def longer(whole, tmp_path_factory):
    run = shutil.copytree(whole.path, tmp_path_factory.mktemp("longer") / "run")
    return evorl_ext.resume(run, ["pbt.rounds=6"], quiet=True)


def test_a_run_goes_on_with_half_of_its_record_and_config_and_marks_the_gap(run, longer, capsys):
    for name in ("metrics.jsonl", "config.yaml", "run.json"):
        HARMS["halved"](run / name)
    half = (run / "metrics.jsonl").read_bytes()
    resumed = evorl_ext.resume(run, ["pbt.rounds=6"])
    assert "has lost round(s) 3 to 5" in capsys.readouterr().err
    assert policy_bytes(run) == policy_bytes(longer.path)
    assert resumed.config == longer.config
    assert resumed.summary["lost_rounds"] == [[3, 5]]
    assert resumed.summary["updates"] == longer.summary["updates"]
    assert resumed.summary["fitness_steps"] is None
    with pytest.warns(UserWarning, match="has lost round"):
        assert resumed.history["round"].unique().tolist() == [1, 2, 6]
    assert (run / "metrics.jsonl.damaged").read_bytes() == half
    page = (run / "report.html").read_text()
    assert "is stuck at" not in page
    assert "<th>Cut" not in page
    with pytest.raises(InputError, match="and the schedule with them"):
        evorl_ext.replay(run)


def test_blank_lines_and_an_editors_line_ends_lose_nothing(run, longer):
    text = (run / "metrics.jsonl").read_text()
    (run / "metrics.jsonl").write_bytes(("\ufeff" + text.replace("\n", "\r\n\r\n").rstrip()).encode())
    assert "lost_rounds" not in evorl_ext.resume(run, ["pbt.rounds=6"], quiet=True).summary
    assert evorl_ext.load_run(run).history["fitness"].tolist() == longer.history["fitness"].tolist()


def test_the_winners_values_outlive_the_record(run, whole):
    (run / "metrics.jsonl").unlink()
    (run / "summary.json").unlink()
    assert evorl_ext.resume(run, quiet=True).summary["hyperparams"] == whole.summary["hyperparams"]


def test_changed_data_is_refused_without_run_json_and_moved_data_points_to_the_key(run, tmp_path):
    (run / "run.json").unlink()
    other = pendulum_file(tmp_path / "other.h5", rewards=np.ones(40))
    with pytest.raises(InputError, match="is not the dataset that the run began with"):
        evorl_ext.resume(run, ["pbt.rounds=6", f"data.path={other}"])
    with pytest.raises(InputError, match=r"no such file.*data.path=NEW_PLACE"):
        evorl_ext.resume(run, ["pbt.rounds=6", f"data.path={tmp_path / 'gone.h5'}"])


@pytest.mark.parametrize(
    ("rules", "header"),
    [(1, "obs_x,obs_y,obs_z,obs_probe,action,reward,timeout"), (2, "obs_x,obs_y,obs_z,other,action,reward,trunc")],
)
def test_a_run_that_began_on_a_misread_file_goes_on_with_that_reading(rules, header, tmp_path, monkeypatch, capsys):
    rows = np.c_[np.random.default_rng(0).uniform(-2, 2, (40, 6)), np.arange(40) % 10 == 9]
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header=header, comments="")
    with monkeypatch.context() as patch:
        patch.setattr("evorl_ext.build.dataset.read_dataset", partial(read_dataset, rules=RULES[rules]))
        patch.setattr(writer, "RULES_VERSION", None)  # those releases recorded none
        run = evorl_ext.train(PRESET, [*SMALL, f"data.path={tmp_path / 'log.csv'}"], tmp_path / "run", quiet=True)
    began_with = writer.RunFolder(run.path).about()["data_fingerprint"]
    assert evorl_ext.load_dataset(tmp_path / "log.csv").fingerprint() != began_with
    assert len(read_lines(evorl_ext.resume(run, ["pbt.rounds=6"]).path)) == 6
    assert "has since been corrected" in capsys.readouterr().err


def test_a_full_disk_names_the_file(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (run / "metrics.jsonl").unlink()
    (run / "metrics.jsonl").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left.*metrics\.jsonl"):
        writer.RunWriter(writer.RunFolder(run)).append_metrics({})
    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*page\.html'"):
        files.write_new(run / "page.html", b"text")
