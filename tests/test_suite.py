"""The suites' runner, tasks, rivals and tables. Their own runs are too long for a test."""

import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import suite
import yaml
from helpers import KEY, TINY
from suites.envs import Reactor
from suites.methods import METHODS, config_of
from suites.schema import FOLDER, Suite
from suites.tables import normalized, table

import evorl_ext
from evorl_ext.config.resolve import resolve
from evorl_ext.planning.plan import draft

AUTO = Suite.read("auto")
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


def test_the_docs_have_the_table_of_the_stored_results():
    assert table(AUTO, suite.results_in(FOLDER / "auto.jsonl")) in (FOLDER.parents[1] / "docs/auto.md").read_text()


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_suite_is_valid_and_keeps_its_runs_apart(path, tmp_path):
    shipped = Suite.read(str(path))
    suite.check(shipped, SimpleNamespace(only=None, out=tmp_path, data=tmp_path))
    folders = [(suite.slug(task), suite.slug(arm)) for task in shipped.tasks for arm in shipped.arms_of(task)]
    assert len(set(folders)) == len(folders) >= 2


def test_a_suite_goes_on_after_an_interruption(tmp_path, monkeypatch, capsys):
    written = {"seeds": [1, 2], "arms": {"search": [], "grid": ["grid.values.variant=[default,ca]"]}}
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
    assert [row[:2] for row in rows] == [["| a\\|b", arm] for arm in ("search", "grid default", "grid ca")]
    scores = [result["score"] for result in suite.results_in(tmp_path / "results.jsonl")[::2]]
    assert float(rows[0][2]) == pytest.approx(np.mean(scores), abs=0.06)

    for word, message in (("agent.tau=0.2", "another config"), ("data.path=$DATA/x", "add --data FOLDER")):
        config.append(word)
        file.write_text(yaml.safe_dump(written))
        assert suite.main(args) == 2
        assert message in capsys.readouterr().err
