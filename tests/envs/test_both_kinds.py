"""What works with a compiled simulator works with one on the host."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

import evorl_ext

PUSH = evorl_ext.Box(np.float32([0]), np.float32([2]))


class Compiled(evorl_ext.Env):
    """Observes its steps and its pushes so far, pays a push, and uses three times as much fuel."""

    actions, max_steps = PUSH, 3

    def start(self, key):
        return jnp.zeros(2), jnp.zeros(2)

    def advance(self, key, obs, action):
        obs += jnp.append(1, action)
        return obs, obs, action[0], False, {"fuel": 3 * action[0]}


class OnHost(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (2,)), gymnasium.spaces.Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        self.obs = np.zeros(2, "f")
        return self.obs, {}

    def step(self, action):
        self.obs = self.obs + np.append(1, action)
        return self.obs, action[0], False, False, {"fuel": 3 * action[0], "note": "text"}


def middling(env):
    """A policy that pushes by 1."""
    agent = evorl_ext.agents.BC.of(env, hidden_sizes=(2,))
    state = jax.eval_shape(agent.init, KEY, agent.Hyperparams())
    return agent.policy(jax.tree.map(jnp.zeros_like, state), evorl_ext.Scaling.of(env))


@pytest.mark.parametrize("kind", [Compiled, OnHost])
def test_episodes_extras_and_recordings(kind):
    env = evorl_ext.make_env(kind, max_steps=3, hide_obs=[0])
    policy = middling(env)
    assert evorl_ext.run_episodes(env, policy, KEY, 2).returns.tolist() == [3, 3]
    assert evorl_ext.run_episodes(env, policy, KEY, 2, extra="fuel").returns.tolist() == [9, 9]
    with pytest.raises(evorl_ext.InputError, match="Did you mean 'fuel'"):
        evorl_ext.run_episodes(env, policy, KEY, 2, extra="fule")
    data = evorl_ext.collect(env, KEY, 1, policy)
    assert (data.next_obs.tolist(), data.truncated.tolist()) == ([[1], [2], [3]], [False, False, True])


def test_brax_gives_its_metrics():
    env = evorl_ext.make_env("brax:hopper", backend="spring")
    _, outcome = jax.eval_shape(lambda: env.step(KEY, env.reset(KEY), jnp.zeros(3)))
    assert outcome.extras["reward_forward"].shape == ()


def test_the_host_cannot_be_compiled_and_says_so():
    env = evorl_ext.make_env(OnHost, max_steps=3)
    with pytest.raises(evorl_ext.InputError, match="cannot play it under jit"):
        jax.jit(lambda key: evorl_ext.run_episodes(env, middling(env), key, 1))(KEY)


def least_fuel(key, policy):
    return -evorl_ext.run_episodes(evorl_ext.make_env(OnHost, max_steps=3), policy, key, 1, extra="fuel").returns[0]


@pytest.mark.parametrize(
    "keys",
    [
        {"agent": {"name": "ppo", "hidden_sizes": [4], "batch_size": 4}, "online": {"num_envs": 1, "rollout_steps": 4}}
        | {"pbt": {"rounds": 1, "updates_per_round": 4}},
        {"agent.hidden_size": 2, "evolution.generations": 2},
    ],
    ids=["search", "evolution"],
)
def test_a_fitness_function_can_play_gymnasium(keys, tmp_path):
    config = {"env": OnHost, "env_options": {"max_steps": 3, "workers": 0}, "population": {"size": 4, "devices": 1}}
    run = evorl_ext.train(
        config | keys, {"fitness": {"function": least_fuel, "test_episodes": 2}}, tmp_path, quiet=True
    )
    assert run.summary["best_fitness"] == pytest.approx(-3 * run.summary["test_return"], rel=0.2)


def test_evolution_plays_a_number_of_steps_through_resets_on_either_kind(tmp_path):
    config = {"env_options.max_steps": 3, "population": {"size": 4, "devices": 1}, "agent.hidden_size": 2}
    config |= {"evolution": {"generations": 3, "eval_steps": 5, "mem_transfer": True}, "fitness.test_episodes": 2}
    ours, theirs = (evorl_ext.train(config, {"env": kind}, tmp_path / kind.__name__) for kind in (OnHost, Compiled))
    assert ours.summary["env_steps"] == theirs.summary["env_steps"]
    assert ours.history["fitness"].tolist() == pytest.approx(theirs.history["fitness"].tolist(), abs=1e-4)
