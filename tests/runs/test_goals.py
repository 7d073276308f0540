"""Hindsight replay, and the rate of success."""

import brought
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, TINY_SAC, Rig, built, random_batch

import evorl_ext
from evorl_ext import Batch, InputError, Scaling, make_env
from evorl_ext.agents import SAC
from evorl_ext.api.training import dry_run
from evorl_ext.buffers import shared
from evorl_ext.buffers.hindsight import GOALS, Hindsight, later_steps
from evorl_ext.buffers.replay import ReplayBuffer
from evorl_ext.envs.simulator import Outcome
from evorl_ext.reporter import Reporter
from evorl_ext.storage import checkpoints
from evorl_ext.storage.folder import RunFolder

SEEK = "gymnasium:brought:Seek-v0"


def test_later_steps_stay_within_their_episode():
    done = np.array([0, 0, 1, 1, 0, 1], bool)
    drawn = np.hstack([later_steps(np.random.default_rng(seed), done) for seed in range(5)])
    assert [set(row) for row in drawn.tolist()] == [{0, 1, 2}, {1, 2}, {2}, {3}, {4, 5}, {5}]


def test_another_goal_changes_only_what_depends_on_the_goal():
    goals, no = make_env(SEEK).hindsight_goals, np.zeros(3, bool)
    next_obs = np.float32([[0.5, 2], [-2, 2], [2, 2]])  # on its way, crashed, and arrived
    outcome = Outcome(
        next_obs, np.array([-1, -6, 0]), np.array([0, 1, 1], bool), no, {"is_success": np.array([0, 0, 1])}
    )
    others = np.stack([next_obs[:, :1], next_obs[:, :1] + 1], axis=1)  # where it is, and further on
    rewards, terminated = goals.in_hindsight(outcome, others, np.inf)
    assert (rewards.tolist(), terminated.tolist()) == ([[0, -1], [-5, -6], [0, -1]], [[0, 0], [1, 1], [0, 0]])
    assert goals.in_hindsight(outcome, others, goals.least_to_end(outcome))[1].tolist() == [[1, 0], [1, 1], [1, 0]]


def test_a_sample_takes_one_goal_with_its_own_reward_in_the_agents_units():
    hindsight, goals = Hindsight(start=1, size=1), np.tile(np.arange(GOALS, dtype="f"), (200, 1))
    columns = hindsight.packed(goals[..., None], -goals, goals == 3, np.ones(200, bool))
    zeros = jnp.zeros((200, 2))
    steps = Batch(zeros, zeros, zeros[:, 0], zeros, zeros[:, 0])
    batch = hindsight.relabelled(KEY, steps, columns, Scaling(np.ones(2), np.full(2, 0.5)), (10, 1))
    goal = np.asarray(batch.obs[:, 1]) * 0.5 + 1
    assert set(goal) == set(range(GOALS))
    np.testing.assert_array_equal(batch.next_obs, batch.obs.at[:, 0].set(0))
    np.testing.assert_array_equal([batch.reward, batch.terminated], [1 - 10 * goal, goal == 3])


def test_episodes_in_which_the_goal_moved_are_favoured():
    rewards = np.zeros((100, GOALS))
    rewards[22, 0] = -1
    columns = Hindsight(0, 1).packed(rewards[..., None], rewards, rewards, np.arange(100) % 10 == 9)
    assert np.flatnonzero(columns[:, -1]).tolist() == list(range(20, 30))
    ring = shared.SharedReplay(jnp.tile(columns[:, -1:], 6), jnp.int32(100), jnp.int32(0))
    window, _ = shared.draw(KEY, ring, ReplayBuffer.empty(1, 1, 1, 1), 2000, 1, None, flag=0)
    assert window.mean() == pytest.approx(0.25 * 0.1 + 0.75 * (1 - 0.9**16), abs=0.04)


