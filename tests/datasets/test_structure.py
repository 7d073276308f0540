"""Dicts, tuples and images in files."""

import gymnasium
import numpy as np
import pytest
from helpers import write_hdf5
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from numpy.testing import assert_allclose, assert_array_equal
from structured import Lamp

import evorl_ext
from evorl_ext.build.task import matched
from evorl_ext.datasets.formats import saved

SPACES = gymnasium.spaces
STATE = np.arange(8, dtype="f").reshape(4, 2)
SCREEN = np.uint8(np.arange(4)[:, None, None, None] * 50 + np.zeros((32, 40, 3)) + np.arange(40)[:, None])


@pytest.mark.parametrize("jpeg", [True, False])
@pytest.mark.parametrize("format", ["hdf5", "arrow"])
@pytest.mark.parametrize("names", [("camera", "state"), ("0", "1")])
def test_minaris_images_come_back_in_their_shape(names, format, jpeg, tmp_path):
    parts = SPACES.Box(0, 255, (32, 40, 3), np.uint8), SPACES.Box(-9, 9, (2,))
    space, obs = SPACES.Tuple(parts), (SCREEN, STATE)
    if names[0] != "0":
        space, obs = SPACES.Dict(dict(zip(names, parts, strict=True))), dict(zip(names, obs, strict=True))
    store = MinariStorage.new(tmp_path / "data", space, SPACES.MultiDiscrete([2, 3]), None, format, jpeg_encoding=jpeg)
    flags = {"terminations": [False, False, True], "truncations": [False] * 3}
    store.update_episodes(
        [EpisodeBuffer(observations=obs, actions=np.int64([[0, 2], [1, 0], [0, 1]]), rewards=[1.0] * 3, **flags)]
    )
    data = evorl_ext.load_dataset(tmp_path)
    found = data.obs_spec.unflatten(data.next_obs)
    assert_array_equal(found[names[1]], STATE[1:])
    assert_allclose(found[names[0]], SCREEN[1:], atol=3 * jpeg)
    assert data.obs_spec.pixels == SCREEN[0].size
    assert data.actions.counts == (2, 3)


def test_d3rlpys_tuples_keep_their_parts_through_a_saved_copy(tmp_path):
    arrays = {"observations_0_0": SCREEN.transpose(0, 3, 1, 2), "observations_0_1": STATE, "terminated_0": True}
    path = write_hdf5(
        tmp_path / "d.h5", **arrays, actions_0=np.arange(4)[:, None], rewards_0=np.ones(4), num_episodes=1
    )
    with open(tmp_path / "copy.npz", "wb") as file:
        saved.write(file, evorl_ext.load_dataset(path))
    data = evorl_ext.load_dataset(tmp_path / "copy.npz")
    assert_array_equal(data.obs_spec.unflatten(data.obs)["0"], arrays["observations_0_0"])
    assert_array_equal(data.obs_spec.unflatten(data.obs)["1"], STATE)
    assert data.obs_spec.parts[-1].sides == 1  # its channels come first

    buffer = evorl_ext.OfflineBuffer.of(data, evorl_ext.Scaling.of(data), pixels=data.obs_spec.pixels)
    assert buffer.rows.pixels.dtype == np.uint8
    assert_array_equal(buffer.at(np.arange(4)).next_obs, data.next_obs)


def test_a_dataset_is_put_in_its_environments_order_or_refused():
    env, ones = evorl_ext.make_env(Lamp), np.ones(2)
    obs = {
        "picture": np.zeros((2, 5, 5, 1), np.uint8),
        "legal": np.ones((2, 3)),
        "dials": {"0": 7 * ones, "1": STATE[:2]},
    }
    arrays = {"obs": obs, "actions": ones, "rewards": ones, "terminals": ones}
    data = matched(evorl_ext.load_dataset(arrays, obs_keys=["picture", "legal", "dials/1", "dials/0"]), env, "it")
    assert data.obs[1, :6].tolist() == [7, 2, 3, 1, 1, 1]
    assert data.about.discrete
    with pytest.raises(evorl_ext.InputError, match=r"picture \(1, 5, 5\), but those of it hold"):
        matched(
            evorl_ext.load_dataset(arrays | {"obs": obs | {"picture": obs["picture"].reshape(2, 1, 5, 5)}}), env, "it"
        )
    with pytest.raises(evorl_ext.InputError, match="has the action 0, and it takes whole numbers from 1 to 3"):
        matched(evorl_ext.load_dataset(arrays | {"actions": 0 * ones}), env, "it")


def write_declared(folder, format, obs_space, obs, action_space, actions):
    store = MinariStorage.new(folder / "data", obs_space, action_space, None, format)
    flags = {"terminations": [False, False, True], "truncations": [False] * 3}
    store.update_episodes([EpisodeBuffer(observations=obs, actions=actions, rewards=[1.0] * 3, **flags)])
    return folder


@pytest.mark.parametrize("format", ["hdf5", "arrow"])
def test_minaris_declared_categories_and_options_are_kept(format, tmp_path):
    write_declared(
        tmp_path, format, SPACES.Discrete(16), np.int64([0, 4, 5, 9]), SPACES.Discrete(4), np.int64([1, 2, 1])
    )
    with open(tmp_path / "copy.npz", "wb") as file:
        saved.write(file, evorl_ext.load_dataset(tmp_path))
    for data in map(evorl_ext.load_dataset, (tmp_path, tmp_path / "copy.npz")):
        assert data.obs_spec.parts[0].options == (0, 15)
        assert data.actions == evorl_ext.Discrete(4)


@pytest.mark.parametrize("format", ["hdf5", "arrow"])
def test_minaris_tuples_and_dicts_of_actions_are_joined(format, tmp_path):
    obs_space = SPACES.Tuple([SPACES.Box(-9, 9, (2,)), SPACES.Discrete(3, start=5)])
    seen = obs_space, (STATE, np.int64([5, 6, 5, 5]))
    choices = SPACES.Tuple([SPACES.Discrete(3), SPACES.Discrete(5, start=-2)])
    taken = np.int64([0, 1, 0]), np.int64([-2, 0, 1])
    for name in "abc":
        (tmp_path / name).mkdir()
    data = evorl_ext.load_dataset(write_declared(tmp_path / "a", format, *seen, choices, taken))
    assert data.action.tolist() == [[0, -2], [1, 0], [0, 1]]
    assert (data.actions.counts, data.actions.start.tolist()) == ((3, 5), [0, -2])
    assert [part.options for part in data.obs_spec.parts] == [(), (5, 7)]

    amounts = SPACES.Dict(pump=SPACES.Box(0, 9, (2,)), fan=SPACES.Box(-1, 1, (1,)))
    taken_amounts = {"pump": STATE[:3], "fan": np.zeros((3, 1), "f")}
    data = evorl_ext.load_dataset(write_declared(tmp_path / "b", format, *seen, amounts, taken_amounts))
    assert (data.action[1].tolist(), data.actions.high.tolist()) == ([0, 2, 3], [1, 9, 9])

    mixed = SPACES.Tuple([SPACES.Discrete(3), SPACES.Box(0, 9, (2,))])
    with pytest.raises(evorl_ext.InputError, match="all amounts, or all choices"):
        evorl_ext.load_dataset(write_declared(tmp_path / "c", format, *seen, mixed, (taken[0], STATE[:3])))
