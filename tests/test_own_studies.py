"""Our own studies, with their tasks and the tables that are made of them. Their runs are too long for a test."""

from dataclasses import replace

import jax
import make_datasets
import numpy as np
import pytest
from helpers import KEY, TINY
from results import stored, tables
from results.benchmarks import Benchmarks
from tasks.envs import Reactor

import evorl_ext
from evorl_ext.config.layers import as_layers
from evorl_ext.planning.plan import draft

NAMES = sorted(path.stem for path in stored.FOLDER.glob("*.yaml"))


class Knowing:
    """The controller that knows the plant."""

    def reset(self, key):
        return ()

    def __call__(self, obs, carry):
        return jax.numpy.clip(50 + 4 * (obs[1:2] - 10) + 5.7 * (obs[:1] - 350), 34, 66), carry


def test_the_reactor_has_its_known_score():
    episodes = evorl_ext.run_episodes(evorl_ext.make_env(Reactor), Knowing(), KEY, 500)
    assert episodes.returns.mean() == pytest.approx(-9.7, abs=0.3)


@pytest.mark.parametrize("name", NAMES)
def test_a_study_is_valid_and_its_stored_results_are_its_own(name):
    cells = stored.design(name).cells()
    first = cells[0].seed
    assert {draft(cell.base, cell.layers)[0].seed for cell in cells if cell.seed == first} == {first}
    assert set(map(stored.key_of, stored.results(name))) <= {cell[:3] for cell in cells}


@pytest.mark.parametrize("name", ["easy", "offline"])
def test_auto_spends_no_more_than_its_rivals(name):
    configs = [draft(cell.base, cell.layers)[0] for cell in stored.design(name).cells()[:20:5]]
    updates = np.array([config.updates(config.turns(config.rounds)) for config in configs])
    assert [config.is_race and config.population.size > 1 for config in configs] == [True, False, False, False]
    assert 0.9 * updates.max() <= updates[0] <= updates[1:].min()


def test_the_datasets_are_those_that_the_studies_read(tmp_path, monkeypatch):
    tasks = [keys for name in ("offline", "logs") for keys in stored.design(name).tasks.values()]
    own = {keys["data.path"] for keys in tasks if keys["data.path"].startswith("data/own/")}
    made = [f"{name}.npz" for name in make_datasets.EPISODES] + [f"{name}.csv" for name in make_datasets.PLANTS]
    assert own == {f"data/own/{file}" for file in made}
    monkeypatch.chdir(tmp_path)
    make_datasets.record("two-taps")
    keys = stored.design("logs").tasks["two-taps (set aside)"]
    columns = {role: keys[f"data.columns.{role}"] for role in ("obs", "action")}
    log = evorl_ext.load_dataset(keys["data.path"], columns=columns, reward=keys["data.reward"])
    assert (log.obs.shape[1], log.action.shape[1], len(log.obs) > 19_900) == (3, 2, True)


def test_a_studys_results_are_kept_beside_the_earlier_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "FOLDER", tmp_path)
    shared = {key: value for layer in as_layers(TINY) for key, value in layer.items()}
    design = {"seeds": 1, "shared": shared, "configs": ["pbt-iql-pendulum"], "tasks": {"Pendulum": {}}}
    study = evorl_ext.study(design, tmp_path / "study", quiet=True)
    earlier = [{"task": "Pendulum", "config": "pbt-iql-pendulum", "seed": seed, "score": None} for seed in (1, 2)]
    stored.keep("tiny", earlier)
    stored.keep("tiny", stored.results_of(study, with_curves=True))
    first, second = stored.results("tiny")
    assert (first["score"], second) == (pytest.approx(study.scores["score"][0], abs=1e-3), earlier[1])
    assert np.array(first["curve"])[:, 1] == pytest.approx(study.history["fitness"], abs=0.06)


def runs(task, config, *scores, **rest):
    spent = {"env_steps": 98, "evaluation_steps": 2, "learned": True}
    return [
        {"task": task, "config": config, "seed": seed, "score": score} | spent | rest
        for seed, score in enumerate(scores)
    ]


def test_leads_are_on_the_seeds_that_both_have_and_a_failed_run_scores_nothing():
    design = stored.design("easy").model_copy(update={"reference_scores": {"reactor": (-200, 0)}})
    results = runs("reactor", "auto", -2, 0) + runs("reactor", "one agent", -102) + runs("reactor", "PBT", None, None)
    scores = ["99.5 (99.0 to 100.0)", "50.0", "99.5 (99.0 to 100.0)", ""]
    assert tables.leads(design, results)[1:] == [["reactor", "1 to 2", *scores], ["All", "", *scores]]


def test_each_config_has_the_median_of_its_own_runs():
    results = runs("Humanoid", "one agent", 5, 7) + runs("Humanoid", "5 minutes", 9, 1, 2, env_steps=1200)
    rows = tables.by_config(stored.design("humanoid"), results)[1:]
    assert [(row[0], row[1], row[3]) for row in rows] == [("5 minutes", "2", "1,200"), ("one agent", "6", "98")]


def test_regret_is_a_share_of_the_range_and_a_false_verdict_is_counted():
    run = {"task": "quiet", "true": [0, 100, 20], "plain_fqe": [9, 1], "logged": 50}
    run |= {"verdict": "better", "best_member": 2, "fittest_member": 1}
    assert tables.verdicts(stored.design("logs"), [run])[1] == ["quiet", "1", "80%", "100%", "50%", "1", "1", "1", "1"]


def test_the_findings_of_the_benchmarks_follow_from_the_medians():
    flat, dips = [[300, 0]], [[50, 3000], [100, 900], [200, 2000], [300, 4400]]
    results = runs("Walker", "10 minutes", 9000, None, 4900, curve=flat) + runs("Ant", "10 minutes", 4000, curve=flat)
    results += runs("Walker", "100k steps", 3000, learned=None) + runs("Ant", "100k steps", 1000, learned=False)
    results += runs("Walker", "5 minutes", 4400, curve=dips) + runs("Walker", "one agent", 4000, curve=flat)
    peers = runs("Walker", "SBX", 1000, 5000, seconds=1800)
    benchmarks = Benchmarks(results, peers, {"Walker": 4933, "Ant": 4000}, {"Walker": 3000, "Ant": 2000})
    row = ["Walker", "4,933", "4,900 (3)", "4,400 (1)", "4,000 (1)", "3,000 (1)", "3,000", "2.0%"]
    assert benchmarks.rows()[1] == row
    verdicts = "Of 8 runs, 2 did not learn or only stood still, and 1 had too few"
    expected = "on 1 of 2 tasks", "0.75 times", "by 10% in the mean over 1", verdicts
    assert all(said in finding for said, finding in zip(expected, benchmarks.findings(), strict=True))
    assert [row[-1] for row in benchmarks.peer_rows()[1:]] == ["200", "Not within five minutes"]
    assert benchmarks.peer_findings() == []
    matched = replace(benchmarks, peers=runs("Walker", "SBX", 1000, 4000, seconds=1500))
    assert "in 20% of its time" in matched.peer_findings()[0]
    assert [list(line.get_ydata()) for line in benchmarks.figure().axes[0].lines[1:]] == [
        [3000, 900, 2000, 4400],
        [0],
        [4933, 4933],
    ]
