"""Implicit Q-learning (Kostrikov et al. 2021, arXiv 2110.06169)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.agents.actor_critic import DATA_SHARE, NEW_STEPS, ActorAgent, ActorCriticHyperparams, Widths
from evorl_ext.agents.base import ANY_ACTIONS, Metrics, Needs
from evorl_ext.agents.declare import ReadIf, part, setting
from evorl_ext.agents.hyperparams import hyperparam, is_given, is_off
from evorl_ext.agents.optim import Learner, half_cosine, polyak
from evorl_ext.agents.passes import ActorPass, CriticPass
from evorl_ext.buffers.batch import Batch
from evorl_ext.networks.distributions import gaussian_log_prob
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network, Twins, Variables, WithStats

_LOG_STD_RANGE = -20, 2
_LARGEST_EXPONENT = 88  # exp of more overflows a float32, which would spoil derivatives


def value_loss(value: jax.Array, q: jax.Array, expectile: float) -> jax.Array:
    """Expectile regression of V on Q (Kostrikov et al. 2021).

        mean(|expectile - [u < 0]| * u^2), where u = Q(s, a) - V(s)

    Args:
        value: V(s) for each sample.
        q: The lower target critic's value of the logged action.
        expectile: At 0.5, V learns the mean of Q over the logged actions; near 1, their maximum.
    """
    gap = q - value
    return jnp.mean(jnp.where(gap < 0, 1 - expectile, expectile) * gap**2)


def critic_loss(q: jax.Array, target: jax.Array) -> jax.Array:
    """The squared error, averaged over both critics (Kostrikov et al. 2021).

        1/2 * sum_i mean (Q_i(s, a) - y)^2

    Args:
        q: Q_i(s, a), as (critic, sample).
        target: y = r + (1 - terminated) * discount * V(s') for each sample.
    """
    return jnp.mean((q - target) ** 2)


def actor_loss(log_prob: jax.Array, weights: jax.Array) -> jax.Array:
    """Advantage-weighted regression (Kostrikov et al. 2021).

        -mean(w * log pi(a | s))

    Args:
        log_prob: log pi(a | s) of each logged action.
        weights: w, from `advantage_weights`.
    """
    return -jnp.mean(weights * log_prob)


def advantage_weights(advantage: jax.Array, step: jax.Array, hyperparams: "IQL.Hyperparams") -> jax.Array:
    """How much the actor clones each logged action.

        w = min(exp(beta * A), max_weight)

    Args:
        advantage: A = Q(s, a) - V(s) for each sample. `adv_norm` may standardise it over the batch.
        step: The update's number, from 1. With `beta_anneal_steps`, beta goes from `beta_start` to `beta`.
        hyperparams: The agent's.
    """
    std = jnp.sqrt(jnp.maximum(advantage.var(ddof=1), hyperparams.adv_min_std**2))
    advantage = jnp.where(hyperparams.adv_norm == "whiten", (advantage - advantage.mean()) / std, advantage)
    anneals = is_given(hyperparams.beta_anneal_steps)  # traced, so it masks and cannot branch
    remaining = anneals * half_cosine(step, hyperparams.beta_anneal_steps)
    beta = hyperparams.beta + remaining * (hyperparams.beta_start - hyperparams.beta)
    return jnp.minimum(jnp.exp(jnp.minimum(beta * advantage, _LARGEST_EXPONENT)), hyperparams.max_weight)


class IQLState(NamedTuple):
    step: jax.Array
    actor: Learner  # its params are {"mean": the network's, "log_std": a free vector, for continuous actions}
    critics: Learner
    value: Learner
    critic_targets: Variables


def mean_network(actor: Variables) -> Variables:
    """The actor's variables without the free log std, as its network takes them."""
    return actor | {"params": actor["params"]["mean"]}


@dataclass(frozen=True, kw_only=True)
class IQL(ActorAgent):
    """Implicit Q-learning, offline. V learns an expectile of Q, and the actor clones the better actions more.

    It has the settings of `BC`, and these.

    Attributes:
        critic: Your own Flax module, in place of each built-in critic.
        value: Your own Flax module, in place of the built-in V.
        actor_hidden_sizes: The actor's widths; None takes the first two of `hidden_sizes`.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from evorl_ext import Batch
        >>> from evorl_ext.agents import IQL
        >>> agent, hyperparams = IQL(obs_dim=3, action_dim=1, hidden_sizes=(4,)), IQL.Hyperparams(expectile=0.9)
        >>> key, obs = jax.random.key(0), np.ones((8, 3))
        >>> batch = Batch(obs, action=np.zeros((8, 1)), reward=np.ones(8), next_obs=obs, terminated=np.zeros(8))
        >>> state = jax.jit(agent.init)(key, hyperparams)
        >>> state, losses = jax.jit(agent.update)(key, state, batch, hyperparams)
        >>> sorted(losses)
        ['actor_loss', 'critic_loss', 'value_loss']
    """

    name = "iql"
    needs = Needs("dataset", ANY_ACTIONS)
    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "ca": {
            "adv_norm": "whiten",
            "adv_min_std": 1e-3,
            "beta_start": 1.0,
            "beta": 5.0,
            "beta_anneal_steps": 500_000,
            "critic_l2": 5e-5,
            "actor_grad_clip": 1.0,
            "dropout": 0.1,
        },
        "sa": {
            "adv_norm": "whiten",
            "adv_min_std": 1.0,
            "beta_start": 0.01,
            "beta": 3.0,
            "beta_anneal_steps": 200_000,
            "expectile": 0.8,
            "actor_grad_clip": 1.0,
            "critic_grad_clip": 10.0,
            "dropout": 0.1,
        },
    }

    critic: Any = part(None, "Your own Flax module, in place of each built-in critic.")
    value: Any = part(None, "Your own Flax module, in place of the built-in V.")
    actor_hidden_sizes: Widths | None = setting(
        None, "The actor's widths; unset takes the first two of `hidden_sizes`.", min_length=1
    )

    class Hyperparams(ActorCriticHyperparams):
        data_share: float | None = hyperparam(None, DATA_SHARE, ge=0, le=1)
        n_step: int = hyperparam(1, NEW_STEPS, ge=1)
        tau: float = hyperparam(0.005, "Polyak rate.", ge=0, le=1)
        actor_lr: float = hyperparam(3e-4, "The actor's first learning rate.", gt=0)
        critic_lr: float = hyperparam(3e-4, "The critics' learning rate.", gt=0)
        value_lr: float = hyperparam(3e-4, "V's learning rate.", gt=0)
        actor_lr_decay_steps: int | None = hyperparam(
            None, "Updates over which the actor's rate falls to 0.", ge=1, run_length=True, ends_at=0
        )
        expectile: float = hyperparam(0.7, "The expectile of Q that V learns.", gt=0, lt=1)
        beta: float = hyperparam(3.0, "Inverse temperature of the advantage weights.", ge=0)
        beta_start: float = hyperparam(0.0, "Where annealing starts.", ge=0)
        beta_anneal_steps: int | None = hyperparam(None, "Updates from `beta_start` to `beta`; unset is none.", ge=1)
        max_weight: float = hyperparam(100.0, "Cap on an advantage weight.", gt=0)
        adv_norm: Literal["none", "whiten"] = hyperparam("none", "Whether advantages are standardised over the batch.")
        adv_min_std: float = hyperparam(1e-3, "Floor on their std.", gt=0)
        dropout: float = hyperparam(0.0, "The actor's dropout rate in training.", ge=0, lt=1, skips_work=True)
        critic_l2: float = hyperparam(
            0.0, "L2 term added to the gradients of Q and V, after clipping.", ge=0, skips_work=True
        )

        READ_IF: ClassVar[Mapping[str, ReadIf]] = {
            "beta_start": ("beta_anneal_steps is set", lambda beta_anneal_steps: beta_anneal_steps is not None),
            "adv_min_std": ("adv_norm is whiten", lambda adv_norm: adv_norm == "whiten"),
            "dropout": ("the actor is ours, or its call takes `dropout`", lambda actor_net: actor_net.takes("dropout")),
        }

    def default_actor(self) -> nn.Module:
        return MLP(self.actor_hidden_sizes or self.hidden_sizes[:2], self.outputs, dtype=self.compute_dtype)

    @cached_property
    def critics(self) -> Twins:
        outputs = self.outputs if self.choices else 1
        return self.twin_critics(self.critic, MLP(self.hidden_sizes, outputs, dtype=self.compute_dtype))

    @cached_property
    def value_net(self) -> Network:
        return self.network_of(self.value, MLP(self.hidden_sizes, 1, dtype=self.compute_dtype), self.obs_dim)

    def check_networks(self) -> None:
        super().check_networks()
        self.critics.network.check("critic", {self.outputs: "a value per option"} if self.choices else {1: "a value"})
        self.value_net.check("value", {1: "a value"})

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> IQLState:
        actor_key, value_key, *critic_keys = jax.random.split(key, 4)
        mean, log_std = self.actor_net.init(actor_key), jnp.zeros(self.action_dim, jnp.float32)
        params = {"mean": mean["params"]} if self.choices else {"mean": mean["params"], "log_std": log_std}
        actor = mean | {"params": params}
        return self.start_from(actor, self.critics.init(critic_keys), self.value_net.init(value_key))

    def start_from(self, actor: Variables, critics: Variables, value: Variables) -> IQLState:
        return IQLState(jnp.int32(0), self.optim.init(actor), self.optim.init(critics), self.optim.init(value), critics)

    def actor_variables(self, state: IQLState) -> Variables:
        return mean_network(state.actor.variables)

    def with_actor(self, state: IQLState, variables: Variables) -> IQLState:
        params = state.actor.variables["params"] | {"mean": variables["params"]}
        return super().with_actor(state, variables | {"params": params})

    def explore(
        self, key: jax.Array, state: IQLState, carry: Any, obs: jax.Array, hyperparams: Hyperparams
    ) -> tuple[jax.Array, Any]:
        """A sample of its policy."""
        outputs = self.actor_net.apply(self.actor_variables(state), obs)
        if self.softmaxes:
            return self.softmaxes.sample(key, outputs, obs), carry
        std = jnp.exp(jnp.clip(state.actor.variables["params"]["log_std"], *_LOG_STD_RANGE))
        return jnp.clip(self.squash(outputs) + std * jax.random.normal(key, outputs.shape, jnp.float32), -1, 1), carry

    def update(
        self, key: jax.Array, state: IQLState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[IQLState, Metrics]:
        """Step V, then the critics, then the actor. The last two use the new V."""
        batch, step = self.checked(batch, hyperparams), state.step + 1
        value_key, critic_key, actor_key = jax.random.split(key, 3)
        metrics: Metrics = {}

        data_q = self.q_values(state.critic_targets, batch.obs, batch.action).min(axis=0)
        value, metrics["value_loss"] = self.optim.minimize(
            lambda value: self.value_objective(value, value_key, batch.obs, data_q, hyperparams.expectile),
            state.value,
            hyperparams.critic_step(hyperparams.value_lr, hyperparams.critic_l2),
        )

        next_value = self.values(value.variables, batch.next_obs)
        target = batch.reward + (1 - batch.terminated) * hyperparams.discount**batch.steps * next_value
        critics, metrics["critic_loss"] = self.optim.minimize(
            lambda critics: self.critic_objective(critics, critic_key, state, batch, target, hyperparams),
            state.critics,
            hyperparams.critic_step(hyperparams.critic_lr, hyperparams.critic_l2),
        )
        targets = polyak(state.critic_targets, critics.variables, hyperparams.tau)

        weights = advantage_weights(data_q - self.values(value.variables, batch.obs), step, hyperparams)
        actor, metrics["actor_loss"] = self.optim.minimize(
            lambda actor: self.actor_objective(actor, actor_key, state, batch, weights, hyperparams),
            state.actor,
            hyperparams.actor_step(hyperparams.actor_lr * half_cosine(state.step, hyperparams.actor_lr_decay_steps)),
        )
        return IQLState(step, actor, critics, value, targets), metrics

    def q_values(self, critics: Variables, obs: jax.Array, action: jax.Array) -> jax.Array:
        """As (critic, sample)."""
        return self._taken(self.critics.apply(critics, *self.critic_inputs(obs, action)), action)

    def values(self, value: Variables, obs: jax.Array) -> jax.Array:
        return self.value_net.apply(value, obs)[..., 0]

    # An objective runs a network in training mode, and gives its loss and its new batch statistics.

    def value_objective(
        self, value: Variables, key: jax.Array, obs: jax.Array, data_q: jax.Array, expectile: float
    ) -> WithStats:
        values, statistics = self.value_net.train(value, key, obs)
        return value_loss(values[..., 0], data_q, expectile), statistics

    def critic_objective(
        self,
        critics: Variables,
        key: jax.Array,
        state: IQLState,
        batch: Batch,
        target: jax.Array,
        hyperparams: Hyperparams,
    ) -> WithStats:
        outputs, statistics = self.critics.train(critics, key, *self.critic_inputs(batch.obs, batch.action))
        q, value = self._taken(outputs, batch.action), partial(self.q_values, critics)
        return self.critic_loss(CriticPass(key, batch, state, critics, value, q, target), hyperparams), statistics

    def actor_objective(
        self,
        actor: Variables,
        key: jax.Array,
        state: IQLState,
        batch: Batch,
        weights: jax.Array,
        hyperparams: Hyperparams,
    ) -> WithStats:
        rate = hyperparams.dropout if self.actor_net.takes("dropout") and not is_off(hyperparams.dropout) else None
        outputs, statistics = self.actor_net.train(mean_network(actor), key, batch.obs, dropout=rate)
        if self.softmaxes:
            log_prob = self.softmaxes.log_prob(outputs, batch.obs, batch.action)
        else:
            log_std = jnp.clip(actor["params"]["log_std"], *_LOG_STD_RANGE)
            gap = jnp.clip(batch.action, -1 + 1e-6, 1 - 1e-6) - self.squash(outputs)
            log_prob = gaussian_log_prob(gap * jnp.exp(-log_std), log_std)
        act = self.acting_with(mean_network(actor))
        forward = ActorPass(key, batch, state, actor, act, outputs, log_prob, weight=weights)
        return self.actor_loss(forward, hyperparams), statistics

    def actor_loss(self, forward: ActorPass, hyperparams: Any) -> jax.Array:
        """What the actor descends. A subclass can add a term to it."""
        return actor_loss(forward.log_prob, forward.weight)

    def critic_loss(self, forward: CriticPass, hyperparams: Any) -> jax.Array:
        """What the critics descend. A subclass can add a term to it."""
        return critic_loss(forward.outputs, forward.target)

    def _taken(self, outputs: jax.Array, action: jax.Array) -> jax.Array:
        """The critics' values of `action`. Those of several choices add up."""
        return self.softmaxes.taken(outputs, action) if self.softmaxes else outputs[..., 0]
