"""The agents under a user's own transformations, with the user's own parts."""

import copy
import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, flat, random_batch
from numpy.testing import assert_allclose
from own_parts import Actor, Critic, Stateful, clipped_sgd

import evorl_ext
from evorl_ext.agents import BC, IQL, SAC, ReBRAC, built_in
from evorl_ext.trees import take

FROM_BATCHES = [name for name, cls in built_in().items() if cls.needs.experience != "rollout"]
BATCH = random_batch(16)
RATES = {"bc": "actor_lr", "iql": "actor_lr", "portfolio": "actor_lr", "rebrac": "actor_lr", "sac": "peak_lr"}


def small(cls, **settings):
    return cls(3, 2, hidden_sizes=(8,), **({"num_bins": 11} if cls is SAC else {}) | settings)


def trained(agent, hyperparams, updates=4, batch=BATCH):
    def update(state, key):
        return agent.update(key, state, batch, hyperparams)

    return jax.lax.scan(update, agent.init(KEY, hyperparams), jax.random.split(KEY, updates))[0]


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [(BC, "actor_lr", 0.05), (ReBRAC, "actor_bc", 0.5), (IQL, "beta", 3.0), (SAC, "log_alpha", -1.0)],
)
def test_derivatives_through_updates_match_finite_differences(cls, name, value):
    agent = small(cls, optimizer=optax.sgd)  # Adam's first steps are too sharp for finite differences
    fast = dict.fromkeys(
        [name for name in ("actor_lr", "critic_lr", "value_lr", "peak_lr") if hasattr(cls.Hyperparams, name)], 0.05
    )

    @jax.jit
    def outcome(value):
        with jax.default_matmul_precision("highest"):
            return jnp.sum(agent.act(KEY, trained(agent, cls.Hyperparams(**fast | {name: value})), BATCH.obs))

    slope = float(outcome(1.01 * value) - outcome(0.99 * value)) / (0.02 * value)
    assert abs(slope) > 5e-3
    assert jax.grad(outcome)(value) == pytest.approx(slope, rel=0.05)
    assert jax.jacfwd(outcome)(value) == pytest.approx(slope, rel=0.05)


@pytest.mark.parametrize("name", FROM_BATCHES)
def test_derivatives_through_adam_are_finite_where_a_unit_is_dead(name):
    cls, batch = built_in()[name], BATCH._replace(obs=BATCH.obs * np.float32([0, 1, 1]))
    agent = small(cls, **{"normalize_obs": True} if cls is SAC else {})

    def outcome(reward, obs):
        state = trained(agent, cls.Hyperparams(actor_grad_clip=1.0), batch=batch._replace(reward=reward, obs=obs))
        return jnp.sum(agent.act(KEY, state, BATCH.obs))

    slopes = flat(jax.jit(jax.grad(outcome, (0, 1)))(batch.reward, batch.obs))
    assert np.isfinite(slopes).all()
    assert slopes.any()


def test_hyperparameters_that_differ_in_names_flags_and_nones_stack_into_one_program():
    agent = small(ReBRAC)
    sets = [ReBRAC.Hyperparams(normalize_q=False), *(ReBRAC.Hyperparams(**own) for own in ReBRAC.variants.values())]
    one = jax.jit(functools.partial(trained, agent))
    together = jax.jit(jax.vmap(one))(jax.tree.map(lambda *leaves: jnp.array(leaves), *sets))
    for i, hyperparams in enumerate(sets):
        assert_allclose(flat(take(together, i)), flat(one(hyperparams)), atol=1e-4)
    assert len({flat(take(together.actor, i)).tobytes() for i in range(4)}) == 4


