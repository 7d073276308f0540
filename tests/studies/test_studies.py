import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest
from helpers import TINY_SAC, call, compilations
from processes import launch, record, wait_for
from smooth_sac import SmoothSAC

import evorl_ext
from evorl_ext import InputError
from evorl_ext.config import yaml_text
from evorl_ext.config.layers import as_layers
from evorl_ext.planning.plan import draft
from evorl_ext.reporter import Reporter
from evorl_ext.runs.saved_policy import evaluate_run
from evorl_ext.studies import running
from evorl_ext.studies.design import Design

SAC = {"base": "pbt-sac-pendulum"} | {key: value for layer in as_layers(TINY_SAC) for key, value in layer.items()}
DESIGN = {"seeds": 2, "shared": SAC, "tasks": {"Pendulum": "gymnax:Pendulum-v1"}}
DESIGN |= {"configs": {"slow": {"agent.tau": 0.01}, "quick": {"agent.tau": 0.2}}}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return evorl_ext.study(DESIGN, tmp_path_factory.mktemp("whole"), quiet=True)


def test_each_run_is_an_ordinary_one_and_its_numbers_are_in_the_frames(whole):
    run, scores = whole.run("Pendulum", "quick", 2), whole.scores.set_index(["config", "seed"])
    assert (run.config["agent"]["tau"], run.config["seed"], whole.finished, len(scores)) == (0.2, 2, True, 4)
    assert scores.loc["quick", 2][["score", "env_steps"]].tolist() == [
        run.summary[k] for k in ("test_return", "env_steps")
    ]
    curve = whole.history.query("config == 'quick' and seed == 2")
    np.testing.assert_allclose(curve["fitness"], run.history.groupby("round")["fitness"].max())
    assert curve["env_steps"].tolist() == [3 * 4 * (5 + 2 * round) for round in (1, 2, 3)]
    files = {path.name for path in (whole.path / "results").iterdir()}
    assert {"table.md", "table.tex", "scores.csv", "curves.svg", "profiles.pdf", "improvement.pdf"} <= files


def test_a_killed_study_goes_on_to_the_same_results_and_skips_what_is_done(whole, tmp_path, capsys):
    (file := tmp_path / "study.yaml").write_text(
        yaml_text.dump(DESIGN | {"shared": SAC | {"checkpoint.every_seconds": 0}})
    )
    out, second = tmp_path / "out", Design.read(file).cells()[1].place
    process = launch("study", file, "--out", out)
    wait_for((out / second / "metrics.jsonl").exists, process)
    process.kill()
    process.communicate()
    assert not evorl_ext.load_study(out).finished
    first = (out / second).with_name("seed-1") / "summary.json"
    written = first.stat().st_mtime_ns
    status, table, _ = call(capsys, "study", file, "--out", out)
    assert (status, table.startswith(whole.table()), first.stat().st_mtime_ns) == (0, True, written)
    assert record(out / second) == record(whole.path / second)


@pytest.fixture
def counts(monkeypatch):
    """Of the programs that each run of a study compiles."""
    counts, train = [], running.train_with

    def counted(*given):
        with compilations() as names:
            train(*given)
        counts.append(len(names))

    monkeypatch.setattr(running, "train_with", counted)
    return counts


def test_seeds_and_values_share_their_programs_with_an_agent_of_ones_own_too(counts, tmp_path):
    configs = {str(weight): {"agent.name": SmoothSAC, "agent.smoothness": weight} for weight in (0, 100)}
    study = evorl_ext.study(DESIGN | {"configs": configs}, tmp_path, quiet=True)
    assert (counts[0] > 0, counts[1:]) == (True, [0, 0, 0])
    assert study.scores["score"].nunique() == 4


