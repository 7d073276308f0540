from functools import partial
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, Rig, flat, random_batch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from evorl_ext.agents import SAC
from evorl_ext.agents.sac import novelty
from evorl_ext.networks import heads
from evorl_ext.networks.distributions import HeldNoise
from evorl_ext.networks.heads import Backup, ScalarHead, project

jit_project = jax.jit(project)
dense_project = jax.jit(lambda *args: project(*args))  # another function, so it is traced apart


@pytest.fixture(scope="module")
def rig():
    return Rig(SAC, num_bins=11)


@given(
    seed=st.integers(0, 10**6),
    bins=st.sampled_from([2, 11, 101]),
    low=st.floats(-100, 10),
    width=st.floats(0.5, 200),
    shift=st.sampled_from([0.0, 1.0, -3.0, 1e6, -1e6]) | st.floats(-20, 20),
    discount=st.sampled_from([0.0, 1.0]) | st.floats(0, 1),
)
def test_the_projection_keeps_its_mass_and_its_clipped_mean(seed, bins, low, width, shift, discount):
    probs = np.random.default_rng(seed).dirichlet(np.full(bins, 0.3), 4).astype("f")
    support = np.linspace(low, low + width, bins, dtype="f")
    atoms = np.tile(shift * width / (bins - 1) + discount * support, (4, 1))  # whole shifts are exact hits
    target = np.asarray(jit_project(probs, atoms, support))
    with mock.patch.object(heads, "scatter", heads.spread):
        assert_allclose(dense_project(probs, atoms, support), target, atol=1e-6)
    assert target.min() >= 0
    assert_allclose(target.sum(axis=1), 1, atol=1e-5)
    expected = (probs * atoms.clip(support[0], support[-1])).sum(axis=1)
    assert_allclose(target @ support, expected, atol=1e-4 * (abs(low) + width))


def test_the_scalar_target_takes_the_lower_critic():
    backup = Backup(reward=jnp.array([1.0, 1.0]), discount=jnp.array([0.5, 0.0]), alpha_log_prob=jnp.array([2.0, 2.0]))
    target, _ = ScalarHead().target(jnp.array([[[10.0], [10.0]], [[6.0], [20.0]]]), backup)
    assert target[:, 0].tolist() == [3, 1]


def test_the_target_discounts_by_each_samples_own_steps_and_scales_rewards():
    rig = Rig(SAC, critic="scalar")
    state = rig.state._replace(returns=rig.state.returns.add(jnp.array([20.0]), 2000))  # a scale of 20 / v_max

    def target(**batch):
        hyperparams = rig.hyperparams(discount=0.5)
        return rig.agent.backup(state, random_batch()._replace(**batch), jnp.ones(32), hyperparams)(
            jnp.full((32, 1), 3.0)
        )

    zero, steps = np.zeros(32, "f"), np.arange(32, dtype="f") % 3 + 1
    assert_allclose(target(reward=zero, steps=steps), target(reward=zero) * 0.5 ** (steps[:, None] - 1), rtol=1e-5)
    assert_allclose(target(reward=zero + 8, terminated=zero + 1), 2)


def test_the_actor_steps_on_every_second_update(rig):
    assert [int(rig.train(n)[0].actor.opt_state[0].count) for n in (1, 2, 3, 4)] == [0, 1, 1, 2]
    assert not np.allclose(flat(rig.train(1)[0].critic_targets), flat(rig.state.critic_targets))


def test_a_learned_temperature_moves_towards_the_target_entropy(rig):
    assert rig.train(1)[1]["alpha"] == pytest.approx(0.01)
    assert rig.train(4, target_entropy=50)[1]["alpha"] > 0.010001
    assert rig.train(4, target_entropy=-50)[1]["alpha"] < 0.009999


def test_a_given_temperature_is_not_learned_and_is_divided_by_the_reward_scale(rig):
    state = rig.state._replace(returns=rig.state.returns.add(jnp.array([20.0]), 2000))
    state, metrics = rig.train(4, state=state, log_alpha=-1)
    assert metrics["alpha"] == pytest.approx(np.exp(-1) / 4)
    assert state.log_alpha.variables["params"] == rig.state.log_alpha.variables["params"]
    assert rig.agent.temperature(state, rig.hyperparams(log_alpha=-1, scale_rewards=False)) == pytest.approx(np.exp(-1))


