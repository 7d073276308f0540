import json

import gymnasium
import minari
import numpy as np
import pytest
from episodes import EPISODES, write_minari
from helpers import KEY, TINY, call, pendulum_file, read_lines
from numpy.testing import assert_allclose

import evorl_ext
from evorl_ext.envs.gymnasium import GymnasiumEnv
from evorl_ext.reporter import PlainReporter
from evorl_ext.trees import repeat
from evorl_ext.workflows import collector
from evorl_ext.workflows.episodes import score_on_host


class Shelves(gymnasium.Env):
    """Dict observations, in an order that is not the sorted one. It pays the first action."""

    action_space = gymnasium.spaces.Box(-2, 2, (2,))
    observation_space = gymnasium.spaces.Dict()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        x, y, z = self.np_random.normal(size=(3, 1))
        self.obs = {"z": z, "a": {"y": y, "x": x}}
        return self.obs, {}

    def step(self, action):
        return self.obs, action[0], False, False, {}


gymnasium.register("Shelves-v0", Shelves, max_episode_steps=4)


def dataset_of(folder, env_id):
    metadata = write_minari(folder, as_dict=True) / "data" / "metadata.json"
    spec = {"env_spec": json.dumps({"id": env_id, "entry_point": "never.imported:Shelves"})}
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | spec | {"ref_min_score": -8, "ref_max_score": 8}))
    return f"data.path={folder}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gymnasium")
    overrides = [
        *TINY[:-1],
        dataset_of(folder / "data", "Shelves-v0"),
        "pbt.exploit=truncation",
        "population.devices=2",
    ]
    return evorl_ext.train("iql-adroit", overrides, out=folder / "run")


def test_a_population_is_ranked_in_the_datasets_own_environment(run, capsys):
    assert run.summary["env"] == "gymnasium:Shelves-v0"
    assert run.summary["normalized_score"] == pytest.approx(100 * (run.summary["test_return"] + 8) / 16)
    first, second, _ = read_lines(run.path)
    assert first["parent"] == [0, 1, 2]
    assert first["fitness_steps"] == 3 * 2 * 4
    assert (
        second["parent"][np.argmin(second["fitness"])] == np.argmax(second["fitness"]) != np.argmin(second["fitness"])
    )
    assert json.loads(call(capsys, "evaluate", run.path, "--json")[1])["mean_return"] == run.summary["test_return"]
    status, _, err = call(capsys, "evaluate", run.path, "--env", "gymnasium:Pendulum-v1")
    assert status == 2
    assert "actions are not" in err


def test_data_environment_and_policy_flatten_a_dict_alike(run):
    vector = EPISODES[0]["obs"][0]
    obs = {"z": vector[2:], "a": {"y": vector[1:2], "x": vector[:1]}}
    assert_allclose(evorl_ext.load_dataset(run.path.parent / "data").obs[0], vector)
    assert_allclose(GymnasiumEnv("Shelves-v0").flatten(obs), vector)
    assert_allclose(run.policy()(obs, ())[0], run.policy()(vector, ())[0])


class Jackpot(Shelves):
    """Pays infinity in the first episode of all."""

    opened, paid = 0, False

    def __init__(self):
        Jackpot.opened += 1

    def step(self, action):
        obs, reward, *rest = super().step(action)
        reward, Jackpot.paid = reward if Jackpot.paid else np.inf, True
        return obs, reward, *rest


gymnasium.register("Jackpot-v0", Jackpot, max_episode_steps=4)


def test_an_infinite_return_is_a_divergence_and_never_wins(run, tmp_path, monkeypatch):
    begin = PlainReporter.begin
    Jackpot.paid = True  # until the baselines have been played
    monkeypatch.setattr(PlainReporter, "begin", lambda *given: (setattr(Jackpot, "paid", False), begin(*given)))
    spoiled = evorl_ext.train(run.path / "config.yaml", ["env=gymnasium:Jackpot-v0", "pbt.rounds=1"], tmp_path)
    assert read_lines(tmp_path)[0]["diverged"] == [0]
    assert spoiled.summary["best_member"] != 0
    assert np.isfinite(spoiled.summary["best_fitness"])


@pytest.mark.parametrize(("members", "episodes"), [(3, 25), (40, 2)])
def test_few_simulators_are_open_at_once_and_all_members_meet_the_same_episodes(run, members, episodes):
    Jackpot.opened, Jackpot.paid = 0, True
    policies = repeat(run.policy(), members)
    returns, lengths, *_ = score_on_host(GymnasiumEnv("Jackpot-v0"), policies, KEY, episodes)
    assert Jackpot.opened <= 32
    assert (lengths == 4).all()
    assert_allclose(returns, returns[[0] * members], atol=1e-5)
    assert len(set(returns[0])) == episodes


def test_a_step_is_one_policy_call_for_all_members_and_episodes(run, monkeypatch):
    calls, act = [], collector._choose
    monkeypatch.setattr(collector, "_choose", lambda *args: calls.append(args[5].shape) or act(*args))
    returns, *_ = score_on_host(GymnasiumEnv("Shelves-v0"), repeat(run.policy(), 3), KEY, 5)
    assert calls == [(3, 5, 3)] * 4
    assert_allclose(returns, returns[[0, 0, 0]], atol=1e-5)
    assert len(set(returns[0])) == 5


