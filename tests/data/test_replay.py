import functools

import jax
import numpy as np
import pytest
from helpers import KEY
from hypothesis import given
from hypothesis import strategies as st

from evorl_ext.buffers.replay import Recent, Replay, pack, sample

STEPS, ENVS, N, DISCOUNT = 5, 2, 3, 0.5
draw = jax.jit(functools.partial(sample, batch_size=600, n_step=N, obs_dim=1))
add = jax.jit(Replay.add)


def rows_of(ids, terminated, truncated):
    """Each step's observation and reward are its id, and its next observation is that plus a half."""
    ids = ids.astype("f")
    return pack(ids[..., None], -ids[..., None], ids, ids[..., None] + 0.5, terminated, terminated | truncated)


@given(seed=st.integers(0, 10**6), rounds=st.integers(0, 4), filled=st.integers(1, STEPS))
def test_no_n_step_sum_crosses_an_episode_an_environment_or_the_rings_seam(seed, rounds, filled):
    rng = np.random.default_rng(seed)
    ids = np.arange((rounds + 1) * 2 * ENVS * STEPS).reshape(-1, 2, ENVS, STEPS)
    terminated, truncated = rng.random((2, *ids.shape)) < 0.15
    rows = rows_of(ids, terminated, truncated)
    replay, recent, stored = Replay.empty(27, 6), Recent.empty(ENVS, STEPS, 6), []
    for turn in range(rounds):
        keep = rng.random(2) < 0.8
        replay = add(replay, rows[turn], keep)
        stored += ids[turn][keep].ravel().tolist()
    for step in range(filled):
        recent = recent.add(rows[-1, 0, :, step])

    batch = jax.device_get(draw(KEY, replay, recent, DISCOUNT))
    own = ids[-1, 0, :, :filled]
    assert set(batch.obs[:, 0]) == {*stored[-27:], *own.ravel()}
    stops = (terminated | truncated).ravel() | np.isin(ids, [*ids[..., -1].ravel(), *own[:, -1]]).ravel()
    for i, first in enumerate(batch.obs[:, 0].astype(int)):
        last = next(k for k in range(first, first + N) if stops[k] or k == first + N - 1)
        assert batch.reward[i] == sum(k * DISCOUNT ** (k - first) for k in range(first, last + 1))
        assert (batch.action[i, 0], batch.next_obs[i, 0]) == (-first, last + 0.5)
        assert (batch.steps[i], batch.terminated[i]) == (last - first + 1, terminated.ravel()[last])


def test_shared_and_recent_rows_are_equally_likely():
    ids, no = np.arange(20).reshape(2, 1, ENVS, STEPS), np.zeros((2, 1, ENVS, STEPS), bool)
    rows = rows_of(ids, no, no)
    replay = Replay.empty(27, 6).add(rows[0], np.array([True]))
    batch = draw(KEY, replay, Recent.empty(ENVS, STEPS, 6).add(rows[1, 0, :, 0]), DISCOUNT)
    assert (batch.obs >= 10).mean() == pytest.approx(2 / 12, abs=0.05)