def test_the_reward_scale_follows_discounted_returns_within_episodes(rig):
    state, carry, hyperparams = rig.state, rig.agent.init_carry(2), rig.hyperparams(discount=0.5, reward_memory=1e9)
    for reward, done in [([4, -2], [False, True]), ([4, -2], [False, False]), ([-10, 1], [False, False])]:
        state, carry = rig.agent.observe(state, carry, jnp.float32(reward), jnp.array(done), hyperparams)
    returns = np.array([4, -2, 6, -2, -7, 0])
    assert rig.agent.reward_scale(state, hyperparams) == pytest.approx(returns.std())
    assert rig.agent.reward_scale(state, rig.hyperparams(v_max=0.5)) == pytest.approx(14)
    assert rig.agent.reward_scale(state, rig.hyperparams(scale_rewards=False)) == 1


def test_noise_is_held_for_a_zeta_distributed_time():
    def step(held, key):
        held = held.advance(key, 4)
        return held, held.noise[:, 0]

    noise = np.asarray(jax.lax.scan(step, HeldNoise.empty(50, 1), jax.random.split(KEY, 1000))[1])
    lengths = np.concatenate([np.diff(np.flatnonzero(np.diff(column))) for column in noise.T])
    weights = np.arange(1, 5.0) ** -2
    assert_allclose(np.bincount(lengths)[1:] / len(lengths), weights / weights.sum(), atol=0.01)
    assert noise.std() == pytest.approx(1, abs=0.03)


def test_the_learning_rate_at_the_edges_of_its_phases(rig):
    def rates(steps, **changes):
        return rig.hyperparams(peak_lr=1, **changes).learning_rate(jnp.array(steps))

    assert_allclose(
        rates([0, 3, 4, 8, 12, 99], init_lr=0, warmup_steps=4, decay_steps=12), [0, 0.75, 1, 0.75, 0.5, 0.5]
    )
    assert_allclose(rates([4, 5], end_lr=0.1, warmup_steps=4, decay_steps=2), [1, 0.1], atol=1e-6)
    assert_allclose(rates([0, 1000], decay_steps=1000), [1, 0.5])
    assert_allclose(rates([0, 10**6]), [1, 1])


def test_normalised_observations_ignore_their_units():
    rig, batch = Rig(SAC, normalize_obs=True), random_batch()

    def in_units(scale, shift):
        moved = batch._replace(obs=scale * batch.obs + shift, next_obs=scale * batch.next_obs + shift)
        state = rig.train(4, moved)[0]
        policy = rig.agent.policy(state)
        assert_allclose(policy.scaling.obs_mean, moved.obs.mean(axis=0), rtol=1e-5)  # outside the first product
        return policy(moved.obs)[0]

    assert_allclose(in_units(100, 50), in_units(1000, -2000), atol=1e-3)


def test_the_reward_scale_forgets_an_outlier(rig):
    def scales(outlier):
        def step(both, reward):
            both = rig.agent.observe(*both, reward, jnp.zeros(4, bool), rig.hyperparams())
            return both, rig.agent.reward_scale(both[0], rig.hyperparams())

        rewards = jax.random.normal(KEY, (30_000, 4)).at[1000, 0].add(outlier)
        return jax.lax.scan(step, (rig.state, rig.agent.init_carry(4)), rewards)[1]

    clean, spiked = scales(0), scales(1e4)
    assert spiked[1100] > 100 * clean[1100]
    assert spiked[-1] == pytest.approx(float(clean[-1]), rel=0.01)
    assert_allclose(clean[5000:], (1 - 0.99**2) ** -0.5, rtol=0.3)  # the returns' true std


def test_learn_alpha_overrules_whether_log_alpha_is_set(rig):
    learning = rig.agent.init(KEY, rig.hyperparams(log_alpha=-1, learn_alpha=True))
    assert rig.train(1, state=learning, log_alpha=-1, learn_alpha=True)[1]["alpha"] == pytest.approx(np.exp(-1))
    moved = rig.train(4, state=learning, log_alpha=-1, learn_alpha=True, target_entropy=50)[1]["alpha"]
    assert moved > 1.0001 * np.exp(-1)
    assert rig.train(4, learn_alpha=False, target_entropy=50)[1]["alpha"] == pytest.approx(0.01)


