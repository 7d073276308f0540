"""A subclass adds a term to a built-in agent's loss, and a hyperparameter for its weight."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, random_batch

from evorl_ext import Rollout
from evorl_ext.agents import BC, IQL, PPO, SAC, ReBRAC, hyperparam


@pytest.mark.parametrize("kind", [SAC, PPO, ReBRAC, IQL, BC])
def test_the_added_terms_are_descended(kind):
    class Pulled(kind):
        class Hyperparams(kind.Hyperparams):
            pull: float = hyperparam(0.0, "Towards actions of 0.5, and values of 2.")

        def actor_loss(self, forward, hyperparams):
            away = forward.act(forward.batch.obs) - 0.5
            return super().actor_loss(forward, hyperparams) + hyperparams.pull * jnp.mean(away**2)

        def critic_loss(self, forward, hyperparams):
            given = [forward.batch.obs] if kind is PPO else [forward.batch.obs, forward.batch.action]
            return super().critic_loss(forward, hyperparams) + hyperparams.pull * jnp.mean(
                (forward.value(*given) - 2) ** 2
            )

    agent, batch = Pulled(3, 2, hidden_sizes=(16,)), random_batch()
    rates = {name: 2e-2 for name in ("lr", "peak_lr", "actor_lr", "critic_lr") if hasattr(kind.Hyperparams, name)}
    steps = Rollout(*(x[None] for x in (*batch[:5], batch.terminated))) if kind is PPO else batch

    @jax.jit
    def trained(values):
        state, _ = jax.lax.scan(
            lambda s, key: agent.update(key, s, steps, values), agent.init(KEY, values), jax.random.split(KEY, 150)
        )
        value = 2.0
        if kind is PPO:
            value = agent.forward(state.learner.variables["params"], state.obs_stats, batch.obs, None)[1]
        elif kind is not BC:
            value = agent.q_values(state.critics.variables, batch.obs, batch.action, *([values] if kind is SAC else []))
        return jnp.abs(agent.act(KEY, state, batch.obs) - 0.5).mean(), jnp.abs(value - 2).mean()

    plain, pulled = (np.array(trained(Pulled.Hyperparams(pull=pull, **rates))) for pull in (0.0, 1000.0))
    assert (plain[0] > 0.3, pulled.max() < 0.2) == (True, True)
