import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, flat, noisy
from numpy.testing import assert_allclose
from own_parts import Stateful
from scipy import special, stats

from evorl_ext import InputError, Rollout
from evorl_ext.agents import PPO
from evorl_ext.agents.ppo import minibatches
from evorl_ext.spaces import ObsSpec, Part

STEPS, ENVS = 7, 3
VALUES = {"discount": 0.9, "gae_lambda": 0.8, "clip": 0.15, "value_weight": 0.7, "entropy_weight": 0.05}
MASKED = {"obs_spec": ObsSpec((Part("legal", (3,)), Part("x", (1,)))), "action_mask": "legal"}
KINDS = {
    "continuous": (2, {}),
    "discrete": (1, {"choices": (3,)}),
    "masked": (1, {"choices": (3,), **MASKED}),
    "multi-discrete": (2, {"choices": (3, 2)}),
}


def fixed_rollout(agent):
    """Environment 0 terminates, 1 meets its time limit, and 2 goes on past the rollout's end."""
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(STEPS + 1, ENVS, 4)).astype("f")
    obs[..., 0] = np.abs(obs[..., 0])  # so that action 0 is legal
    terminated, truncated = np.zeros((2, STEPS, ENVS), bool)
    terminated[2, 0] = truncated[4, 1] = True
    next_obs = np.where((terminated | truncated)[..., None], rng.normal(size=(STEPS, ENVS, 4)), obs[1:]).astype("f")
    action = rng.normal(0, 0.8, (STEPS, ENVS, agent.action_dim)).astype("f")
    if agent.choices:
        action = rng.integers(0, agent.choices, action.shape)
        action *= (np.take_along_axis(obs[:-1], action, -1) > 0) if agent.action_mask else 1
    reward = rng.normal(size=(STEPS, ENVS)).astype("f")
    return Rollout(obs[:-1], action, reward, next_obs, terminated, truncated, agent.init_carry(ENVS))


def perceptron(params, x):
    for i in range(len(params)):
        x = (np.maximum(x, 0) if i else x) @ np.float64(params[f"dense{i}"]["kernel"]) + params[f"dense{i}"]["bias"]
    return x


def density(agent, params, obs, action):
    """In float64, by scipy: the log-density and the entropy at one observation."""
    outputs = perceptron(params["actor"], obs)
    if not agent.choices:
        normal = stats.norm(np.tanh(outputs), np.exp(params["log_std"]))
        return normal.logpdf(action).sum(), normal.entropy().sum()
    outputs = np.where(obs[:3] > 0, outputs, -np.inf) if agent.action_mask else outputs
    each = [special.softmax(own) for own in np.split(outputs, np.cumsum(agent.choices)[:-1])]
    return sum(np.log(p[a]) for p, a in zip(each, action, strict=True)), sum(map(stats.entropy, each))


def advantage_by_its_definition(params, rollout, step, env):
    total = 0.0
    for later in range(step, STEPS):
        now, after = (perceptron(params["critic"], own[later, env])[0] for own in (rollout.obs, rollout.next_obs))
        delta = rollout.reward[later, env] + VALUES["discount"] * after * (not rollout.terminated[later, env]) - now
        total += (VALUES["discount"] * VALUES["gae_lambda"]) ** (later - step) * delta
        if rollout.terminated[later, env] or rollout.truncated[later, env]:
            break
    return total


