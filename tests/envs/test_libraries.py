"""Each adapter against its library's own steps. Those that CI does not install run in scripts/try_libraries.py."""

import gymnasium
import jax
import numpy as np
import pytest
from helpers import KEY

import evorl_ext
from evorl_ext import InputError, make_env
from evorl_ext.workflows.baselines import mask_of, random_action


def episode(env, most=40):
    """The keys, the legal random actions and the outcomes of an episode that starts from KEY."""
    state, step, steps = jax.jit(env.reset)(KEY), jax.jit(env.step), []
    for key in jax.random.split(KEY, most):
        action = random_action(key, env.actions, mask_of(env), state.obs)
        state, outcome = step(key, state, action)
        steps.append((key, action, outcome))
        if outcome.done:
            break
    return steps


def assert_alike(env, outcome, obs, reward, done):
    np.testing.assert_allclose(outcome.next_obs, env.obs_spec.flatten(obs), atol=1e-6)
    assert (float(outcome.reward), bool(outcome.done)) == (pytest.approx(float(reward)), bool(done))


@pytest.mark.parametrize(
    ("task", "kwargs", "end"), [("Snake-v1", {"time_limit": 9}, "truncated"), ("Knapsack-v1", {}, "terminated")]
)
def test_jumanji(task, kwargs, end):
    theirs = pytest.importorskip("jumanji").make(task, **kwargs)
    env = make_env(theirs, max_steps=50)
    (state, step), advance = jax.jit(theirs.reset)(KEY), jax.jit(theirs.step)
    for _, action, outcome in episode(env):
        assert step.observation.action_mask[action]
        state, step = advance(state, action)
        assert_alike(env, outcome, step.observation, step.reward, step.last())
    assert getattr(outcome, end)


def test_jumanjis_mask_of_combinations_makes_one_choice():
    theirs, env = pytest.importorskip("jumanji").make("Tetris-v0"), make_env("jumanji:Tetris-v0")
    (state, step), advance = jax.jit(theirs.reset)(KEY), jax.jit(theirs.step)
    assert (env.actions, env.max_steps) == (evorl_ext.Discrete(40), 400)
    for _, action, outcome in episode(env, 5):
        assert step.observation.action_mask[divmod(int(action), 10)]
        state, step = advance(state, np.array(divmod(int(action), 10)))
        assert_alike(env, outcome, step.observation, step.reward, step.last())


def test_pgx():
    theirs, env = pytest.importorskip("pgx").make("2048"), make_env("pgx:2048", max_steps=500)
    state, advance = jax.jit(theirs.init)(KEY), jax.jit(theirs.step)
    for key, action, outcome in episode(env, 500):
        assert state.legal_action_mask[action]
        state = advance(state, action, key)
        obs = {"observation": state.observation, "action_mask": state.legal_action_mask}
        assert_alike(env, outcome, obs, state.rewards[0], state.terminated)
    assert outcome.terminated
    with pytest.raises(InputError, match="has 2 players"):
        make_env("pgx:tic_tac_toe")


def test_navix():
    theirs = pytest.importorskip("navix").make("Navix-DoorKey-5x5-v0", max_steps=8)
    env = make_env("navix:Navix-DoorKey-5x5-v0", max_steps=8)
    step, advance = jax.jit(theirs.reset)(KEY), jax.jit(theirs.step)
    for _, action, outcome in episode(env):
        step = advance(step, action)
        assert_alike(env, outcome, step.observation, step.reward, step.is_done())
    assert (bool(outcome.truncated), env.obs_spec.parts[0].is_grid, make_env(theirs).max_steps) == (True, True, 8)


def test_craftax():
    theirs = pytest.importorskip("craftax.craftax_env").make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", False)
    env = make_env("craftax:Craftax-Classic-Symbolic-v1", max_steps=6)
    params = theirs.default_params.replace(max_timesteps=6)
    _, state = theirs.reset(KEY, params)
    for key, action, outcome in episode(env):
        obs, state, reward, done, _ = theirs.step(key, state, action, params)
        assert_alike(env, outcome, obs, reward, done)
    assert outcome.truncated


@pytest.mark.parametrize("by_name", [True, False])
def test_envpool(by_name):
    envpool = pytest.importorskip("envpool")
    env = make_env("envpool:CartPole-v1" if by_name else envpool.make_gymnasium("CartPole-v1"), max_steps=12)
    envs = env.open_batch(np.array([5, 6]), restarts=True)
    theirs = [envpool.make_gymnasium("CartPole-v1", seed=[seed], max_episode_steps=12) for seed in (5, 6)]
    observations, ends = [one.reset()[0] for one in theirs], set()
    for time in range(30):
        np.testing.assert_array_equal(envs.obs, np.concatenate(observations))
        actions = np.array([1, time % 2])
        outcome = envs.step(None, actions)
        for row, one in enumerate(theirs):
            obs, reward, terminated, truncated, _ = one.step(actions[row : row + 1])
            assert_alike(
                env, jax.tree.map(lambda x, row=row: x[row], outcome), obs[0], reward[0], terminated | truncated
            )
            observations[row] = one.reset()[0] if outcome.done[row] else obs
            ends.add((bool(outcome.terminated[row]), bool(outcome.truncated[row])))
    assert len(ends) == 3


def test_minigrid():
    pytest.importorskip("minigrid")
    env, theirs = make_env("gymnasium:MiniGrid-GoToDoor-5x5-v0"), gymnasium.make("MiniGrid-GoToDoor-5x5-v0")
    kinds = [(part.name, part.is_text, part.is_grid) for part in env.obs_spec.parts]
    assert kinds == [("direction", False, False), ("mission", True, False), ("image", False, True)]
    envs = env.open_batch(np.array([3]))
    np.testing.assert_array_equal(envs.obs[0], env.obs_spec.flatten(theirs.reset(seed=3)[0]))
    for action in [0, 1] * (env.max_steps // 2):
        outcome, (obs, reward, terminated, truncated, _) = envs.step(None, np.array([action])), theirs.step(action)
        assert_alike(env, jax.tree.map(lambda x: x[0], outcome), obs, reward, terminated or truncated)
    assert truncated
