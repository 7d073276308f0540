"""Runs with the user's own modules, optimiser, fitness and data."""

import functools
import shutil
from pathlib import Path

import flax.linen as nn
import gymnax
import jax
import numpy as np
import onnxruntime
import optax
import own_parts
import pandas as pd
import pytest
from helpers import KEY, TINY_SAC, flat, read_lines, unpack_stored
from numpy.testing import assert_allclose, assert_array_equal
from own_parts import Actor, Constant, Critic, Stateful, arrays, near_one, near_one_on_the_host
from processes import ended, launch, policy_bytes, record

import evorl_ext
from evorl_ext import plugins

SHORT = {"population.size": 3, "population.devices": 2, "pbt.rounds": 4, "pbt.updates_per_round": 4}
SHORT |= {"agent.batch_size": 8, "fitness.test_episodes": 3}
CONSTANT = SHORT | {"env": None, "agent.name": Constant, "pbt.space.aim": {"low": -1, "high": 1}, "data.path": arrays()}


def frame():
    given = arrays()
    columns = {"obs": list(given["obs"]), "push": given["actions"][:, 0], "reward": given["rewards"]}
    return pd.DataFrame(columns, pd.MultiIndex.from_product([range(4), range(10)], names=["episode", "step"]))


def test_a_run_of_own_parts_resumes_elsewhere_reports_and_exports(tmp_path):
    parts = {
        "agent.actor": Stateful(outputs=1),
        "agent.critic": Critic(),
        "agent.optimizer": functools.partial(optax.adamw, weight_decay=0.1),
        "pbt.space.actor_lr": {"low": 1e-3, "high": 0.1},
        "fitness.function": near_one,
        "env_options.kwargs": gymnax.make("Pendulum-v1")[1].replace(g=2.0, max_steps_in_episode=5),
        "data.path": frame(),
        "data.columns.action": "push",
    }
    whole = evorl_ext.train("pbt-rebrac-pendulum", SHORT | parts, tmp_path / "whole")
    evorl_ext.train("pbt-rebrac-pendulum", SHORT | parts, tmp_path / "a", callback=lambda line: line["round"] == 2)
    assert whole.config["agent"]["optimizer"] == "python:functools.partial(optax.adamw, weight_decay=0.1)"
    assert whole.config["env_options"]["kwargs"]["g"] == 2
    assert whole.summary["test_steps"] == 15

    moved = shutil.move(tmp_path / "a", tmp_path / "moved")
    status, out, err = ended(launch("resume", moved, env={"PYTHONPATH": str(Path(own_parts.__file__).parent)}))
    assert status == 0, err
    assert "by your function" in out
    assert record(moved) == record(whole.path)
    assert policy_bytes(moved) == policy_bytes(whole.path)
    assert "own_parts.Critic()" in (moved / "report.html").read_text()

    policy, obs = evorl_ext.load_policy(moved), np.float32([[1, 0, 3], [0, 1, -2]])
    assert near_one(KEY, policy) == pytest.approx(whole.summary["best_fitness"], abs=1e-5)
    assert jax.tree.structure(policy) == jax.tree.structure(whole.policy())
    (action,) = onnxruntime.InferenceSession(whole.export(tmp_path / "policy.onnx")).run(None, {"obs": obs})
    assert_allclose(action, policy(obs)[0], atol=1e-4)


@pytest.mark.parametrize("function", [near_one, near_one_on_the_host])
def test_a_typed_agent_is_searched_by_an_own_fitness_with_no_environment(function, tmp_path, capsys):
    config = CONSTANT | {
        "fitness.function": function,
        "pbt.rounds": 30,
        "pbt.space.sign": {"choices": ["plus", "minus"]},
    }
    run = evorl_ext.train(config, {"data.action_low": -2, "data.action_high": 2, "pbt.winner": "best"}, tmp_path)
    assert ("the host calls it" in capsys.readouterr().err) == (function is near_one_on_the_host)
    for line in read_lines(tmp_path):
        aims = np.where(np.array(line["hyperparams"]["sign"]) == "plus", 2, -2) * line["hyperparams"]["aim"]
        assert_allclose(line["fitness"], -np.abs(aims - 1), atol=1e-5)
    assert run.policy()(np.zeros(3))[0] == pytest.approx(1, abs=0.1)


def test_an_own_fitness_steers_neuroevolution(tmp_path):
    config = {
        "env": "gymnax:Pendulum-v1",
        "env_options.max_steps": 3,
        "agent.hidden_size": 2,
        "fitness.function": near_one,
    }
    short = {"population.size": 8, "evolution.generations": 40, "evolution.mutation_std": 0.05}
    run = evorl_ext.train("ga-rnn-cartpole", config | short | {"fitness.test_episodes": 2}, tmp_path)
    assert run.summary["best_fitness"] == pytest.approx(float(near_one(KEY, run.policy())), abs=1e-5)
    assert run.summary["best_fitness"] > -0.1


