"""Runs on the kinds of task that people bring: they train, resume and export, and the file says what it is."""

import json

import brought
import jax
import numpy as np
import onnxruntime
import pytest
from helpers import KEY, TINY, TINY_SAC, call

import evorl_ext
from evorl_ext import words
from evorl_ext.planning.plan import plan
from evorl_ext.planning.sizes import Hardware, TaskFacts
from evorl_ext.storage import checkpoints, migrations
from evorl_ext.storage.folder import RunFolder

HERE = "env_options.workers=0"
EVOLVED = ["population.size=4", "agent.hidden_size=3", "evolution.generations=2", "fitness.test_episodes=5"]
PPO = [*TINY, "online.rollout_steps=4", "online.num_envs=2"]


def exported(run, tmp_path, capsys, format="onnx"):
    """What the call that the command prints gives."""
    status, out, _ = call(capsys, "export", run.path, "--out", tmp_path / f"policy.{format}")
    assert status == 0
    exec(out.partition("these:")[2], names := {})
    return names["outputs"]


def described(tmp_path):
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    return session, {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}


@pytest.mark.parametrize(
    ("preset", "keys", "amounts"),
    [
        ("pbt-sac-pendulum", [*TINY_SAC, "online.history=2"], True),
        ("pbt-sac-pendulum", TINY_SAC, False),
        ("pbt-ppo-cartpole", PPO, True),
        ("es-rnn-pendulum", EVOLVED, True),
    ],
)
def test_a_policy_and_its_file_give_the_simulators_own_action(preset, keys, amounts, tmp_path, capsys):
    task = {"env": brought.Plant, "env_options.kwargs.amounts": amounts}
    run = evorl_ext.train(preset, [*keys, HERE, task], tmp_path / "run", quiet=True)
    policy = run.policy()
    action = jax.tree.map(np.asarray, policy(0, policy.reset(KEY))[0])
    assert action in brought.Plant(amounts).action_space
    outputs = exported(run, tmp_path, capsys)
    for name, wanted in (("pump", action["pump"]), ("rest/0", action["rest"][0]), ("rest/1", action["rest"][1])):
        assert outputs[f"action/{name}"].dtype == wanted.dtype
        np.testing.assert_allclose(outputs[f"action/{name}"][0], wanted, atol=1e-4)
    about = described(tmp_path)[1]
    ends = {each["name"]: (each.get("low"), each.get("high")) for each in (*about["inputs"], *about["outputs"])}
    assert (ends["obs"], ends["action/pump"], about["inputs"][0]["type"]) == (([0], [2]), (1, 3), "int32")
    assert about["range_source"] == ("16 episodes of the policy" if keys is EVOLVED else "training")
    assert about["run"]["id"] == RunFolder(run.path).about()["id"]
    evaluated = json.loads(call(capsys, "evaluate", run.path, "--json")[1])
    assert evaluated["mean_return"] == pytest.approx(run.summary["test_return"], abs=1e-4)


def test_a_policy_takes_text_and_its_file_takes_the_words(tmp_path, capsys):
    run = evorl_ext.train("pbt-ppo-cartpole", [*PPO, "env=gymnasium:brought:Board-v0"], tmp_path / "run", quiet=True)
    run = evorl_ext.resume(run, ["pbt.rounds=4"], quiet=True)
    assert list(exported(run, tmp_path, capsys)) == list(exported(run, tmp_path, capsys, "stablehlo")) == ["action"]
    (session, about), policy = described(tmp_path), run.policy()
    assert [(each["kind"], each["type"], each["high"]) for each in about["inputs"][1:]] == [
        ("category", "int32", 2),
        ("grid", "uint8", 9),
    ]
    for seed in range(8):
        obs = brought.Board().reset(seed=seed)[0]
        given = {"order": words.encoded([obs["order"]]), "room": np.int32([2]), "grid": obs["grid"][None]}
        assert session.run(None, given)[0] == policy(obs)[0]


def test_the_range_in_a_file_is_that_of_every_training_step(tmp_path, capsys):
    run = evorl_ext.train("pbt-sac-pendulum", TINY_SAC, tmp_path / "run", quiet=True)
    state = checkpoints.newest(RunFolder(run.path), "state", print).tree
    exported(run, tmp_path, capsys)
    about = described(tmp_path)[1]
    (given,), (action,), held = about["inputs"], about["outputs"], state["buffer.rows"][:, :3]
    assert (action["low"], action["high"]) == ([-2], [2])
    np.testing.assert_array_equal(np.float32([given["low"], given["high"]]), state["seen"])
    assert (state["seen"][0] <= held.min(axis=0)).all()
    assert (held.max(axis=0) <= state["seen"][1]).all()
    assert np.abs(state["seen"][:, :2]).max() <= 1


def test_a_vector_environment_trains_in_a_worker_and_resumes(tmp_path):
    run = evorl_ext.train("pbt-ppo-cartpole", [*PPO, {"env": brought.Countdowns}], tmp_path / "run", quiet=True)
    assert evorl_ext.resume(run, ["pbt.rounds=4"], quiet=True).summary["test_return"] in (0, 1, 2)


def test_a_run_of_an_earlier_release_goes_on_reading_a_grid_as_pixels():
    stored = {"agent": {"name": "ppo"}, "fitness": {}, "env_options": {"max_steps": 9}}
    assert migrations.current_config(stored)["env_options"] == {"max_steps": 9, "inspect_obs": False}


@pytest.mark.parametrize(
    ("facts", "keys", "agents"),
    [
        ({"hides_state": True}, [], ["sac", "ppo"]),
        ({"hides_state": True, "simulator": "host", "step_seconds": 1e-2}, [], ["sac"]),
        ({"hides_state": True}, ["budget.env_steps=50000"], ["sac"]),
        ({"actions": "multi-discrete", "options": (3, 3), "action_dim": 2, "simulator": "host"}, [], ["sac"]),
        ({"hides_state": True}, ["agent.memory_size=8"], ["ppo"]),
        ({"image_size": 147, "obs_dim": 148}, ["agent.n_step=2"], ["sac"]),
        ({"mixed_options": 500, "action_dim": 2}, [], ["ppo"]),
        ({"actions": "discrete", "options": (50,)}, [], ["ppo"]),
        ({"image_size": 147, "obs_dim": 148, "simulator": "host", "step_seconds": 1e-4}, [], ["ppo"]),
        ({"image_size": 147, "obs_dim": 148, "simulator": "host", "step_seconds": 1e-2}, [], ["sac"]),
    ],
)
def test_auto_chooses_by_what_a_step_costs(facts, keys, agents):
    config = plan("auto", ["env=gymnax:Pendulum-v1", *keys], TaskFacts(**facts), Hardware())[0]
    assert list(dict.fromkeys(group.agent.name for group in config.all_groups.values())) == agents
    assert config.online.history == (4 if "hides_state" in facts and "sac" in agents else 0)
    assert len(agents) == 1 or config.groups["ppo"].agent.memory == "gru"