def test_in_a_cold_study_every_seed_compiles_and_the_cache_is_not_used(tmp_path):
    tiny = {"population.size": 2, "agent.hidden_size": 3, "env_options.max_steps": 10, "evolution.generations": 1}
    design = {"seeds": 2, "cold": True, "shared": tiny, "configs": ["ga-rnn-cartpole"], "tasks": {"CartPole": {}}}
    (file := tmp_path / "cold.yaml").write_text(yaml_text.dump(design))
    environ = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}
    command = [sys.executable, "-m", "evorl_ext", "study", file, "--out", tmp_path / "out"]
    said = subprocess.run(command, env=environ, capture_output=True, text=True, check=True).stderr
    _, first, second = (part.count("Finished XLA compilation") for part in re.split(r"Run \d of 2", said))
    assert (second > first / 2, "cache hit" in said) == (True, False)


_SHORT_OF_MAPS = """
import sys, evorl_ext
from pathlib import Path
from evorl_ext.backend import compiling

compiling._MOST_MAPS = Path(sys.argv[1], "most")
for size, most in ((2, 10**6), (3, 10**6), (4, 10**6), (2, 10)):
    compiling._MOST_MAPS.write_text(str(most))
    tiny = {"population.size": 2, "agent.hidden_size": size, "env_options.max_steps": 10, "evolution.generations": 1}
    evorl_ext.train("ga-rnn-cartpole", tiny, Path(sys.argv[1], f"{size}-{most}"), quiet=True)
    print(len(compiling._OWN_MAPS.read_text().splitlines()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory maps")
def test_a_process_that_runs_short_of_memory_maps_frees_its_earlier_programs(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", _SHORT_OF_MAPS, tmp_path], text=True)
    first, second, third, after_freeing = map(int, printed.split())
    assert first < second < third
    assert after_freeing < second


def test_winners_are_scored_on_new_episodes_with_no_new_training(whole, counts, tmp_path):
    shutil.copytree(whole, tmp_path / "copy")
    study = evorl_ext.study(DESIGN | {"test_episodes": 7}, tmp_path / "copy", quiet=True)
    played = evaluate_run(study.run("Pendulum", "slow", 1), None, 7, 2**30 + 1, Reporter())
    assert (counts, study.scores["score"][0]) == ([], played["mean_return"])
    assert (study.scores["score"] != whole.scores["score"]).all()
    assert evorl_ext.study(DESIGN, study, quiet=True).table() == whole.table()


def test_overrides_are_for_one_config_on_one_task_and_win():
    design = DESIGN | {"tasks": {"a": {"agent.tau": 0.3}, "b": {}}, "overrides": {"a": {"slow": {"agent.tau": 0.4}}}}
    cells = [cell for cell in Design.read(design).cells() if cell.seed == 1]
    assert [draft(cell.base, cell.layers)[0].agent.tau for cell in cells] == [0.4, 0.3, 0.01, 0.2]


@pytest.fixture
def trained(monkeypatch):
    """The runs that a study would train. Each gets a made-up result: its seed, and 10 more for the config `b`."""
    cells = []

    def result(cell, *_):
        score = None if cell.config == "broken" else cell.seed + 10 * (cell.config == "b")
        spent = {name: [1, 2] for name in ("round", "env_steps", "updates", "seconds")}
        return {"score": score, "random": -1, "costs": {"heat": cell.seed}, "curve": spent | {"fitness": [0, score]}}

    monkeypatch.setattr(running, "_train", lambda cell, *_: cells.append(cell))
    monkeypatch.setattr(running, "result_of", result)
    monkeypatch.setattr(running, "check_run", lambda *_: None)
    return cells


MADE_UP = {"seeds": 3, "configs": {"a": {}, "b": {}}, "tasks": ["gymnax:One", "gymnax:Two"]}


def test_parts_and_slurm_jobs_share_out_the_runs(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(running.Study, "write", lambda self: None)
    study = evorl_ext.study(MADE_UP, tmp_path, part=(3, 3), quiet=True)
    assert (len(trained), study.aggregate.empty, "1 of 3 seeds" in study.table()) == (4, True, True)
    for name, number in {"ID": 5, "MIN": 4, "MAX": 6, "COUNT": 3}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(number))
    evorl_ext.study(MADE_UP, tmp_path, quiet=True)
    cells = Design.read(MADE_UP).cells()
    assert trained == cells[8:] + cells[4:8]
    (tmp_path / cells[0].place).mkdir(parents=True)
    with filelock.FileLock(tmp_path / cells[0].place / ".claim"):  # as another process would hold it
        evorl_ext.study(MADE_UP, tmp_path, part=(1, 1), quiet=True)
    assert trained[8:] == cells[1:4]


def test_scores_are_normalised_and_a_failed_run_counts_against_its_config(trained, tmp_path):
    design = MADE_UP | {"configs": {"a": {}, "b": {}, "broken": {}}, "reference_scores": {"gymnax:Two": [0, 10]}}
    study = evorl_ext.study(design, tmp_path, quiet=True)
    by_run = study.scores.set_index(["task", "config", "seed"])["normalized"]
    assert by_run[:, "b", 3].tolist() + by_run[:, "a", 1].tolist() == pytest.approx([1, 1.3, 2 / 14, 0.1])
    assert (study.aggregate.loc["broken", "iqm"], study.improvement.loc[("b", "a"), "probability"]) == (0, 1)
    assert study.scores["cost.heat"].tolist() == [1, 2, 3] * 6
    assert "| gymnax:One | 2 (1 to 3) | 12.0 (11.0 to 13.0) | -1 (-1 to -1), 3 failed |" in study.table()


def test_names_stay_text(trained, tmp_path):
    name = "_a|<b> $x^$ & 5%"
    study = evorl_ext.study(
        MADE_UP | {"configs": {name: {}, name.upper(): {}}, "tasks": {"../up": "x"}}, tmp_path, quiet=True
    )
    assert r"\_a\|\<b> \$x^\$ \& 5%" in study.table()
    assert r"\_a\textbar{}\textless{}b\textgreater{} \$x\textasciicircum{}\$ \& 5\%" in study.table("latex")
    assert "<b>" not in study._repr_html_()
    assert study.figures()["curves"].legends[0].get_texts()[0].get_text() == name
    assert len({str(path.parent).lower() for path in (tmp_path / "runs").rglob("result.json")}) == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"configs": {"slow": {"agent.tau": 0.5}}}, "has begun slow on Pendulum, seed 1 with another agent.tau"),
        ({"configs": {"new": {"agent.tua": 0.5}}}, "new on Pendulum: Unknown key agent.tua"),
        ({"tasks": {"Typo": "gymnax:Pendlum-v1"}}, "on Typo: env: unknown environment"),
        ({"configs": {"new": {"seed": 3}}}, "List them under seeds"),
        ({"overrides": {"Pendulum": {"slwo": {}}}}, "Did you mean 'slow'"),
        ({"overrides": {"slow": {"Pendulum": {}}}}, "there is no task 'slow'"),
        ({"seeds": [1, 1]}, "listed twice"),
        ({"task": {}}, "Did you mean 'tasks'"),
    ],
)
def test_bad_input_changes_nothing(change, message, whole):
    def files():
        return {path: path.stat().st_mtime_ns for path in whole.path.rglob("*")}

    before = files()
    with pytest.raises(InputError, match=message):
        evorl_ext.study(DESIGN | change, whole, quiet=True)
    assert files() == before


def test_another_folders_results_are_not_written_over(tmp_path):
    (tmp_path / "results").mkdir()
    with pytest.raises(InputError, match="holds other files"):
        evorl_ext.study(DESIGN, tmp_path)


def test_the_example_is_short_and_asks_for_thirty_runs():
    path = Path(__file__).parents[2] / "examples" / "sac_against_ppo.yaml"
    assert (len(path.read_text().splitlines()) < 20, len(Design.read(path).cells())) == (True, 30)
    assert json.dumps(Design.read(path).model_dump(mode="json"))
