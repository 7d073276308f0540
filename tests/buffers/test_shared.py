import jax
import numpy as np
import pytest
from helpers import KEY
from hypothesis import given
from hypothesis import strategies as st

from evorl_ext import Batch, OfflineBuffer, Scaling, load_dataset
from evorl_ext.buffers.replay import ReplayBuffer, pack
from evorl_ext.buffers.shared import SharedReplay, sample
from evorl_ext.envs.base import Outcome
from evorl_ext.errors import InputError
from evorl_ext.trees import take

STEPS, ENVS, N, DISCOUNT = 5, 2, 3, 0.5
draw = jax.jit(lambda shared, recent, n_step: sample(KEY, shared, recent, 600, n_step, DISCOUNT, N))
add = jax.jit(SharedReplay.add)


def steps_of(ids, terminated, truncated):
    """Each step's observation and reward are its id, and its next observation is that plus a half."""
    ids = ids.astype("f")
    return ids[..., None], -ids[..., None], Outcome(ids[..., None] + 0.5, ids, terminated, truncated)


def check_sums(batch, n_step, stops, terminated):
    for i, first in enumerate(batch.obs[:, 0].astype(int)):
        last = next(k for k in range(first, first + n_step) if stops[k] or k == first + n_step - 1)
        assert batch.reward[i] == sum(k * DISCOUNT ** (k - first) for k in range(first, last + 1))
        assert batch.action[i, 0] == -first
        assert batch.next_obs[i, 0] == last + 0.5
        assert batch.steps[i] == last - first + 1
        assert batch.terminated[i] == terminated.ravel()[last]


@given(seed=st.integers(0, 10**6), rounds=st.integers(0, 4), filled=st.integers(1, STEPS), n_step=st.integers(1, N))
def test_no_n_step_sum_crosses_an_episode_an_environment_or_the_rings_seam(seed, rounds, filled, n_step):
    rng = np.random.default_rng(seed)
    ids = np.arange((rounds + 1) * 2 * ENVS * STEPS).reshape(-1, 2, ENVS, STEPS)
    terminated, truncated = rng.random((2, *ids.shape)) < 0.15
    steps = steps_of(ids, terminated, truncated)
    rows = pack(*steps)
    replay, recent, stored = SharedReplay.empty(27, 1, 1), ReplayBuffer.empty(ENVS * STEPS, ENVS, 1, 1), []
    for turn in range(rounds):
        keep = rng.random(2) < 0.8
        replay = add(replay, rows[turn], keep)
        stored += ids[turn][keep].ravel().tolist()
    for step in range(filled):
        recent = recent.add(*take(steps, (-1, 0, slice(None), step)))

    batch = jax.device_get(draw(replay, recent, n_step))
    own = ids[-1, 0, :, :filled]
    assert set(batch.obs[:, 0]) == {*stored[-27:], *own.ravel()}
    stops = (terminated | truncated).ravel() | np.isin(ids, [*ids[..., -1].ravel(), *own[:, -1]]).ravel()
    check_sums(batch, n_step, stops, terminated)


def test_shared_and_recent_rows_are_equally_likely():
    ids, no = np.arange(20).reshape(2, 1, ENVS, STEPS), np.zeros((2, 1, ENVS, STEPS), bool)
    steps = steps_of(ids, no, no)
    replay = SharedReplay.empty(27, 1, 1).add(pack(*steps)[0], np.array([True]))
    batch = draw(replay, ReplayBuffer.empty(ENVS * STEPS, ENVS, 1, 1).add(*take(steps, (1, 0, slice(None), 0))), N)
    assert (batch.obs >= 10).mean() == pytest.approx(2 / 12, abs=0.05)


@pytest.mark.parametrize("rounds", [2, 13])
def test_recency_draws_half_of_a_batch_from_the_newest_quarter_wherever_the_ring_has_its_seam(rounds):
    ids, no = np.arange(10 * rounds + 10).reshape(-1, 1, 10), np.zeros((rounds + 1, 1, 10), bool)
    steps, replay, recent = steps_of(ids, no, no), SharedReplay.empty(96, 1, 1), ReplayBuffer.empty(10, 1, 1, 1)
    for rows in pack(*steps)[:-1]:
        replay = add(replay, rows[None], np.array([True]))
    for step in range(4):
        recent = recent.add(*take(steps, (-1, slice(None), step)))
    batch = jax.device_get(sample(KEY, replay, recent, 4000, N, DISCOUNT, N, recency=1.0))
    ages, held = 10 * rounds + 3 - batch.obs[:, 0], min(10 * rounds, 96) + 4
    assert set(ages) == set(range(held))
    assert (ages < held / 4).mean() == pytest.approx(0.5, abs=0.03)
    check_sums(batch, N, (ids.ravel() % 10 == 9) | (ids.ravel() == 10 * rounds + 3), no)


add_step = jax.jit(ReplayBuffer.add)
draw_own = jax.jit(lambda buffer, n_step: buffer.sample(KEY, 300, n_step, DISCOUNT, N))


@given(seed=st.integers(0, 10**6), added=st.integers(1, 13), n_step=st.integers(1, N))
def test_one_agents_buffer_keeps_the_latest_steps_and_sums_across_its_seam(seed, added, n_step):
    ids = np.arange(ENVS * added).reshape(ENVS, added)
    terminated, truncated = np.random.default_rng(seed).random((2, *ids.shape)) < 0.15
    buffer = ReplayBuffer.empty(ENVS * STEPS, ENVS, 1, 1)
    for step in range(added):
        buffer = add_step(buffer, *take(steps_of(ids, terminated, truncated), (slice(None), step)))
    batch = jax.device_get(draw_own(buffer, n_step))
    assert set(batch.obs[:, 0]) == set(ids[:, -STEPS:].ravel())
    check_sums(batch, n_step, (terminated | truncated | (ids == ids[:, -1:])).ravel(), terminated)


def test_misuse_of_a_buffer_is_never_silent():
    buffer = ReplayBuffer.empty(10, 2, 3, 1)
    assert np.isnan(buffer.sample(KEY, 4).reward).all()
    with pytest.raises(InputError, match="discount"):
        buffer.sample(KEY, 4, n_step=3)
    with pytest.raises(InputError, match="max_n_step"):
        jax.jit(lambda n_step: buffer.sample(KEY, 4, n_step, 0.9))(3)
    with pytest.raises(InputError, match=r"needs \(\(2, 3\), \(2, 1\)\)"):
        buffer.add(np.zeros(3), np.zeros(1), None)


def test_rows_can_be_taken_from_any_batch():
    obs, flags = np.arange(6, dtype="f")[:, None], np.zeros(6, bool)
    data = load_dataset({"obs": obs, "actions": obs / 9, "rewards": obs, "timeouts": obs == 5})
    table = OfflineBuffer.of(data, Scaling.of(data))
    replay = ReplayBuffer.empty(6, 6, 1, 1).add(*steps_of(np.arange(6), flags, flags))
    by_hand = Batch(obs, obs, obs[:, 0], obs, flags)
    for batch in (table.sample(KEY, 4), table.on_host(np.arange(4)), replay.sample(KEY, 4), by_hand):
        for each in (batch, batch.checked(1, 1)):
            some = jax.tree.map(lambda leaf: leaf[np.array([0, 2])], each)
            assert some.steps.tolist() == [1, 1]
            assert some.has_next_action.shape == (2,)
