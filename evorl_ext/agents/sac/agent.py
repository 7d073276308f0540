"""SAC's state, losses and update."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Hyperparams, Metrics, run_critics
from evorl_ext.agents.optim import Learner, descend, half_cosine, is_due, polyak
from evorl_ext.agents.sac.heads import Backup, CategoricalHead, ScalarHead
from evorl_ext.agents.sac.rollout import Carry, HeldNoise, ReturnStats
from evorl_ext.data.batch import Batch
from evorl_ext.networks.distributions import tanh_gaussian
from evorl_ext.networks.mlp import MLP
from evorl_ext.trees import Tree, when

INITIAL_ALPHA = 0.01


class SACState(NamedTuple):
    step: jax.Array
    actor: Learner
    critics: Learner
    critic_targets: tuple[Tree, ...]
    log_alpha: Learner  # read only while the hyperparameter of that name is unset
    returns: ReturnStats


def _given_or(value: jax.Array, fallback: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(value), value, fallback)


def learning_rate(step: jax.Array, hyperparams: Hyperparams) -> jax.Array:
    """A linear warm-up, a half cosine, then flat. `step` counts from 0."""
    peak, warmup = hyperparams["peak_lr"], hyperparams["warmup_steps"]
    first, last = _given_or(hyperparams["init_lr"], peak), _given_or(hyperparams["end_lr"], peak / 2)
    rising = first + (peak - first) * step / jnp.maximum(warmup, 1)
    progress = (step - warmup) / jnp.maximum(hyperparams["decay_steps"] - warmup, 1)
    return jnp.where(step < warmup, rising, last + (peak - last) * half_cosine(progress))


def target_entropy(action_dim: int, hyperparams: Hyperparams) -> jax.Array:
    sigma = jnp.maximum(hyperparams["target_sigma"], 1e-6)
    gaussian = action_dim * 0.5 * jnp.log(2 * math.pi * math.e * sigma**2)
    return _given_or(hyperparams["target_entropy"], gaussian)


def reward_scale(state: SACState, hyperparams: Hyperparams) -> jax.Array:
    return jnp.where(hyperparams["scale_rewards"], state.returns.scale(hyperparams["v_max"]), 1)


def temperature(state: SACState, hyperparams: Hyperparams) -> jax.Array:
    """Alpha, in the units of scaled rewards."""
    given = jnp.exp(hyperparams["log_alpha"]) / reward_scale(state, hyperparams)
    return jnp.where(jnp.isfinite(hyperparams["log_alpha"]), given, jnp.exp(state.log_alpha.params))


@dataclass(frozen=True)
class SAC:
    obs_dim: int
    action_dim: int
    actor_sizes: tuple[int, ...]
    critic_sizes: tuple[int, ...]
    head: CategoricalHead | ScalarHead
    n_step: int
    noise_repeat_max: int
    unused: frozenset[str] = frozenset()

    @property
    def actor(self) -> MLP:
        """Its outputs are the means, then the raw log stds."""
        return MLP(self.actor_sizes, 2 * self.action_dim, norm="before_relu")

    @property
    def critic(self) -> MLP:
        return MLP(self.critic_sizes, self.head.outputs, norm="before_relu")

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> SACState:
        actor_key, *critic_keys = jax.random.split(key, 3)
        critics = tuple(self.critic.create(k, self.obs_dim + self.action_dim) for k in critic_keys)
        return SACState(
            step=jnp.int32(0),
            actor=Learner.of(self.actor.create(actor_key, self.obs_dim)),
            critics=Learner.of(critics),
            critic_targets=critics,
            log_alpha=Learner.of(jnp.float32(math.log(INITIAL_ALPHA))),
            returns=ReturnStats.empty(),
        )

    def actor_params(self, state: SACState) -> Tree:
        return state.actor.params

    def act(self, key: jax.Array, state: SACState, obs: jax.Array) -> jax.Array:
        return jnp.tanh(self.actor.run(state.actor.params, obs)[..., : self.action_dim])

    def sample(self, params: Tree, obs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """An action and its log-density."""
        mean, raw = jnp.split(self.actor.run(params, obs), 2, axis=-1)
        return tanh_gaussian(mean, -10 + 6 * (1 + jnp.tanh(raw)), noise)

    def init_carry(self, num_envs: int) -> Carry:
        return Carry(HeldNoise.empty(num_envs, self.action_dim), jnp.zeros(num_envs, jnp.float32))

    def explore(self, key: jax.Array, state: SACState, carry: Carry, obs: jax.Array) -> tuple[jax.Array, Carry]:
        held = carry.held.advance(key, self.noise_repeat_max)
        return self.sample(state.actor.params, obs, held.noise)[0], carry._replace(held=held)

    def observe(
        self, state: SACState, carry: Carry, reward: jax.Array, done: jax.Array, hyperparams: Hyperparams
    ) -> tuple[SACState, Carry]:
        returns = hyperparams["discount"] * carry.returns + reward
        state = state._replace(returns=state.returns.add(returns))
        return state, carry._replace(returns=jnp.where(done, 0, returns))

    def update(
        self, key: jax.Array, state: SACState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[SACState, Metrics]:
        noise, next_noise = jax.random.normal(key, (2, *batch.action.shape), batch.action.dtype)
        lr = learning_rate(state.step, hyperparams)
        resting = jnp.float32(jnp.nan)
        state, metrics = when(
            is_due(state.step + 1, hyperparams["actor_period"]),
            lambda carry: self._actor_step(carry[0], batch.obs, noise, lr, hyperparams),
            (state._replace(step=state.step + 1), {"actor_loss": resting, "entropy": resting}),
        )

        target, target_metrics = self.critic_target(state, batch, next_noise, hyperparams)
        loss, grads = jax.value_and_grad(self.critic_loss)(state.critics.params, batch, target)
        critics = descend(state.critics, grads, lr, "critic", hyperparams, self.unused)
        targets = polyak(state.critic_targets, critics.params, hyperparams["tau"])

        metrics = metrics | target_metrics | {"critic_loss": loss, "alpha": temperature(state, hyperparams)}
        return state._replace(critics=critics, critic_targets=targets), metrics

    def q_values(
        self, critics: tuple[Tree, ...], obs: jax.Array, action: jax.Array, hyperparams: Hyperparams
    ) -> jax.Array:
        return self.head.q(run_critics(self.critic, critics, obs, action), hyperparams)

    def critic_target(
        self, state: SACState, batch: Batch, noise: jax.Array, hyperparams: Hyperparams
    ) -> tuple[jax.Array, Metrics]:
        action, log_prob = self.sample(state.actor.params, batch.next_obs, noise)
        backup = Backup(
            reward=batch.reward / reward_scale(state, hyperparams),
            discount=(1 - batch.terminated) * hyperparams["discount"] ** batch.steps,
            alpha_log_prob=temperature(state, hyperparams) * log_prob,
        )
        outputs = run_critics(self.critic, state.critic_targets, batch.next_obs, action)
        return self.head.target(outputs, backup, hyperparams)

    def critic_loss(self, params: tuple[Tree, ...], batch: Batch, target: jax.Array) -> jax.Array:
        return self.head.loss(run_critics(self.critic, params, batch.obs, batch.action), target)

    def actor_loss(
        self, params: Tree, state: SACState, obs: jax.Array, noise: jax.Array, hyperparams: Hyperparams
    ) -> tuple[jax.Array, jax.Array]:
        """The loss, and the policy's entropy."""
        action, log_prob = self.sample(params, obs, noise)
        q = self.q_values(state.critics.params, obs, action, hyperparams).min(axis=0)
        return jnp.mean(temperature(state, hyperparams) * log_prob - q), -log_prob.mean()

    def _actor_step(
        self, state: SACState, obs: jax.Array, noise: jax.Array, lr: jax.Array, hyperparams: Hyperparams
    ) -> tuple[SACState, Metrics]:
        gradient = jax.value_and_grad(self.actor_loss, has_aux=True)
        (loss, entropy), grads = gradient(state.actor.params, state, obs, noise, hyperparams)
        actor = descend(state.actor, grads, lr, "actor", hyperparams, self.unused)

        # The derivative of alpha * (entropy - target) with respect to log alpha.
        slope = jnp.exp(state.log_alpha.params) * (entropy - target_entropy(self.action_dim, hyperparams))
        log_alpha = state.log_alpha.step(jnp.where(jnp.isfinite(hyperparams["log_alpha"]), 0, slope), lr)
        return state._replace(actor=actor, log_alpha=log_alpha), {"actor_loss": loss, "entropy": entropy}
