"""Actions with several choices, or with amounts and choices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

from evorl_ext import Batch, Rollout
from evorl_ext.agents import PPO, SAC
from evorl_ext.agents.sac_actions import Factored
from evorl_ext.networks.heads import ScalarHead
from evorl_ext.networks.softmaxes import Softmaxes

OBS = np.tile(np.float32([[-1], [1]]), (64, 1))


def test_the_gradient_for_choices_is_that_of_the_exact_mean():
    actions, table = Factored(Softmaxes((2, 3))), jnp.array([[0.0, 3, -1], [2, -2, 5]])
    logits, noise = jnp.array([0.3, -0.2, 0.5, 0.0, -1]), jax.random.normal(KEY, (20_000, 5))

    def critics(action):
        (one_hot,) = actions.for_critics(action)
        return jnp.einsum("bi,ij,bj->b", one_hot[:, :2], table, one_hot[:, 2:])[None, :, None]

    def sampled(logits):
        drawn, _ = actions.candidates(jnp.tile(logits, (len(noise), 1)), noise, noise)
        return actions.q(ScalarHead(), critics, drawn, None).mean()

    def exact(logits):
        return jax.nn.softmax(logits[:2]) @ table @ jax.nn.softmax(logits[2:])

    for ours, wanted in zip(
        jax.jit(jax.value_and_grad(sampled))(logits), jax.value_and_grad(exact)(logits), strict=True
    ):
        np.testing.assert_allclose(ours, wanted, atol=0.04)


@pytest.mark.parametrize(
    ("kind", "spaces", "best"),
    [
        (SAC, {"mixed_choices": (3,)}, [[0.5, 0], [-0.5, 1]]),
        (PPO, {"mixed_choices": (3,)}, [[0.5, 0], [-0.5, 1]]),
        (SAC, {"choices": (2, 3)}, [[1, 0], [0, 2]]),
    ],
)
def test_each_state_gets_its_best_action(kind, spaces, best):
    more = {"num_bins": 21} if kind is SAC else {"batch_size": 128, "epochs": 2}
    agent, wanted = kind(1, 2, hidden_sizes=(16,), **spaces, **more), np.tile(np.float32(best), (64, 1))
    values = kind.Hyperparams(peak_lr=1e-2, scale_rewards=False) if kind is SAC else kind.Hyperparams(lr=5e-3)

    def step(state, key):
        action, _ = agent.explore(key, state, agent.init_carry(len(OBS)), OBS, values)
        reward, ended = -jnp.abs(action - wanted).sum(axis=1), jnp.ones(len(OBS))
        batch = Batch(OBS, action.astype("f"), reward, OBS, ended)
        if kind is PPO:
            batch = Rollout(*(x[None] for x in (OBS, action, reward, OBS, ended, 0 * ended)))
        return agent.update(jax.random.fold_in(key, 1), state, batch, values)[0], action

    state, taken = jax.jit(lambda: jax.lax.scan(step, agent.init(KEY, values), jax.random.split(KEY, 500)))()
    assert set(np.unique(taken[..., 1])) == ({-1, 0, 1} if agent.mixed else {0, 1, 2})
    np.testing.assert_allclose(agent.act(KEY, state, OBS[:2]), best, atol=0.15)
