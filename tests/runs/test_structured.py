"""Whole runs on dicts, tuples, images, masks and actions of any shape."""

import jax
import numpy as np
import onnxruntime
import pytest
from helpers import KEY, built, call, traced_round
from numpy.testing import assert_allclose, assert_array_equal
from processes import policy_bytes, record
from structured import Lamp, Lamps, Panel

import evorl_ext
from evorl_ext import InputError
from evorl_ext.runs.compiler import Compiler

SHORT = {"population": {"size": 2, "devices": 1}, "pbt": {"rounds": 3, "updates_per_round": 24}}
SHORT |= {"fitness": {"episodes": 8, "test_episodes": 32}}
SMALL = {"hidden_sizes": [16], "batch_size": 32, "action_mask": "legal"}
RUNS = {
    "ppo": {"env": Lamps, "agent": SMALL | {"name": "ppo", "lr": 3e-3, "memory": "gru", "memory_size": 4}},
    "sac": {"env": Lamp, "agent": SMALL | {"name": "sac", "peak_lr": 3e-3, "num_bins": 11, "normalize_obs": True}},
    "iql": {"env": Lamp, "agent": SMALL | {"name": "iql", "actor_lr": 3e-3, "critic_lr": 3e-3, "discount": 0.0}},
}
RUNS["ppo"] |= {"online": {"num_envs": 32, "rollout_steps": 3}, "agent.discount": 0.0}
RUNS["sac"] |= {"online": {"num_envs": 8, "random_steps": 8, "buffer_size": 2000}, "agent.n_step": 2}
RUNS["sac"] |= {"agent.discount": 0.0, "agent.actor_period": 1}
RUNS["iql"] |= {"data": {"collect_episodes": 50, "normalize_obs": True}, "agent.beta": 10, "agent.tau": 1}
RUNS["iql"] |= {
    "fitness.method": "fqe",
    "fitness.fqe": {"updates": 400, "discount": 0.0, "learning_rate": 1e-2, "batch_size": 32, "hidden_sizes": [32]},
}


@pytest.fixture(scope="module", params=RUNS)
def run(request, tmp_path_factory):
    return evorl_ext.train(SHORT, RUNS[request.param], tmp_path_factory.mktemp(request.param), quiet=True)


def observations(env, count=6):
    return jax.device_get(jax.jit(jax.vmap(env().start))(jax.random.split(KEY, count))[1])


def test_it_learns_from_the_picture_and_nobody_acts_illegally(run):
    summary = run.summary
    assert summary["test_return"] == 4
    assert summary["baselines"]["random"]["mean_return"] == pytest.approx(2, abs=0.3)
    assert summary["baselines"]["constant"]["mean_return"] > 0
    assert summary["best_fitness"] == pytest.approx(1 if summary["fitness_method"] == "fqe" else 4, abs=0.1)


def test_it_resumes_bit_for_bit(run, tmp_path):
    given = RUNS[run.summary["agent"]]
    evorl_ext.train(SHORT, given, tmp_path, quiet=True, callback=lambda line: line["round"] == 1)
    evorl_ext.resume(tmp_path, quiet=True)
    assert record(tmp_path) == record(run.path)
    assert policy_bytes(tmp_path) == policy_bytes(run.path)


def test_the_policy_and_its_onnx_file_take_the_observations_parts(run, tmp_path):
    env, policy = RUNS[run.summary["agent"]]["env"], run.policy()
    obs, session = observations(env), onnxruntime.InferenceSession(run.export(tmp_path / "policy.onnx"))
    each = [policy(jax.tree.map(lambda own, i=i: own[i], obs), policy.reset(KEY)) for i in range(6)]
    actions = np.array([action for action, _ in each])
    assert actions.shape == (6, *env.actions.shape)
    assert actions.reshape(6, -1)[:, 0].tolist() == (1 + obs["picture"][:, :, 0, 0].argmax(axis=1)).tolist()

    inputs = {"dials/0": obs["dials"][0], "dials/1": obs["dials"][1], "legal": np.float32(obs["legal"])}
    inputs |= {"picture": obs["picture"]} | ({"carry": np.zeros((6, 4), "f")} if env is Lamps else {})
    assert [own.name for own in session.get_inputs()] == list(inputs)
    action, *carry = session.run(None, inputs)
    assert_array_equal(action, actions)
    assert_allclose(np.ravel(carry), np.ravel([carry for _, carry in each]), atol=1e-4)


