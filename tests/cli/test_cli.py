import io
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, call, pendulum_file, read_lines, unpack_stored
from rich.console import Console

from evorl_ext.cli.display import BarReporter
from evorl_ext.population.devices import usable_cores
from evorl_ext.runs.compiler import Compiler


def python(*args):
    return subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True)


def test_the_readme_run_learns_and_can_be_evaluated(tmp_path, capsys, monkeypatch):
    for name in ("JAX_DISABLE_MOST_OPTIMIZATIONS", "XLA_FLAGS"):
        monkeypatch.delenv(name, raising=False)
    words = re.search(r"evorl-ext (train .*) --out", (Path(__file__).parents[2] / "README.md").read_text())[1]
    done = python("-m", "evorl_ext", *words.split(), "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["test_return"] > -170
    assert len(summary["devices"]) >= min(usable_cores(), 2)
    for text in ("Plan, for", "Compiling", "round 1 ", "best", "median", "s left"):
        assert text in done.stderr
    for text in (f"{summary['test_return']:.1f}", "peak_lr", "Beats:", str(tmp_path)):
        assert text in done.stdout

    status, out, _ = call(capsys, "evaluate", tmp_path, "--json")
    assert status == 0
    assert json.loads(out)["mean_return"] == pytest.approx(summary["test_return"], abs=0.5)
    status, out, _ = call(capsys, "evaluate", tmp_path, "--member", 1, "--episodes", 7, "--seed", 5)
    assert "Member 1 scores" in out
    assert "on 7 fresh episodes" in out

    before = (tmp_path / "metrics.jsonl").read_bytes()
    status, _, err = call(capsys, "train", "pbt-sac-pendulum", "--out", tmp_path)
    assert status == 2
    assert "already holds a run" in err
    assert (tmp_path / "metrics.jsonl").read_bytes() == before


def test_the_jitted_script_runs(capsys, monkeypatch):
    script = Path(__file__).parents[2] / "examples" / "train_jitted.py"
    monkeypatch.setattr(sys, "argv", [script.name, *(key for key in TINY if "rounds" not in key)])
    runpy.run_path(str(script))
    assert "round 8: best fitness" in capsys.readouterr().out


def test_presets_are_listed(capsys):
    status, out, _ = call(capsys, "presets")
    assert status == 0
    for name in ("pbt-sac-pendulum", "pbt-iql-pendulum", "iql-adroit"):
        assert name in out


@pytest.mark.parametrize("args", [["--help"], ["presets"], ["train", "pbt-sac-pendulum", "sede=1"]])
def test_light_commands_do_not_import_jax(args):
    imports = python("-X", "importtime", "-m", "evorl_ext", *args).stderr
    assert "typer" in imports
    assert " jax" not in imports


@pytest.mark.parametrize(
    ("override", "data", "message"),
    [
        ("env=gymnax:Pendulum-v2", {}, "Did you mean 'gymnax:Pendulum-v1'"),
        ("env=brax:hoper", {}, "Did you mean 'brax:hopper'"),
        ("env=gymnx:Pendulum-v1", {}, "Did you mean 'gymnax'"),
        ("env=Pendulum-v1", {}, "gymnax:Pendulum-v1"),
        ("env=gymnax:CartPole-v1", {}, "discrete actions"),
        ("population.devices=99", {}, "population.devices is 99"),
        ("data.path=nowhere.h5", {}, "nowhere.h5: there is no such file"),
        ("seed=0", {"observations": np.zeros((40, 5))}, "observations have size 5"),
        ("seed=0", {"actions": np.zeros((40, 2))}, "actions have size 2"),
        ("seed=0", {"actions": np.linspace(-3, 3, 40)}, "past the bounds [-2, 2]"),
        ("seed=0", {"actions": np.ones(40, int)}, "discrete"),
        ("seed=0", {"rewards": np.where(np.arange(40) == 17, np.nan, 0)}, "row 17"),
    ],
)
def test_bad_input_exits_2_before_compiling_or_writing(tmp_path, capsys, monkeypatch, override, data, message):
    monkeypatch.delattr(Compiler, "compiling")
    path = pendulum_file(tmp_path / "d.h5", **data)
    status, out, err = call(
        capsys, "train", "pbt-rebrac-pendulum", f"data.path={path}", override, "--out", tmp_path / "o"
    )
    assert status == 2
    assert out == ""
    assert err.count("\n") == 1
    assert message in err
    assert not (tmp_path / "o").exists()


def test_bad_folders_exit_2(tmp_path, capsys):
    (tmp_path / "file").write_text("mine")
    assert call(capsys, "train", "pbt-sac-pendulum", "--out", tmp_path / "file" / "run")[0] == 2
    assert call(capsys, "evaluate", tmp_path)[0] == 2
    assert call(capsys, "evaluate", tmp_path / "nothing")[0] == 2


def test_a_run_stops_when_every_member_diverges(tmp_path, capsys):
    status, _, err = call(capsys, "train", "pbt-iql-pendulum", *TINY, "agent.critic_lr=1e30", "--out", tmp_path)
    assert status == 1
    assert "Every member diverged in round 1" in err
    assert read_lines(tmp_path)[0]["fitness"] == [None] * 3
    assert "every member diverged in round 1" in (tmp_path / "report.html").read_text()


def test_a_run_that_diverges_later_can_finish_with_the_rounds_before(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where its dataset is
    run = unpack_stored(tmp_path) / "iql-unfinished"
    status, _, err = call(capsys, "resume", run, "population.devices=1", "agent.critic_lr=1e30")
    assert status == 1
    assert err.rstrip().endswith(f"resume {run} pbt.rounds=3")
    assert call(capsys, "resume", run, "pbt.rounds=3")[0] == 0
    summary = json.loads((run / "summary.json").read_text())
    assert summary["rounds"] == 3
    assert summary["hyperparams"]["critic_lr"] < 1
    assert summary["test_return"] < 0


def test_the_bar_shows_fitness_and_leaves_text_as_text():
    screen = io.StringIO()
    bar = BarReporter(Console(file=screen, force_terminal=True, width=100))
    bar.note("runs/[bold]a")
    bar.begin(4, 0, 0.0)
    bar.round({"round": 1, "fitness": [-1.0, None, -3.0, -8.0]})
    bar.end()
    for text in ("runs/[bold]a", "best -1.0  median -3.0", "1/4", "left"):
        assert text in screen.getvalue()
