import subprocess
import sys

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, Counter
from numpy.testing import assert_allclose

from evorl_ext import Box, Discrete, InputError
from evorl_ext.envs.make import make_env


def play(env, steps, action):
    def step(state, key):
        after, outcome = env.step_and_reset(key, state, action)
        return after, (state, outcome)

    return jax.device_get(jax.jit(lambda: jax.lax.scan(step, env.reset(KEY), jax.random.split(KEY, steps))[1])())


@pytest.mark.parametrize(("terminate_at", "terminated"), [(None, False), (3, True)])
def test_an_episode_ends_with_its_true_observation_and_termination_wins(terminate_at, terminated):
    states, outcome = play(Counter(3, terminate_at), 9, jnp.zeros(1))
    assert states.obs[:, 0].tolist() == [0, 1, 2] * 3
    assert outcome.next_obs[:, 0].tolist() == [1, 2, 3] * 3
    assert outcome.terminated.tolist() == [False, False, terminated] * 3
    assert outcome.truncated.tolist() == [False, False, not terminated] * 3
    assert len(set(states.obs[:, 1])) == 3


def test_a_nan_action_ends_the_episode_with_a_nan_reward():
    states, outcome = play(Counter(), 2, jnp.array([np.nan]))
    assert np.isnan(outcome.reward).all()
    assert states.time.tolist() == [0, 0]


def test_gymnax_steps_match_the_librarys_own():
    env = make_env("gymnax:Pendulum-v1")
    assert env.obs_dim == 3
    assert env.max_steps == 200
    assert env.actions.low.tolist() == [-2]
    assert env.actions.high.tolist() == [2]
    states, outcome = play(env, 201, jnp.ones(1))
    own, params = gymnax.make("Pendulum-v1")
    _, _, reward, _, truncated, info = jax.vmap(lambda s: own.step(KEY, s, jnp.ones(1), params))(states.simulator)
    assert_allclose(outcome.next_obs, info["final_observation"], atol=1e-4)
    assert_allclose(outcome.reward, reward, atol=1e-4)
    assert np.flatnonzero(outcome.truncated).tolist() == np.flatnonzero(truncated).tolist() == [199]
    assert not np.allclose(states.obs[200], states.obs[0])


@pytest.mark.parametrize("name", ["MountainCarContinuous-v0", "PointRobot-misc", "Reacher-misc", "Swimmer-misc"])
def test_other_continuous_gymnax_environments_step(name):
    env = make_env(f"gymnax:{name}", max_steps=2)
    _, outcome = play(env, 4, env.actions.high)
    assert outcome.next_obs.shape == (4, env.obs_dim)
    assert outcome.done.tolist() == [False, True] * 2


def test_brax_gives_the_fallen_state_and_then_a_fresh_one():
    env = make_env("brax:inverted_pendulum", backend="spring")
    assert env.obs_dim == 4
    assert env.max_steps == 1000
    assert env.backend == "spring"
    assert env.actions.high.tolist() == [1]
    states, outcome = play(env, 40, jnp.ones(1))
    ends = np.flatnonzero(outcome.terminated[:-1])
    assert len(ends) >= 2
    assert (np.abs(outcome.next_obs[ends, 1]) > 0.2).all()
    assert np.abs(states.obs[ends + 1]).max() <= 0.011
    assert len({tuple(obs) for obs in states.obs[[0, *(ends + 1)]]}) == len(ends) + 1


def test_playground_starts_each_episode_afresh():
    pytest.importorskip("mujoco_playground")
    env = make_env("playground:CartpoleBalance", max_steps=1)
    first = jax.jit(env.reset)(KEY)
    second, outcome = jax.jit(env.step_and_reset)(KEY, first, np.ones(1, "f"))
    assert env.obs_dim == 5
    assert bool(outcome.truncated)
    assert 0.5 < outcome.reward <= 1
    assert len({obs.tobytes() for obs in (first.obs, outcome.next_obs, second.obs)}) == 3
    assert env.sketch(first.simulator).shape[1] == 7
    with pytest.raises(InputError, match="Did you mean 'playground:CartpoleBalance'"):
        make_env("playground:CartpoleBalanse")


@pytest.fixture
def playground(monkeypatch, tmp_path):
    """It downloads nothing. Go1's meshes are only for the eye, so a tetrahedron stands in for each."""
    library = pytest.importorskip("mujoco_playground")
    corners = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]) / 10
    faces = [bytes(12) + corners[face].tobytes() + bytes(2) for face in ([0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3])]
    (assets := tmp_path / "unitree_go1" / "assets").mkdir(parents=True)
    for name in ("trunk", "hip", "thigh", "thigh_mirror", "calf"):
        (assets / f"{name}.stl").write_bytes(bytes(80) + np.int32(4).tobytes() + b"".join(faces))
    monkeypatch.setattr(library._src.mjx_env, "MENAGERIE_PATH", tmp_path)
    return library


def test_a_playground_robot_has_a_privileged_part(playground):
    env = make_env("playground:Go1JoystickFlatTerrain", kwargs={"episode_length": 40})
    assert (env.obs_spec.names, env.privileged) == (("privileged_state", "state"), ("privileged_state",))
    assert env.max_steps == 40
    _, outcome = jax.eval_shape(lambda: env.step_and_reset(KEY, env.reset(KEY), jnp.zeros(env.actions.size)))
    assert outcome.next_obs.shape == (env.obs_dim,)
    assert "reward/tracking_lin_vel" in outcome.extras


