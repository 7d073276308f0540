"""The suites' runner, tasks, rivals and tables. Their own runs are too long for a test."""

import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import suite
import yaml
from helpers import KEY, TINY
from suites.curves import drawn
from suites.envs import Reactor
from suites.methods import METHODS, config_of
from suites.schema import FOLDER, Suite
from suites.tables import normalized, table

import evorl_ext
from evorl_ext.config.resolve import resolve
from evorl_ext.planning.plan import draft
from evorl_ext.studies.design import Design

AUTO, HARD = Suite.read("auto"), Suite.read("hard")
TASKS = AUTO.tasks


class Knowing:
    """The controller that knows the plant."""

    def reset(self, key):
        return ()

    def __call__(self, obs, carry):
        return jax.numpy.clip(50 + 4 * (obs[1:2] - 10) + 5.7 * (obs[:1] - 350), 34, 66), carry


def test_the_reactor_has_its_known_score():
    episodes = evorl_ext.run_episodes(evorl_ext.make_env(Reactor), Knowing(), KEY, 500)
    assert episodes.returns.mean() == pytest.approx(-9.7, abs=0.3)


def test_half_is_offline_and_a_third_is_set_aside():
    assert sum(task.dataset is not None for task in TASKS.values()) == len(TASKS) // 2
    assert sum(task.set_aside for task in TASKS.values()) == len(TASKS) / 3


@pytest.mark.parametrize("source", [{"env": "gymnax:Pendulum-v1"}, {"data.path": "some.h5"}])
def test_every_method_spends_about_the_same(source):
    plan = draft("auto", source | {"budget.updates": 16_000})[0].resolved()
    before, configs = json.dumps(plan), [resolve(config_of(method, plan))[0] for method in METHODS]
    spent = np.array(
        [[own.updates(t := own.turns(own.rounds)), own.env_steps(t), t * own.fitness.episodes] for own in configs]
    )
    assert (spent[1:] == spent[1]).all()
    assert (spent[0] <= spent[1]).all()
    assert (spent[0] >= 0.9 * spent[1]).all()
    assert configs[1].pbt.starts == configs[0].pbt.starts[:1]
    assert json.dumps(plan) == before


def test_scores_run_from_the_baseline_to_the_best_run():
    results = [
        {"task": "reactor", "seed": seed, "method": method, "score": score + seed, "baseline": -101}
        for seed in (0, 1)
        for method, score in zip(METHODS, (-2, -52, -102, -22), strict=True)
    ]
    results.append(results[0] | {"seed": 2, "score": 999})  # its rivals have yet to run
    assert normalized(results)["reactor"].tolist() == [[99, 100], [49, 50], [-1, 0], [79, 80]]
    assert "| 99.5 (99.0 to 100.0) | 50.0 (50.0 to 50.0) |" in table(AUTO, results)


def test_a_task_that_nobody_learns_favours_nobody():
    results = [
        {"task": "reactor", "seed": 0, "method": method, "score": -i, "baseline": 0} for i, method in enumerate(METHODS)
    ]
    assert normalized(results)["reactor"].tolist() == [[0]] * 4


@pytest.mark.parametrize("path", sorted(FOLDER.with_name("studies").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_study_is_valid(path):
    cells = Design.read(path).cells()
    assert {draft(cell.base, cell.layers)[0].population.size for cell in cells if cell.seed == 1} == {1}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_suite_is_valid_and_keeps_its_runs_apart(path, tmp_path):
    shipped = Suite.read(str(path))
    suite.check(shipped, SimpleNamespace(only=None, out=tmp_path, data=tmp_path))
    folders = [(suite.slug(task), suite.slug(arm)) for task in shipped.tasks for arm in shipped.arms_of(task)]
    assert len(set(folders)) == len(folders) >= 2


def test_a_suite_goes_on_after_an_interruption(tmp_path, monkeypatch, capsys):
    written = {"seeds": [1, 2], "arms": {"search": [], "other": ["agent.tau=0.1"]}}
    config = ["pbt-iql-pendulum", *TINY, "env=gymnax:Pendulum-v1", "data.path=$DATASET"]
    written["tasks"] = {"a|b": {"config": config, "dataset": {"kind": "random", "episodes": 3}}}
    (file := tmp_path / "suite.yaml").write_text(yaml.safe_dump(written, sort_keys=False))
    args, trained, train = [str(file), "--out", str(tmp_path)], [], evorl_ext.train

    def interrupt(line):
        if len(trained) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(evorl_ext, "train", lambda *given, **_: trained.append(1) or train(*given, callback=interrupt))
    assert suite.main(args) == 1
    assert suite.main(args) == 0
    assert len(trained) == 4
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[:2] for row in rows] == [["| a\\|b", arm] for arm in ("search", "other")]
    scores = [result["score"] for result in suite.results_in(tmp_path / "results.jsonl")[::2]]
    assert list(map(float, rows[0][2].split(","))) == pytest.approx(scores, abs=0.06)

    for word, message in (("agent.tau=0.2", "another config"), ("data.path=$DATA/x", "add --data FOLDER")):
        config.append(word)
        file.write_text(yaml.safe_dump(written))
        assert suite.main(args) == 2
        assert message in capsys.readouterr().err


def test_the_findings_of_the_benchmarks_follow_from_the_medians():
    def runs(task, arm, *scores, **rest):
        return [{"task": task, "method": arm, "score": score} | rest for score in scores]

    dips = {"curve": [[50, 3000], [100, 900], [200, 2000], [300, 4400]], "kept_out": 0.02, "learned": True}
    results = runs("Walker2d", "10 minutes", 9000, None, 4900) + runs("Ant", "10 minutes", 4000, learned=False)
    results += runs("Walker2d", "100k steps", 3612) + runs("Ant", "100k steps", 3881 / 2)
    results += runs("Walker2d", "5 minutes", 4400, **dips) + runs("Walker2d", "one agent", 4000)
    results += runs("Walker2d", "SBX", 1000, seconds=1800) + runs("Walker2d", "Stable-Baselines3", 500, seconds=1800)
    text = table(HARD, results)
    assert (
        "| Walker2d | 4,933 | 4,900 (3) | 4,400 (1) | 4,000 (1) | 3,612 (1) | 500 (1) | 1,000 (1) | 3,612 | 2.0%"
        in text
    )
    for said in (
        "on 1 of 2 tasks",
        "0.75 times the best",
        "by 10% on Walker2d",
        "9.0 times sooner",
        "Of 2 runs, 1 did not",
    ):
        assert said in text
    assert "ends below the best peer on 1 of 1" in table(HARD, results + runs("Walker2d", "SBX TQC", 5e3, seconds=1800))
    (panel,) = drawn(HARD, results).axes
    assert [list(line.get_ydata()) for line in panel.lines] == [[3000, 900, 2000, 4400], [4933, 4933]]
