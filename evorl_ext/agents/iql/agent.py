"""IQL's state, losses and update."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Hyperparams, Metrics, run_critics
from evorl_ext.agents.config import code
from evorl_ext.agents.iql.config import AdvNorm
from evorl_ext.agents.optim import Learner, descend, half_cosine, polyak
from evorl_ext.data.batch import Batch
from evorl_ext.networks.distributions import gaussian_log_prob
from evorl_ext.networks.mlp import MLP
from evorl_ext.trees import Tree


class IQLState(NamedTuple):
    step: jax.Array
    actor: Learner  # of {"mean": the network, "log_std": a free vector}
    critics: Learner  # of both, as they are clipped by their joint norm
    value: Learner
    critic_targets: tuple[Tree, ...]

    @classmethod
    def start(cls, actor: Tree, critics: tuple[Tree, ...], value: Tree) -> "IQLState":
        return cls(jnp.int32(0), Learner.of(actor), Learner.of(critics), Learner.of(value), critics)


def advantage_weights(advantage: jax.Array, step: jax.Array, hyperparams: Hyperparams) -> jax.Array:
    spread = jnp.maximum(advantage.std(ddof=1), hyperparams["adv_min_std"])
    whiten = hyperparams["adv_norm"] == code(AdvNorm, "whiten")
    advantage = jnp.where(whiten, (advantage - advantage.mean()) / spread, advantage)

    anneal_steps, beta = hyperparams["beta_anneal_steps"], hyperparams["beta"]
    left = jnp.where(jnp.isfinite(anneal_steps), half_cosine(step / anneal_steps), 0)
    beta += left * (hyperparams["beta_start"] - beta)
    return jnp.minimum(jnp.exp(beta * advantage), hyperparams["max_weight"])


@dataclass(frozen=True)
class IQL:
    obs_dim: int
    action_dim: int
    actor_sizes: tuple[int, ...]
    critic_sizes: tuple[int, ...]
    unused: frozenset[str] = frozenset()
    dtype: str = "float32"

    @property
    def actor(self) -> MLP:
        return MLP(self.actor_sizes, self.action_dim, dtype=self.dtype)

    @property
    def critic(self) -> MLP:
        """The layers of each Q, and of V."""
        return MLP(self.critic_sizes, 1, dtype=self.dtype)

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> IQLState:
        actor_key, value_key, *critic_keys = jax.random.split(key, 4)
        mean = self.actor.create(actor_key, self.obs_dim)
        return IQLState.start(
            {"mean": mean, "log_std": jnp.zeros(self.action_dim, jnp.float32)},
            tuple(self.critic.create(k, self.obs_dim + self.action_dim) for k in critic_keys),
            self.critic.create(value_key, self.obs_dim),
        )

    def actor_params(self, state: IQLState) -> Tree:
        return state.actor.params["mean"]

    def act(self, key: jax.Array, state: IQLState, obs: jax.Array) -> jax.Array:
        return jnp.tanh(self.actor.predict(self.actor_params(state), obs))

    def update(
        self, key: jax.Array, state: IQLState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[IQLState, Metrics]:
        step = state.step + 1
        l2 = None if "critic_l2" in self.unused else hyperparams["critic_l2"]
        data_q = self.q_values(state.critic_targets, batch.obs, batch.action).min(axis=0)

        value_loss, grads = jax.value_and_grad(self.value_loss)(
            state.value.params, batch.obs, data_q, hyperparams["expectile"]
        )
        value = descend(state.value, grads, hyperparams["value_lr"], "critic", hyperparams, self.unused, l2)

        next_value = self.value(value.params, batch.next_obs)
        target = batch.reward + (1 - batch.terminated) * hyperparams["discount"] * next_value
        critic_loss, grads = jax.value_and_grad(self.critic_loss)(state.critics.params, batch, target)
        critics = descend(state.critics, grads, hyperparams["critic_lr"], "critic", hyperparams, self.unused, l2)
        targets = polyak(state.critic_targets, critics.params, hyperparams["tau"])

        weights = advantage_weights(data_q - self.value(value.params, batch.obs), step, hyperparams)
        dropout = None if "dropout" in self.unused else (key, hyperparams["dropout"])
        actor_loss, grads = jax.value_and_grad(self.actor_loss)(state.actor.params, batch, weights, dropout)
        lr = hyperparams["actor_lr"] * half_cosine(state.step / hyperparams["actor_lr_decay_steps"])
        actor = descend(state.actor, grads, lr, "actor", hyperparams, self.unused)

        metrics = {"actor_loss": actor_loss, "critic_loss": critic_loss, "value_loss": value_loss}
        return IQLState(step, actor, critics, value, targets), metrics

    def q_values(self, critics: tuple[Tree, ...], obs: jax.Array, action: jax.Array) -> jax.Array:
        return run_critics(self.critic, critics, obs, action)[..., 0]

    def value(self, params: Tree, obs: jax.Array) -> jax.Array:
        return self.critic.run(params, obs)[..., 0]

    def value_loss(self, params: Tree, obs: jax.Array, data_q: jax.Array, expectile: jax.Array) -> jax.Array:
        gap = data_q - self.value(params, obs)
        return jnp.mean(jnp.where(gap < 0, 1 - expectile, expectile) * gap**2)

    def critic_loss(self, params: tuple[Tree, ...], batch: Batch, target: jax.Array) -> jax.Array:
        return jnp.mean((self.q_values(params, batch.obs, batch.action) - target) ** 2)

    def actor_loss(
        self, params: Tree, batch: Batch, weights: jax.Array, dropout: tuple[jax.Array, jax.Array] | None
    ) -> jax.Array:
        mean = jnp.tanh(self.actor.run(params["mean"], batch.obs, dropout))
        log_std = jnp.clip(params["log_std"], -20, 2)
        action = jnp.clip(batch.action, -1 + 1e-6, 1 - 1e-6)
        return -jnp.mean(weights * gaussian_log_prob((action - mean) * jnp.exp(-log_std), log_std))
