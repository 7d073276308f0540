import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, flat, noisy
from numpy.testing import assert_allclose

from evorl_ext.networks.flash import Flash
from evorl_ext.networks.mlp import MLP

X = jnp.asarray(np.random.default_rng(0).normal(size=(2, 5, 3)), jnp.float32)


def with_flax(network, params, x):
    for i, width in enumerate(network.hidden_sizes):
        x = nn.Dense(width).apply({"params": params[f"dense{i}"]}, x)
        x = nn.relu(x) if network.norm == "after_relu" else x
        x = nn.LayerNorm(1e-5, use_fast_variance=False).apply({"params": params[f"norm{i}"]}, x)
        x = nn.relu(x) if network.norm == "before_relu" else x
    return nn.Dense(network.outputs).apply({"params": params["dense2"]}, x)


def value_and_gradients(run, params, x):
    return flat(jax.jit(jax.value_and_grad(lambda p, x: jnp.sin(run(p, x)).sum(), (0, 1)))(params, x))


@pytest.mark.parametrize(("backend", "norm"), [("cpu", "before_relu"), ("cpu", "after_relu"), ("gpu", "after_relu")])
def test_written_out_gradients_match_autodiff_through_flax(backend, norm, monkeypatch, request):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    MLP._outputs.clear_cache()
    request.addfinalizer(MLP._outputs.clear_cache)
    network = MLP((20, 17), 2, norm)  # its first and last products are thin ones
    params = noisy(network.create(KEY, 3))
    expected = value_and_gradients(lambda p, x: with_flax(network, p, x), params, X)
    assert_allclose(value_and_gradients(network.run, params, X), expected, rtol=1e-4, atol=1e-4)


def test_a_policys_network_has_forward_derivatives():
    network = MLP((8, 8), 2, "before_relu")
    params = network.create(KEY, 3)
    forward = jax.jit(jax.jacfwd(network.predict, 1))(params, X[0, 0])
    assert_allclose(forward, jax.jit(jax.jacrev(network.run, 1))(params, X[0, 0]), atol=1e-5)


@pytest.mark.parametrize("make", [lambda t: MLP((32, 32), 2, "before_relu", t), lambda t: Flash(8, 1, 2, t)])
def test_bfloat16_rounds_training_and_leaves_weights_and_policies_alone(make):
    full, half = make("float32"), make("bfloat16")
    params = half.create(KEY, 3)
    grads = jax.eval_shape(jax.grad(lambda p: half.run(p, X).sum()), params)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((params, grads))} == {"float32"}
    exact, rounded = (value_and_gradients(network.run, params, X) for network in (full, half))
    assert 1e-5 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05
    assert (jax.jit(half.predict)(params, X) == jax.jit(full.predict)(params, X)).all()