@pytest.mark.parametrize("differentiable", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_loss_and_the_advantages_agree_with_the_papers_formulas(kind, differentiable):
    size, settings = KINDS[kind]
    agent = PPO(4, size, hidden_sizes=(5,), normalize_obs=False, differentiable=differentiable, **settings)
    hyperparams, rollout = PPO.Hyperparams(**VALUES, scale_rewards=False), fixed_rollout(agent)
    shapes = jax.eval_shape(agent.init, KEY, hyperparams)
    old = noisy(shapes.learner.variables["params"])
    new = jax.tree.map(lambda a, b: a + 0.3 * b, old, noisy(old, 1))

    @jax.jit
    def ours():
        state = jax.tree.map(jnp.zeros_like, shapes)
        state = state._replace(learner=state.learner._replace(variables={"params": old}))
        samples = agent.samples(state, rollout, None, hyperparams)
        return samples.advantage, *agent.loss(new, KEY, state, samples, None, hyperparams)

    places = list(np.ndindex(STEPS, ENVS))
    advantage = np.array([advantage_by_its_definition(old, rollout, *at) for at in places])
    (before, _), (after, entropy) = (
        np.array([density(agent, own, rollout.obs[at], rollout.action[at]) for at in places]).T for own in (old, new)
    )
    old_value, value = (perceptron(own["critic"], rollout.obs).ravel() for own in (old, new))
    ratio, white = np.exp(after - before), stats.zscore(advantage)
    loss = -np.minimum(ratio * white, np.clip(ratio, 0.85, 1.15) * white).mean()
    loss += 0.7 * 0.5 * np.mean((value - advantage - old_value) ** 2) - 0.05 * entropy.mean()

    found_advantage, found_loss, metrics = ours()
    assert_allclose(found_advantage.ravel(), advantage, atol=1e-5, rtol=0)
    assert found_loss == pytest.approx(loss, abs=1e-5)
    assert 0.1 < metrics["clipped"] < 0.9


def test_a_memory_is_replayed_as_it_acted_and_forgets_at_an_episodes_start():
    agent, hyperparams = PPO(4, 2, memory="gru", memory_size=6, hidden_sizes=(5,)), PPO.Hyperparams()
    state, rollout = jax.jit(agent.init)(KEY, hyperparams), fixed_rollout(agent)
    params, first = noisy(state.learner.variables["params"]), noisy(rollout.carry.hidden)
    state = state._replace(learner=state.learner._replace(variables={"params": params}))
    samples = jax.jit(agent.samples)(state, rollout, first, hyperparams)
    replayed = jax.jit(agent.forward)(params, state.obs_stats, rollout.obs, first, samples.restart)[0]
    assert_allclose(agent.density(params, replayed, rollout.obs, rollout.action)[0], samples.log_prob, atol=1e-4)

    policy, actions = agent.policy(state), []
    for step in range(STEPS):
        carry = first[0] if step == 0 else policy.reset(KEY) if rollout.terminated[step - 1, 0] else carry  # noqa: F821
        action, carry = policy(rollout.obs[step, 0], carry)
        actions.append(action)
    assert_allclose(actions, np.tanh(replayed[:, 0]), atol=1e-5)
    assert not np.allclose(actions[1], policy(rollout.obs[1, 0], policy.reset(KEY))[0], atol=1e-3)
    with pytest.raises(InputError, match="has a memory"):
        policy(rollout.obs[0, 0])


def test_every_coefficient_changes_the_update_under_vmap():
    agent = PPO(4, 1, choices=(3,), hidden_sizes=(5,), batch_size=7, epochs=2)
    usual = PPO.Hyperparams(**VALUES, lr=0.02)
    changes = [{}, *({name: value / 50} for name, value in VALUES.items()), {"lr": 0.2}, {"grad_clip": None}]
    changes += [{"lr_decay_steps": 3}]
    stacked = jax.tree.map(lambda *own: jnp.array(own), *(usual.replace(**own) for own in changes))
    states, _ = jax.jit(jax.vmap(lambda own: agent.update(KEY, agent.init(KEY, own), fixed_rollout(agent), own)))(
        stacked
    )
    weights = [flat(jax.tree.map(lambda leaf, i=i: leaf[i], states.learner.variables)) for i in range(len(changes))]
    assert [own for own, moved in zip(changes, weights, strict=True) if np.array_equal(moved, weights[0])] == [{}]
    assert states.step.tolist() == [6] * len(changes)


def test_an_epoch_uses_each_sample_once_in_minibatches_of_its_own():
    epochs = np.asarray(minibatches(KEY, 64, 4, 3)).reshape(3, 4, 16)
    assert np.sort(epochs.reshape(3, -1)).tolist() == [list(range(64))] * 3
    assert len({frozenset(rows) for rows in epochs.reshape(-1, 16).tolist()}) == 12
    assert set(np.ravel(minibatches(KEY, 10, 3, 20))) == set(range(10))  # another is left out each time


def test_an_update_of_own_modules_has_a_derivative_in_its_learning_rate():
    agent = PPO(4, 2, actor=nn.Dense(2), critic=nn.Dense(1), optimizer=optax.sgd, epochs=1)

    def moved(lr):
        hyperparams = PPO.Hyperparams(lr=lr)
        state, _ = agent.update(KEY, agent.init(KEY, hyperparams), fixed_rollout(agent), hyperparams)
        return state.learner.variables["params"]["log_std"][0] + 0.5

    value, slope = jax.jit(jax.value_and_grad(moved))(0.1)
    assert abs(value) > 1e-4
    assert slope == pytest.approx(float(value) / 0.1, rel=1e-2)  # one step of plain descent


def test_what_it_cannot_learn_from_is_named():
    agent, hyperparams = PPO(4, 2, hidden_sizes=(5,)), PPO.Hyperparams()
    rollout = fixed_rollout(agent)
    with pytest.raises(InputError, match=r"rollout.action has shape \(7, 3, 1\)"):
        agent.update(KEY, None, rollout._replace(action=rollout.action[..., :1]), hyperparams)
    with pytest.raises(InputError, match="learns from a Rollout"):
        agent.update(KEY, None, tuple(rollout), hyperparams)
    with pytest.raises(InputError, match="batch statistics"):
        PPO(4, 2, actor=Stateful(outputs=2))
