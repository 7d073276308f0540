"""Devices, processes, accelerators and memory."""

import json
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
from helpers import KEY, TINY, built, call, read_lines
from numpy.testing import assert_allclose
from processes import ended, free_address, launch, record, wait_for
from racers import RACE

import evorl_ext
from evorl_ext.population import cluster
from evorl_ext.population.devices import idle_accelerator
from evorl_ext.reporter import Reporter
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.launch import Launch
from evorl_ext.storage import arrays, checkpoints
from evorl_ext.storage.folder import RunFolder

SAC = ["pbt-sac-pendulum", *TINY, "online.random_steps=5", "population.size=15", "pbt.rounds=6"]
SAC += ["online.buffer_size=1000"]
ES = ["es-rnn-pendulum", "population.size=6", "agent.hidden_size=4", "env_options.max_steps=10"]
ES += ["evolution.generations_per_call=1", "fitness.test_episodes=2"]
GA = ["ga-rnn-cartpole", "population.size=15", "agent.hidden_size=4", "evolution.generations=3"]
GA += ["evolution.generations_per_call=1", "env_options.max_steps=30", "fitness.test_episodes=2"]
EVOLVED = {"ga": GA, "es": [*GA, "evolution.strategy=open_es", "population.size=14"]}
WEIGHTS = 50
# A process fails if it brings all members' matrices to its host or to a device, from the devices or from a file,
# or if a device draws all of a strategy's samples. Its finalists take 24 rows.
WATCHED = """
import re, jax, numpy as np
from evorl_ext.population.layout import Population
from evorl_ext.storage import arrays, shards

def watch(owner, name):
    function = getattr(owner, name)
    def watched(*given):
        leaves = jax.tree.leaves(result := function(*given))
        assert not [own.shape for own in leaves if np.ndim(own) > 2 and len(own) in (14, 15, 16, 24)], name
        return result
    setattr(owner, name, watched)

for own in ((Population, "fetch"), (Population, "fetch_own"), (arrays, "read"), (shards, "take")):
    watch(*own)

def compile(lowered, usual=jax.stages.Lowered.compile):
    program = usual(lowered)
    assert not re.findall(r"= f32\\[(1[456]|24),\\d+,\\d+\\]\\S* all-gather", program.as_text())
    assert not re.findall(r"= f32\\[(7|14|16),WEIGHTS\\]", program.as_text())
    return program

jax.stages.Lowered.compile = compile
""".replace("WEIGHTS", str(WEIGHTS))
EVOLVES_AND_SCORES = """
import json, sys, evorl_ext
from evorl_ext.population import cluster
address, process, out, evolved, race = sys.argv[1:]
cluster.join(address, 2, int(process), None)
for name, words in json.loads(evolved).items():
    evorl_ext.train(words[0], words[1:], f"{out}/{name}", quiet=True)
evorl_ext.train(json.loads(race), out=f"{out}/race", quiet=True)
"""


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return evorl_ext.train(SAC[0], [*SAC[1:], "population.devices=1"], out=tmp_path_factory.mktemp("alone")).path


def assert_agree(folder, other):
    lines = read_lines(folder)
    for ours, theirs in zip(lines, read_lines(other), strict=True):
        assert ours["parent"] == theirs["parent"]
        assert ours["fitness"] == pytest.approx(theirs["fitness"], rel=1e-4)
    assert RunFolder(folder).summary()["best_member"] == RunFolder(other).summary()["best_member"]


def test_any_number_of_devices_makes_the_same_decisions(alone, tmp_path):
    eight = launch("train", *SAC, "--out", tmp_path / "8", devices=8)
    evorl_ext.train(SAC[0], [*SAC[1:], "population.devices=2"], out=tmp_path / "2")
    assert ended(eight)[0] == 0
    for count in (2, 8):
        assert len(RunFolder(tmp_path / str(count)).summary()["devices"]) == count
        assert_agree(tmp_path / str(count), alone)
    assert sum(line["parent"] != list(range(15)) for line in read_lines(alone)) == 4


