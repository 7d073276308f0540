"""ReBRAC (Tarasov et al. 2023, arXiv 2305.09836)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.agents.actor_critic import NEW_STEPS, ActorAgent, ActorCriticHyperparams, Widths
from evorl_ext.agents.base import Metrics, Needs
from evorl_ext.agents.declare import ReadIf, part, setting
from evorl_ext.agents.hyperparams import given_or, hyperparam, is_given, is_off
from evorl_ext.agents.optim import Learner, held, is_due, polyak
from evorl_ext.agents.passes import ActorPass, CriticPass
from evorl_ext.buffers.batch import Batch
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Twins, Variables, WithStats


def critic_loss(q: jax.Array, target: jax.Array) -> jax.Array:
    """The squared error, summed over both critics (Tarasov et al. 2023).

        sum_i mean (Q_i(s, a) - y)^2

    Args:
        q: Q_i(s, a), as (critic, sample).
        target: y for each sample, from `ReBRAC.critic_target`.
    """
    return jnp.mean((q - target) ** 2, axis=1).sum()


def actor_loss(q: jax.Array, cloning: jax.Array, q_weight: jax.Array, actor_bc: float) -> jax.Array:
    """Climb Q, and stay near the logged actions (Tarasov et al. 2023).

        mean(actor_bc * cloning - lambda * Q(s, pi(s)))

    Args:
        q: Q(s, pi(s)) for each sample.
        cloning: The penalty for each sample, which by default is ||pi(s) - a||^2.
        q_weight: lambda, by default 1 / mean |Q|, so that `actor_bc` does not depend on the rewards' scale.
        actor_bc: The weight of cloning.
    """
    return jnp.mean(actor_bc * cloning - q_weight * q)


def squared_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum((a - b) ** 2, axis=-1)


class ReBRACState(NamedTuple):
    step: jax.Array
    actor: Learner
    critics: Learner
    actor_target: Variables
    critic_targets: Variables
    q_size: jax.Array  # running mean of |Q|, which normalises the actor's loss


@dataclass(frozen=True, kw_only=True)
class ReBRAC(ActorAgent):
    """ReBRAC, offline. A deterministic actor and two critics, with cloning penalties in the loss and the target.

    It has the settings of `BC`, and these.

    Attributes:
        critic: Your own Flax module, in place of each built-in critic.
        actor_hidden_sizes: The actor's widths; None is `hidden_sizes`.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from evorl_ext import Batch
        >>> from evorl_ext.agents import ReBRAC
        >>> agent, hyperparams = ReBRAC(obs_dim=3, action_dim=1, hidden_sizes=(4,)), ReBRAC.Hyperparams(actor_bc=0.1)
        >>> key, obs, action = jax.random.key(0), np.ones((8, 3)), np.zeros((8, 1))
        >>> batch = Batch(obs, action, reward=np.ones(8), next_obs=obs, terminated=np.zeros(8), next_action=action)
        >>> state = jax.jit(agent.init)(key, hyperparams)
        >>> state, losses = jax.jit(agent.update)(key, state, batch, hyperparams)
        >>> float(losses["actor_loss"])  # the actor steps on every second update
        nan
    """

    name = "rebrac"
    needs = Needs("dataset")
    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "asm-acbc": {
            "softmin_eta": 0.2,
            "softmin_ramp_steps": 800_000,
            "acbc_scale": 0.5,
            "acbc_warmup_steps": 50_000,
            "q_norm_rate": 0.005,
            "actor_q": "first",
        },
        "dabt-tbc": {"data_anchor": 0.15, "temporal_bc": 0.2, "actor_q": "first"},
        "es": {"actor_q": "mean", "actor_grad_clip": 2.0, "critic_grad_clip": 10.0},
    }

    critic: Any = part(None, "Your own Flax module, in place of each built-in critic.")
    actor_hidden_sizes: Widths | None = setting(None, "The actor's widths; unset is `hidden_sizes`.", min_length=1)

    class Hyperparams(ActorCriticHyperparams):
        tau: float = hyperparam(0.005, "Polyak rate, applied with each actor step.", ge=0, le=1)
        actor_lr: float = hyperparam(1e-3, "The actor's learning rate.", gt=0)
        critic_lr: float = hyperparam(1e-3, "The critics' learning rate.", gt=0)
        actor_bc: float = hyperparam(0.01, "Weight of cloning in the actor's loss.", ge=0)
        critic_bc: float = hyperparam(0.01, "Weight of the cloning penalty in the target.", ge=0)
        policy_noise: float = hyperparam(0.2, "Std of the noise on the target action.", ge=0)
        noise_clip: float = hyperparam(0.5, "Bound on that noise.", ge=0)
        actor_bc_halving_steps: int | None = hyperparam(
            None, "Updates over which `actor_bc` falls to half; unset keeps it.", ge=1, skips_work=True
        )
        explore_noise: float = hyperparam(0.1, "In a simulator, the std of the noise on its actions.", ge=0)
        n_step: int = hyperparam(1, NEW_STEPS, ge=1)
        policy_freq: int = hyperparam(2, "Updates per actor step.", ge=1)
        actor_q: Literal["first", "mean", "min"] = hyperparam("min", "Which critic the actor climbs.")
        normalize_q: bool = hyperparam(True, "Divide the actor's Q by a running mean of its size.")
        q_norm_rate: float = hyperparam(1.0, "Rate of that running mean.", ge=0, le=1)
        softmin_eta: float = hyperparam(
            0.0, "Share of the critics' mean, against their min, in the target.", ge=0, le=1
        )
        softmin_ramp_steps: int = hyperparam(1, "Updates over which that share grows from 0.", ge=1)
        acbc_scale: float = hyperparam(0.0, "How far the advantage moves a cloning weight.", ge=0, skips_work=True)
        acbc_warmup_steps: int = hyperparam(0, "Updates before it does.", ge=0)
        data_anchor: float = hyperparam(
            0.0, "Share of the dataset's next action in the target.", ge=0, le=1, skips_work=True
        )
        temporal_bc: float = hyperparam(0.0, "Share of cloning done at the next state.", ge=0, le=1, skips_work=True)

        READ_IF: ClassVar[Mapping[str, ReadIf]] = {
            "policy_noise": ("noise_clip is above 0", lambda noise_clip: noise_clip > 0),
            "noise_clip": ("policy_noise is above 0", lambda policy_noise: policy_noise > 0),
            "q_norm_rate": ("normalize_q is on", lambda normalize_q: normalize_q),
            "softmin_ramp_steps": ("softmin_eta is above 0", lambda softmin_eta: softmin_eta > 0),
            "acbc_warmup_steps": ("acbc_scale is above 0", lambda acbc_scale: acbc_scale > 0),
        }

    def default_actor(self) -> nn.Module:
        return MLP(self.actor_hidden_sizes or self.hidden_sizes, self.action_dim, dtype=self.compute_dtype)

    @cached_property
    def critics(self) -> Twins:
        return self.twin_critics(self.critic, MLP(self.hidden_sizes, 1, "after_relu", self.compute_dtype))

    def check_networks(self) -> None:
        super().check_networks()
        self.critics.network.check("critic", {1: "a value"})

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> ReBRACState:
        actor_key, *critic_keys = jax.random.split(key, 3)
        return self.start_from(self.actor_net.init(actor_key), self.critics.init(critic_keys))

    def start_from(self, actor: Variables, critics: Variables) -> ReBRACState:
        learners = self.optim.init(actor), self.optim.init(critics)
        return ReBRACState(jnp.int32(0), *learners, actor_target=actor, critic_targets=critics, q_size=jnp.float32(1))

    def with_actor(self, state: ReBRACState, variables: Variables) -> ReBRACState:
        return super().with_actor(state, variables)._replace(actor_target=variables)

    def explore(
        self, key: jax.Array, state: ReBRACState, carry: Any, obs: jax.Array, hyperparams: Hyperparams
    ) -> tuple[jax.Array, Any]:
        action = self.squash(self.actor_net.apply(state.actor.variables, obs))
        noise = hyperparams.explore_noise * jax.random.normal(key, action.shape, jnp.float32)
        return jnp.clip(action + noise, -1, 1), carry

    def update(
        self, key: jax.Array, state: ReBRACState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[ReBRACState, Metrics]:
        """Step the critics, and on every `policy_freq`-th update the actor and the targets."""
        batch, state = self.checked(batch, hyperparams), state._replace(step=state.step + 1)
        target = self.critic_target(key, state, batch, hyperparams)
        critics, loss_of_critics = self.optim.minimize(
            lambda critics: self.critic_objective(
                critics, jax.random.fold_in(key, 1), state, batch, target, hyperparams
            ),
            state.critics,
            hyperparams.critic_step(hyperparams.critic_lr),
            clip_each=True,
        )
        state, loss_of_actor = self.when(
            is_due(state.step, hyperparams.policy_freq),
            lambda carry: self._update_actor(jax.random.fold_in(key, 2), carry[0], batch, hyperparams),
            (state._replace(critics=critics), jnp.float32(jnp.nan)),
        )
        return state, {"actor_loss": loss_of_actor, "critic_loss": loss_of_critics}

    def q_values(self, critics: Variables, obs: jax.Array, action: jax.Array) -> jax.Array:
        """As (critic, sample)."""
        return self.critics.apply(critics, obs, action)[..., 0]

    def critic_target(self, key: jax.Array, state: ReBRACState, batch: Batch, hyperparams: Hyperparams) -> jax.Array:
        """What the critics learn, from the target networks.

            y = r + (1 - terminated) * discount * (min_i Q_i(s', a') - critic_bc * ||a' - next_action||^2)

        a' is the target actor's action with clipped noise. `softmin_eta` mixes the critics' mean into their minimum,
        and `data_anchor` mixes in the value of the logged next action.
        """
        noise = hyperparams.policy_noise * jax.random.normal(key, batch.action.shape, jnp.float32)
        noise = jnp.clip(noise, -hyperparams.noise_clip, hyperparams.noise_clip)
        action = jnp.clip(self.squash(self.actor_net.apply(state.actor_target, batch.next_obs)) + noise, -1, 1)
        q = self.q_values(state.critic_targets, batch.next_obs, action)
        eta = hyperparams.softmin_eta * jnp.minimum(state.step / hyperparams.softmin_ramp_steps, 1)
        penalty = hyperparams.critic_bc * batch.has_next_action * squared_distance(action, batch.next_action)
        value = (1 - eta) * q.min(axis=0) + eta * q.mean(axis=0) - penalty
        if not is_off(hyperparams.data_anchor):
            anchor = hyperparams.data_anchor * batch.has_next_action
            data_q = self.q_values(state.critic_targets, batch.next_obs, batch.next_action)
            value = (1 - anchor) * value + anchor * data_q.min(axis=0)
        return batch.reward + (1 - batch.terminated) * hyperparams.discount**batch.steps * value

    def critic_objective(
        self,
        critics: Variables,
        key: jax.Array,
        state: ReBRACState,
        batch: Batch,
        target: jax.Array,
        hyperparams: Hyperparams,
    ) -> WithStats:
        """The loss, and the critics' new batch statistics."""
        q, statistics = self.critics.train(critics, key, batch.obs, batch.action)
        forward = CriticPass(key, batch, state, critics, partial(self.q_values, critics), q[..., 0], target)
        return self.critic_loss(forward, hyperparams), statistics

    def actor_objective(
        self, actor: Variables, key: jax.Array, state: ReBRACState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[jax.Array, Variables, jax.Array]:
        """The loss, the actor's new batch statistics, and the new running mean of |Q|."""
        outputs, statistics = self.actor_net.train(actor, key, batch.obs)
        action = self.squash(outputs)
        both = self.q_values(state.critics.variables, batch.obs, action)
        q = jnp.where(hyperparams.actor_q == "mean", both.mean(axis=0), both.min(axis=0))
        q = jnp.where(hyperparams.actor_q == "first", both[0], q)
        q_size = held((1 - hyperparams.q_norm_rate) * state.q_size + hyperparams.q_norm_rate * jnp.abs(q).mean())
        q_weight = jnp.where(hyperparams.normalize_q, 1 / (q_size + 1e-8), 1)

        cloning = squared_distance(action, batch.action)
        if not is_off(hyperparams.temporal_bc):
            # A terminal row keeps its share and loses the term; a time-limit row has no share.
            share = hyperparams.temporal_bc * jnp.maximum(batch.has_next_action, batch.terminated)
            next_outputs, _ = self.actor_net.train(actor, key, batch.next_obs)
            next_cloning = squared_distance(self.squash(next_outputs), batch.next_action)
            cloning = (1 - share) * cloning + share * (1 - batch.terminated) * next_cloning
        if not is_off(hyperparams.acbc_scale):
            cloning *= self._cloning_weight(state, batch, hyperparams)
        if (steps := hyperparams.actor_bc_halving_steps) is not None:  # once traced, it may still be unset
            cloning *= 1 - 0.5 * is_given(steps) * jnp.minimum(state.step / given_or(steps, 1), 1)
        act = self.acting_with(actor)
        forward = ActorPass(key, batch, state, actor, act, outputs, q=q, weight=q_weight, cloning=cloning)
        return self.actor_loss(forward, hyperparams), statistics, q_size

    def actor_loss(self, forward: ActorPass, hyperparams: Any) -> jax.Array:
        """What the actor descends. A subclass can add a term to it."""
        return actor_loss(forward.q, forward.cloning, forward.weight, hyperparams.actor_bc)

    def critic_loss(self, forward: CriticPass, hyperparams: Any) -> jax.Array:
        """What the critics descend. A subclass can add a term to it."""
        return critic_loss(forward.outputs, forward.target)

    def _cloning_weight(self, state: ReBRACState, batch: Batch, hyperparams: Hyperparams) -> jax.Array:
        """Above 1 for logged actions that are better than the batch's mean, and below 1 for the others."""
        q = self.q_values(state.critics.variables, batch.obs, batch.action).min(axis=0)
        advantage = q - q.mean()
        is_warm = state.step > hyperparams.acbc_warmup_steps  # traced, so it masks and cannot branch
        return 1 + hyperparams.acbc_scale * is_warm * jnp.tanh(advantage / (jnp.abs(advantage).mean() + 1e-8))

    def _update_actor(
        self, key: jax.Array, state: ReBRACState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[ReBRACState, jax.Array]:
        actor, loss, q_size = self.optim.minimize(
            lambda actor: self.actor_objective(actor, key, state, batch, hyperparams),
            state.actor,
            hyperparams.actor_step(hyperparams.actor_lr),
        )
        actor_target = polyak(state.actor_target, actor.variables, hyperparams.tau)
        targets = polyak(state.critic_targets, state.critics.variables, hyperparams.tau)
        return state._replace(actor=actor, actor_target=actor_target, critic_targets=targets, q_size=q_size), loss
