"""Whole runs in simulators whose spaces and masks are easy to get wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from helpers import KEY, TINY, call
from racers import PLAIN
from simulators import Corridor, Kiln

import evorl_ext
from evorl_ext.build.simulator import build_simulator
from evorl_ext.config.resolve import resolve
from evorl_ext.trees import repeat
from evorl_ext.workflows.episodes import score_on_host


@pytest.mark.parametrize(("low", "high", "dtype"), [(0, 5, "uint8"), (-0.1, 0.1, "float64"), (-0.3, 0.7, "float16")])
def test_a_saved_and_an_exported_policy_give_members_of_the_space(low, high, dtype, tmp_path):
    class Pusher(evorl_ext.plugins.find(PLAIN["agent.name"], "agent")):
        def act(self, key, state, obs):
            return jnp.sin(obs * jnp.array([1.0, 0.37])) * 3

    options = {"kwargs": {"low": low, "high": high, "dtype": dtype}, "max_steps": 3, "workers": 0}
    keys = {"env": Kiln, "env_options": options, "agent.name": Pusher, "population.size": 2, "pbt.rounds": 1}
    run = evorl_ext.train(PLAIN, keys | {"fitness": {"episodes": 1, "test_episodes": 2}}, tmp_path, quiet=True)
    obs, space = np.linspace(0, 9, 50, dtype="f")[:, None], Kiln(low, high, dtype).action_space
    (exported,) = onnxruntime.InferenceSession(run.export(tmp_path / "policy.onnx")).run(None, {"obs": obs})
    for actions in (np.asarray(jax.vmap(run.policy())(obs)[0]), exported):
        assert all(action in space for action in actions)
        assert (actions.min(), actions.max()) == pytest.approx((low, high), abs=1e-3)


def test_the_mask_in_a_simulators_info_is_kept_to_with_no_key(tmp_path, capsys):
    run = evorl_ext.train("pbt-sac-pendulum", [*TINY, {"env": Corridor, "online.random_steps": 5}], tmp_path)
    assert run.summary["test_return"] == 2
    assert run.config["agent"]["action_mask"] == "action_mask"
    assert run.policy()({"observation": 0, "action_mask": np.int8([0, 0, 1])})[0] == 2
    with pytest.raises(evorl_ext.InputError, match="action_mask, observation"):
        run.policy()(np.int64(0))
    assert call(capsys, "evaluate", run.path)[0] == 0


class DeadEnd(evorl_ext.Env):
    """Only the option that is never legal pays. Some episodes have no legal option from the start."""

    actions, max_steps = evorl_ext.Discrete(3), 4

    def start(self, key):
        return 0, {"x": jnp.zeros(1), "action_mask": jnp.array([False, True, True]) & jax.random.bernoulli(key)}

    def advance(self, key, state, action):
        return state, {"x": jnp.zeros(1), "action_mask": jnp.zeros(3, bool)}, 1.0 * (action == 0), False


def test_no_reward_is_earned_where_a_mask_allows_nothing():
    env = evorl_ext.make_env(DeadEnd)
    agent = evorl_ext.agents.PPO.of(env, action_mask="action_mask", hidden_sizes=(4,))
    played = evorl_ext.run_episodes(env, agent.policy(agent.init(KEY, agent.Hyperparams())), KEY, 16)
    assert (played.returns.tolist(), played.lengths.tolist()) == ([0] * 16, [1] * 16)

    of_a_run = build_simulator(resolve("pbt-sac-pendulum", {"env": DeadEnd})[0])
    data = evorl_ext.collect(of_a_run, KEY, 16, action_mask=of_a_run.mask_name)
    assert data.terminated.tolist() == [True] * 16
    assert not data.reward.any()


class Dial(evorl_ext.Env):
    actions, max_steps = evorl_ext.Discrete(5), 2

    def start(self, key):
        return 0.0, jnp.zeros(1)

    def advance(self, key, state, action):
        return state, jnp.zeros(1), action, False


@pytest.mark.parametrize(("action", "total"), [(2.75, 6), (np.nan, np.nan)])
def test_an_actors_floats_mean_the_same_where_the_physics_is_compiled_by_itself(action, total):
    class Steady:
        batched, obs_dim = False, 1

        def reset(self, params, key):
            return ()

        def __call__(self, params, obs, carry):
            return params, carry

    env, policy = evorl_ext.make_env(Dial), evorl_ext.Policy(Steady(), np.float32(action), evorl_ext.Scaling())
    for played in (evorl_ext.run_episodes(env, policy, KEY, 2), score_on_host(env, repeat(policy, 1), KEY, 2)):
        np.testing.assert_array_equal(played.returns.ravel(), [total] * 2)
