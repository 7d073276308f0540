"""Parts of an observation that only the critics read."""

import jax
import numpy as np
import onnxruntime
import pytest
from helpers import KEY, TINY, TINY_SAC, built, flat
from structured import Lamp, Spy

import evorl_ext
from evorl_ext import InputError
from evorl_ext.agents import IQL, PPO, SAC, ReBRAC

OBS = np.random.default_rng(0).normal(size=(5, 6)).astype("f")
OTHER_SECRETS = OBS + np.float32([3, 3, 0, 0, 0, 0])


class Robot(Spy):
    privileged = ("secret",)


@pytest.mark.parametrize(("kind", "more"), [(SAC, {}), (PPO, {}), (PPO, {"memory": "gru"}), (IQL, {}), (ReBRAC, {})])
def test_the_critics_read_them_and_the_actor_does_not(kind, more):
    agent = kind.of(evorl_ext.make_env(Spy), hidden_sizes=(8,), privileged=("secret",), **more)

    @jax.jit
    def actions_and_values(obs):
        state = agent.init(KEY, kind.Hyperparams())
        policy = agent.policy(state)
        action = jax.vmap(lambda row: policy(row, policy.reset(KEY))[0])(obs)
        if kind is PPO:
            return action, agent.forward(state.learner.variables["params"], None, obs, agent.init_carry(5).hidden)[1]
        return action, agent.critics.apply(agent.critics.init(jax.random.split(KEY)), obs, action)

    (action, value), (same_action, other_value) = actions_and_values(OBS), actions_and_values(OTHER_SECRETS)
    np.testing.assert_array_equal(action, same_action)
    assert np.abs(value - other_value).max() > 1e-3
    assert np.abs(actions_and_values(OBS + 1)[0] - action).max() > 1e-5


def test_a_run_saves_and_exports_a_policy_that_does_not_ask_for_them(tmp_path):
    keys = [*TINY_SAC, "agent.privileged=[secret]", "agent.normalize_obs=true", {"env": Spy}]
    run = evorl_ext.train("pbt-sac-pendulum", keys, tmp_path / "run", quiet=True)
    policy, sensed = run.policy(), {"seen": OBS[:, 2:3], "zone": OBS[:, 3:]}
    action = policy(OTHER_SECRETS)[0]
    np.testing.assert_array_equal(policy(sensed)[0], action)
    np.testing.assert_array_equal(policy(sensed | {"secret": OBS[:, :2] * np.nan})[0], action)
    with pytest.raises(InputError, match=r"has no 'zone'; it needs seen, zone"):
        policy({"seen": OBS[:, 2:3]})
    session = onnxruntime.InferenceSession(run.export(tmp_path / "policy.onnx"))
    assert [given.name for given in session.get_inputs()] == ["seen", "zone"]
    np.testing.assert_allclose(flat(session.run(None, sensed)), action.ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Spy, {"privileged": ("secrets",)}, "has no 'secrets'. Did you mean 'secret'"),
        (Spy, {"privileged": ("secret", "seen", "zone")}, "Leave the actor at least one"),
        (Lamp, {"privileged": ("legal",), "action_mask": "legal"}, "a policy needs its mask"),
        ("gymnax:Pendulum-v1", {"privileged": ("speed",)}, "It is one array"),
    ],
)
def test_wrong_parts_are_refused(env, settings, message):
    with pytest.raises(InputError, match=message):
        PPO.of(evorl_ext.make_env(env), **settings)


def test_a_simulators_own_are_used_with_no_key_and_are_hidden_from_an_evolved_agent():
    assert built("pbt-ppo-cartpole", [*TINY, {"env": Robot}]).config.resolved()["agent"]["privileged"] == ["secret"]
    assert built("pbt-ppo-cartpole", [*TINY, {"env": Robot, "agent.privileged": []}]).config.agent.privileged == ()
    evolved = built("es-rnn-pendulum", [{"env": Robot}]).simulator
    np.testing.assert_array_equal(evolved.reset(KEY).obs, evorl_ext.make_env(Robot).reset(KEY).obs[2:])
