"""What a Gymnasium simulator is given, and what is taken from it, under its wrappers and conventions."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from numpy.testing import assert_array_equal
from simulators import AskedCorridor, Corridor, Kiln

from evorl_ext import InputError, plugins
from evorl_ext.envs.gymnasium import GymnasiumEnv


def host(make, max_steps=5, **more):
    return GymnasiumEnv(plugins.name_of(make), max_steps, **more)


def episode(env, seed=1):
    """A row of the observation and the reward for each step."""
    envs, rows = env.open_batch(np.array([seed])), []
    while envs.running[0]:
        outcome = envs.step(None, np.zeros((len(envs.obs), env.actions.size), "f"))
        rows.append([*outcome.next_obs[0], outcome.reward[0]])
    return np.array(rows)


def as_in_cleanrl():
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(Kiln())))
    env = wrappers.TransformObservation(env, lambda obs: np.clip(obs, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Kiln())),
        lambda: wrappers.FlattenObservation(wrappers.NormalizeObservation(Kiln())),
        lambda: wrappers.ClipReward(wrappers.NormalizeReward(Kiln()), -5, 5),
        as_in_cleanrl,
    ],
)
def test_steps_are_in_the_simulators_own_units(make):
    assert_array_equal(episode(host(make)), episode(host(Kiln)))


class Centred(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = []

    def observation(self, obs):
        self.seen.append(obs)
        return obs - np.mean(self.seen)


class Halved(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2


class Noisy(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.generator = np.random.default_rng()

    def observation(self, obs):
        return obs + self.generator.normal()


class WithLastAction(gymnasium.Wrapper):
    last = 0.0

    def step(self, action):
        obs, *rest = self.env.step(action)
        shown, self.last = obs + self.last, action[0]
        return shown, *rest


class Curriculum(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.unwrapped.ambient += 1
        return self.env.reset(**arguments)


def test_a_users_wrapper_is_refused_only_if_it_keeps_statistics():
    with pytest.raises(InputError, match="wrapper Centred changes observations or rewards by what it saw"):
        host(lambda: Halved(Centred(Kiln())))
    with pytest.raises(InputError, match="wrapper Noisy works on normalised observations"):
        host(lambda: Noisy(wrappers.NormalizeObservation(Kiln())))
    assert_array_equal(episode(host(lambda: Halved(Kiln())))[:, 1], episode(host(Kiln))[:, 1] / 2)
    assert host(lambda: Curriculum(Noisy(Kiln()))).obs_dim == host(lambda: WithLastAction(Kiln())).obs_dim == 1


@pytest.mark.parametrize(
    ("make", "max_steps", "steps"),
    [
        (lambda: gymnasium.make("Pendulum-v1"), 500, 500),
        (lambda: gymnasium.make("Pendulum-v1"), None, 200),
        (lambda: Halved(wrappers.TimeLimit(Kiln(), 3)), 7, 7),
        (lambda: wrappers.TimeLimit(wrappers.TimeLimit(Kiln(), 3), 9), None, 3),
    ],
)
def test_episodes_last_as_long_as_is_reported(make, max_steps, steps):
    env = host(make, max_steps)
    assert env.max_steps == len(episode(env)) == steps


def test_a_seed_decides_the_global_generators_and_the_programs_own_are_untouched():
    np.random.seed(5)
    random.seed(5)
    first = episode(host(Kiln))
    assert (np.random.random(), random.random()) == (np.random.RandomState(5).random(), random.Random(5).random())
    assert_array_equal(episode(host(Kiln)), first)
    assert (episode(host(Kiln), seed=2) != first).all()

    envs = host(Kiln).open_batch(np.array([2, 1]))  # a neighbour in the same process changes nothing
    assert envs.step(None, np.zeros((len(envs.obs), 2), "f")).next_obs[1] == first[0, 0]


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 5, "int64"), (0, 200, "uint8"), (-0.1, 0.1, "float64"), (-0.3, 0.7, "float16")]
)
def test_every_action_sent_is_a_member_of_the_space(low, high, dtype):
    env = host(Kiln, kwargs={"low": low, "high": high, "dtype": dtype})
    space = Kiln(low, high, dtype).action_space
    for share in (0, 0.75, 1):
        action = np.float32(env.actions.low + share * (env.actions.high - env.actions.low))
        assert env.native(action) in space
        assert env.native(action) == pytest.approx(action, abs=0.5 if "int" in dtype else 1e-3)
    assert (env.actions.low >= space.low).all()
    assert (env.actions.high <= space.high).all()


@pytest.mark.parametrize("make", [Corridor, AskedCorridor])
def test_a_mask_beside_the_observation_joins_it_and_an_empty_one_ends_the_episode(make):
    env = host(make, finds_mask=True)
    assert (env.mask_name, env.obs_spec.names) == ("action_mask", ("action_mask", "observation"))
    envs = env.open_batch(np.array([0]))
    assert [envs.step(None, envs.obs[:, :3].argmax(axis=1)).terminated[0] for _ in range(2)] == [False, True]
    assert host(make).obs_dim == 1  # as for a run that began without the mask


def test_taxis_mask_is_found():
    (name,) = (name for name in gymnasium.registry if name.startswith("Taxi"))
    assert GymnasiumEnv(name, finds_mask=True).obs_spec.form == {"action_mask": 6, "observation": 1}