@pytest.mark.parametrize("env_id", ["Missing-v0", "never.imported:Env-v0"])
def test_without_its_environment_a_dataset_is_ranked_by_fqe_within_its_specs_bounds(tmp_path, capsys, env_id):
    data = dataset_of(tmp_path, env_id)
    _, inputs = evorl_ext.make_workflow("iql-adroit", [data, "data.full_range=true"])
    said = capsys.readouterr().err
    for text in ("not installed", "from the dataset's spec", "an estimate"):
        assert text in said
    assert inputs.task.scaling.action_high.tolist() == [2, 2]
    with pytest.raises(evorl_ext.InputError, match="Set env"):
        evorl_ext.make_workflow("iql-adroit", [data, "fitness.method=episodes"])


def test_bounds_and_reward_transforms_without_an_environment(tmp_path, capsys):
    path = pendulum_file(tmp_path / "d.h5", rewards=np.arange(40) // 10, actions=np.linspace(1, 3, 40))
    keys = [f"data.path={path}", "env=null", "data.reward_scale=return_range", "data.reward_shift=-1"]
    task = evorl_ext.make_workflow("pbt-iql-pendulum", keys)[1].task
    assert "from the dataset's range" in capsys.readouterr().err
    assert_allclose(np.unique(task.table.sample(KEY, 200).reward), np.arange(4) * 1000 / 30 - 1, rtol=1e-6)
    task = evorl_ext.make_workflow("pbt-iql-pendulum", [*keys, "data.action_low=0", "data.action_high=4"])[1].task
    assert_allclose(task.scaling.action_high, np.linspace(1, 3, 40)[-2], rtol=1e-6)  # the last row is no transition
    assert "keep to the log's range" in capsys.readouterr().err
    keys += ["data.action_low=0", "data.action_high=4", "data.full_range=true"]
    task = evorl_ext.make_workflow("pbt-iql-pendulum", keys)[1].task
    assert "from the config" in capsys.readouterr().err
    assert task.scaling.action_high.tolist() == [4]


def test_actions_far_past_their_bounds_are_clipped_only_when_asked(tmp_path, capsys):
    keys = [f"data.path={pendulum_file(tmp_path / 'd.h5', actions=np.linspace(-3, 3, 40))}", "data.clip_actions=true"]
    assert evorl_ext.make_workflow("pbt-iql-pendulum", keys)[1].task.table.sample(KEY, 200).action.max() == 1
    assert "past their bounds" in capsys.readouterr().err
    with pytest.raises(evorl_ext.InputError, match="has its own bounds"):
        evorl_ext.make_workflow("pbt-iql-pendulum", [*keys, "data.action_low=-3"])


@pytest.mark.parametrize(
    ("name", "obs_dim", "action_dim"),
    [("Hopper-v5", 11, 3), ("AdroitHandDoor-v1", 39, 28), ("PointMaze_UMaze-v3", 8, 2)],
)
def test_the_real_tasks_load(name, obs_dim, action_dim):
    env = GymnasiumEnv(name)
    assert env.obs_dim == obs_dim
    assert env.actions.size == action_dim


@pytest.mark.parametrize("env", ["gymnax:CartPole-v1", "gymnasium:Pendulum-v1"])
def test_minari_loads_what_collect_writes(tmp_path, capsys, monkeypatch, env):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    command = ["data", "collect", "--env", env, "--episodes", 35, "--id", "mine/random-v0"]
    assert call(capsys, *command)[0] == 0
    episodes, ours = list(minari.load_dataset("mine/random-v0")), evorl_ext.load_dataset("mine/random-v0")
    assert len({tuple(episode.observations[0]) for episode in episodes}) == 35
    assert all(e.terminations[-1] == ("CartPole" in env) != e.truncations[-1] for e in episodes)
    assert_allclose(np.concatenate([e.observations[1:] for e in episodes]), ours.next_obs)
    info = json.loads(call(capsys, "data", "info", "mine/random-v0", "--json")[1])
    assert info["format"] == "minari"
    assert info["steps"] == sum(map(len, episodes))
    assert info["discrete"] == ("CartPole" in env)
    assert "Episodes" in call(capsys, "data", "info", "mine/random-v0")[1]
    status, _, err = call(capsys, *command)
    assert status == 2
    assert "never overwritten" in err


@pytest.mark.parametrize("noise", [0, 0.05])
def test_collect_from_a_saved_policy_with_noise(run, tmp_path, capsys, noise):
    assert call(capsys, "data", "collect", run.path, "--noise", noise, "--out", tmp_path / "d")[0] == 0
    data = evorl_ext.load_dataset(tmp_path / "d")
    assert data.about.obs_keys == ("a/x", "a/y", "z")
    assert minari.MinariDataset(tmp_path / "d" / "data").total_steps == len(data) == 400
    assert np.std(data.action - run.policy()(data.obs, ())[0]) == pytest.approx(2 * noise, abs=0.01)
