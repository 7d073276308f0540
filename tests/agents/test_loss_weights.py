import numpy as np
import optax
import pytest
from helpers import Rig, flat
from numpy.testing import assert_allclose

from evorl_ext.agents import IQL, SAC, ReBRAC

RIGS = {
    "rebrac": lambda: Rig(ReBRAC, policy_freq=1),
    "iql": lambda: Rig(IQL),
    "sac": lambda: Rig(SAC, actor_period=1, num_bins=11),
}


@pytest.fixture(scope="module", params=RIGS)
def rig(request):
    return RIGS[request.param]()


def weights(state, role):
    if role == "actor":
        return flat(state.actor.variables)
    return flat((state.critics.variables, state.value.variables if hasattr(state, "value") else ()))


def distance(rig, role, **changes):
    return np.linalg.norm(weights(rig.train(**changes)[0], role) - weights(rig.state, role))


@pytest.mark.parametrize("role", ["actor", "critic"])
def test_a_loss_weight_scales_the_step(rig, role):
    assert distance(rig, role, **{f"{role}_loss_weight": 3}) == pytest.approx(3 * distance(rig, role), rel=1e-2)
    assert distance(rig, role, **{f"{role}_loss_weight": 0}) == 0 < distance(rig, role)


@pytest.mark.parametrize("role", ["actor", "critic"])
def test_adam_cancels_a_weight_on_the_loss(rig, role):
    weighted = distance(rig, role, loss_weighting="loss", **{f"{role}_loss_weight": 3})
    assert weighted == pytest.approx(distance(rig, role), rel=1e-2)


def test_a_weight_on_the_loss_comes_before_the_clip(rig):
    def gradient_norm(**changes):
        return 10 * optax.tree.norm(rig.train(loss_weighting="loss", **changes)[0].actor.opt_state[0].mu)

    assert_allclose(gradient_norm(actor_loss_weight=3), 3 * gradient_norm(), rtol=1e-4)
    assert_allclose(gradient_norm(actor_loss_weight=1000, actor_grad_clip=0.01), 0.01, rtol=1e-3)
