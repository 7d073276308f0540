"""Runs that begin from another's winner, and that learn from a dataset and a simulator at once."""

import json
import shutil
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, Target, call, read_lines, unpack_stored
from numpy.testing import assert_allclose, assert_array_equal
from processes import policy_bytes, record

import evorl_ext
from evorl_ext import InputError, agents
from evorl_ext.planning.plan import draft
from evorl_ext.runs.derived import with_inherited
from evorl_ext.storage import checkpoints
from evorl_ext.storage.folder import RunFolder
from evorl_ext.trees import take

OBS = np.float32([0.3, -0.8, 2.0])


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack_stored(tmp_path_factory.mktemp("released"), 1)


def first_state(preset, overrides):
    workflow, inputs = evorl_ext.make_workflow(preset, ["population.size=2", "population.devices=1", *overrides])
    return workflow, jax.jit(workflow.init)(KEY, inputs)


@pytest.mark.parametrize(
    ("name", "preset", "more"),
    [
        ("sac", "pbt-sac-pendulum", ["online.random_steps=1", "online.buffer_size=500", "env_options.kwargs.g=5.0"]),
        ("iql", "pbt-iql-pendulum", ["data.collect_episodes=1"]),
    ],
)
def test_members_begin_as_the_winner_of_a_released_run(released, name, preset, more):
    source = evorl_ext.load_run(released / f"{name}-finished")
    workflow, state = first_state(preset, [f"start_from={source.path}", *more])
    member = take(state.members["main"].agent, 1)
    assert_allclose(
        state.inputs.task.policy(workflow.groups[0].trainer.agent, member)(OBS)[0], source.policy()(OBS)[0], atol=1e-5
    )
    stored = checkpoints.newest(RunFolder(source.path), "state", print).tree
    theirs = stored["members.main.agent.critics.variables.params.1.dense0.kernel"][source.summary["best_member"]]
    assert_array_equal(member.critics.variables["params"][1]["dense0"]["kernel"], theirs)
    assert member.step == 0