def test_playground_holds_an_action_as_its_config_says(playground):
    once, twice = (make_env("playground:CartpoleBalance", kwargs={"action_repeat": n}) for n in (1, 2))
    (_, single), (_, held) = play(once, 2, jnp.ones(1)), play(twice, 1, jnp.ones(1))
    assert twice.max_steps == once.max_steps // 2
    np.testing.assert_allclose(held.next_obs[0], single.next_obs[1], atol=1e-5)
    assert held.reward[0] == pytest.approx(single.reward.sum(), rel=1e-5)
    with pytest.raises(InputError, match=r"kwargs: playground:CartpoleBalance cannot take them.*repeats"):
        make_env("playground:CartpoleBalance", kwargs={"repeats": 2})


def test_a_failed_download_of_playgrounds_robots_says_what_to_copy(playground, monkeypatch):
    def fail():
        raise subprocess.CalledProcessError(128, ["git", "clone"])

    monkeypatch.setattr(playground._src.mjx_env, "ensure_menagerie_exists", fail)
    with pytest.raises(InputError, match=r"downloads MuJoCo Menagerie.*external_deps"):
        make_env("playground:Go1Getup")


def test_playground_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco_playground", None)
    with pytest.raises(InputError, match=r"pip install '.\[playground\]'"):
        make_env("playground:CartpoleBalance")


def test_gymnaxs_params_and_constructor_arguments_are_options():
    def speed_after_a_step(kwargs):
        return play(make_env("gymnax:Pendulum-v1", kwargs=kwargs), 1, jnp.zeros(1))[1].next_obs[0, 2]

    params = gymnax.make("Pendulum-v1")[1].replace(g=0.0, max_steps_in_episode=7)
    first = make_env("gymnax:Pendulum-v1").reset(KEY).obs[2]
    assert speed_after_a_step(params) == speed_after_a_step({"g": 0.0}) == pytest.approx(first)
    assert speed_after_a_step(None) != pytest.approx(first)
    assert make_env("gymnax:Pendulum-v1", kwargs=params).max_steps == 7
    assert make_env("gymnax:Catch-bsuite", kwargs={"rows": 3}).obs_dim == 15


def test_braxs_arguments_are_options():
    kwargs = {"exclude_current_positions_from_observation": False}
    assert make_env("brax:hopper", backend="spring", kwargs=kwargs).obs_dim == 12


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("gymnax:Pendulum-v1", {"max_torqe": 1}, "Did you mean 'max_torque'"),
        ("gymnax:Pendulum-v1", {"g": "low"}, "kwargs.g must be like 10.0"),
        ("brax:hopper", {"healthy_rewrd": 1}, "healthy_rewrd"),
        ("gymnasium:Pendulum-v1", {"gravty": 1}, "gravty"),
    ],
)
def test_wrong_options_are_named(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        make_env(name, kwargs=kwargs)


class Tank(Counter):
    def __init__(self, level, inflow):
        super().__init__(3)
        self.level, self.inflow = level, inflow

    def start(self, key):
        return {"level": self.level, "key": key}, jnp.zeros(2)

    def advance(self, key, state, action):
        return state | {"level": state["level"] + self.inflow}, jnp.zeros(2), 0.0, False


@pytest.mark.parametrize(
    ("level", "inflow", "after", "kind"),
    [(0, 0.5, 1.0, "float32"), (False, 2, 4, "int32"), (0.0, 1, 2.0, "float32"), (np.uint8(0), 1, 2, "uint8")],
)
def test_a_state_gets_the_widest_type_that_it_ever_has(level, inflow, after, kind):
    levels = play(Tank(level, inflow), 3, jnp.zeros(1))[0].simulator["level"]
    assert (levels[-1], levels.dtype) == (after, kind)


class Cascade(Counter):
    """The lower tank becomes a fraction only once the upper one has."""

    def start(self, key):
        return (0, 0), jnp.zeros(2)

    def advance(self, key, state, action):
        return (state[0] + 0.25, state[1] + state[0]), jnp.array(state), 0.0, False


def test_a_fraction_spreads_through_the_state():
    assert play(Cascade(9), 4, jnp.zeros(1))[1].next_obs[-1].tolist() == [0.75, 0.75]


def test_an_index_that_becomes_a_fraction_is_named():
    class Shelf(Cascade):
        def advance(self, key, state, action):
            return (state[0] + 1.0, state[1]), jnp.eye(2)[state[0]], 0.0, False

    with pytest.raises(InputError, match=r"state\[0\] starts as a whole number"):
        Shelf().reset(KEY)


class Echo(Counter):
    def __init__(self, actions):
        super().__init__()
        self.actions = actions

    def advance(self, key, obs, action):
        return obs, obs, jnp.sum(action), False


@pytest.mark.parametrize(
    ("actions", "action", "sent"),
    [
        (Box(np.zeros(1), np.ones(1)), [65.0], 1),
        (Box(np.zeros(1), np.full(1, 5), "int32"), [3.75], 4),
        (Discrete(3, start=1), 1.75, 2),
        (Discrete(3, start=1), 0, 1),
    ],
)
def test_a_simulator_gets_only_members_of_its_space(actions, action, sent):
    env = Echo(actions)
    assert env.step(KEY, env.reset(KEY), jnp.array(action))[1].reward == sent


def test_gymnax_is_asked_whether_it_truncates(monkeypatch):
    env = make_env("gymnax:CartPole-v1", hide_obs=[1])
    monkeypatch.setattr(type(gymnax.make("CartPole-v1")[0]), "is_truncated", lambda _, state, params: state.time >= 2)
    assert play(env, 4, jnp.int32(0))[1].truncated.tolist() == [False, True] * 2
