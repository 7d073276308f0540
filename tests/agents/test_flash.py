import numpy as np
import pytest
from helpers import KEY, Rig, flat, random_batch
from numpy.testing import assert_allclose

import evorl_ext
from evorl_ext.agents import SAC
from evorl_ext.networks.flash import Flash
from evorl_ext.networks.network import Network, train_jointly


@pytest.fixture(scope="module")
def rig():
    return Rig(SAC, network="flash", num_bins=11)


def test_the_norms_hold_after_init_and_after_every_step(rig):
    state = rig.state
    for step in range(6):
        for params in (state.actor.variables["params"], *state.critics.variables["params"]):
            for name, layer in params.items():
                if "kernel" in layer:
                    assert_allclose(np.linalg.norm(layer["kernel"], axis=0), 1, rtol=1e-5)
                    assert ("bias" in layer) == (name == "head")
                else:
                    assert np.sum(flat(layer) ** 2) == pytest.approx(len(layer["scale"]), rel=1e-5)
        state = rig.train(state=state, batch=random_batch(seed=step), peak_lr=0.1)[0]
    assert np.abs(state.actor.variables["params"]["wide_norm0"]["bias"]).max() > 0.05


def test_acting_on_one_observation_does_not_depend_on_the_batch(rig):
    state, obs = rig.train(4)[0], 10 * random_batch().obs
    together = rig.agent.act(KEY, state, obs)
    assert_allclose([rig.agent.act(KEY, state, row) for row in obs[:3]], together[:3], atol=1e-6)
    assert np.ptp(together, axis=0).min() > 0.1


def test_each_network_keeps_its_own_statistics_of_both_batches(rig):
    batch = random_batch()
    batch = batch._replace(obs=batch.obs + 4, next_obs=batch.next_obs + 2)
    state, both = rig.train(2, batch, tau=0.5)[0], np.concatenate([batch.obs, batch.next_obs])

    def mean(statistics):
        return statistics["input_norm"]["mean"][:3]

    assert_allclose(
        mean(state.actor.variables["batch_stats"]), 0.01 * both.mean(axis=0), rtol=1e-4
    )  # it has stepped once
    for critic in (*state.critics.variables["batch_stats"], *state.critic_targets["batch_stats"]):
        assert_allclose(mean(critic), (1 - 0.99**2) * both.mean(axis=0), rtol=1e-4)


def test_the_forward_pass_is_the_papers():
    network, x = Network(Flash(4, 2, 3), (3,)), random_batch().obs
    variables = network.init(KEY)
    weights = {name: np.array(layer.get("kernel", 0)) for name, layer in variables["params"].items()}

    def norm(h):
        return (h - h.mean(axis=0)) / np.sqrt(h.var(axis=0) + 1e-5)

    h = norm(x) @ weights["embed"]
    for i in range(2):
        h = h + np.maximum(norm(np.maximum(norm(h @ weights[f"wide{i}"]), 0) @ weights[f"narrow{i}"]), 0)
    expected = h / np.sqrt(np.mean(h**2, axis=1, keepdims=True) + 1e-6) @ weights["head"]
    assert weights["wide0"].shape == (4, 16)
    assert_allclose(train_jointly(network, variables, KEY, [x[:20]], [x[20:]])[0], expected[:20], atol=1e-4)


def test_unequal_widths_are_refused():
    with pytest.raises(evorl_ext.InputError, match="must all be equal"):
        evorl_ext.make_workflow("pbt-sac-pendulum", ["agent.network=flash", "agent.hidden_sizes=[64,32]"])
