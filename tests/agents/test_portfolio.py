import jax
import pytest
from helpers import KEY, flat, random_batch
from numpy.testing import assert_allclose

from evorl_ext.agents import Portfolio, built_in

AGENT, BATCH = Portfolio(3, 2, hidden_sizes=(8,)), random_batch()


def trained(agent, hyperparams):
    def update(state, key):
        return agent.update(key, state, BATCH, hyperparams)

    state, metrics = jax.lax.scan(update, agent.init(KEY, hyperparams), jax.random.split(KEY, 4))
    return agent.policy(state).params, metrics["actor_loss"]


TRAINED = jax.jit(trained, static_argnums=0)


@pytest.mark.parametrize("name", ["rebrac", "iql", "bc"])
def test_it_is_the_agent_that_its_hyperparameter_names(name):
    hyperparams = Portfolio.Hyperparams(algorithm=name)
    alone = TRAINED(built_in()[name](3, 2, hidden_sizes=(8,)), hyperparams)
    assert_allclose(flat(TRAINED(AGENT, hyperparams)), flat(alone), atol=1e-6)
