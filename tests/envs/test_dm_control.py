"""DeepMind Control's tasks, against the library's own steps."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import evorl_ext
from evorl_ext import InputError

NAME = "dm_control:cartpole-swingup"


def episode(env, seed, action=0.5):
    """The observation, the reward and both flags of each step."""
    envs, steps = env.open_batch(np.array([seed])), []
    assert envs.obs.shape == (1, env.obs_dim)
    while envs.running.any():
        outcome = envs.step(None, np.full((1, *env.actions.shape), action, np.float32))
        steps.append([*outcome.next_obs[0], outcome.reward[0], outcome.terminated[0], outcome.truncated[0]])
    return np.array(steps)


def test_an_action_is_held_for_two_of_the_librarys_steps_whose_rewards_add_up():
    held = episode(evorl_ext.make_env(NAME), seed=3)
    single = episode(evorl_ext.make_env(NAME, kwargs={"action_repeat": 1}), seed=3)
    assert (len(held), len(single)) == (500, 1000)
    assert_allclose(held[:, :-3], single[1::2, :-3])
    assert_allclose(held[:, -3], single[:, -3].reshape(-1, 2).sum(axis=1))
    assert held[-1, -2:].tolist() == [0, 1]  # a time limit, which is no termination

    from dm_control import suite

    theirs = suite.load("cartpole", "swingup", task_kwargs={"random": 3})
    theirs.reset()
    step = theirs.step([0.5])
    assert_allclose(single[0, :-2], [*step.observation["position"], *step.observation["velocity"], step.reward], 1e-6)


def test_a_seed_decides_an_episode_and_the_time_limit_can_be_longer():
    env = evorl_ext.make_env(NAME, max_steps=510)
    first = episode(env, seed=1)
    assert len(first) == 510
    assert not np.array_equal(first, episode(env, seed=2))
    assert np.array_equal(first, episode(env, seed=1))


def test_the_observations_parts_keep_their_names_and_the_environment_is_left_as_it_was(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    env = evorl_ext.make_env("dm_control:walker-run")
    assert (env.obs_spec.names, env.obs_dim, env.actions.size) == (("height", "orientations", "velocity"), 24, 6)
    assert "MUJOCO_GL" not in os.environ


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("dm_control:cheetah_run", {}, "Did you mean 'dm_control:cheetah-run'"),
        (NAME, {"action_repeat": 0}, "action_repeat must be 1 or more"),
        (NAME, {"gravity": 3}, "unexpected keyword argument 'gravity'"),
        ("dm_control:lqr-lqr_2_1", {}, "has no time limit, so its episodes were being measured"),
    ],
)
def test_mistakes_are_named(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        evorl_ext.make_env(name, kwargs=kwargs)