def test_two_processes_keep_to_their_own_members_and_agree_with_one_which_resumes_them(alone, tmp_path):
    out, joining = tmp_path / "two", ["--coordinator", free_address(), "--num-processes", 2, "--process-id"]
    keep = ["checkpoint.every_seconds=0", "checkpoint.keep=9"]
    processes = [launch("train", *SAC, *keep, "--out", out, *joining, i, devices=4, code=WATCHED) for i in range(2)]
    leader, follower = map(ended, processes)
    assert leader[0] == 0, leader[2] + follower[2]
    assert follower[0] == 0, leader[2] + follower[2]
    assert "Winner" in leader[1]
    assert "Winner" not in follower[1]
    assert "round 1/" not in follower[2]
    summary = RunFolder(out).summary()
    assert summary["processes"] == 2
    assert len(summary["devices"]) == 8
    assert_agree(out, alone)
    for member in (0, 9, 14, None):
        ours, theirs = (evorl_ext.load_policy(own, member)([1.0, 0.0, 0.5])[0].item() for own in (out, alone))
        assert ours == pytest.approx(theirs, abs=1e-4)
    for index, members in enumerate((list(range(8)), [*range(8, 15), -1])):
        about, (state,) = arrays.read(out / f"checkpoints/6/{index}-of-2", "state")
        assert about["rows"]["state"] == {"members": members}
        assert {len(own) for name, own in state.items() if name.startswith("members.")} == {8}
        assert ("buffer.rows" in state) == (index == 0)

    # One shard is lost and one damaged. Both processes go back two rounds, and end bit for bit as before.
    before, (harmed, *_) = record(out), (out / "checkpoints/5/1-of-2/state").glob("ocdbt*/d")
    (out / "summary.json").unlink()
    shutil.rmtree(out / "checkpoints/6/1-of-2")
    shutil.rmtree(harmed)
    joining[1] = free_address()
    processes = [launch("resume", out, "checkpoint.keep=4", *joining, i, devices=4, code=WATCHED) for i in range(2)]
    leader, follower = map(ended, processes)
    assert (leader[0], follower[0]) == (0, 0), leader[2] + follower[2]
    assert "Using the checkpoint of round 4" in leader[2]
    assert record(out) == before
    assert RunFolder(out).checkpoint_rounds() == [3, 4, 5, 6]

    (out / "summary.json").unlink()
    for later in (4, 5, 6):
        shutil.rmtree(out / "checkpoints" / str(later))
    assert evorl_ext.resume(out, ["population.devices=1"]).summary["processes"] == 1
    assert_agree(out, alone)


def test_two_processes_keep_to_their_own_members_in_evolution_and_when_the_host_scores(tmp_path):
    race = RACE | {"population": {"size": 15}, "fitness.function": "python:racers.on_the_host"}
    address, given = free_address(), (tmp_path, json.dumps(EVOLVED), json.dumps(race))
    env = {"PYTHONPATH": str(Path(__file__).parents[1])}
    processes = [launch(address, i, *given, env=env, code=WATCHED, main=EVOLVES_AND_SCORES) for i in range(2)]
    evolved = {
        tmp_path / name: evorl_ext.train(own[0], [*own[1:], "population.devices=1"], tmp_path / f"{name}-1", quiet=True)
        for name, own in EVOLVED.items()
    }
    raced = evorl_ext.train(race | {"population.devices": 1}, out=tmp_path / "race-alone", quiet=True)
    leader, follower = map(ended, processes)
    assert (leader[0], follower[0]) == (0, 0), leader[2] + follower[2]
    assert_agree(tmp_path / "race", raced.path)
    for two, one in evolved.items():
        assert_agree(two, one.path)
        summary = RunFolder(two).summary()
        assert summary["weights"] == WEIGHTS
        assert summary["final_fitness"] == pytest.approx(one.summary["final_fitness"])
        assert (two / "policies/1-of-2").exists()
        assert (two / "checkpoints/3/1-of-2").exists()
        for member in (0, 9, 14, None):  # a strategy's member 14 is its mean
            ours, theirs = (evorl_ext.load_policy(own, member).params for own in (two, one.path))
            jax.tree.map(partial(assert_allclose, atol=1e-5), ours, theirs)
        for run in (two, one.path):
            evorl_ext.resume(run, ["evolution.generations=5", "population.devices=1"], quiet=True)
        assert_agree(two, one.path)


@pytest.mark.parametrize("shared", [True, False])
def test_two_processes_race_with_a_sharded_buffer_whether_or_not_they_share_a_folder(shared, tmp_path):
    """The winner is of an early round, and has since moved to another row."""
    config = RACE | {"agent.forgets": 200, "online": RACE["online"] | {"buffer_shards": 2, "buffer_size": 1000}}
    (file := tmp_path / "race.yaml").write_text(json.dumps(config))
    words = ["--coordinator", free_address(), "--num-processes", 2, "--process-id"]
    outs, env = (
        [tmp_path / "two", tmp_path / ("two" if shared else "other")],
        {"PYTHONPATH": str(Path(__file__).parents[1])},
    )
    processes = [launch("train", file, "--out", out, *words, i, devices=1, env=env) for i, out in enumerate(outs)]
    one = evorl_ext.train(config, out=tmp_path / "one", quiet=True)
    leader, follower = map(ended, processes)
    assert (leader[0], follower[0]) == (0, 0), leader[2] + follower[2]
    assert ("not every process sees" in leader[2]) != shared
    assert (outs[0] / "policies/1-of-2").exists() == shared
    for member in (*range(8), None):
        ours, theirs = (evorl_ext.load_policy(own, member) for own in (outs[0], one))
        assert ours([1.0], ours.reset(KEY))[0].item() == pytest.approx(theirs([1.0], theirs.reset(KEY))[0].item())
    for run in (outs[0], one.path):
        evorl_ext.resume(run, ["budget.updates=900", "checkpoint.keep=1"], quiet=True)
    ours, theirs = (checkpoints.newest(RunFolder(own), "state", print).tree for own in (outs[0], one.path))
    assert_allclose(ours["buffer.parts.rows"], theirs["buffer.parts.rows"], atol=1e-5)