def test_members_can_explore_more_slowly_and_more_widely():
    agent = SAC(3, 2, hidden_sizes=(8,))

    @jax.jit
    def actions(hyperparams):
        state = agent.init(KEY, hyperparams)

        def step(carry, key):
            return agent.explore(key, state, carry, np.zeros((500, 3), "f"), hyperparams)[::-1]

        return jax.lax.scan(step, agent.init_carry(500), jax.random.split(KEY, 6))[1]

    usual, slow = actions(SAC.Hyperparams()), actions(SAC.Hyperparams(noise_stretch=5, noise_floor=0.5))
    assert (usual[1] != usual[0]).mean() > 0.5
    assert (slow[4] == slow[0]).all()
    assert (slow[5] != slow[0]).mean() > 0.5
    assert np.arctanh(slow[0]).std(axis=0).tolist() == pytest.approx([0.5, 0.5], rel=0.1)


def test_novelty_pays_the_rare_states_whatever_their_units_and_sums_to_nothing():
    states = np.random.default_rng(0).normal(size=(64, 2)).astype("f")
    states[:32] *= 0.1
    reward = novelty(states)
    assert reward[:32].max() < 0 < reward[32:].mean()
    for own in (reward, novelty(states.round())):  # in a grid, most states repeat
        assert own.mean() == pytest.approx(0, abs=1e-5)
    assert_allclose(novelty(states * np.float32([1e4, 1]) + 7), reward, atol=0.01)
    assert novelty(np.ones((8, 2), "f")).tolist() == [0] * 8


@pytest.mark.parametrize(("step", "left"), [(0, 1), (35, 0.5), (70, 0), (500, 0)])
def test_novelty_and_slow_noise_fade_before_the_run_ends(rig, step, left):
    batch, state = random_batch(), rig.state._replace(step=jnp.int32(step))
    fading = rig.hyperparams(discount=0.9, decay_steps=100, explore_share=0.7)
    plain, paid = (rig.agent.backup(state, batch, jnp.ones(32), fading.replace(novelty=own)).reward for own in (0, 2))
    assert_allclose(paid - plain, left * novelty(batch.next_obs), atol=1e-5)

    explore = partial(rig.agent.explore, KEY, state, rig.agent.init_carry(32), batch.obs)
    action, carry = explore(fading.replace(noise_floor=8.0, noise_stretch=9))
    same, steady = explore(rig.hyperparams(noise_floor=8.0 * left, noise_stretch=int(1 + 8 * left)))
    assert_allclose(action, same, atol=1e-5)
    assert carry.held.steps_left.tolist() == steady.held.steps_left.tolist()


def test_a_time_limit_leaves_room_for_the_values_beyond_it(rig):
    """A steady reward of 1 is worth 1,000, of which an episode shows 632."""
    state = rig.state._replace(returns=rig.state.returns.add(jnp.array([(1 - 0.999**1000) / 0.001]), 2000))
    scale = rig.agent.reward_scale(state, rig.hyperparams(discount=0.999, time_limit=1000))
    assert 1000 / scale == pytest.approx(5, rel=1e-3)
    assert np.isfinite(rig.agent.reward_scale(state, rig.hyperparams(discount=1.0, time_limit=1000)))


@pytest.fixture(scope="module")
def lean():
    return Rig(SAC, num_bins=11, num_critics=1, normalize_weights=True)


def test_one_critic_learns_from_its_own_target(lean):
    head, backup = heads.CategoricalHead(-1, 1, 11), Backup(jnp.ones(4) / 3, jnp.ones(4) / 2, jnp.zeros(4))
    logits = jax.random.normal(KEY, (1, 4, 11))
    assert_allclose(head.target(logits, backup)[0], head.target(jnp.tile(logits, (2, 1, 1)), backup)[0], atol=1e-6)
    assert len(lean.state.critics.variables["params"]) == 1
    assert lean.train(20, peak_lr=1e-2)[1]["critic_loss"] < lean.train(1)[1]["critic_loss"]