def test_a_policy_names_what_is_wrong_with_an_observation(run):
    policy, obs = run.policy(), jax.tree.map(lambda own: own[0], observations(RUNS[run.summary["agent"]]["env"]))
    for change, message in (
        ({"legal": 0 * obs["legal"]}, "allows no action"),
        ({"picture": obs["picture"].T}, r"'picture' has shape \(1, 5, 5\), and must have \(5, 5, 1\)"),
        ({"dials": (1.0,)}, "has no 'dials/1'"),
        ({"dials": (np.nan, np.ones(2))}, "'dials/0' is nan"),
    ):
        with pytest.raises(InputError, match=message):
            policy(obs | change, policy.reset(KEY))


@pytest.mark.parametrize("name", RUNS)
def test_its_step_lowers_for_accelerators_and_keeps_images_as_bytes(name, monkeypatch):
    experiment = built(SHORT, RUNS[name] | {"population.layout": "vmap"})
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    traced = traced_round(experiment)
    stored = {"ppo": "3x32x25xui8", "sac": "2000x50xui8", "iql": "200x50xui8"}[name]
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert stored in text
        assert "f64" not in text
        assert "callback" not in text


@pytest.mark.parametrize(
    "config",
    [
        SHORT | {"agent": {"name": "ppo", "hidden_sizes": [4]}, "online.rollout_steps": 3},
        {"population": {"size": 2, "devices": 1}, "agent.hidden_size": 3, "evolution.generations": 2},
    ],
    ids=["ppo", "rnn"],
)
def test_actions_keep_their_shape(config, tmp_path):
    run = evorl_ext.train(config, {"env": Panel}, tmp_path / "run", quiet=True)
    policy, obs = run.policy(), np.float32([[1, 2], [3, 4]])
    action, _ = policy(obs, policy.reset(KEY))
    assert np.floor(action).tolist() == Panel.actions.low.tolist()
    assert run.summary["baselines"]["constant"]["action"] == Panel.actions.high.tolist()
    session = onnxruntime.InferenceSession(run.export(tmp_path / "policy.onnx"))
    inputs = {own.name: np.zeros((1, own.shape[1]), "f") for own in session.get_inputs()} | {"obs": obs.reshape(1, 4)}
    assert_allclose(session.run(None, inputs)[0][0], action, atol=1e-4)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["pbt-rebrac-pendulum", "env=python:structured.Lamps"], "agent.name=iql"),
        (["ga-rnn-cartpole", "env=python:structured.Lamps"], "Use agent.name=ppo."),
        (["pbt-rebrac-pendulum", "env=gymnax:CartPole-v1"], "agent.name=iql"),
        (["auto", "env=python:structured.Locked", "agent.action_mask=legal"], "allows no action"),
        (["auto", "env=python:structured.Lamp", "agent.action_mask=legl"], "Did you mean 'legal'"),
        (["auto", "env=python:structured.Lamp", "agent.action_mask=dials/1"], "one for each of the 3 options"),
        (["auto", "env=gymnax:CartPole-v1", "agent.action_mask=legal"], "make it a dict"),
        (["pbt-ppo-cartpole", "online.buffer_size=10"], "ppo reads only num_envs, history, rollout_steps"),
    ],
)
def test_what_does_not_fit_is_refused_before_compiling(args, message, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr(Compiler, "compiling")
    status, _, err = call(capsys, "train", *args, "--out", tmp_path / "run")
    assert status == 2
    assert message in " ".join(err.split())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": np.array([0, 2, 2, 2])}, r"forbids the action that was taken in 3 transition\(s\)"),
        ({"obs": {"legal": np.zeros((4, 3))}}, "allows no action"),
        ({"actions": np.array([0, 5000, 1, 0])}, "set data.discrete=false"),
    ],
)
def test_a_dataset_that_breaks_its_own_rules_is_refused(change, message, tmp_path, monkeypatch):
    monkeypatch.delattr(Compiler, "compiling")
    data = {"obs": {"legal": np.tile([1, 1, 0], (4, 1))}, "actions": np.arange(4) % 2, "rewards": np.ones(4)}
    data |= change | {"terminals": np.ones(4)}
    with pytest.raises(InputError, match=message):
        evorl_ext.train(SHORT, {"data.path": data, "agent": SMALL | {"name": "iql"}}, tmp_path)
