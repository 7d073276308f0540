"""Each agent learns a task whose true values are known, compiled as a user's run is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

import evorl_ext
from evorl_ext.agents import BC

pytestmark = pytest.mark.usefixtures("optimised")
DISCOUNT = 0.5
STATES = np.eye(2, dtype="f")


class TwoSteps(evorl_ext.Env):
    """Pays 1 - (action - aim)^2, with an aim of 0.5 and then of -0.5, and terminates.

    So Q(second, a) = 1 - (a + 0.5)^2, and the best policy has Q(first, 0.5) = 1 + discount.
    """

    actions = evorl_ext.Box(np.float32([-1]), np.float32([1]))
    max_steps = 5

    def start(self, key):
        return jnp.int32(0), jnp.asarray(STATES[0])

    def advance(self, key, step, action):
        return step + 1, jnp.asarray(STATES[1]), 1 - (action[0] - 0.5 + step) ** 2, step == 1


OFFLINE = {"data.collect_episodes": 500, "agent.critic_lr": 3e-3, "agent.tau": 0.05}
RUNS = {
    "sac": {"agent.peak_lr": 3e-3, "agent.tau": 0.05, "agent.log_alpha": -6, "agent.scale_rewards": False},
    "rebrac": OFFLINE | {"agent.actor_bc": 0, "agent.critic_bc": 0, "agent.policy_noise": 0},
    "iql": OFFLINE | {"agent.value_lr": 3e-3, "agent.actor_lr": 3e-3, "agent.expectile": 0.99, "agent.beta": 30},
}


@pytest.mark.parametrize("name", RUNS)
def test_an_agent_finds_the_best_actions_and_their_true_values(name):
    config = {"env": TwoSteps, "population.size": 1, "pbt.rounds": 1, "pbt.updates_per_round": 3000}
    config |= {"agent": {"name": name, "hidden_sizes": [32, 32], "batch_size": 64, "discount": DISCOUNT}}
    workflow, inputs = evorl_ext.make_workflow(config, RUNS[name] | {"fitness.episodes": 1})
    state, metrics = jax.jit(lambda: workflow.step(workflow.init(KEY, inputs)))()
    assert metrics.fitness[0] > 1.97  # the most is 2, and random actions earn 0.83

    agent, state = workflow.groups[0].trainer.agent, jax.tree.map(lambda leaf: leaf[0], state.members["main"].agent)
    more = [agent.Hyperparams()] if name == "sac" else []
    q = agent.q_values(state.critics.variables, STATES[[0, 1, 1]], np.float32([[0.5], [-0.5], [0.5]]), *more)
    assert q.mean(axis=0).tolist() == pytest.approx([1 + DISCOUNT, 1, 0], abs=0.1)


def test_cloning_finds_the_mean_action_of_each_state():
    rng, agent, hyperparams = (
        np.random.default_rng(0),
        BC(2, 1, hidden_sizes=(16,)),
        BC.Hyperparams(actor_lr=1e-2, actor_lr_decay_steps=1000),
    )
    second = np.arange(2000) % 2
    actions = (0.3 - second + rng.uniform(-0.2, 0.2, 2000))[:, None]
    dataset = evorl_ext.load_dataset(
        {"obs": STATES[second], "actions": actions, "rewards": second, "terminals": second}
    )
    buffer = evorl_ext.OfflineBuffer.of(dataset, evorl_ext.Scaling.of(evorl_ext.make_env(TwoSteps)))

    def update(state, key):
        return agent.update(key, state, buffer.sample(key, 64), hyperparams)

    state, metrics = jax.lax.scan(update, agent.init(KEY, hyperparams), jax.random.split(KEY, 1000))
    assert agent.act(KEY, state, STATES)[:, 0].tolist() == pytest.approx([0.3, -0.7], abs=0.02)
    assert metrics["actor_loss"][-100:].mean() == pytest.approx(0.2**2 / 3, rel=0.1)  # the noise's variance