def test_hidden_units_keep_their_weights_at_norm_1_and_the_head_is_free(lean):
    state, _ = lean.train(4, peak_lr=0.1)
    for params in (state.actor.variables["params"], *state.critics.variables["params"]):
        norms = [np.linalg.norm(params[f"dense{layer}"]["kernel"], axis=0) for layer in range(3)]
        assert_allclose(norms[:2], 1, atol=1e-5)
        assert not np.allclose(norms[2], 1, atol=0.01)


def test_a_restart_shrinks_the_weights_and_keeps_the_normalisers(rig):
    state, _ = rig.train(4, peak_lr=0.1)
    state = state._replace(returns=state.returns.add(jnp.array([20.0]), 2000))
    again = rig.agent.shrunk(state, rig.state, rig.hyperparams(restart_keeps=0.2))
    for name in ("actor", "critics"):
        new, old, fresh = (flat(getattr(each, name).variables) for each in (again, state, rig.state))
        assert_allclose(new, 0.2 * old + 0.8 * fresh, atol=1e-6)
    assert_allclose(flat(again.critic_targets), flat(again.critics.variables))
    assert (again.step, again.critics.opt_state[0].count, again.returns.largest) == (0, 0, 20)


@pytest.mark.parametrize(("step", "horizon"), [(0, 25), (300, 50), (600, 100), (1000, 100)])
def test_a_short_sight_grows_to_the_discounts_horizon(rig, step, horizon):
    hyperparams = rig.hyperparams(discount=0.99, short_sight=0.75, explore_share=0.6, decay_steps=1000)
    batch = SimpleNamespace(reward=jnp.zeros(2), terminated=jnp.array([0, 1]), steps=2, next_obs=jnp.eye(2))
    backup = rig.agent.backup(rig.state._replace(step=jnp.int32(step)), batch, jnp.zeros(2), hyperparams)
    assert_allclose(backup.discount, [(1 - 1 / horizon) ** 2, 0], rtol=1e-5)


@pytest.mark.parametrize(("steps", "worth"), [(1, 1.0), (3, 1.75)])
def test_a_base_reward_counts_a_tenth_and_never_turns_a_gain_into_a_loss(rig, steps, worth):
    hyperparams = rig.hyperparams(discount=0.5, base_reward=4.0, scale_rewards=False)
    paid, counted = jnp.array([-1.0, 2.0, 4.0, 6.0]), jnp.array([-1.0, 0.2, 0.4, 2.4])
    batch = SimpleNamespace(reward=worth * paid, terminated=jnp.zeros(4), steps=steps, next_obs=jnp.eye(4))
    assert_allclose(rig.agent.backup(rig.state, batch, jnp.zeros(4), hyperparams).reward, worth * counted, rtol=1e-5)


def test_rewards_are_scaled_by_what_is_left_of_them(rig):
    hyperparams, carry = rig.hyperparams(base_reward=4.0), rig.agent.init_carry(2)
    state, _ = rig.agent.observe(rig.state, carry, jnp.array([5.0, 6.0]), jnp.zeros(2, bool), hyperparams)
    assert_allclose(state.returns.largest, 2.4, rtol=1e-5)


@pytest.mark.parametrize(("power", "size"), [(0.0, 8.0), (1.0, 1.0), (3.0, 1 / 64)])
def test_an_input_that_is_mostly_0_is_damped_and_the_others_are_not(power, size):
    agent = SAC(3, 2, hidden_sizes=(4,), normalize_obs=True, obs_epsilon=1e-6)
    hyperparams, batch = SAC.Hyperparams(sparse_damping=power), random_batch(64)
    obs = jnp.asarray(batch.obs).at[:, 0].set(0).at[0, 0].set(500)
    state, _ = jax.jit(agent.update)(KEY, agent.init(KEY, hyperparams), batch._replace(obs=obs), hyperparams)
    seen = agent.policy(state).scaling.to_agent(obs)
    assert_allclose(seen[0, 0], size, rtol=0.02)
    assert_allclose(seen[:, 1:].std(axis=0), 1, rtol=1e-3)