def test_a_dead_process_ends_a_slurm_job_which_then_resumes(tmp_path):
    def job(*args):
        address = free_address()
        slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2", "SLURM_LOCALID": "0"}
        env = slurm | {"JAX_COORDINATOR_ADDRESS": address}
        return [launch(*args, "--cluster", "slurm", devices=1, env=env | {"SLURM_PROCID": str(i)}) for i in range(2)]

    folder = RunFolder(tmp_path)
    leader, follower = job("train", *ES, "evolution.generations=9999", "checkpoint.every_seconds=0", "--out", tmp_path)
    try:
        wait_for(folder.checkpoint_rounds, leader)
    finally:
        follower.kill()
    assert ended(follower)[0] != 0
    assert ended(leader)[0] != 0

    rounds = folder.rounds_recorded() + 3
    statuses = [ended(process) for process in job("resume", tmp_path, f"evolution.generations={rounds}")]
    assert [status[0] for status in statuses] == [0, 0], statuses
    assert [line["round"] for line in read_lines(tmp_path)] == list(range(1, rounds + 1))
    assert json.loads((tmp_path / "summary.json").read_text())["processes"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--process-id", 0], "together"),
        (["--cluster", "slurn"], "Did you mean 'slurm'"),
        (["--coordinator", "127.0.0.1", "--num-processes", 2, "--process-id", 0], "HOST:PORT"),
        (["--coordinator", "127.0.0.1:1", "--num-processes", 2, "--process-id", 2], "goes up to 1"),
    ],
)
def test_bad_cluster_options(capsys, options, message):
    status, _, err = call(capsys, "train", "pbt-sac-pendulum", *options)
    assert status == 2
    assert message in err


@pytest.mark.parametrize(
    ("args", "key"),
    [
        (["pbt-sac-pendulum", "online.buffer_size=2000000000"], "Lower online.buffer_size"),
        (["pbt-sac-pendulum", "agent.hidden_sizes=[20000,20000]"], "agent.hidden_sizes"),
        (["ga-rnn-cartpole", "population.size=1000000"], "population.size"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_before_compiling(args, key, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr(Compiler, "compiling")
    monkeypatch.setattr("evorl_ext.runs.launch.free_memory", lambda: 8 * 2**30)
    status, _, err = call(capsys, "train", *args, "--out", tmp_path / "run")
    assert status == 2
    assert key in err
    assert "8.0 GiB free" in err
    assert not (tmp_path / "run").exists()


def test_working_space_that_cannot_fit_is_refused_before_allocating(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("evorl_ext.runs.launch.free_memory", lambda: 2**30 // 5)
    status, _, err = call(capsys, "train", *SAC, "agent.batch_size=1000000", "--out", tmp_path / "run")
    assert status == 2
    assert "Lower agent.batch_size" in err
    assert not (tmp_path / "run").exists()


def test_an_accelerator_must_hold_the_dataset_too(monkeypatch):
    experiment = built("pbt-iql-pendulum", [*TINY, "data.collect_episodes=500"])
    gpu = SimpleNamespace(platform="gpu", device_kind="card", memory_stats=lambda: {"bytes_limit": 100_000})
    monkeypatch.setattr(type(experiment.workflow.population.mesh), "local_devices", property(lambda _: [gpu]))
    with pytest.raises(evorl_ext.InputError, match=r"on each card.*the dataset"):
        Launch(experiment, Compiler(Reporter()), None, resuming=False)


@pytest.mark.parametrize("device", ["nvidia0", "dxg"])
def test_an_unused_gpu_names_its_extra(device, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert idle_accelerator(tmp_path) is None
    (tmp_path / device).touch()
    assert "pip install '.[cuda]'" in idle_accelerator(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert idle_accelerator(tmp_path) is None


@pytest.mark.parametrize(("given", "detect"), [("127.0.0.2:4321", None), (None, "slurm")])
def test_the_coordinator_listens_only_on_its_address(given, detect, monkeypatch):
    slurm = {"JOB_ID": "7", "STEP_NODELIST": "localhost", "NTASKS": "1", "PROCID": "0", "LOCALID": "0"}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda address, *_, **options: calls.append((address, options)))
    cluster.join(given, 1, 0, detect)
    ((address, options),) = calls
    assert options["coordinator_bind_address"] == address
    assert address.startswith(given or "localhost:")
