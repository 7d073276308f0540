"""The same three episodes in every layout, written by the format's own library where it installs."""

import json
import pickle
import zipfile

import h5py
import minari
import numpy as np
import pytest
from episodes import EPISODES, FLAT, NEXT, check, joined, make_episodes, write_minari
from helpers import pendulum_file, write_hdf5
from numpy.testing import assert_array_equal

from evorl_ext import InputError, load_dataset
from evorl_ext.build.dataset import data_info
from evorl_ext.datasets import budget


@pytest.mark.parametrize(
    ("flags", "final_obs"),
    [
        ({"terminals": joined("terminated"), "timeouts": joined("truncated")}, False),
        (
            {"Dones": joined("terminated") | joined("truncated"), "truncations": joined("truncated"), "next_obs": NEXT},
            True,
        ),
        ({"dones": joined("terminated"), "episode_starts": np.isin(np.arange(11), [0, 3, 7])}, False),
        ({"terminals": joined("terminated"), "next_states": NEXT}, True),  # time limits show only as jumps
    ],
)
def test_flat_arrays_in_npz_hdf5_and_memory(tmp_path, flags, final_obs):
    arrays = {name: array.copy() for name, array in (FLAT | flags).items()}
    np.savez_compressed(tmp_path / "d.npz", **arrays, infos=np.array([{}] * 11))
    for source in (tmp_path / "d.npz", write_hdf5(tmp_path / "d.h5", **arrays), arrays):
        check(load_dataset(source), final_obs=final_obs)
    assert_array_equal(arrays["obs"], FLAT["obs"])


def test_a_given_time_limit_cuts_a_log_that_marks_none():
    check(load_dataset(FLAT | {"terminals": joined("terminated")}, time_limit=4), final_obs=False)


def test_shuffled_transitions_get_no_next_action():
    data = load_dataset(
        {name: array[::-1] for name, array in (FLAT | {"next_obs": NEXT}).items()} | {"dones": [0] * 11}
    )
    assert len(data) == 11
    assert not data.has_next_action.any()
    assert "not the following row" in data.about.warnings[0]


@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minari(tmp_path, data_format, as_dict):
    episodes = make_episodes([2, 3] * 6, [True, False, False] * 4)  # episode 10 comes after 9
    data = load_dataset(write_minari(tmp_path, data_format, episodes, as_dict))
    check(data, episodes)
    assert data.about.obs_keys == (("a/x", "a/y", "z") if as_dict else None)
    assert_array_equal(data.about.action_bounds, [[-2, -2], [2, 2]])
    if as_dict:
        assert_array_equal(load_dataset(tmp_path, obs_keys=["z", "a/x"]).obs, data.obs[:, [2, 0]])


def test_a_long_arrow_episode_stays_whole(tmp_path):
    episodes = make_episodes([5, 40_000, 7])
    check(load_dataset(write_minari(tmp_path, "arrow", episodes)), episodes)


def test_old_minari_keeps_its_metadata_in_attributes(tmp_path):
    folder = write_minari(tmp_path) / "data"
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        file.attrs.update(env_spec=json.dumps({"id": "Own-v0", "entry_point": "x:y"}), ref_min_score=1, ref_max_score=3)
    (folder / "metadata.json").unlink()
    data = load_dataset(folder / "main_data.hdf5")
    check(data)
    assert data.about.env_id == "Own-v0"
    assert data.about.reference_scores == (1, 3)


def test_a_minari_id_is_found_or_downloaded_or_fails_with_the_command(tmp_path, monkeypatch):
    def download(name):
        if name != "ns/there-v0":
            raise ConnectionError("no network")
        write_minari(tmp_path / name)

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr(minari, "download_dataset", download)
    check(load_dataset("ns/there-v0"))
    check(load_dataset("ns/there-v0"))  # a second download would fail
    with pytest.raises(InputError, match=r"no network.*Run: minari download ns/gone-v1"):
        load_dataset("ns/gone-v1")


def test_d3rlpy_2(tmp_path):
    arrays = {"num_episodes": 3, "version": "2.1"}
    for i, e in enumerate(EPISODES):
        own = {"observations": e["obs"][:-1], "actions": e["action"], "rewards": e["reward"][:, None]}
        arrays |= {f"{name}_{i}": array for name, array in (own | {"terminated": e["terminated"][-1]}).items()}
    check(load_dataset(write_hdf5(tmp_path / "d.h5", **arrays)), final_obs=False)


@pytest.mark.parametrize("final_obs", [False, True])
def test_robomimic(tmp_path, final_obs):
    arrays = {}
    for number, e in zip((0, 2, 10), EPISODES, strict=True):
        own = {
            "actions": e["action"],
            "rewards": e["reward"],
            "dones": e["terminated"] | (np.arange(len(e["reward"])) == 1),
        }
        for group, obs in [("obs", e["obs"][:-1]), ("next_obs", e["obs"][1:])][: 1 + final_obs]:
            own |= {f"{group}/object": obs[:, :2], f"{group}/robot": obs[:, 2:]}
            own[f"{group}/camera"] = np.zeros((len(obs), 4, 4, 3), np.uint8)
        arrays |= {f"data/demo_{number}/{name}": array for name, array in own.items()}
    path = write_hdf5(tmp_path / "d.h5", **arrays)
    check(load_dataset(path, obs_keys=["object", "robot"]), final_obs=final_obs)
    assert str(load_dataset(path).obs_spec) == "object (2,), robot (1,), camera (4, 4, 3)"
    with pytest.raises(InputError, match="Did you mean 'robot'"):
        load_dataset(path, obs_keys="robt")
    with pytest.raises(InputError, match="raw robomimic recording"):
        load_dataset(write_hdf5(tmp_path / "raw.h5", **{"data/demo_0/actions": np.zeros((3, 2))}))


