import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, flat, noisy
from numpy.testing import assert_allclose

from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.recurrent import RecurrentNet, chosen, for_loop, noise_ahead, recurrent_policy


@pytest.mark.parametrize(("kind", "weights"), [("rnn", 2902), ("gru", 8502), ("mlp", 352)])
def test_parameters_start_at_zero(kind, weights):
    assert flat(RecurrentNet(kind, 50, 2).create(4)).tolist() == [0] * weights


@pytest.mark.parametrize(("width", "inputs"), [(4, 9), (9, 3)])
def test_the_gru_matches_flaxs(width, inputs):
    network = RecurrentNet("gru", width, 2)
    params, own = noisy(network.create(inputs)), {}
    for name in ("input", "hidden"):
        kernel = params[name]["rows"].T if "rows" in params[name] else params[name]["kernel"]
        own[f"{name}_kernel"], own[f"{name}_bias"] = np.split(kernel, 3, axis=-1), np.split(params[name]["bias"], 3)
    theirs = {}
    for i, gate in enumerate("rzn"):
        theirs[f"i{gate}"] = {"kernel": own["input_kernel"][i], "bias": own["input_bias"][i]}
        theirs[f"h{gate}"] = {"kernel": own["hidden_kernel"][i]}
        if gate == "n":
            theirs["hn"]["bias"] = own["hidden_bias"][i]
        else:
            theirs[f"i{gate}"]["bias"] = own["input_bias"][i] + own["hidden_bias"][i]
    hidden, x = jnp.linspace(-1, 1, width), jnp.linspace(0, 2, inputs)
    expected = nn.GRUCell(width).apply({"params": theirs}, hidden, x)[0]
    assert_allclose(network.apply({"params": params}, hidden, x)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "remembers"), [("rnn", True), ("gru", True), ("mlp", False)])
def test_only_recurrent_networks_remember(kind, remembers):
    network = RecurrentNet(kind, 4, 1)
    settled = Moments(jnp.float32(1e9), jnp.zeros(1), jnp.ones(1))
    policy = recurrent_policy(network, noisy(network.create(1)), settled, (-1.0, 1.0))
    after = [policy([0.0], policy([first], policy.reset(KEY))[1])[0] for first in (-1.0, 1.0)]
    assert (abs(after[0] - after[1]) > 1e-4) == remembers


@pytest.mark.parametrize(("width", "inputs"), [(4, 9), (9, 3), (4, 3)])
def test_the_form_for_loops_is_the_same_policy(width, inputs):
    network = RecurrentNet("rnn", width, 2)
    stats = Moments(jnp.float32(9), jnp.zeros(inputs), jnp.ones(inputs))
    policy = recurrent_policy(network, noisy(network.create(inputs)), stats, (-1.0, 1.0))
    given = jnp.linspace(0, 2, inputs), policy.reset(KEY)._replace(hidden=jnp.linspace(-1, 1, width))
    (action, carry), (expected, after) = for_loop(policy)(*given), policy(*given)
    assert_allclose(flat((action, carry.hidden)), flat((expected, after.hidden)), atol=1e-5)


def test_discrete_actions_are_sampled_from_the_softmax_afresh_at_each_step():
    network = RecurrentNet("rnn", 4, 3)
    params = network.create(1)
    params["head"]["bias"] = jnp.log(jnp.array([0.1, 0.2, 0.7]))
    policy = recurrent_policy(network, params, Moments.empty((1,)), None)
    carry, actions = jax.lax.scan(lambda carry, _: policy([5.0], carry)[::-1], policy.reset(KEY), length=3000)
    assert_allclose(np.bincount(actions) / 3000, [0.1, 0.2, 0.7], atol=0.03)
    assert flat(carry.stats).tolist() == [3000, 5, 0]


def test_pooled_moments_match_numpy_and_skip_empty_sets():
    groups = [np.random.default_rng(n).normal([n, 0.1], [1, 0], (n, 2)).astype("f") for n in (3, 7)]
    sets = [Moments.empty((2,)), *(Moments.empty((2,)).add(g[0]).add_batch(g[1:]) for g in groups)]
    pooled, values = jax.tree.map(lambda *x: jnp.stack(x), *sets).pooled(), np.concatenate(groups).astype("d")
    assert_allclose(flat(pooled), [10, *values.mean(axis=0), *values.var(axis=0)], atol=1e-5)


def test_noise_drawn_ahead_is_what_the_policy_draws():
    network, obs = RecurrentNet("rnn", 4, 3), np.float32([1, 2])
    policy = recurrent_policy(network, noisy(network.create(2)), Moments.empty((2,)), None)
    carry, actions = policy.reset(KEY), []
    for noise in noise_ahead(KEY, 3, 20):
        outputs = policy.actor.outputs(policy.params, obs, carry)[0]
        action, carry = policy(obs, carry)
        assert action == chosen(outputs, noise)
        actions.append(int(action))
    assert len(set(actions)) > 1
