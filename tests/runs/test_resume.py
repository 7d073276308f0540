import errno
import json
import os
import resource
import shutil
import signal

import numpy as np
import pytest
from helpers import TINY, call, pendulum_file, read_lines
from processes import policy_bytes, record

import evorl_ext
from evorl_ext import InputError
from evorl_ext.api.training import train_with
from evorl_ext.config.resolve import resolve
from evorl_ext.reporter import Reporter
from evorl_ext.storage import arrays
from evorl_ext.storage.folder import FORMAT_VERSION, RunFolder
from evorl_ext.storage.writer import RunWriter

PRESET = "pbt-iql-pendulum"


class Interrupter(Reporter):
    def round(self, line):
        if line["round"] == 3:
            os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture(scope="module")
def overrides(tmp_path_factory):
    data = pendulum_file(tmp_path_factory.mktemp("data") / "d.h5")
    return [*TINY, "pbt.rounds=5", f"data.path={data}", "checkpoint.every_seconds=0", "population.devices=2"]


@pytest.fixture(scope="module")
def whole(overrides, tmp_path_factory):
    return evorl_ext.train(PRESET, overrides, out=tmp_path_factory.mktemp("whole"), quiet=True).path


@pytest.fixture(scope="module")
def interrupted(overrides, tmp_path_factory):
    out, handler = tmp_path_factory.mktemp("interrupted"), signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt, match=f"round 3 is intact. To go on: evorl-ext resume {out}"):
        train_with(Interrupter(), PRESET, overrides, out)
    assert signal.getsignal(signal.SIGINT) is handler
    return out


@pytest.fixture
def run(interrupted, tmp_path):
    """Moved, and stopped after round 3 of 5."""
    return shutil.copytree(interrupted, tmp_path / "moved")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_resumes_to(whole, run, *overrides):
    evorl_ext.resume(run, overrides)
    assert record(run) == record(whole)
    assert policy_bytes(run) == policy_bytes(whole)


def test_lines_after_the_checkpoint_are_replaced_and_few_checkpoints_are_kept(run, whole):
    assert RunFolder(run).checkpoint_rounds() == [2, 3]
    with open(run / "metrics.jsonl", "a") as file:
        file.write(json.dumps(read_lines(whole)[3] | {"fitness": [0, 0, 0]}) + '\n{"round": 5, "sec')
    assert_resumes_to(whole, run)
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["4", "5"]


def test_a_run_with_no_checkpoint_starts_again(run, whole, capsys):
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(InputError, match="no policy yet"):
        evorl_ext.load_policy(run)
    assert_resumes_to(whole, run)
    assert "from the start" in capsys.readouterr().err


def test_a_damaged_checkpoint_falls_back_to_the_one_before(run, whole, capsys):
    largest = max(run.glob("checkpoints/3/state/**/d/*"), key=lambda path: path.stat().st_size)
    for path in run.glob("checkpoints/3/state/**/d/*"):
        path.write_bytes(path.read_bytes()[:-20] if path == largest else b"")
    assert_resumes_to(whole, run)
    assert "is damaged" in capsys.readouterr().err
    assert (run / "checkpoints" / "damaged-3").is_dir()


def test_arrays_that_load_but_differ_count_as_damaged(tmp_path):
    for name, value in (("a", 1), ("b", 2)):
        arrays.write(tmp_path / name, {"state": {"x": np.full(3, value)}}, {})
    shutil.copy(tmp_path / "b" / "_CHECKPOINT_METADATA", tmp_path / "a")
    with pytest.raises(arrays.DamagedError, match="checksum"):
        arrays.read(tmp_path / "a", "state")


def test_an_unfinished_run_gives_its_fittest_so_far(run, capsys):
    status, out, err = call(capsys, "evaluate", run, "--json")
    assert status == 0
    assert "checkpoint of round 3" in err
    assert json.loads(out)["member"] == np.argmax(read_lines(run)[-1]["fitness"])
    with pytest.warns(UserWarning, match="has not finished"):
        assert evorl_ext.load_policy(run, member=2)(np.zeros(3), ())[0].shape == (1,)


def test_a_finished_run_is_left_alone_or_extended(whole, tmp_path, capsys):
    run = shutil.copytree(whole, tmp_path / "run")
    before = contents(run)
    status, _, err = call(capsys, "resume", run)
    assert status == 0
    assert "has finished" in err
    assert contents(run) == before
    assert "already done 5" in call(capsys, "resume", run, "pbt.rounds=4")[2]

    assert evorl_ext.resume(run, ["pbt.rounds=7"]).summary["rounds"] == 7
    assert [line["hyperparams"]["actor_lr_decay_steps"][0] for line in read_lines(run)] == [20] * 5 + [28] * 2
    assert policy_bytes(run / "earlier" / "5") == policy_bytes(whole)
    for member in range(3):  # a copy of another member would differ too
        action = evorl_ext.load_policy(run, member)(np.ones(3))[0]
        assert all(action != evorl_ext.load_policy(whole, other)(np.ones(3))[0] for other in range(3))