def test_a_run_stores_true_rewards_for_later_goals_and_reports_its_success(tmp_path):
    keys = [
        *TINY_SAC,
        f"env={SEEK}",
        "agent.hindsight=0.8",
        "env_options.workers=0",
        "compare_with=brought:to_the_goal",
    ]
    run = evorl_ext.train("pbt-sac-pendulum", keys, tmp_path / "run", quiet=True)
    state = checkpoints.newest(RunFolder(run.path), "state", print).tree
    rows = state["buffer.rows"][: state["buffer.size"]]
    rows = rows[rows[:, 5] != rows[:, 1]]  # the controller's keep their goal
    reached, (goal, reward, _) = rows[:, 2:3], rows[:, 5:-4].reshape(-1, GOALS, 3).transpose(2, 0, 1)
    assert (len(rows) > 50, (goal != reached).any()) == (True, True)
    np.testing.assert_array_equal(reward, -1.0 * (abs(goal - reached) > 0.25) - 5 * (reached < -1.5))
    assert 0 <= run.summary["success_rate"] < run.summary["baselines"]["controller"]["success_rate"] == 1
    with pytest.raises(InputError, match=r"agent\.hindsight is 0\.8 in this run"):
        evorl_ext.resume(run, ["pbt.rounds=4", "agent.hindsight=0"], quiet=True)
    assert evorl_ext.resume(run, ["pbt.rounds=4"], quiet=True).summary["rounds"] == 4


class JaxSeek(evorl_ext.Env):
    actions, max_steps = evorl_ext.Box([-1.0], [1.0]), 4

    def compute_reward(self, achieved, desired, info):
        return -jnp.abs(achieved - desired).sum()

    def start(self, key):
        obs = {"achieved_goal": jnp.zeros(1), "desired_goal": jax.random.normal(key, (1,))}
        return obs, obs

    def advance(self, key, obs, action):
        obs = obs | {"achieved_goal": obs["achieved_goal"] + action}
        return obs, obs, self.compute_reward(*obs.values(), {}), False, {"is_success": action[0] > 0}


@pytest.mark.parametrize("env", [SEEK, JaxSeek])
def test_auto_searches_the_share(env):
    config = dry_run(Reporter(), "auto", {"env": env, "env_options.workers": 0})
    assert (config["pbt"]["starts"][0]["hindsight"], "hindsight" in config["pbt"]["space"]) == (0.8, True)
    assert config["env_options"]["on_host"] == (env is JaxSeek)


def test_a_compiled_simulator_has_goals_too():
    assert make_env(JaxSeek).hindsight_goals.reward(np.float32([[1], [2]]), np.float32([[4], [2]]), {}).tolist() == [
        -3,
        0,
    ]


def test_hindsight_is_left_out_where_it_would_be_wrong():
    scaled = make_env(lambda: gymnasium.wrappers.TransformReward(brought.Seek(), lambda r: 3 * r), max_steps=5)
    assert (scaled.hindsight_goals, "a wrapper seems to change" in scaled.reading_notes[0]) == (None, True)
    assert "hindsight" not in dry_run(Reporter(), "auto", [f"env={SEEK}", "objective=-abs(action)"])["pbt"]["space"]
    for keys, reason in ([], "needs achieved_goal"), ([f"env={SEEK}", "online.history=2"], "old goal"):
        with pytest.raises(InputError, match=reason):
            built("pbt-sac-pendulum", [*keys, "agent.hindsight=0.5"])


def test_rewards_that_only_hindsight_gives_fit_the_critics_support():
    rig, batch = Rig(SAC, hindsight=0.8, discount=0.9, num_bins=11), random_batch()._replace(reward=np.ones(32, "f"))
    state, _ = rig.agent.observe(rig.state, rig.agent.init_carry(2), np.zeros(2), np.zeros(2, bool), rig.hyperparams())
    state, _ = rig.train(batch=batch, state=state)
    assert 10 / rig.agent.reward_scale(state, rig.hyperparams()) == pytest.approx(rig.hyperparams().v_max)