@pytest.mark.parametrize("strategy", ["ga", "open_es"])
def test_evolution_begins_from_a_released_winner(released, strategy):
    source = evorl_ext.load_run(released / "es-finished")
    workflow, state = first_state("es-rnn-pendulum", [f"start_from={source.path}", f"evolution.strategy={strategy}"])
    first, wanted = take(workflow.finalists(state), -1), source.policy().params
    jax.tree.map(assert_allclose, (first.params, first.stats), tuple(wanted))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (
            ["auto", "env=gymnax:MountainCarContinuous-v0"],
            "observes (3,) and takes actions from [-2.] to [2.], but this task gives (2,)",
        ),
        (["pbt-sac-pendulum", "env_options.kwargs.max_torque=1.0"], "takes actions from [-1.] to [1.]"),
        (["pbt-sac-pendulum", "agent.hidden_sizes=[5]"], "float32[4] for params.dense0.bias"),
        (["es-rnn-pendulum"], "Use the same agent"),
        (["auto", "start_from=nowhere"], "start_from: There is no run folder"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(released, args, message, tmp_path, capsys):
    status, _, err = call(
        capsys, "train", args[0], f"start_from={released / 'sac-finished'}", *args[1:], "--out", tmp_path / "a"
    )
    assert status == 2
    assert message in " ".join(err.split())
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("change", ["env=gymnax:Reacher-misc", "agent.hidden_sizes=[9]", "agent.name=ppo"])
def test_resuming_as_another_run_points_to_start_from(released, change):
    with pytest.raises(InputError, match="start_from"):
        evorl_ext.resume(released / "sac-unfinished", [change])


@dataclass(frozen=True)
class Witness(agents.Agent):
    """It plays 0.5, and reports what its batches hold. The dataset's actions are all -0.5."""

    needs = agents.Needs("dataset")

    class Hyperparams(agents.Hyperparams):
        data_share: float | None = agents.hyperparam(None, "The dataset's share of a batch.")

    def init(self, key, hyperparams):
        return jnp.float32(0)

    def act(self, key, state, obs):
        return jnp.full((*obs.shape[:-1], 1), 0.5)

    def explore(self, key, state, carry, obs, hyperparams):
        return self.act(key, state, obs), carry

    def update(self, key, state, batch, hyperparams):
        old = batch.action[:, 0] < 0
        metrics = {"old": old.mean(), "next_actions": batch.has_next_action.mean(where=~old)}
        for name, rows in (("old", old), ("new", ~old)):
            metrics |= {
                f"{name}_reward": batch.reward.mean(where=rows),
                f"{name}_first": batch.obs[:, 0].min(where=rows, initial=9),
            }
        return state, metrics


def test_old_and_new_steps_are_mixed_as_asked_and_scaled_alike(tmp_path):
    steps = np.arange(60) % 3
    data = {"obs": np.column_stack([steps, steps * 0.1]), "actions": np.full(60, -0.5), "rewards": -np.ones(60)}
    config = {"env": Target, "agent.name": Witness, "data.path": data | {"terminals": steps == 2}}
    config |= {"data.normalize_obs": True, "data.reward_scale": 3.0, "data.reward_shift": 10.0, "agent.batch_size": 400}
    config |= {
        "online": {"fine_tune": True, "random_steps": 0, "num_envs": 20, "buffer_size": 200, "updates_per_step": 5}
    }
    config |= {"grid.values.data_share": [0.25, None], "pbt": {"rounds": 3, "updates_per_round": 5}}
    evorl_ext.train(config, {"population.devices": 1, "fitness.test_episodes": 2}, tmp_path)
    last = read_lines(tmp_path)[-1]
    assert last["old"] == pytest.approx([0.25, 60 / (60 + 3 * 20)], abs=0.003)
    assert last["old_reward"] == [7, 7]
    assert last["new_reward"] == [10, 10]
    assert last["new_first"] == pytest.approx(last["old_first"])
    assert last["new_first"][0] == pytest.approx(-(1.5**0.5), abs=0.01)
    assert last["next_actions"] == [0, 0]


def test_fine_tuning_never_returns_a_worse_policy_and_resumes_without_its_source(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(unpack_stored(tmp_path, 1))
    source = evorl_ext.load_run("rebrac-finished")
    ruinous = {"start_from": "rebrac-finished", "budget.updates": 80, "population": {"size": 2, "devices": 1}}
    ruinous |= {"agent.batch_size": 8, "online.buffer_size": 4000, "pbt.updates_per_round": 10}
    ruinous |= {"agent.actor_lr": 3.0, "fitness": {"episodes": 2, "test_episodes": 200}}
    whole = evorl_ext.train("auto", ruinous, "whole")
    assert whole.config["online"]["fine_tune"]
    assert {"data_share", "actor_bc"} <= whole.config["pbt"]["space"].keys()
    assert whole.summary["env_steps"] > 0
    assert max(whole.summary["playoff"], key=lambda entry: entry["mean_return"])["round"] == 0
    assert whole.summary["best_round"] == 0
    assert_array_equal(whole.policy()(OBS)[0], source.policy()(OBS)[0])
    assert "the policy that the run started from" in (whole.path / "report.html").read_text()

    evorl_ext.train("auto", ruinous, "halves", callback=lambda line: line["round"] == 2)
    shutil.rmtree("rebrac-finished")
    evorl_ext.resume("halves")
    assert record(tmp_path / "halves") == record(whole.path)
    assert policy_bytes(tmp_path / "halves") == policy_bytes(whole.path)


@pytest.mark.parametrize(
    ("given", "agent", "gathers"),
    [
        ({"agent.name": "sac"}, "sac", True),
        ({"budget.env_steps": 10**5}, "sac", True),
        ({"online.fine_tune": True}, "portfolio", True),
        ({"online.fine_tune": True, "agent.name": "iql"}, "iql", True),
        ({}, "portfolio", False),
    ],
)
def test_auto_learns_from_data_and_a_simulator_when_it_is_asked_to(given, agent, gathers):
    config = draft("auto", with_inherited("auto", given | {"data.path": "d.h5", "env": "gymnax:Pendulum-v1"}))[0]
    assert config.agent.name == agent
    assert config.gathers == gathers
    assert ("data_share" in config.pbt.space) == gathers
    assert ("n_step" in config.pbt.space) == gathers


@pytest.mark.parametrize(("winner", "goes_on"), [("rebrac", "rebrac"), ("iql", "iql"), ("bc", "iql")])
def test_members_differ_but_keep_to_the_winners_algorithm_and_clone_at_most_as_it_did(
    winner, goes_on, tmp_path, monkeypatch
):
    monkeypatch.chdir(unpack_stored(tmp_path))
    summary = evorl_ext.load_run("race-finished").summary | {"agent": winner, "hyperparams": {"actor_bc": 2.0}}
    (tmp_path / "race-finished/summary.json").write_text(json.dumps(summary))
    config = draft("auto", with_inherited("auto", {"start_from": "race-finished"}))[0]
    assert set(config.possible()["algorithm"]) == {goes_on}
    assert len({(start["beta"], start["data_share"]) for start in config.pbt.starts}) == 8
    if winner == "rebrac":
        assert config.pbt.starts[0]["actor_bc"] == 2
        assert min(start["actor_bc"] for start in config.pbt.starts) < 0.1


@pytest.mark.parametrize("name", ["rebrac", "iql"])
def test_a_search_over_n_step_with_no_new_steps_is_refused(name):
    search = {"data.collect_episodes": 1, "pbt.space.n_step": {"low": 1, "high": 3}}
    with pytest.raises(InputError, match="n_step is read only if the run has both"):
        evorl_ext.make_workflow(f"pbt-{name}-pendulum", search)
