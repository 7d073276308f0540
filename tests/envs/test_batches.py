"""Simulators that step many environments in one call."""

import brought
import gymnasium
import numpy as np
import pytest
import simulators
from gymnasium.vector import AutoresetMode
from helpers import KEY

import evorl_ext
from evorl_ext import InputError, make_env

KINDS = [(brought.countdowns, {"mode": mode.value}) for mode in AutoresetMode]
KINDS += [(brought.Countdowns, {}), (brought.Countdowns(2), {}), (brought.countdowns("SameStep"), {})]


def steps_of(env, restarts):
    """Of five environments, which end by themselves and at a time limit of 4."""
    envs, steps = env.open_batch(np.arange(5), restarts), []
    for actions in np.random.default_rng(0).random((14, 5)) < 0.4:
        running, obs = envs.running, envs.obs
        outcome = envs.step(None, actions.astype("f"))
        steps.append(np.column_stack([obs, *outcome[:4], outcome.extras.get("steps", running)])[running])
    return np.concatenate(steps)


@pytest.mark.parametrize("restarts", [True, False])
@pytest.mark.parametrize(("maker", "kwargs"), KINDS)
def test_every_autoreset_mode_gives_the_steps_of_single_environments(maker, kwargs, restarts):
    wanted = steps_of(make_env(brought.Countdown, max_steps=4), restarts)
    assert wanted[:, 5:7].any(axis=0).all()
    np.testing.assert_array_equal(steps_of(make_env(maker, max_steps=4, kwargs=kwargs), restarts), wanted)


def test_a_batch_is_stepped_in_one_call(monkeypatch):
    widths, step = [], brought.Countdowns.step
    env = make_env(brought.Countdowns, max_steps=9)
    monkeypatch.setattr(
        brought.Countdowns, "step", lambda self, actions: widths.append(len(actions)) or step(self, actions)
    )
    envs = env.open_batch(np.arange(7), restarts=True)
    for _ in range(5):
        assert envs.obs.shape == (7, 2)
        envs.step(None, np.ones(7))
    assert widths == [7] * 5


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_gymnasiums_own_give_their_time_limit_and_repeat_their_episodes(mode):
    env = make_env(gymnasium.make_vec("CartPole-v1", 2, mode))
    first, again = (evorl_ext.collect(env, KEY, 3) for _ in range(2))
    assert (env.max_steps, len({*first.first_obs[:, 0].tolist()})) == (500, 3)
    np.testing.assert_array_equal(first.obs, again.obs)


@pytest.mark.parametrize("kind", [simulators.Corridor, simulators.AskedCorridor])
def test_a_mask_beside_the_observations_is_kept_to(kind):
    env = make_env(lambda: gymnasium.vector.SyncVectorEnv([kind] * 3), max_steps=2, action_mask="action_mask")
    assert evorl_ext.collect(env, KEY, 4).episode_returns.tolist() == [2] * 4


def test_running_statistics_and_a_limit_that_it_would_not_keep_are_refused():
    with pytest.raises(InputError, match="NormalizeObservation keeps statistics"):
        make_env(lambda: gymnasium.wrappers.vector.NormalizeObservation(brought.countdowns("NextStep")))
    with pytest.raises(InputError, match="NormalizeReward keeps statistics"):
        make_env(gymnasium.make_vec("Pendulum-v1", 2, wrappers=[gymnasium.wrappers.NormalizeReward]))
    with pytest.raises(InputError, match="cannot raise its own time limit of 200"):
        make_env(gymnasium.make_vec("Pendulum-v1", 2), max_steps=300)
