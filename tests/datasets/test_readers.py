import doctest

import h5py
import numpy as np
import pytest
from helpers import KEY, pendulum_file, write_hdf5

from evorl_ext import InputError, load_dataset
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.normalize import Scaling

# Rows 0-2 end in a termination, 3-5 in a time limit, 6 is a one-row time limit, 7 has both flags, 8-9 are a tail.
ROW = np.arange(10, dtype="f")
LOG = {"observations": ROW[:, None], "actions": ROW[:, None] + 100, "rewards": ROW, "terminals": np.isin(ROW, [2, 7])}
TIMEOUTS = np.isin(ROW, [5, 6, 7])
NEXT = np.where(np.isin(ROW, [2, 5, 6, 7, 9]), ROW + 0.5, ROW + 1)


def transitions(data):
    """(row, next observation, flag, the next action's row)."""
    flags = np.select([data.terminated, data.truncated], ["terminated", "truncated"], "")
    following = [a - 100 if has else None for a, has in zip(data.next_action[:, 0], data.has_next_action, strict=True)]
    assert (data.reward == data.obs[:, 0]).all()
    assert (data.action == data.obs + 100).all()
    assert not (data.terminated & data.truncated).any()
    return list(zip(data.obs[:, 0], data.next_obs[:, 0], flags, following, strict=True))


@pytest.mark.parametrize(
    ("format", "ends"),
    [
        ("d4rl", {"timeouts": TIMEOUTS}),
        ("d4rl", {"timeouts": TIMEOUTS[:, None].astype("f"), "rewards": ROW[:, None], "metadata/note": "x"}),
        ("d3rlpy-1", {"episode_terminals": (TIMEOUTS | LOG["terminals"]).astype("f"), "version": "1.0"}),
    ],
)
def test_no_next_observation_or_action_crosses_an_episode(tmp_path, format, ends):
    data = load_dataset(write_hdf5(tmp_path / "any.name", **LOG | ends))
    assert transitions(data) == [
        (0, 1, "", 1),
        (1, 2, "", 2),
        (2, 2, "terminated", None),
        (3, 4, "", 4),
        (4, 5, "truncated", 5),
        (7, 7, "terminated", None),
        (8, 9, "truncated", 9),
    ]
    assert data.about.format == format
    assert data.steps == 10
    assert data.episode_returns.tolist() == [3, 12, 6, 7]
    assert data.about.warnings == ()


def test_stored_next_observations_keep_every_row(tmp_path):
    data = load_dataset(write_hdf5(tmp_path / "d.h5", **LOG, timeouts=TIMEOUTS, next_observations=NEXT[:, None]))
    assert transitions(data)[4:] == [
        (4, 5, "", 5),
        (5, 5.5, "truncated", None),
        (6, 6.5, "truncated", None),
        (7, 7.5, "terminated", None),
        (8, 9, "", 9),
        (9, 9.5, "truncated", None),
    ]


def test_an_old_d3rlpy_file_gets_a_warning(tmp_path):
    assert "1.1.0" in load_dataset(write_hdf5(tmp_path / "d.h5", **LOG, episode_terminals=TIMEOUTS)).about.warnings[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.where(np.arange(40) == 17, np.nan, 0)}, "'rewards' has NaN in row 17"),
        ({"actions": np.full((40, 1), 1e300)}, "'actions' has an infinite value in row 0"),
        ({"rewards": None}, "no 'rewards'"),
        ({"rewards": np.zeros(39)}, "'rewards' has 39 rows but 'observations' has 40"),
        ({"rewards": np.zeros((40, 2))}, "one number per step"),
        ({"rewards": np.array([b"x"] * 40)}, "not numbers"),
        ({"terminals": np.full(40, 0.99)}, "a flag must be 0 or 1"),
        ({"observations": np.zeros((0, 3))}, "'observations' is empty"),
        ({"next_observations": np.zeros((40, 2))}, "'next_observations' has shape"),
        ({"timeouts": np.ones(40)}, "one step long"),
        ({"rewards": h5py.ExternalLink("other.h5", "rewards")}, "'rewards' is a link"),
    ],
)
def test_bad_content_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"bad.h5: .*{message}"):
        load_dataset(pendulum_file(tmp_path / "bad.h5", **changes))


@pytest.mark.parametrize(("keep", "message"), [(0, "empty"), (5, "cut off|not"), (600, "cut off"), (-10, "cut off")])
def test_a_cut_off_file_is_named(tmp_path, keep, message):
    path = pendulum_file(tmp_path / "cut.h5")
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=f"cut.h5: .*({message})"):
        load_dataset(path)


def test_a_table_samples_whole_rows_in_the_agents_units(tmp_path):
    data = load_dataset(write_hdf5(tmp_path / "d.h5", **LOG, timeouts=TIMEOUTS))
    scaling = Scaling(*np.float32([[1], [2], [100], [116]]))
    batch = OfflineBuffer.of(data, scaling, reward_scale=10, reward_shift=-1).sample(KEY, 200)
    row = np.asarray(batch.obs[:, 0]) * 2 + 1
    assert set(row) == set(data.obs[:, 0])
    assert (batch.reward == 10 * row - 1).all()
    assert (batch.action[:, 0] == row / 8 - 1).all()
    assert (batch.terminated == np.isin(row, [2, 7])).all()
    going = batch.has_next_action == 1
    assert (going == (batch.terminated == 0)).all()
    assert (batch.next_obs[going] == batch.obs[going] + 0.5).all()
    assert (batch.next_action[going] == batch.action[going] + 1 / 8).all()


def test_the_example_in_the_docstring_runs():
    (example,) = doctest.DocTestFinder().find(load_dataset)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted
    assert not results.failed
