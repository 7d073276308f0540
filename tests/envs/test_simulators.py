"""What we take from other libraries' simulators, and from a dataset's spec of one."""

import json
import sys

import gymnasium
import jax
import minari
import numpy as np
import pytest
from episodes import write_minari
from helpers import KEY, call

import evorl_ext
from evorl_ext import InputError
from evorl_ext.build.settle import settle
from evorl_ext.build.simulator import build_simulator
from evorl_ext.config.resolve import resolve
from evorl_ext.envs.gymnasium import GymnasiumEnv, registered
from evorl_ext.reporter import PlainReporter


def settled(folder, spec, *overrides, key="env_spec"):
    metadata = write_minari(folder) / "data" / "metadata.json"
    more = {
        "env_spec": json.dumps({"id": spec["id"]}),
        key: json.dumps(spec),
        "ref_min_score": -200,
        "ref_max_score": 0,
    }
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | more))
    config = resolve("iql-adroit", [f"data.path={folder}", *overrides])[0]
    return settle(config, evorl_ext.load_dataset(folder), PlainReporter())


LIGHT = {"id": "Pendulum-v1", "max_episode_steps": 20, "kwargs": {"g": 2.0, "render_mode": "human"}}


def test_a_specs_arguments_and_time_limit_are_passed(tmp_path):
    config = settled(tmp_path, LIGHT)
    simulator = build_simulator(resolve(config.resolved())[0]).make()
    assert simulator.unwrapped.g == 2
    assert simulator.render_mode is None
    assert simulator.spec.max_episode_steps == 20
    assert config.data.reference_scores == (-200, 0)
    assert config.in_env("gymnax:Pendulum-v1").data.reference_scores is None


def test_a_maze_is_scored_on_its_fixed_goal(tmp_path):
    maze = [[1, 1, 1, 1, 1], [1, "g", 0, 0, 1], [1, 1, 1, 0, 1], [1, 0, 0, 0, 1], [1, 1, 1, 1, 1]]
    spec = {"id": "PointMaze_UMaze-v3", "max_episode_steps": 300, "kwargs": {"maze_map": maze, "reset_target": False}}
    env = build_simulator(settled(tmp_path, spec, key="eval_env_spec"))
    goals = np.array([env.start(env.make(), seed)["desired_goal"] for seed in range(8)])
    assert np.abs(goals - [-1, 1]).max() <= 0.25


def test_an_infinite_argument_survives_the_run_folder(tmp_path):
    resolved = settled(tmp_path, LIGHT | {"kwargs": {"g": float("inf")}}).resolved()
    assert resolved["env_options"]["kwargs"] == {"g": float("inf")}


@pytest.mark.parametrize(
    ("change", "overrides", "lacking"),
    [
        ({"kwargs": {"mass": 3}}, [], "its mass"),
        ({"kwargs": {"width": 9}}, [], "its width"),  # it may be a grid's, and not a picture's
        (
            {"additional_wrappers": [{"name": "ClipReward", "entry_point": "never.imported:X"}]},
            [],
            "wrapper ClipReward",
        ),
        ({"entry_point": "never.imported:Other"}, [], "the class Other"),
        ({}, ["env_options.max_steps=50"], "its time limit of 20"),
        ({}, ["env=gymnax:Pendulum-v1"], "its g"),
        ({}, ["env=gymnasium:Pendulum-v1"], "its g"),
    ],
)
def test_a_spec_that_is_not_honoured_gives_no_normalised_score(tmp_path, capsys, change, overrides, lacking):
    config = settled(tmp_path, LIGHT | change, *overrides)
    assert config.env is not None
    assert config.data.reference_scores is None
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "no normalised score" in line]
    assert lacking in warning


class Signed(gymnasium.Env):
    """Pays its action, of -1, 0 or 1."""

    action_space, observation_space = gymnasium.spaces.Discrete(3, start=-1), gymnasium.spaces.Box(0, 1)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        return np.zeros(1, "f"), float(action), False, False, {}


gymnasium.register("Signed-v0", Signed, max_episode_steps=20)


def test_collected_actions_are_those_that_the_simulator_took(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collect = ["data", "collect", "--env", "gymnasium:Signed-v0", "--episodes", 2]
    assert call(capsys, *collect, "--out", tmp_path / "mine/signed-v0")[0] == 0
    for bad in (["--id", "lr0.1-v0"], ["--id", "a/b-v0"], ["--out", tmp_path / "lr0.1-v0"]):
        assert call(capsys, *collect, *bad)[0] == 2
    assert list(minari.list_local_datasets()) == ["mine/signed-v0"]
    stored = minari.load_dataset("mine/signed-v0")
    assert stored.action_space == Signed.action_space
    assert stored[0].actions.tolist() == stored[0].rewards.tolist()


@pytest.mark.parametrize("task", ["FetchPush", "HandReach", "FrankaKitchen"])
def test_robots_reset_and_step(task):
    registered(task)
    env = GymnasiumEnv(max(name for name, spec in gymnasium.registry.items() if spec.name == task))
    envs = env.open_batch(np.array([1]))
    first = envs.obs
    assert (envs.step(None, env.actions.high[None]).next_obs != first).any()


@pytest.mark.parametrize(
    ("name", "advice"),
    [("Hopper-v3", "gymnasium:Hopper-v5"), ("Pusher-v4", "gymnasium:Pusher-v5"), ("LunarLander-v3", "box2d")],
)
def test_advice_on_installing_can_help(name, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(InputError, match=advice) as error:
        GymnasiumEnv(name)
    assert ".[gymnasium]" not in str(error.value)


def test_the_swimmer_steps_and_brax_is_left_as_it_was():
    from brax import fluid

    env = evorl_ext.make_env("brax:swimmer")
    _, outcome = jax.jit(lambda: env.step(KEY, env.reset(KEY), env.actions.high))()
    assert np.isfinite(outcome.reward)
    assert fluid.jp is jax.numpy


def test_a_failed_download_is_named(monkeypatch):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr("gymnax.utils.load_mnist.load_mnist", offline)
    with pytest.raises(InputError, match=r"downloads its data.*no network"):
        evorl_ext.make_env("gymnax:MNISTBandit-bsuite")
