"""Physics that is compiled once, and stepped from the host, gives what a program that holds it would."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, TINY, built
from numpy.testing import assert_allclose
from processes import ended, free_address, launch, policy_bytes, record
from structured import Doors, Drift, Panel

import evorl_ext
from evorl_ext.envs import stepper
from evorl_ext.envs.on_host import OnHost
from evorl_ext.reporter import Reporter
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.saved_policy import evaluate_run
from evorl_ext.runs.scorer import Scorer
from evorl_ext.storage.folder import RunFolder
from evorl_ext.trees import repeat, take
from evorl_ext.workflows.baselines import measure_baselines
from evorl_ext.workflows.episodes import score_on_host

ALWAYS = "import evorl_ext.envs.stepper as stepper; stepper._SLOW_TO_COMPILE = 0\n"
SAC = {"env": "python:structured.Drift", "population": {"size": 5, "devices": 2}}
SAC |= {"agent": {"name": "sac", "hidden_sizes": [8], "batch_size": 8, "normalize_obs": True}}
SAC |= {"online": {"num_envs": 13, "random_steps": 20, "buffer_size": 2000, "random_hold": 4}}
SAC |= {"pbt": {"rounds": 2, "updates_per_round": 4}, "fitness": {"episodes": 2, "test_episodes": 70}}
MASKED = {"env": "python:structured.Doors", "agent.action_mask": "legal", "online.buffer": "private"}


class Breaks(Drift):
    def advance(self, key, state, action):
        state, obs, reward, terminated = super().advance(key, state, action)
        return state, obs, jnp.where(obs[1] > 1.8, jnp.inf, reward), terminated


def assert_close(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_allclose(np.asarray(one, float), np.asarray(other, float), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return evorl_ext.train(SAC, out=tmp_path_factory.mktemp("compiled"), quiet=True)


@pytest.mark.parametrize("kind", [Drift, Breaks, Doors, Panel])
def test_episodes_are_the_same(kind):
    env, settings = evorl_ext.make_env(kind), {"action_mask": "legal"} if kind is Doors else {}
    agent = evorl_ext.agents.PPO.of(env, hidden_sizes=(4,), **settings)
    policy = jax.jit(lambda: agent.policy(agent.init(KEY, agent.Hyperparams()), evorl_ext.Scaling.of(env)))()
    on_host = take(score_on_host(env, repeat(policy, 1), KEY, 300), 0)
    assert_close(on_host[:2], tuple(jax.jit(lambda: evorl_ext.run_episodes(env, policy, KEY, 300))()))
    assert (measure_baselines(env, KEY).broken > 0) == (kind is Breaks)


@pytest.mark.parametrize("more", [{}, MASKED])
def test_the_first_state_is_the_same_and_is_made_again_after_a_trial(more, monkeypatch):
    states = []
    for operations in (0, 10**9):
        monkeypatch.setattr(stepper, "_SLOW_TO_COMPILE", operations)
        experiment, compiler = built(SAC, more), Compiler(Reporter())
        workflow, inputs = experiment.workflow, experiment.inputs(experiment.config)
        assert (workflow.groups[0].warm_up is None) == (operations > 0)
        states += [workflow.population.fetch(compiler.run(workflow.start(0, inputs, plays=True))) for _ in range(2)]
    assert len(np.unique(states[0].members["main"].worker.envs.time)) > 1  # episodes have ended at different times
    for state in states[:-1]:
        assert_close(state, states[-1])


def test_a_run_is_the_same_and_resumes_and_evaluates_exactly(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(stepper, "_SLOW_TO_COMPILE", 0)
    monkeypatch.setattr("evorl_ext.runs.scorer.score_compiled", None)
    run = evorl_ext.train(SAC, out=tmp_path / "whole", quiet=True)
    for name in ("test_return", "test_steps", "best_fitness"):
        assert run.summary[name] == pytest.approx(compiled.summary[name], rel=1e-4)
    assert evaluate_run(run.path, None, None, None, Reporter())["mean_return"] == run.summary["test_return"]
    evorl_ext.train(SAC, out=tmp_path / "cut", quiet=True, callback=lambda line: line["round"] == 1)
    evorl_ext.resume(tmp_path / "cut", quiet=True)
    assert record(tmp_path / "cut") == record(run.path)
    assert policy_bytes(tmp_path / "cut") == policy_bytes(run.path)


def test_two_processes_each_warm_up_their_own_members(compiled, tmp_path):
    (file := tmp_path / "sac.yaml").write_text(json.dumps(SAC))
    words = "train", file, "--out", tmp_path / "two", "--coordinator", free_address(), "--num-processes", 2
    env = {"PYTHONPATH": str(Path(__file__).parents[1])}
    processes = [launch(*words, "--process-id", i, devices=1, env=env, code=ALWAYS) for i in range(2)]
    leader, follower = map(ended, processes)
    assert (leader[0], follower[0]) == (0, 0), leader[2] + follower[2]
    assert RunFolder(tmp_path / "two").summary()["test_return"] == pytest.approx(compiled.summary["test_return"], 1e-4)
    assert_close(*([line["fitness"] for line in record(own)] for own in (tmp_path / "two", compiled.path)))


def test_a_score_is_timed_as_if_no_episode_ended(compiled, monkeypatch):
    monkeypatch.setattr(stepper, "_SLOW_TO_COMPILE", 0)
    env = evorl_ext.make_env(Drift, max_steps=300)
    ticks = iter(range(1000))
    monkeypatch.setattr("evorl_ext.runs.scorer.time", type("Clock", (), {"perf_counter": lambda: next(ticks)}))
    assert Scorer(env, 0, 40, Compiler(Reporter())).seconds(compiled.policy()) == 300


def test_brax_is_compiled_into_the_round_and_one_shared_step(tmp_path, monkeypatch, fresh_programs):
    programs, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda own: programs.append(own.as_text()) or compile(own))
    words = [*TINY, "online.random_steps=5", "online.buffer_size=500"]
    assert evorl_ext.train("pbt-sac-inverted-pendulum", words, tmp_path, quiet=True).summary["test_return"] > 0
    assert sum("func.func private @_stepped" in text for text in programs) == 3  # training, scoring and the host's


def test_under_a_clock_on_few_cores_auto_compiles_brax_once(tmp_path, monkeypatch, fresh_programs):
    programs, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda own: programs.append(own.as_text()) or compile(own))
    keys = ["env=brax:inverted_pendulum", "env_options.backend=spring", "env_options.max_steps=10"]
    keys += ["agent.hidden_sizes=[8]", "pbt.updates_per_round=8", "population.devices=2", "budget.minutes=4"]
    run = evorl_ext.train("auto", keys, tmp_path, quiet=True, callback=lambda line: line["round"] == 2)
    assert run.config["env_options"]["on_host"]
    assert run.config["race"]["rule"] == "challenge"
    assert sum("func.func private @_stepped" in text for text in programs) == 1
    assert evaluate_run(run.path, None, None, None, Reporter())["mean_return"] == run.summary["test_return"] > 0
    assert evorl_ext.resume(tmp_path, quiet=True, callback=lambda line: True).summary["rounds"] == 3


def test_each_episode_on_the_host_follows_its_own_seed_alone():
    simulator, actions = OnHost(evorl_ext.make_env(Drift)), np.zeros((11, 2))

    def walked(seeds):
        envs = simulator.open_batch(np.array(seeds))
        return np.stack([envs.obs, *(envs.step(None, actions[: len(seeds)]).next_obs for _ in range(2))], axis=1)

    many = walked(range(11))
    np.testing.assert_array_equal(walked([9, 2]), many[[9, 2]])
    assert len(np.unique(np.diff(many[..., 0]).round(5))) == 22


def test_the_host_steps_physics_only_where_that_is_quicker(monkeypatch):
    brax = evorl_ext.make_env("brax:inverted_pendulum", backend="spring")
    assert brax.suits_the_host(100, 1000)
    assert not brax.suits_the_host(100, 100_000)
    assert not brax.suits_the_host(500_000, 1)  # few enough calls, but too much memory
    assert not evorl_ext.make_env("gymnax:Acrobot-v1").suits_the_host(100, 1000)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert not brax.suits_the_host(100, 1000)
