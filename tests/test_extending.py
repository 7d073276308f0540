"""A scheduler, a simulator and an agent, each one short file outside the package."""

import re
from pathlib import Path

import beside_sac
import numpy as np
import pytest
from helpers import KEY, read_lines
from own_scheduler import RestartStragglers
from own_simulator import TankEnv
from processes import policy_bytes, record
from racers import PLAIN, Follow

import evorl_ext

SMALL = {"agent.hidden_sizes": [16], "agent.batch_size": 32, "population": {"size": 2, "devices": 1}}


@pytest.mark.parametrize("name", ["own_scheduler", "own_simulator", "beside_sac"])
def test_each_takes_under_sixty_lines_of_public_names(name):
    source = Path(beside_sac.__file__).with_name(f"{name}.py").read_text()
    assert len(source.splitlines()) < 60
    assert set(re.findall(r"(?:from|import) (evorl_ext\S*)", source)) == {"evorl_ext"}


def test_the_scheduler_restarts_those_behind_and_resumes_exactly(tmp_path):
    keys = {"pbt.scheduler": RestartStragglers, "pbt.rounds": 5, "population.size": 4, "agent.rate": 0.01}
    keys |= {"pbt.space.peak": {"low": 0, "high": 1}, "pbt.starts": [{"peak": peak} for peak in (0.1, 1, 0.2, 0.9)]}
    run = evorl_ext.train(PLAIN, keys, tmp_path / "whole", quiet=True)
    first, second, third, *_ = read_lines(run.path)
    assert ("restarted" in first, second["restarted"]) == (False, [0, 2])
    assert np.not_equal(third["hyperparams"]["peak"], first["hyperparams"]["peak"]).tolist() == [True, False] * 2
    policy, peak = run.policy(1), 1
    assert policy([1.0], policy.reset(KEY))[0] == pytest.approx(peak * (1 - 0.99**50))
    policy, peak = run.policy(0), read_lines(run.path)[-1]["hyperparams"]["peak"][0]
    assert policy([1.0], policy.reset(KEY))[0] == pytest.approx(peak * (1 - 0.99**10), 1e-4)  # of one round

    evorl_ext.train(PLAIN, keys, tmp_path / "cut", quiet=True, callback=lambda line: line["round"] == 2)
    assert record(evorl_ext.resume(tmp_path / "cut", quiet=True).path) == record(run.path)
    assert policy_bytes(tmp_path / "cut") == policy_bytes(run.path)


def test_the_simulator_is_learned_scored_by_an_extra_and_recorded(tmp_path):
    run = evorl_ext.train("auto", SMALL | {"env": TankEnv, "budget.updates": 2000}, tmp_path, quiet=True)
    assert run.summary["learned"]
    env = evorl_ext.make_env(TankEnv)
    data = evorl_ext.collect(env, KEY, 3, run.policy())
    water = evorl_ext.run_episodes(env, run.policy(), KEY, 3, extra="water").returns
    assert water == pytest.approx(data.action.reshape(3, 20).sum(axis=1), rel=1e-4)


def test_the_agent_races_beside_sac(tmp_path):
    keys = beside_sac.GROUPS | SMALL | {"env": Follow, "budget.updates": 3000, "pbt.updates_per_round": 500}
    run = evorl_ext.train("auto", keys, tmp_path, quiet=True)
    first = read_lines(tmp_path)[0]
    assert first["hyperparams"]["group"] == ["sac", "ddpg"]
    assert min(first["fitness"]) > -0.7  # the best is 0, and a constant action earns -1.33
    assert len(run.summary["cuts"]) == 1
    assert run.export(tmp_path / "ddpg.onnx", member=1).is_file()
