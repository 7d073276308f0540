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
from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.policy import Network
from evorl_ext.trees import Tree, when

INITIAL_ALPHA = 0.01
_OBS_MEMORY = 1000  # batches


class SACState(NamedTuple):
    step: jax.Array
    actor: Learner
    critics: Learner
    critic_targets: tuple[Tree, ...]
    log_alpha: Learner  # read only while the hyperparameter of that name is unset
    returns: ReturnStats
    obs: Moments | None = None  # of recent batches, where observations are normalised


def _given_or(value: jax.Array, fallback: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(value), value, fallback)


def _spread(obs: Moments) -> jax.Array:
    return jnp.where(obs.samples[..., None] > 0, jnp.sqrt(obs.variance) + 1e-2, 1)


def _seen(state: SACState, obs: jax.Array) -> jax.Array:
    return obs if state.obs is None else (obs - state.obs.mean) / _spread(state.obs)


def _squashed(outputs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean, raw = jnp.split(outputs, 2, axis=-1)
    return tanh_gaussian(mean, -10 + 6 * (1 + jnp.tanh(raw)), noise)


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


def backup(state: SACState, batch: Batch, next_log_prob: jax.Array, hyperparams: Hyperparams) -> Backup:
    return Backup(
        reward=batch.reward / reward_scale(state, hyperparams),
        discount=(1 - batch.terminated) * hyperparams["discount"] ** batch.steps,
        alpha_log_prob=temperature(state, hyperparams) * next_log_prob,
    )


@dataclass(frozen=True)
class SAC:
    obs_dim: int
    action_dim: int
    actor: Network  # its outputs are the means, then the raw log stds
    critic: Network
    head: CategoricalHead | ScalarHead
    n_step: int
    noise_repeat_max: int
    unused: frozenset[str] = frozenset()
    normalize_obs: bool = False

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
            obs=Moments.empty((self.obs_dim,)) if self.normalize_obs else None,
        )

    def actor_params(self, state: SACState) -> Tree:
        """For raw observations: the normalisation is folded into the first layer. They may have a row per member."""
        if state.obs is None:
            return state.actor.params
        first = state.actor.params["dense0"]
        kernel = first["kernel"] / _spread(state.obs)[..., None]
        bias = first["bias"] - jnp.sum(state.obs.mean[..., None] * kernel, axis=-2)
        return state.actor.params | {"dense0": {"kernel": kernel, "bias": bias}}

    def act(self, key: jax.Array, state: SACState, obs: jax.Array) -> jax.Array:
        return jnp.tanh(self.actor.predict(state.actor.params, _seen(state, obs))[..., : self.action_dim])

    def sample(self, params: Tree, obs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """An action and its log-density."""
        return _squashed(self.actor.run(params, obs), noise)

    def init_carry(self, num_envs: int) -> Carry:
        return Carry(HeldNoise.empty(num_envs, self.action_dim), jnp.zeros(num_envs, jnp.float32))

    def explore(self, key: jax.Array, state: SACState, carry: Carry, obs: jax.Array) -> tuple[jax.Array, Carry]:
        held = carry.held.advance(key, self.noise_repeat_max)
        return self.sample(state.actor.params, _seen(state, obs), held.noise)[0], carry._replace(held=held)

    def observe(
        self, state: SACState, carry: Carry, reward: jax.Array, done: jax.Array, hyperparams: Hyperparams
    ) -> tuple[SACState, Carry]:
        returns = hyperparams["discount"] * carry.returns + reward
        state = state._replace(returns=state.returns.add(returns))
        return state, carry._replace(returns=jnp.where(done, 0, returns))

    def update(
        self, key: jax.Array, state: SACState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[SACState, Metrics]:
        if state.obs is not None:
            remembered = jnp.minimum(state.obs.samples, _OBS_MEMORY * len(batch.obs))
            state = state._replace(obs=state.obs._replace(samples=remembered).add_batch(batch.obs))
            batch = batch._replace(obs=_seen(state, batch.obs), next_obs=_seen(state, batch.next_obs))
        noise, next_noise = jax.random.normal(key, (2, *batch.action.shape), batch.action.dtype)
        lr = learning_rate(state.step, hyperparams)
        resting = jnp.float32(jnp.nan)
        state, metrics = when(
            is_due(state.step + 1, hyperparams["actor_period"]),
            lambda carry: self._actor_step(carry[0], batch, noise, lr, hyperparams),
            (state._replace(step=state.step + 1), {"actor_loss": resting, "entropy": resting}),
        )

        action, log_prob = self.sample(state.actor.params, batch.next_obs, next_noise)
        now, after = jnp.concatenate([batch.obs, batch.action], -1), jnp.concatenate([batch.next_obs, action], -1)
        outputs, target_statistics = self._learn_critics(state.critic_targets, after, now)
        target, target_metrics = self.head.target(outputs, backup(state, batch, log_prob, hyperparams), hyperparams)

        gradient = jax.value_and_grad(self.critic_loss, has_aux=True)
        (loss, statistics), grads = gradient(state.critics.params, now, after, target)
        critics = descend(state.critics, grads, lr, "critic", hyperparams, self.unused)
        params = map(self.critic.constrain, map(self.critic.with_statistics, critics.params, statistics))
        critics = critics._replace(params=tuple(params))
        targets = polyak(state.critic_targets, critics.params, hyperparams["tau"])
        targets = tuple(map(self.critic.with_statistics, targets, target_statistics))

        metrics = metrics | target_metrics | {"critic_loss": loss, "alpha": temperature(state, hyperparams)}
        return state._replace(critics=critics, critic_targets=targets), metrics

    def q_values(
        self, critics: tuple[Tree, ...], obs: jax.Array, action: jax.Array, hyperparams: Hyperparams
    ) -> jax.Array:
        return self.head.q(run_critics(self.critic, critics, obs, action), hyperparams)

    def critic_loss(
        self, params: tuple[Tree, ...], now: jax.Array, after: jax.Array, target: jax.Array
    ) -> tuple[jax.Array, tuple[Tree, ...]]:
        """The loss, and the critics' new statistics. `now` and `after` are observations with their actions."""
        outputs, statistics = self._learn_critics(params, now, after)
        return self.head.loss(outputs, target), statistics

    def actor_loss(
        self, params: Tree, state: SACState, batch: Batch, noise: jax.Array, hyperparams: Hyperparams
    ) -> tuple[jax.Array, tuple[jax.Array, Tree]]:
        """The loss, then the policy's entropy and the actor's new statistics."""
        outputs, statistics = self.actor.learn(params, batch.obs, batch.next_obs)
        action, log_prob = _squashed(outputs, noise)
        q = self.q_values(state.critics.params, batch.obs, action, hyperparams).min(axis=0)
        return jnp.mean(temperature(state, hyperparams) * log_prob - q), (-log_prob.mean(), statistics)

    def _learn_critics(self, critics: tuple[Tree, ...], x: jax.Array, beside: jax.Array) -> tuple[jax.Array, Tree]:
        outputs, statistics = zip(*(self.critic.learn(one, x, beside) for one in critics), strict=True)
        return jnp.stack(outputs), statistics

    def _actor_step(
        self, state: SACState, batch: Batch, noise: jax.Array, lr: jax.Array, hyperparams: Hyperparams
    ) -> tuple[SACState, Metrics]:
        gradient = jax.value_and_grad(self.actor_loss, has_aux=True)
        (loss, (entropy, statistics)), grads = gradient(state.actor.params, state, batch, noise, hyperparams)
        actor = descend(state.actor, grads, lr, "actor", hyperparams, self.unused)
        actor = actor._replace(params=self.actor.constrain(self.actor.with_statistics(actor.params, statistics)))

        # The derivative of alpha * (entropy - target) with respect to log alpha.
        slope = jnp.exp(state.log_alpha.params) * (entropy - target_entropy(self.action_dim, hyperparams))
        log_alpha = state.log_alpha.step(jnp.where(jnp.isfinite(hyperparams["log_alpha"]), 0, slope), lr)
        return state._replace(actor=actor, log_alpha=log_alpha), {"actor_loss": loss, "entropy": entropy}