def test_n_step_is_searched(tmp_path):
    def critic_losses(*overrides):
        workflow, inputs = evorl_ext.make_workflow("pbt-sac-pendulum", [*TINY_SAC, *overrides])
        metrics = jax.jit(workflow.step)(jax.jit(workflow.init)(KEY, inputs))[1]
        return metrics.hyperparams["n_step"], np.asarray(metrics.losses["critic_loss"])

    n_step, losses = critic_losses("population.size=6", "pbt.space.n_step={choices: [1, 3]}")
    _, of_three = critic_losses("population.size=6", "pbt.space.n_step={choices: [3, 1]}")
    assert set(n_step.tolist()) == {1, 3}
    assert (losses != of_three).all()  # the members are alike in all else


@pytest.mark.parametrize(
    "data",
    [arrays(), evorl_ext.load_dataset(arrays()), frame().rename(columns={"push": "action"}), "python:own_parts.arrays"],
)
def test_every_form_of_data_gives_the_same_transitions(data):
    expected = evorl_ext.make_workflow(CONSTANT)[1].task.table.rows
    assert len(expected) == 36
    assert_array_equal(evorl_ext.make_workflow(CONSTANT, {"data.path": data})[1].task.table.rows, expected)


@pytest.mark.parametrize(
    "value",
    [
        Actor(width=3, activation=nn.gelu),
        nn.Sequential((nn.Dense(4, use_bias=False), nn.relu, Actor())),
        optax.adamw,
        own_parts.clipped_sgd,
    ],
)
def test_a_part_is_found_again_by_its_name_alone(value, monkeypatch):
    name = plugins.name_of(value)
    monkeypatch.setattr(plugins, "_GIVEN", {})
    assert plugins.find(name, "key") == value
    assert "._src." not in name


@pytest.mark.parametrize(
    "first", [nn.initializers.orthogonal(np.sqrt(2)), nn.initializers.he_uniform(), nn.initializers.constant(0.5)]
)
def test_a_modules_initialiser_is_part_of_its_name(first, monkeypatch):
    module = nn.Dense(2, kernel_init=first)
    name = plugins.name_of(module)
    monkeypatch.setattr(plugins, "_GIVEN", {})
    assert_array_equal(flat(plugins.find(name, "key").init(KEY, np.ones(3))), flat(module.init(KEY, np.ones(3))))


def test_a_part_with_no_name_works_in_this_process_with_a_warning(tmp_path, capsys, monkeypatch):
    run = evorl_ext.train(CONSTANT, {"fitness.function": lambda key, policy: near_one(key, policy)}, tmp_path)
    assert "only this process" in capsys.readouterr().err
    assert evorl_ext.resume(run, ["pbt.rounds=5"]).summary["rounds"] == 5
    monkeypatch.setattr(plugins, "_GIVEN", {})
    plugins.name_of(lambda key, policy: 0.0)  # another process's own lambda is not taken for it
    with pytest.raises(evorl_ext.InputError, match="top level"):
        evorl_ext.resume(run, ["pbt.rounds=6"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"agent.actor": Actor(2)}, r"agent.actor: Actor returns shape \(7, 2\)"),
        ({"agent.actor": "own_parts.Actor"}, "write it as python:module.name"),
        ({"agent.actor": "python:own_parts.Actr"}, "cannot find"),
        ({"agent.actor": "python:flax.linen.Dense"}, "Give its fields"),
        ({"agent.actor": "python:own_parts.arrays(rows=3)"}, "only a Flax module"),
        ({"agent.actor": "python:own_parts.Actor(activation=builtins.print)"}, "standard library"),
        ({"agent.optimizer": optax.sgd(0.1)}, "agent.optimizer must be a function of the learning rate"),
        ({"fitness.function": lambda policy: 0.0}, "with a key and a policy fails"),
        ({"fitness.function": lambda key, policy: policy(np.ones(3))[0]}, "must return one number"),
        ({"fitness.function": near_one, "fitness.method": "fqe"}, "would not call"),
        ({"data.path": evorl_ext.load_dataset(arrays()), "data.time_limit": 5}, "data.time_limit cannot apply"),
        ({"data.path": frame().assign(action="x")}, "column 'action' holds"),
        ({"data.path": np.zeros((4, 3))}, "it is a ndarray"),
    ],
)
def test_a_wrong_part_is_named_before_anything_is_written(override, message, tmp_path):
    with pytest.raises(evorl_ext.InputError, match=message):
        evorl_ext.train("pbt-rebrac-pendulum", {"data.path": arrays()} | override, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_errors_in_python_name_pythons_arguments(tmp_path):
    run = evorl_ext.load_run(unpack_stored(tmp_path) / "sac-finished")
    for fail, name in [
        (lambda: evorl_ext.train("pbt-sac-pendulum", out=run.path), "out"),
        (lambda: evorl_ext.report(run, out=run.path / "config.yaml"), "out"),
        (lambda: run.render(tmp_path / "a.mp4"), "out"),
        (lambda: run.export(tmp_path / "policy.bin"), "format"),
    ]:
        with pytest.raises(evorl_ext.InputError, match=f"^{name} "):
            fail()
