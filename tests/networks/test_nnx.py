"""Modules of Flax NNX, where those of linen go."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import KEY, TINY_SAC, flat, random_batch

import evorl_ext
from evorl_ext import InputError, plugins
from evorl_ext.agents import IQL, PPO, SAC


class Net(nnx.Module):
    def __init__(self, in_features, outputs=2, width=8, *, rngs):
        self.layers = nnx.List([nnx.Linear(in_features, width, rngs=rngs), nnx.Linear(width, outputs, rngs=rngs)])

    def __call__(self, x):
        return self.layers[1](nnx.relu(self.layers[0](x)))


class Critic(nnx.Module):
    def __init__(self, obs_dim, action_dim, rngs):
        self.hidden, self.head = nnx.Linear(obs_dim + action_dim, 8, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, obs, action):
        return self.head(self.dropout(self.norm(self.hidden(jnp.concatenate([obs, action], axis=-1)))))


@pytest.mark.parametrize("critic", [Critic, Critic(3, 2, nnx.Rngs(0))], ids=["class", "instance"])
def test_twins_differ_and_statistics_and_dropout_are_for_training(critic):
    agent, batch = SAC(3, 2, actor=functools.partial(Net, outputs=4), critic=critic), random_batch()
    state = jax.jit(agent.init)(KEY, SAC.Hyperparams())
    variables = state.critics.variables
    one, other = agent.critics.apply(variables, batch.obs, batch.action)
    assert np.abs(one - other).max() > 1e-2
    np.testing.assert_allclose(agent.critics.apply(variables, batch.obs[:1], batch.action[:1])[0], one[:1], atol=1e-5)
    train = jax.jit(lambda key: agent.critics.train(variables, key, batch.obs, batch.action)[0])
    assert np.abs(train(KEY) - train(jax.random.key(1))).max() > 1e-2
    after, _ = jax.jit(agent.update)(KEY, state, batch, SAC.Hyperparams(actor_period=1))
    for part in (lambda s: s.actor.variables, lambda s: s.critics.variables["batch_stats"]):
        assert np.abs(flat(part(after)) - flat(part(state))).max() > 1e-5


def test_every_role_takes_one_and_a_wrong_one_is_named():
    value = functools.partial(Net, outputs=1)
    assert PPO(3, 2, actor=Net, critic=value, memory="gru").value_net.inputs == (67,)
    assert IQL(3, 2, actor=Net, critic=Critic, value=value).value_net.check("value", {1: ""}) == 1
    with pytest.raises(InputError, match=r"actor: Net returns shape \(7, 2\)"):
        SAC(3, 2, actor=Net)


def test_a_run_names_it_with_its_arguments_and_loads_and_exports_it(tmp_path):
    actor = functools.partial(Net, width=5)
    assert plugins.find(f"python:{__name__}.Net(width=5)", "agent.actor").keywords == actor.keywords
    run = evorl_ext.train("pbt-sac-pendulum", [*TINY_SAC, {"agent.actor": actor}], tmp_path / "run", quiet=True)
    assert "width=5" in run.config["agent"]["actor"]
    assert run.policy().params["params"]["layers_0_kernel"].shape == (3, 5)
    assert run.export(tmp_path / "policy.onnx").exists()
