"""Random episodes come back as the same transitions, whatever they were written as."""

import numpy as np
import pytest
import writers
from episodes import check, make_episodes

from evorl_ext import load_dataset


@pytest.mark.parametrize("write", writers.WRITERS, ids=lambda write: write.__name__)
def test_random_episodes_read_back(tmp_path, write):
    for seed in range(400 if write is writers.text else 25):
        rng = np.random.default_rng(seed)
        count = rng.integers(2, 7)
        episodes = make_episodes(rng.integers(2, 12, count), rng.integers(2, size=count).astype(bool).tolist(), seed)
        written = write(tmp_path / str(seed), episodes, rng)
        data = load_dataset(written.source, **written.options)
        check(data, episodes, written.final_obs)
        assert data.episode_returns == pytest.approx([episode["reward"].sum() for episode in episodes], abs=1e-5)


@pytest.mark.parametrize("write", writers.WRITERS, ids=lambda write: write.__name__)
def test_a_time_limit_cuts_longer_episodes(tmp_path, write):
    written = write(tmp_path / "data", make_episodes([12, 3, 7], [True, True, False]), np.random.default_rng(0))
    data = load_dataset(written.source, time_limit=5)
    assert data.episode_lengths.tolist() == [5, 5, 2, 3, 5, 2]
    assert data.episode_terminated.tolist() == [False, False, True, True, False, False]
    assert len(data) == (22 if written.final_obs else 18)
