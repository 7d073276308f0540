import jax
import numpy as np
import pytest
from helpers import KEY, Rig, flat, random_batch
from numpy.testing import assert_allclose

from evorl_ext.agents import ReBRAC


@pytest.fixture(scope="module")
def rig():
    return Rig(ReBRAC)


def target(rig, batch, key=KEY, **changes):
    return np.asarray(rig.agent.critic_target(key, rig.state, batch, rig.hyperparams(**changes)))


def actor_loss(rig, batch, step=1, **changes):
    state = rig.state._replace(step=np.int32(step))
    return float(rig.agent.actor_objective(state.actor.variables, KEY, state, batch, rig.hyperparams(**changes))[0])


def test_the_default_actor_climbs_the_lower_critic_per_sample(rig):
    batch = random_batch()
    q = np.asarray(rig.agent.q_values(rig.state.critics.variables, batch.obs, rig.agent.act(KEY, rig.state, batch.obs)))
    assert 0 < (q[0] < q[1]).mean() < 1
    lower = q.min(axis=0)
    assert actor_loss(rig, batch, actor_bc=0, normalize_q=False) == pytest.approx(-lower.mean(), abs=1e-6)
    assert actor_loss(rig, batch, actor_bc=0) == pytest.approx(-lower.mean() / np.abs(lower).mean(), abs=1e-5)


def test_target_noise_is_scaled_then_clipped_and_the_action_is_bounded(rig):
    batch = random_batch(4000)._replace(reward=0.0)
    batch = batch._replace(next_action=rig.agent.act(KEY, rig.state, batch.next_obs))

    def squared_noise(**noise):  # the cloning penalty is the noise's squared norm here
        return target(rig, batch, critic_bc=0, discount=1, **noise) - target(
            rig, batch, critic_bc=1, discount=1, **noise
        )

    assert squared_noise(policy_noise=0.1, noise_clip=9).mean() == pytest.approx(2 * 0.1**2, rel=0.05)
    assert_allclose(squared_noise(policy_noise=1e6, noise_clip=0.25), 2 * 0.25**2, atol=1e-4)
    assert squared_noise(policy_noise=100, noise_clip=100).max() <= 2 * 2**2
    assert not np.allclose(target(rig, batch), target(rig, batch, jax.random.key(1)))


def test_rows_without_a_next_action_drop_the_three_terms_that_need_it(rig):
    batch = random_batch()
    lacking = batch._replace(has_next_action=np.arange(32, dtype="f") % 2)
    on = {"critic_bc": 0.5, "data_anchor": 0.3}
    expected = np.where(lacking.has_next_action, target(rig, batch, **on), target(rig, batch, critic_bc=0))
    assert_allclose(target(rig, lacking, **on), expected, atol=1e-6)

    none = batch._replace(has_next_action=np.zeros(32, "f"))
    plain = actor_loss(rig, batch, actor_bc=1)
    assert actor_loss(rig, none, actor_bc=1, temporal_bc=0.5) == pytest.approx(plain)
    assert actor_loss(rig, batch, actor_bc=1, temporal_bc=0.5) != pytest.approx(plain)


def test_a_terminal_row_keeps_its_reduced_cloning_share(rig):
    batch = random_batch()._replace(terminated=np.ones(32, "f"), has_next_action=np.zeros(32, "f"))
    assert actor_loss(rig, batch, actor_bc=1, temporal_bc=0.25) == pytest.approx(actor_loss(rig, batch, actor_bc=0.75))


def test_advantage_cloning_starts_after_its_warm_up_not_on_it(rig):
    batch, on = random_batch(), {"actor_bc": 1, "acbc_scale": 0.9, "acbc_warmup_steps": 4}
    plain = actor_loss(rig, batch, actor_bc=1)
    assert actor_loss(rig, batch, step=4, **on) == plain
    assert actor_loss(rig, batch, step=5, **on) != pytest.approx(plain)


def test_members_may_differ_in_policy_freq_under_vmap(rig):
    periods = [1, 2, 3]
    hyperparams = jax.tree.map(lambda *x: np.stack(x), *(rig.hyperparams(policy_freq=p) for p in periods))

    def train(hyperparams):
        return jax.lax.scan(lambda s, _: rig.agent.update(KEY, s, random_batch(), hyperparams), rig.state, length=6)

    state, metrics = jax.jit(jax.vmap(train))(hyperparams)
    assert state.actor.opt_state[0].count.tolist() == [6, 3, 2]
    assert np.isfinite(metrics["actor_loss"][2]).tolist() == [False, False, True] * 2


def test_unused_work_is_left_out_and_changes_nothing(rig):
    hyperparams, given = rig.hyperparams(policy_freq=1), (KEY, rig.state, random_batch())

    def lean(*given):  # its zeros are Python's, and so are known while tracing
        return rig.agent.update(*given, hyperparams)

    whole = str(jax.make_jaxpr(rig.agent.update)(*given, hyperparams))
    assert str(jax.make_jaxpr(lean)(*given)).count("dot_general") < whole.count("dot_general")
    assert_allclose(flat(jax.jit(lean)(*given)[0]), flat(rig.train(policy_freq=1)[0]), atol=1e-5)