def test_an_extended_run_whose_schedules_were_set_is_the_unbroken_one(overrides, tmp_path):
    run = evorl_ext.train(PRESET, [*overrides, "agent.actor_lr_decay_steps=40"], tmp_path / "run", quiet=True).path
    evorl_ext.resume(run, ["pbt.rounds=7"], quiet=True)
    assert record(run) == record(evorl_ext.train(run / "config.yaml", out=tmp_path / "unbroken", quiet=True).path)


class Enough(Exception):
    pass


@pytest.mark.parametrize("error", [Enough(), OSError("its own"), SystemExit(3)])
def test_a_callback_that_raises_loses_no_round(error, overrides, whole, tmp_path):
    def callback(line):
        if line["round"] == 3:
            raise error

    with pytest.raises(type(error)) as caught:
        evorl_ext.train(PRESET, [*overrides, "checkpoint.every_seconds=600"], tmp_path, quiet=True, callback=callback)
    assert caught.value is error
    assert RunFolder(tmp_path).checkpoint_rounds() == [3]
    assert record(evorl_ext.resume(tmp_path, quiet=True).path) == record(whole)


def test_a_schedule_can_be_stretched_for_every_member(run):
    evorl_ext.resume(run, ["pbt.rounds=6", "agent.actor_lr_decay_steps=null"])
    assert [line["hyperparams"]["actor_lr_decay_steps"] for line in read_lines(run)] == [[20] * 3] * 3 + [[24] * 3] * 3


@pytest.mark.cpu
def test_another_number_of_devices_and_a_moved_dataset(run, whole, tmp_path):
    resumed = evorl_ext.resume(run, ["population.devices=3", f"data.path={pendulum_file(tmp_path / 'same.h5')}"])
    assert len(resumed.summary["devices"]) == 3
    for ours, theirs in zip(read_lines(run), read_lines(whole), strict=True):
        assert ours["parent"] == theirs["parent"]
        assert ours["fitness"] == pytest.approx(theirs["fitness"], rel=1e-4)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def destroy_checkpoints(run):
    for path in run.glob("checkpoints/*/_CHECKPOINT_METADATA"):
        path.write_text("{")


def narrow_an_array(run):
    about, (state, policies) = arrays.read(run / "checkpoints" / "3", "state", "policies")
    shutil.rmtree(run / "checkpoints" / "3")
    state["fitness"] = state["fitness"].astype(np.float16)
    arrays.write(run / "checkpoints" / "3", {"state": state, "policies": policies}, about)


NEWER = (f'"format_version": {FORMAT_VERSION}', '"format_version": 9')


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: "agent.hidden_sizes=[16]", "agent.hidden_sizes is [8] in this run"),
        (lambda run: "population.size=4", "population.size is 3 in this run, and cannot become 4. That changes a"),
        (lambda run: "data.path=null", "cannot become None"),
        (lambda run: "seed=3", "seed is 0"),
        (lambda run: "agent.beta=2", "beta cannot move into or out of pbt.space"),
        (lambda run: edit(run / "config.yaml", "batch_size: 8", "batch_size: 9"), "agent.batch_size is 8"),
        (lambda run: f"data.path={pendulum_file(run / 'other.h5', rewards=np.ones(40))}", "fingerprint"),
        (lambda run: edit(run / "run.json", *NEWER), "format_version 9"),
        (lambda run: edit(run / "checkpoints/3/_CHECKPOINT_METADATA", *NEWER), "format_version 9"),
        (destroy_checkpoints, "no earlier checkpoint"),
        (narrow_an_array, "has float16[3] for fitness, and this run needs float32[3]"),
    ],
)
def test_what_cannot_be_resumed_is_named_and_left_as_it_was(run, capsys, change, message):
    override = change(run)
    before = contents(run)
    status, _, err = call(capsys, "resume", run, *([override] if override else []))
    assert status == 2
    assert contents(run) == before
    assert message in err


def test_a_failed_write_keeps_the_last_good_checkpoint(run, whole, capsys, monkeypatch):
    write, limits = arrays.write, resource.getrlimit(resource.RLIMIT_FSIZE)

    def cramped(path, trees, about):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            write(path, trees, about)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    def full_after_a_while(self, line):
        if line["round"] == 5:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(self, line)

    append, saved = RunWriter.append_metrics, contents(run / "checkpoints")
    with monkeypatch.context() as patch:
        patch.setattr(arrays, "write", cramped)
        patch.setattr(RunWriter, "append_metrics", full_after_a_while)
        status, _, err = call(capsys, "resume", run)
    assert "the checkpoint of round 4 failed" in err
    assert "No space left on device. The checkpoint of round 3 is intact. To go on" in err
    assert status == 1
    assert contents(run / "checkpoints") == saved
    assert_resumes_to(whole, run)


def test_extending_leaves_the_variants_ramps_as_they_were():
    resolved = resolve(PRESET, ["agent.variant=[ca,sa]"])[0].resolved()
    assert resolve(resolved, ["pbt.rounds=200"])[0].fixed() == resolve(resolved)[0].fixed()
