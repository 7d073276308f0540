"""Each tuned form against the plain form that it stands for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, flat, noisy
from numpy.testing import assert_allclose

from evorl_ext.backend.control import when
from evorl_ext.networks import network as networks
from evorl_ext.networks.flash import Flash
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network, Twins

X = jnp.asarray(np.random.default_rng(0).normal(size=(2, 5, 3)), jnp.float32)


def value_and_gradients(run, variables, rows=X):
    return flat(jax.jit(jax.value_and_grad(lambda v, x: jnp.sin(run(v, x)).sum(), (0, 1)))(variables, rows))


@pytest.mark.parametrize(("norm", "count"), [("none", 5), ("none", 128), ("before_relu", 5), ("after_relu", 5)])
@pytest.mark.cpu
def test_written_out_gradients_match_autodiff_through_flax(norm, count):
    rows = jnp.asarray(np.random.default_rng(0).normal(size=(2, count, 3)), jnp.float32)
    module = MLP((20, 17), 2, norm)  # its first and last products are thin ones
    tuned = Network(module, (3,), tuned=True)
    variables = noisy(tuned.init(KEY))
    assert "custom_vjp" in str(jax.make_jaxpr(tuned.apply)(variables, X))
    expected = value_and_gradients(module.apply, variables, rows)
    assert_allclose(value_and_gradients(tuned.apply, variables, rows), expected, rtol=1e-4, atol=1e-4)


def test_one_draw_starts_the_layers_as_flax_would():
    module = MLP((400,), 300, "after_relu")
    ours, plain = Network(module, (25,)).init(KEY), module.init(KEY, jnp.zeros((1, 25)))
    assert jax.tree.map(np.shape, ours) == jax.tree.map(np.shape, plain)
    for params in (ours["params"], plain["params"]):
        for layer, bound in (("dense0", 1 / 5), ("dense1", 1 / 20)):
            for values in params[layer].values():
                assert np.abs(values).max() <= bound
                assert values.std() == pytest.approx(bound / np.sqrt(3), rel=0.1)
        assert (params["norm0"]["scale"] == 1).all()


@pytest.mark.parametrize(
    ("make", "tuned"),
    [(lambda t: MLP((32, 32), 2, "before_relu", t), tuned) for tuned in (False, True)]
    + [(lambda t: Flash(8, 1, 2, t), False)],
)
def test_bfloat16_rounds_training_and_leaves_weights_and_policies_alone(make, tuned):
    full, half = (Network(make(dtype), (3,), tuned) for dtype in ("float32", "bfloat16"))
    variables = half.init(KEY)
    grads = jax.eval_shape(jax.grad(lambda v: half.apply(v, X).sum()), variables)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((variables, grads))} == {"float32"}
    exact, rounded = (value_and_gradients(network.apply, variables) for network in (full, half))
    assert 1e-5 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05
    assert half.for_policy() == full.for_policy()


def test_stacked_twins_match_twins_in_turn(monkeypatch):
    twins = Twins(Network(Flash(4, 1, 2), (3,)))
    variables = jax.jit(twins.init)(jax.random.split(KEY))

    def results():
        return flat(jax.jit(lambda: twins.train(variables, KEY, X))())

    in_turn = results()
    monkeypatch.setattr(networks, "on_cpu", lambda: False)
    assert_allclose(results(), in_turn, atol=1e-5)


def test_when_matches_cond():
    flags, values = np.array([True, False, True]), np.arange(3.0)
    looped = jax.vmap(lambda flag, value: when(flag, jnp.cos, value))(flags, values)
    plain = jax.vmap(lambda flag, value: jax.lax.cond(flag, jnp.cos, lambda same: same, value))(flags, values)
    assert_allclose(looped, plain, rtol=1e-6)
