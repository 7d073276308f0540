import chex
import jax
import jax.numpy as jnp
from helpers import KEY

import evorl_ext
from evorl_ext.envs.pool import step_all


class World(evorl_ext.Env):
    """Its reset has many operations, and a third of its steps end an episode."""

    actions = evorl_ext.Discrete(3)
    max_steps = 10

    def start(self, key):
        level = jax.random.uniform(key, (2,))
        for _ in range(600):
            level = level + 1
        return (level, key), level

    def advance(self, key, simulator, action):
        return simulator, simulator[0], 1.0, action == 0


def test_resetting_only_the_ended_environments_changes_nothing():
    env, keys = evorl_ext.make_env(World), jax.random.split(KEY, (2, 18))
    given = keys[1], jax.vmap(env.reset)(keys[0]), jnp.arange(18) % 3
    in_turn = jax.jit(lambda *given: step_all(env, *given))
    assert "argmax" in str(jax.make_jaxpr(in_turn)(*given))
    states, outcome = in_turn(*given)
    expected = jax.jit(jax.vmap(env.step_and_reset))(*given)
    chex.assert_trees_all_close((states.obs, outcome), (expected[0].obs, expected[1]))
    assert (states.simulator[1] == expected[0].simulator[1]).all()
    assert ((states.obs != given[1].obs).any(axis=1) == outcome.done).all()
    assert outcome.done.sum() == 6
