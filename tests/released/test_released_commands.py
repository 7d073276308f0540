"""Every command and flag."""

import json

import pytest
from released_parts import command, lines, stored_runs

JOINING = ["--coordinator", "127.0.0.1:1", "--num-processes", 2, "--process-id", 2]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(stored_runs(tmp_path))


def output(*args):
    done = command(*args)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_version_and_presets():
    assert output("--version").startswith("evorl-ext ")
    assert "pbt-sac-pendulum" in output("presets")
    assert len(json.loads(output("presets", "--json"))) >= 21


def test_train_and_resume():
    assert "Winner" in output("train", "ga-finished/config.yaml", "population.devices=1", "--out", "new")
    output("resume", "new", "evolution.generations=6")
    assert len(lines("new")) == 6


def test_replay():
    output("replay", "iql-finished", "population.size=2", "population.devices=1", "--out", "again")
    assert len(lines("again")[0]["fitness"]) == 2


@pytest.mark.parametrize("name", ["train", "resume", "replay"])
def test_the_flags_for_several_processes_are_read(name):
    done = command(name, "ga-finished", *JOINING, "--cluster", "slurm")
    assert done.returncode == 2
    assert "goes up to 1" in done.stderr


def test_evaluate():
    flags = ["--member", 1, "--episodes", 3, "--seed", 5, "--env", "gymnasium:Pendulum-v1", "--json"]
    result = json.loads(output("evaluate", "sac-finished", *flags))
    assert result["episodes"] == 3
    assert result["mean_return"] < 0 < result["standard_error"]


def test_report_export_and_render(tmp_path):
    output("report", "sac-finished", "flash-finished", "--out", "both.html")
    output("export", "sac-finished", "--out", "policy.bin", "--format", "onnx", "--member", 1)
    output("render", "sac-finished", "--out", "a.gif", "--member", 1, "--seed", 2, "--env", "gymnax:Pendulum-v1")
    for name in ("both.html", "policy.bin", "a.gif"):
        assert (tmp_path / name).stat().st_size > 100


def test_data():
    flags = ["--id", "mine/a-v0", "--env", "gymnax:Pendulum-v1", "--episodes", 2, "--noise", 0.1, "--member", 1]
    output("data", "collect", "sac-finished", "--out", "collected", *flags, "--seed", 3)
    assert json.loads(output("data", "info", "collected", "data.time_limit=10", "--json"))["steps"] == 20
