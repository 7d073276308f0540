"""Episodes of one step that pay 1. At discount 0.5, Q is 1 if they terminate and 2 if time runs out."""

import jax
import jax.numpy as jnp
import pytest
from helpers import KEY, Counter, unit_scaling

from evorl_ext.agents import IQL, SAC, ReBRAC
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.workflows.online import ReplayTrainer
from evorl_ext.workflows.recording import collect
from evorl_ext.workflows.trainer import OfflineTrainer, Task

SMALL = {"discount": 0.5, "tau": 0.1}
OBS, ACTION = jnp.zeros((1, 2)), jnp.zeros((1, 1))
ENDINGS = [(False, 2), (True, 1)]


class OneState(Counter):
    def __init__(self, terminates):
        super().__init__(max_steps=1)
        self.terminates = terminates

    def start(self, key):
        return (), OBS[0]

    def advance(self, key, simulator, action):
        return (), OBS[0], 1.0, self.terminates


@pytest.mark.parametrize(("terminates", "q"), ENDINGS)
@pytest.mark.parametrize("critic", ["categorical", "scalar"])
def test_online(critic, terminates, q):
    agent, task = SAC(2, 1, hidden_sizes=(16,), critic=critic, num_bins=21, differentiable=False), Task(unit_scaling())
    hyperparams = SAC.Hyperparams(n_step=3, scale_rewards=False, log_alpha=-20, peak_lr=1e-2, decay_steps=600, **SMALL)
    trainer = ReplayTrainer(
        agent,
        600,
        OneState(terminates),
        32,
        2,
        updates_per_step=1,
        random_steps=50,
        buffer_size=100,
        max_n_step=3,
        typed=lambda _: hyperparams,
    )

    def train():
        member, steps = trainer.init(KEY, hyperparams, task)
        buffer = trainer.first_buffer(task).add(steps[None], jnp.array([True]))
        state = trainer.train(KEY, member, hyperparams, task, buffer)[0].agent
        return agent.q_values(state.critics.variables, OBS, ACTION, hyperparams)

    assert jax.jit(train)().ravel().tolist() == pytest.approx([q, q], abs=0.1)


@pytest.mark.parametrize(
    ("cls", "values"), [(ReBRAC, {"critic_bc": 1}), (IQL, {"value_lr": 1e-2})], ids=["rebrac", "iql"]
)
def test_offline(cls, values):
    agent, hyperparams = cls(2, 1, hidden_sizes=(16,)), cls.Hyperparams(critic_lr=1e-2, **SMALL, **values)
    trainer = OfflineTrainer(agent, 600, 32, typed=lambda _: hyperparams)

    @jax.jit
    def train(task):
        state = trainer.train(KEY, trainer.init(KEY, hyperparams, task)[0], hyperparams, task, None)[0].agent
        return agent.q_values(state.critic_targets, OBS, ACTION)

    for terminates, q in ENDINGS:
        table = OfflineBuffer.of(collect(OneState(terminates), KEY, 100), unit_scaling())
        assert train(Task(unit_scaling(), table)).ravel().tolist() == pytest.approx([q, q], abs=0.1)
