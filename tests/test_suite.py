"""The suite's tasks, rivals and table. Its runs are too long for a test."""

import json

import jax
import numpy as np
import pytest
from helpers import KEY
from suites.envs import Reactor
from suites.methods import METHODS, config_of
from suites.table import normalized, table
from suites.tasks import TASKS

import evorl_ext
from evorl_ext.config.load import load_config
from evorl_ext.planning.plan import draft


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
    assert sum(task.data is not None for task in TASKS.values()) == len(TASKS) // 2
    assert sum(task.set_aside for task in TASKS.values()) == len(TASKS) / 3


@pytest.mark.parametrize("source", [{"env": "gymnax:Pendulum-v1"}, {"data.path": "some.h5"}])
def test_every_method_spends_about_the_same(source):
    plan = draft("auto", source | {"budget.updates": 16_000})[0].resolved()
    before, configs = json.dumps(plan), [load_config(config_of(method, plan))[0] for method in METHODS]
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
    assert "| 99.5 (99.0 to 100.0) | 50.0 (50.0 to 50.0) |" in table(results)


def test_a_task_that_nobody_learns_favours_nobody():
    results = [
        {"task": "reactor", "seed": 0, "method": method, "score": -i, "baseline": 0} for i, method in enumerate(METHODS)
    ]
    assert normalized(results)["reactor"].tolist() == [[0]] * 4
