"""Each loss on a few numbers, against a value that the comment beside it works out."""

from math import log

import jax
import jax.numpy as jnp
import pytest

from evorl_ext import Batch, Rollout
from evorl_ext.agents import bc, iql, ppo, rebrac, sac
from evorl_ext.networks.softmaxes import Softmaxes

TWIN_Q, TARGET = jnp.array([[1.0, 2.0], [3.0, 6.0]]), jnp.array([1.0, 4.0])  # errors of 0, -2 and of 2, 2


def logged(action):
    obs, zeros = jnp.zeros((len(action), 1)), jnp.zeros(len(action))
    return Batch(obs, jnp.array(action), zeros, obs, zeros)


def test_cloning_sums_squares_over_an_action_and_averages_over_the_batch():
    outputs = jnp.arctanh(jnp.array([[0.5, 0.0], [0.0, 0.0]]))
    assert bc.actor_loss(outputs, logged([[0.0, 1.0], [0.5, 0.0]]), None) == pytest.approx(
        0.75
    )  # (0.25 + 1 + 0.25) / 2


def test_cloning_of_choices_is_the_cross_entropy():
    logits = jnp.log(jnp.array([[1.0, 3.0], [1.0, 1.0]]))
    assert bc.actor_loss(logits, logged([[0], [1]]), Softmaxes((2,))) == pytest.approx((log(4) + log(2)) / 2)


def test_rebrac_sums_its_critics_errors_and_iql_averages_them():
    assert rebrac.critic_loss(TWIN_Q, TARGET) == 6  # (0 + 4) / 2 + (4 + 4) / 2
    assert iql.critic_loss(TWIN_Q, TARGET) == 3


def test_rebracs_actor_trades_cloning_against_q():
    loss = rebrac.actor_loss(q=jnp.array([2.0, 6.0]), cloning=jnp.array([1.0, 3.0]), q_weight=0.25, actor_bc=0.1)
    assert loss == pytest.approx(-0.8)  # 0.1 * 2 - 0.25 * 4


def test_iqls_value_pays_more_for_lying_below_q():
    loss = iql.value_loss(value=jnp.array([0.0, 1.0]), q=jnp.array([2.0, 0.0]), expectile=0.9)
    assert loss == pytest.approx(1.85)  # (0.9 * 4 + 0.1 * 1) / 2


def test_iqls_actor_weighs_each_log_density():
    assert iql.actor_loss(log_prob=jnp.array([-1.0, -2.0]), weights=jnp.array([3.0, 0.5])) == 2  # (3 + 1) / 2


def test_sacs_critic_losses():
    logits = jnp.log(jnp.array([[[1.0, 1.0]], [[1.0, 3.0]]])) + 1000  # two critics, one sample, two atoms
    expected = (log(2) + 0.5 * log(4) + 0.5 * log(4 / 3)) / 2
    assert sac.critic_loss(logits, jnp.array([[0.5, 0.5]])) == pytest.approx(expected, abs=1e-4)
    assert sac.scalar_critic_loss(TWIN_Q[..., None], TARGET[:, None]) == 3  # (0 + 4 + 4 + 4) / 4


def test_sacs_actor_takes_a_draw_as_it_is_and_weighs_discrete_actions():
    assert sac.actor_loss(jnp.array([-1.0, -3.0]), q=jnp.array([1.0, 2.0]), alpha=0.5) == -2.5  # 0.5 * -2 - 1.5
    loss = sac.actor_loss(jnp.log(jnp.array([[0.25, 0.75]])), q=jnp.array([[4.0, 0.0]]), alpha=2.0)
    assert loss == pytest.approx(0.25 * (2 * log(0.25) - 4) + 0.75 * 2 * log(0.75))


def test_sacs_temperature_falls_while_there_is_too_much_entropy():
    assert jax.value_and_grad(sac.temperature_loss)(log(0.5), 3.0) == pytest.approx((1.5, 1.5))


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss"),
    [(1.1, 2, -2.2), (1.5, 2, -2.4), (0.5, 2, -1), (0.5, -2, 1.6), (1.5, -2, 3)],  # the 2nd and 4th are clipped
)
def test_ppo_clips_a_ratio_only_where_it_would_pay(ratio, advantage, loss):
    assert ppo.actor_loss(jnp.array([ratio]), jnp.array([advantage]), clip=0.2) == pytest.approx(loss)


def test_ppos_value_loss_is_half_the_squared_error():
    assert ppo.value_loss(jnp.array([1.0, 2.0]), TARGET) == 1  # (0 + 4) / 2 / 2


def test_ppos_advantages_stop_at_a_termination():
    ones, terminated = jnp.ones((3, 1)), jnp.array([[False], [True], [False]])
    rollout = Rollout(None, None, ones, None, terminated, jnp.zeros((3, 1), bool))
    found = ppo.advantages(rollout, value=2 * ones, next_value=4 * ones, discount=0.5, gae_lambda=0.5)
    assert found.ravel().tolist() == [0.75, -1, 1]  # the deltas are 1, -1 and 1, and the first adds 0.25 * -1
