import jax
import numpy as np
import optax
import pytest
from helpers import KEY, Rig, flat, random_batch
from numpy.testing import assert_allclose

from evorl_ext.agents import IQL
from evorl_ext.agents.iql import advantage_weights


@pytest.fixture(scope="module")
def rig():
    return Rig(IQL)


def first_gradient(learner):
    """After one step, Adam's first moment is a tenth of the gradient that it was given."""
    return jax.tree.map(lambda mu: 10 * mu, learner.opt_state[0].mu)


def test_v_is_clipped_by_its_own_norm_and_the_critics_by_their_joint_one(rig):
    state, _ = rig.train(critic_grad_clip=0.01)
    assert optax.tree.norm(first_gradient(state.value)) == pytest.approx(0.01, rel=1e-3)
    assert optax.tree.norm(first_gradient(state.critics)) == pytest.approx(0.01, rel=1e-3)
    assert optax.tree.norm(first_gradient(rig.train()[0].value)) > 0.02


@pytest.mark.parametrize("name", ["value", "critics"])
def test_l2_is_added_after_the_clip_and_before_adam(rig, name):
    state, _ = rig.train(critic_grad_clip=1e-6, critic_l2=0.5)
    before = flat(getattr(rig.state, name).variables)
    assert_allclose(flat(first_gradient(getattr(state, name))), 0.5 * before, atol=2e-6)


def test_actions_are_clipped_just_inside_the_bounds(rig):
    def loss(value):
        params = {
            "mean": jax.tree.map(np.zeros_like, rig.state.actor.variables["params"]["mean"]),
            "log_std": np.zeros(2, "f"),
        }
        batch = random_batch(1)._replace(action=np.full((1, 2), value, "f"))
        return float(rig.agent.actor_objective({"params": params}, KEY, rig.state, batch, 1.0, rig.hyperparams())[0])

    assert loss(3) == loss(1) == loss(1 - 1e-6) == loss(-3)
    assert loss(1) == pytest.approx(1 + np.log(2 * np.pi), abs=1e-5)
    assert loss(0.999) < loss(1)


def test_dropout_acts_in_training_only(rig):
    def actor_loss(seed, dropout):
        return float(rig.train(key=jax.random.key(seed), dropout=dropout)[1]["actor_loss"])

    assert actor_loss(0, 0) == actor_loss(1, 0)
    assert actor_loss(0, 0.5) != actor_loss(1, 0.5)
    state, obs = rig.train(dropout=0.5)[0], random_batch().obs
    x, layers = obs, state.actor.variables["params"]["mean"]
    for name in ("dense0", "dense1"):  # every unit is kept, and none is scaled up
        x = np.maximum(x @ layers[name]["kernel"] + layers[name]["bias"], 0)
    expected = np.tanh(x @ layers["dense2"]["kernel"] + layers["dense2"]["bias"])
    assert_allclose(rig.agent.act(KEY, state, obs), expected, atol=1e-6)


def test_weights_are_capped_and_a_constant_advantage_whitens_to_one(rig):
    assert advantage_weights(np.float32([0, 1e4]), 1, rig.hyperparams()).tolist() == [1, 100]
    assert advantage_weights(np.float32([7, 7]), 1, rig.hyperparams(adv_norm="whiten")).tolist() == [1, 1]


def test_default_layers():
    agent = IQL(3, 2)
    assert agent.actor_net.module.hidden_sizes == (256, 256)
    assert agent.critics.network.module.hidden_sizes == (256, 256, 256)