def test_imitation(tmp_path):
    arrays = {"obs": joined("obs"), "acts": joined("action"), "rews": joined("reward"), "indices": [3, 7]}
    np.savez(tmp_path / "d.npz", **arrays, terminal=[True] * 3, infos=np.array([{}] * 11))
    check(load_dataset(tmp_path / "d.npz"))
    assert load_dataset(tmp_path / "d.npz", time_limit=99).terminated.sum() == 3


def test_info_warns_about_what_looks_wrong(tmp_path):
    obs = np.c_[np.arange(45.0), np.ones(45)]
    changes = {"observations": obs, "actions": np.linspace(-3, 3, 45).clip(-2), "timeouts": None}
    path = str(pendulum_file(tmp_path / "d.h5", 45, terminals=np.arange(45) % 10 == 9, **changes))
    info = data_info(path, ["data.action_low=-2", "data.action_high=2"])
    assert [info[key] for key in ("episodes", "steps", "transitions", "obs_dim", "terminations")] == [4, 45, 44, 2, 4]
    expected = [
        "observation entries are constant: 1",
        "past their bounds",
        "on their bounds",
        "last 5 rows",
        "data.time_limit=10",
    ]
    assert all(text in warning for text, warning in zip(expected, info["warnings"], strict=True))
    mended = data_info(path, ["data.time_limit=10"])
    assert mended["terminations"] == 0
    assert mended["transitions"] == 40
    assert "time_limit" not in str(mended["warnings"])
    assert data_info(str(pendulum_file(tmp_path / "clean.h5")))["warnings"] == []


def test_pickles_are_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "plain.data").write_bytes(pickle.dumps(Marker()))
    np.savez(tmp_path / "objects.npz", **FLAT | {"obs": np.array([Marker()] * 11), "dones": np.zeros(11)})
    np.save(tmp_path / "one.npy", np.array([Marker()]))
    with zipfile.ZipFile(tmp_path / "torch.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(Marker()))
    for name in ("plain.data", "objects.npz", "one.npy", "torch.pt"):
        with pytest.raises(InputError, match=f"{name}: .*pickle"):
            load_dataset(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_link_to_another_file_is_never_followed(tmp_path):
    other = write_minari(tmp_path / "other") / "data" / "main_data.hdf5"
    with pytest.raises(InputError, match="'episode_0' is a link"):
        load_dataset(write_hdf5(tmp_path / "d.h5", episode_0=h5py.ExternalLink(str(other), "episode_0")))


def test_declared_sizes_are_checked_before_reading(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("observations", (10**12, 17), "f", chunks=(1000, 17))
    with pytest.raises(InputError, match="past the limit of 32 GiB"):
        load_dataset(tmp_path / "huge.h5")
    monkeypatch.setattr(budget, "free_memory", lambda: 1000)
    with pytest.raises(InputError, match="of memory is free"):
        load_dataset(pendulum_file(tmp_path / "d.h5"))


def test_damaged_and_unusable_files_are_named(tmp_path):
    np.savez(tmp_path / "d.npz", **FLAT)
    with pytest.raises(InputError, match="nothing marks the episodes' ends"):
        load_dataset(tmp_path / "d.npz")
    with pytest.raises(InputError, match="no episodes"):
        load_dataset(write_minari(tmp_path / "none", episodes=[]))
    with pytest.raises(InputError, match=r"not a Minari dataset. Did you mean .*none"):
        load_dataset(tmp_path)
    part = next(write_minari(tmp_path / "m", "parquet").rglob("part-*"))
    for path, source in ((tmp_path / "d.npz", tmp_path / "d.npz"), (part, tmp_path / "m")):
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(InputError, match="cut off"):
            load_dataset(source)


@pytest.mark.parametrize(
    ("name", "steps", "usable", "episodes", "mean"),
    [
        ("d3rlpy-pendulum-replay/pendulum_v1.1.0.h5", 99_500, 99_000, 500, -180.5),
        ("d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5", 99_500, 99_000, 500, -1223.6),
        ("d3rlpy-cartpole-replay/cartpole_v1.1.0.h5", 99_866, 99_732, 1_582, 63.1),
        ("d3rlpy-cartpole-random/cartpole_random_v1.1.0.h5", 99_999, 99_998, 4_512, 22.2),
        ("imitation-cartpole/final.npz", 26_964, 26_964, 57, 473.1),
        ("imitation-pendulum/final.npz", 11_200, 11_200, 56, -189.4),
        ("minari-door-human/D4RL/door/human-v2", 6_729, 6_729, 25, 802.8),
        ("d4rl-maze2d/maze2d-umaze-v1-sparse.hdf5", 10_000, 9_999, 136, 5.99),
        ("coach-acrobot-csv/acrobot_dataset.csv", 9_804, 9_804, 30, -326.2),
    ],
)
def test_real_files(real_data, name, steps, usable, episodes, mean):
    info = data_info(str(real_data / name))
    assert info["steps"] == steps
    assert info["transitions"] == usable
    assert info["episodes"] == episodes
    assert info["mean_return"] == pytest.approx(mean, abs=0.05)