def test_hyperparameters_are_plain_values_with_docs_and_checks():
    hyperparams = ReBRAC.Hyperparams(actor_bc=1).replace(actor_q="mean")
    assert repr(hyperparams.actor_bc) == "1.0"
    assert hyperparams.actor_q == "mean"
    assert hyperparams.normalize_q is True
    assert hyperparams.actor_grad_clip is None
    assert "Weight of cloning" in ReBRAC.Hyperparams.__doc__
    assert hyperparams == copy.deepcopy(hyperparams)
    with pytest.raises(dataclasses.FrozenInstanceError):
        hyperparams.tau = 1
    with pytest.raises(TypeError, match="Did you mean 'actor_bc'"):
        ReBRAC.Hyperparams(actor_bcc=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ReBRAC.Hyperparams(tau=2), "tau: .*less than or equal to 1"),
        (lambda: ReBRAC.Hyperparams(actor_q="men"), "Did you mean 'mean'"),
        (lambda: ReBRAC.Hyperparams(actor_q=jnp.int32(1)), "must be one of first, mean, min"),
        (lambda: SAC.Hyperparams(v_min=6), "must be below v_max"),
        (lambda: BC.Hyperparams(actor_lr=np.float32(-1)), "actor_lr: .*greater than 0"),
        (lambda: jax.jit(lambda own: own.actor_q == "men")(ReBRAC.Hyperparams()), "Did you mean 'mean'"),
        (lambda: BC(3, 2, optimizer=optax.scale_by_adam), "takes none"),
        (lambda: BC(3, 2, optimizer=lambda lr: optax.adam(1e-3)), "ignores the learning rate"),
        (lambda: BC(3, 1, actor=nn.Sequential([nn.Dense(1), lambda x: 2 * nn.tanh(x)])), r"2 \* tanh"),
        (lambda: SAC(3, 1, actor=nn.Sequential([nn.Dense(1), lambda x: (x, x)])), "Concatenate"),
        (lambda: evorl_ext.Scaling([0], [0], [-1], [1]).checked(1, 1), "obs_std above 0"),
        (lambda: evorl_ext.Scaling([0], [1], [-1], [1]).checked(3, 1), "two vectors of size 3"),
        (lambda: ReBRAC(3, 0), "action_dim"),
        (lambda: ReBRAC(3, 2, hidden_sizes=[8, 0]), "hidden_sizes"),
        (lambda: ReBRAC(3, 2, actor=Actor(3)), r"actor: Actor returns shape \(7, 3\).*\(7, 2\)"),
        (lambda: ReBRAC(3, 2, actor=Actor), "must be an instance"),
        (lambda: ReBRAC(3, 2, actor=Critic()), "actor: Critic fails on inputs"),
        (lambda: IQL(3, 2, value=Actor(2)), "value: Actor returns shape"),
        (lambda: SAC(3, 2, actor=Actor(2)), "means and then their raw log stds"),
        (lambda: SAC(3, 2, critic=Actor(51)), r"critic: .*\(7, 101\)"),
        (lambda: SAC(3, 2, critic="scaler"), "Did you mean 'scalar'"),
        (lambda: IQL(3, 2, optimizer=optax.adamw(1e-3)), "function of the learning rate"),
        (lambda: IQL(3, 2, optimizer=optax.lbfgs), "optimizer cannot step"),
        (lambda: trained(small(IQL), IQL.Hyperparams(), batch=BATCH._replace(reward=BATCH.reward[:, None])), "reward"),
        (lambda: trained(small(IQL), ReBRAC.Hyperparams()), "IQL.Hyperparams"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(evorl_ext.InputError, match=message):
        make()


@pytest.mark.parametrize("name", FROM_BATCHES)
def test_own_modules_learn_and_keep_their_statistics(name):
    cls = built_in()[name]
    parts = {"actor": Stateful(4 if cls is SAC else 2)} | ({} if cls is BC else {"critic": Critic()})
    agent = cls(3, 2, optimizer=clipped_sgd, **parts | ({"value": Stateful()} if cls is IQL else {}))

    @jax.jit
    def after(lr):
        return trained(agent, cls.Hyperparams(**{RATES[name]: lr}), updates=2)

    def variables(lr):
        return agent.policy(after(lr)).params

    def step_at(lr):
        return np.linalg.norm(flat(variables(lr)["params"]) - flat(variables(0.0)["params"]))

    assert step_at(2e-3) == pytest.approx(2 * step_at(1e-3), rel=0.05)
    assert step_at(1e-3) > 0
    state = after(1e-3)
    assert flat(variables(1e-3)["batch_stats"]["BatchNorm_0"]["mean"]).all()
    policy = agent.policy(state)
    assert isinstance(policy, evorl_ext.Policy)
    assert_allclose(policy(BATCH.obs[0])[0], policy(BATCH.obs)[0][0], atol=1e-6)  # no dropout, no batch statistics


def test_an_actor_that_ends_in_tanh_is_not_squashed_twice():
    def action(*last):
        agent = BC(3, 1, actor=nn.Sequential([nn.Dense(1, bias_init=nn.initializers.constant(3.0)), *last]))
        return agent.act(KEY, agent.init(KEY, BC.Hyperparams()), jnp.zeros(3))[0]

    assert action() == pytest.approx(np.tanh(3))
    for last in (nn.tanh, jax.jit(jnp.tanh), lambda x: 1.0 * nn.tanh(x), lambda x: jnp.clip(nn.tanh(x), -1, 1)):
        assert action(last) == pytest.approx(np.tanh(3))
    assert action(lambda x: x / 2) == pytest.approx(np.tanh(1.5))


def test_a_batch_with_no_next_action_drops_the_terms_that_need_one():
    agent, batch = small(ReBRAC), evorl_ext.Batch(*BATCH[:5])
    after = jax.jit(lambda critic_bc: trained(agent, ReBRAC.Hyperparams(critic_bc=critic_bc), 1, batch))
    assert_allclose(flat(after(5.0)), flat(after(0.0)))


def test_a_critic_whose_action_has_a_default_still_gets_it_apart():
    class Optional(nn.Module):
        @nn.compact
        def __call__(self, obs, action=None):
            return nn.Dense(1)(obs) + nn.Dense(1)(action)

    params = jax.eval_shape(ReBRAC(3, 2, critic=Optional()).init, KEY, ReBRAC.Hyperparams()).critics.variables["params"]
    assert [layer["kernel"].shape for layer in params[0].values()] == [(3, 1), (2, 1)]
