import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY
from numpy.testing import assert_allclose

from evorl_ext.networks.distributions import tanh_gaussian
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.normalize import Moments, to_bounds


def test_dropout_drops_its_share_and_keeps_the_mean():
    eye = {"kernel": np.eye(100, dtype="f"), "bias": np.zeros(100, "f")}
    out = MLP((100,), 100).apply(
        {"params": {"dense0": eye, "dense1": eye}}, jnp.ones((200, 100)), 0.2, rngs={"dropout": KEY}
    )
    assert (out == 0).mean() == pytest.approx(0.2, abs=0.01)
    assert out.max() == pytest.approx(1.25)


def test_the_squashed_density_integrates_to_one_and_stays_finite():
    action, log_prob = tanh_gaussian(jnp.array([0.4]), jnp.array([-0.5]), jnp.linspace(-6, 6, 4001)[:, None])
    assert np.trapezoid(np.exp(log_prob), action[:, 0]) == pytest.approx(1, abs=1e-3)
    assert np.isfinite(jax.grad(lambda m: tanh_gaussian(m, jnp.zeros(1), jnp.zeros(1))[1])(jnp.array([50.0]))).all()


def test_moments_match_numpy_and_never_go_negative():
    values = np.random.default_rng(0).normal(1000, [0.1, 0], (10, 7, 2)).astype("f")
    moments = Moments.empty((2,))
    for batch in values:
        moments = moments.add_batch(batch)
    assert_allclose(moments.mean, values.mean(axis=(0, 1)), rtol=1e-6)
    assert_allclose(moments.variance, values.astype("d").var(axis=(0, 1)), rtol=1e-2)


def test_actions_map_to_uneven_bounds():
    assert to_bounds(jnp.array([-1.0, 0.0, 1.0]), 2.0, 6.0).tolist() == [2, 4, 6]
