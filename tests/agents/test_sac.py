import jax
import jax.numpy as jnp
import numpy as np
import pytest
from evorl_ext.agents.sac.agent import backup, learning_rate, reward_scale, temperature
from evorl_ext.agents.sac.config import SACConfig
from evorl_ext.agents.sac.heads import Backup, ScalarHead, project
from evorl_ext.agents.sac.rollout import HeldNoise
from helpers import KEY, Rig, flat, random_batch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

jit_project = jax.jit(project)


@pytest.fixture(scope="module")
def rig():
    return Rig(SACConfig, num_bins=11)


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
    assert target.min() >= 0
    assert_allclose(target.sum(axis=1), 1, atol=1e-5)
    expected = (probs * atoms.clip(support[0], support[-1])).sum(axis=1)
    assert_allclose(target @ support, expected, atol=1e-4 * (abs(low) + width))


def test_the_scalar_target_takes_the_lower_critic():
    backup = Backup(reward=jnp.array([1.0, 1.0]), discount=jnp.array([0.5, 0.0]), alpha_log_prob=jnp.array([2.0, 2.0]))
    target, _ = ScalarHead().target(jnp.array([[[10.0], [10.0]], [[6.0], [20.0]]]), backup, {})
    assert target[:, 0].tolist() == [3, 1]


def test_the_target_discounts_by_each_samples_own_steps_and_scales_rewards():
    rig = Rig(SACConfig, critic="scalar")
    state = rig.state._replace(returns=rig.state.returns.add(jnp.array([20.0])))  # a scale of 20 / v_max

    def target(**batch):
        hyperparams = rig.hyperparams(discount=0.5)
        return backup(state, random_batch()._replace(**batch), jnp.ones(32), hyperparams)(jnp.full((32, 1), 3.0))

    zero, steps = np.zeros(32, "f"), np.arange(32, dtype="f") % 3 + 1
    assert_allclose(target(reward=zero, steps=steps), target(reward=zero) * 0.5 ** (steps[:, None] - 1), rtol=1e-5)
    assert_allclose(target(reward=zero + 8, terminated=zero + 1), 2)


def test_the_actor_steps_on_every_second_update(rig):
    assert [int(rig.train(n)[0].actor.adam.count) for n in (1, 2, 3, 4)] == [0, 1, 1, 2]
    assert not np.allclose(flat(rig.train(1)[0].critic_targets), flat(rig.state.critic_targets))


def test_a_learned_temperature_moves_towards_the_target_entropy(rig):
    assert rig.train(1)[1]["alpha"] == pytest.approx(0.01)
    assert rig.train(4, target_entropy=50)[1]["alpha"] > 0.010001
    assert rig.train(4, target_entropy=-50)[1]["alpha"] < 0.009999


def test_a_given_temperature_is_not_learned_and_is_divided_by_the_reward_scale(rig):
    state = rig.state._replace(returns=rig.state.returns.add(jnp.array([20.0])))
    state, metrics = rig.train(4, state=state, log_alpha=-1)
    assert metrics["alpha"] == pytest.approx(np.exp(-1) / 4)
    assert state.log_alpha.params == rig.state.log_alpha.params
    assert temperature(state, rig.hyperparams(log_alpha=-1, scale_rewards=False)) == pytest.approx(np.exp(-1))


def test_the_reward_scale_follows_discounted_returns_within_episodes(rig):
    state, carry, hyperparams = rig.state, rig.agent.init_carry(2), rig.hyperparams(discount=0.5)
    for reward, done in [([4, -2], [False, True]), ([4, -2], [False, False]), ([-10, 1], [False, False])]:
        state, carry = rig.agent.observe(state, carry, jnp.float32(reward), jnp.array(done), hyperparams)
    returns = np.array([4, -2, 6, -2, -7, 0])
    assert reward_scale(state, hyperparams) == pytest.approx(returns.std())
    assert reward_scale(state, rig.hyperparams(v_max=0.5)) == pytest.approx(14)
    assert reward_scale(state, rig.hyperparams(scale_rewards=False)) == 1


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
        return learning_rate(jnp.array(steps), rig.hyperparams(peak_lr=1, **changes))

    assert_allclose(
        rates([0, 3, 4, 8, 12, 99], init_lr=0, warmup_steps=4, decay_steps=12), [0, 0.75, 1, 0.75, 0.5, 0.5]
    )
    assert_allclose(rates([4, 5], end_lr=0.1, warmup_steps=4, decay_steps=2), [1, 0.1], atol=1e-6)
    assert_allclose(rates([0, 1000]), [1, 0.5])


def test_normalised_observations_ignore_their_units_and_fold_into_the_saved_actor():
    rig, batch = Rig(SACConfig, normalize_obs=True), random_batch()

    def in_units(scale, shift):
        moved = batch._replace(obs=scale * batch.obs + shift, next_obs=scale * batch.next_obs + shift)
        state = rig.train(4, moved)[0]
        acted = rig.agent.act(KEY, state, moved.obs)
        saved = jnp.tanh(rig.agent.actor.run(rig.agent.actor_params(state), moved.obs)[:, :2])
        assert_allclose(saved, acted, atol=1e-5)
        return acted

    assert_allclose(in_units(100, 50), in_units(1000, -2000), atol=1e-3)
