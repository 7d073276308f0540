"""Populations of several groups."""

import json
import shutil
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from helpers import KEY, built, call, read_lines
from processes import policy_bytes, record
from racers import RACE, Climber

import evorl_ext
from evorl_ext.config.resolve import resolve
from evorl_ext.planning.plan import draft
from evorl_ext.runs.derived import replay_config, with_inherited
from evorl_ext.storage.folder import RunFolder

UPDATES = []


@dataclass(frozen=True)
class Counted(Climber):
    """Notes each update that is computed, for whatever row."""

    label: str = ""

    def update(self, key, state, batch, hyperparams):
        jax.debug.callback(lambda _: UPDATES.append(self.label), state["skill"])
        return super().update(key, state, batch, hyperparams)


SAC_AND_PPO = {"env": "gymnax:Pendulum-v1", "env_options.max_steps": 10, "population": {"size": 4, "devices": 2}}
SAC_AND_PPO |= {"agent": {"hidden_sizes": [8], "batch_size": 8}, "fitness": {"episodes": 2, "test_episodes": 5}}
SAC_AND_PPO |= {"online": {"random_steps": 5, "buffer_size": 200}, "pbt": {"rounds": 4, "updates_per_round": 4}}
SAC_AND_PPO |= {"groups.sac.agent.name": "sac", "groups.ppo": {"agent.name": "ppo", "online.rollout_steps": 2}}
SAC_AND_PPO |= {"pbt.space": {"discount": {"low": 0.9, "high": 0.99}, "tau": {"low": 0.01, "high": 0.1}}}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return evorl_ext.train(SAC_AND_PPO, out=tmp_path_factory.mktemp("mixed"), quiet=True)


def test_members_take_the_groups_in_turn_and_a_copy_joins_its_parents(mixed):
    lines = read_lines(mixed.path)
    groups = [line["hyperparams"]["group"] for line in lines]
    assert groups[0] == ["sac", "ppo"] * 2 != groups[-1]
    for line, before, after in zip(lines, groups, groups[1:], strict=False):
        assert after == [before[parent] for parent in line["parent"]]
    for line, now in zip(lines, groups, strict=True):
        assert [tau is None for tau in line["hyperparams"]["tau"]] == [group == "ppo" for group in now]
    assert mixed.summary["agent"] == mixed.summary["hyperparams"]["group"] == groups[-1][mixed.summary["best_member"]]
    assert "hyperparams/group" in mixed.figures()


def test_each_members_saved_policy_is_the_one_that_was_scored(mixed):
    env, key = (
        evorl_ext.make_env("gymnax:Pendulum-v1", max_steps=10),
        evorl_ext.workflows.keys.Stream.FITNESS.key(KEY, 3),
    )
    score = jax.jit(lambda policy: evorl_ext.run_episodes(env, policy, key, 2).returns.mean())
    scores = [float(score(mixed.policy(member))) for member in range(4)]
    assert scores == pytest.approx(read_lines(mixed.path)[-1]["fitness"], rel=1e-4)


def test_it_resumes_bit_for_bit_from_its_own_config(mixed, tmp_path):
    evorl_ext.train(mixed.path / "config.yaml", out=tmp_path, quiet=True, callback=lambda line: line["round"] == 2)
    assert evorl_ext.resume(tmp_path, quiet=True).config == mixed.config
    assert record(tmp_path) == record(mixed.path)
    assert policy_bytes(tmp_path) == policy_bytes(mixed.path)


def test_a_replay_and_a_new_start_take_the_winners_group(mixed):
    replayed, _ = resolve(replay_config(RunFolder(mixed.path)))
    assert (replayed.groups, replayed.agent.name) == ({}, mixed.summary["agent"])
    assert (
        built("auto", with_inherited("auto", {"start_from": str(mixed.path)})).config.agent.name == replayed.agent.name
    )


def test_a_new_start_leaves_the_given_groups_their_agents(mixed):
    given = {"start_from": str(mixed.path), "groups": {"usual": {}, "ppo": {"agent.name": "ppo"}}}
    groups = draft("auto", with_inherited("auto", given))[0].groups
    assert [group.agent.name for group in groups.values()] == ["sac", "ppo"]


def test_a_group_that_sat_out_some_rounds_has_no_losses_in_them(mixed, tmp_path):
    lines = read_lines(shutil.copytree(mixed.path, tmp_path / "run"))
    for line in lines[1:]:
        del line["alpha"]  # as where each group has a program of its own
    (tmp_path / "run/metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert evorl_ext.load_run(tmp_path / "run").history.dropna(subset="alpha")["round"].tolist() == [1, 1]


def test_groups_train_in_a_simulator_on_the_host(tmp_path):
    keys = {"env": "gymnasium:Pendulum-v1", "env_options.workers": 0, "pbt.exploit": "none", "pbt.rounds": 2}
    run = evorl_ext.train(SAC_AND_PPO, keys, tmp_path, quiet=True)
    assert np.isfinite(run.history[["fitness", "actor_loss"]]).all(axis=None)
    assert run.summary["env_steps"] == 2 * 4 * (5 + 2 * 4) + 2 * 4 * (2 * 2)


@pytest.mark.parametrize("layout", ["map", "vmap"])
def test_a_group_stops_paying_for_those_who_left(layout, tmp_path):
    keys = {"agent.name": Counted, "groups": {"a": {"agent.label": "a"}, "b": {"agent.label": "b"}}}
    by_round = []

    def count(line):
        jax.effects_barrier()
        by_round.append((sorted(UPDATES), sorted(line["hyperparams"]["group"] * 10)))
        UPDATES.clear()

    UPDATES.clear()
    evorl_ext.train(RACE, keys | {"population.layout": layout, "population.devices": 1}, tmp_path, callback=count)
    assert by_round[0][0] == ["a"] * 40 + ["b"] * 40
    assert len(by_round[-1][0]) == 10
    for computed, needed in by_round:  # under vmap, programs come in a few sizes
        assert computed == needed if layout == "map" else len(needed) <= len(computed) < 1.5 * len(needed)


def test_the_portfolio_is_a_group_for_each_algorithm_that_a_member_has():
    keys = {"env": "gymnax:Pendulum-v1", "data.collect_episodes": 1, "agent.name": "portfolio"}
    all_three = built(keys, ["pbt.space.algorithm={choices: [rebrac, iql, bc]}"])
    assert [group.name for group in all_three.workflow.groups] == ["rebrac", "iql", "bc"]
    assert [group.name for group in built(keys, ["agent.algorithm=iql"]).workflow.groups] == ["iql"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("groups.ppo.agent.tau=0.1", "groups.ppo.agent.tau"),
        ("groups.sac.agent.tau=0.1", "fixes what the run varies"),
        ("groups.ppo.online.buffer_size=9", "cannot differ between groups"),
        ("groups.clone.agent.name=bc", "must learn from the same things"),
        ("groups.evolved.agent.name=rnn", "cannot be a group"),
        ("population.size=1", "groups.ppo gets no member"),
        ("pbt.starts=[{group: spc}]", "Did you mean 'sac'"),
        ("pbt.space.hidden_sizes={choices: [[8], [16]]}", "make a group for each value"),
    ],
)
def test_groups_that_cannot_be_are_refused(mixed, override, message, tmp_path, capsys):
    status, _, err = call(capsys, "train", mixed.path / "config.yaml", override, "--out", tmp_path / "run")
    assert status == 2
    assert message in err
