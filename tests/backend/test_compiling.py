"""Programs that are compiled in a hurry against those that are not."""

import jax
import numpy as np
import pytest
from helpers import KEY, compilations

from evorl_ext import Scaling, make_env, run_episodes
from evorl_ext.agents import SAC
from evorl_ext.backend.compiling import jitted, quick_to_compile


def test_equal_stages_share_a_program_and_others_do_not():
    def scaled(factor, x):
        return factor * x

    one = np.float32(1)
    assert jitted(scaled, (2,), 0, False)(one) == 2
    with compilations() as compiled:
        assert jitted(scaled, (2,), 0, False)(one + 1) == 4
        assert not compiled
        assert jitted(scaled, (3,), 0, False)(one) == 3
        assert len(compiled) == 1


@pytest.mark.usefixtures("optimised")
@pytest.mark.cpu
def test_episodes_score_the_same_up_to_rounding():
    env = make_env("gymnax:Pendulum-v1", max_steps=20)
    agent = SAC(3, 1, hidden_sizes=(16, 16))

    def returns(key):
        policy = agent.policy(agent.init(key, agent.Hyperparams()), Scaling.of(env))
        return run_episodes(env, policy, key, 8).returns

    assert quick_to_compile()
    np.testing.assert_allclose(jax.jit(returns, compiler_options=quick_to_compile())(KEY), jax.jit(returns)(KEY), 1e-4)
