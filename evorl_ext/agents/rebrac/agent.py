"""ReBRAC's state, losses and update."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Hyperparams, Metrics, run_critics
from evorl_ext.agents.config import code
from evorl_ext.agents.optim import Learner, descend, is_due, polyak
from evorl_ext.agents.rebrac.config import ActorQ
from evorl_ext.data.batch import Batch
from evorl_ext.networks.mlp import MLP
from evorl_ext.trees import Tree, when


class ReBRACState(NamedTuple):
    step: jax.Array
    actor: Learner
    critics: tuple[Learner, ...]
    actor_target: Tree
    critic_targets: tuple[Tree, ...]
    q_size: jax.Array  # running mean of |Q|, which normalises the actor's loss

    @classmethod
    def start(cls, actor: Tree, critics: tuple[Tree, ...]) -> "ReBRACState":
        learners = tuple(Learner.of(critic) for critic in critics)
        return cls(jnp.int32(0), Learner.of(actor), learners, actor, critics, jnp.float32(1))

    @property
    def critic_params(self) -> tuple[Tree, ...]:
        return tuple(critic.params for critic in self.critics)


def _distance(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum((a - b) ** 2, axis=-1)


@dataclass(frozen=True)
class ReBRAC:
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
        return MLP(self.critic_sizes, 1, "after_relu", self.dtype)

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> ReBRACState:
        actor_key, *critic_keys = jax.random.split(key, 3)
        critics = tuple(self.critic.create(k, self.obs_dim + self.action_dim) for k in critic_keys)
        return ReBRACState.start(self.actor.create(actor_key, self.obs_dim), critics)

    def actor_params(self, state: ReBRACState) -> Tree:
        return state.actor.params

    def act(self, key: jax.Array, state: ReBRACState, obs: jax.Array) -> jax.Array:
        return jnp.tanh(self.actor.predict(state.actor.params, obs))

    def update(
        self, key: jax.Array, state: ReBRACState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[ReBRACState, Metrics]:
        state = state._replace(step=state.step + 1)
        target = self.critic_target(key, state, batch, hyperparams)

        def critic_loss(params: Tree) -> jax.Array:
            return jnp.mean((self.q_values((params,), batch.obs, batch.action)[0] - target) ** 2)

        critics, total = [], jnp.float32(0)
        for critic in state.critics:
            loss, grads = jax.value_and_grad(critic_loss)(critic.params)
            critics.append(descend(critic, grads, hyperparams["critic_lr"], "critic", hyperparams, self.unused))
            total += loss

        state, actor_loss = when(
            is_due(state.step, hyperparams["policy_freq"]),
            lambda carry: self._actor_step(carry[0], batch, hyperparams),
            (state._replace(critics=tuple(critics)), jnp.float32(jnp.nan)),
        )
        return state, {"actor_loss": actor_loss, "critic_loss": total}

    def q_values(self, critics: tuple[Tree, ...], obs: jax.Array, action: jax.Array) -> jax.Array:
        return run_critics(self.critic, critics, obs, action)[..., 0]

    def critic_target(self, key: jax.Array, state: ReBRACState, batch: Batch, hyperparams: Hyperparams) -> jax.Array:
        noise = hyperparams["policy_noise"] * jax.random.normal(key, batch.action.shape, batch.action.dtype)
        noise = jnp.clip(noise, -hyperparams["noise_clip"], hyperparams["noise_clip"])
        action = jnp.clip(self._policy(state.actor_target, batch.next_obs) + noise, -1, 1)
        q = self.q_values(state.critic_targets, batch.next_obs, action)

        eta = hyperparams["softmin_eta"] * jnp.minimum(state.step / hyperparams["softmin_ramp_steps"], 1)
        penalty = hyperparams["critic_bc"] * batch.has_next_action * _distance(action, batch.next_action)
        value = (1 - eta) * q.min(axis=0) + eta * q.mean(axis=0) - penalty
        if "data_anchor" not in self.unused:
            anchor = hyperparams["data_anchor"] * batch.has_next_action
            data_q = self.q_values(state.critic_targets, batch.next_obs, batch.next_action)
            value = (1 - anchor) * value + anchor * data_q.min(axis=0)
        return batch.reward + (1 - batch.terminated) * hyperparams["discount"] * value

    def actor_loss(
        self, params: Tree, state: ReBRACState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[jax.Array, jax.Array]:
        """The loss, and the new running mean of |Q|."""
        action = self._policy(params, batch.obs)
        both = self.q_values(state.critic_params, batch.obs, action)
        q = jnp.select(
            [hyperparams["actor_q"] == code(ActorQ, name) for name in ("first", "mean")],
            [both[0], both.mean(axis=0)],
            both.min(axis=0),
        )
        rate = hyperparams["q_norm_rate"]
        q_size = jax.lax.stop_gradient((1 - rate) * state.q_size + rate * jnp.abs(q).mean())
        q_weight = jnp.where(hyperparams["normalize_q"], 1 / (q_size + 1e-8), 1)

        cloning = _distance(action, batch.action)
        if "temporal_bc" not in self.unused:
            # A terminal row keeps its share and loses the term; a time-limit row has no share.
            share = hyperparams["temporal_bc"] * jnp.maximum(batch.has_next_action, batch.terminated)
            ahead = _distance(self._policy(params, batch.next_obs), batch.next_action)
            cloning = (1 - share) * cloning + share * (1 - batch.terminated) * ahead
        if "acbc_scale" not in self.unused:
            cloning *= self._cloning_weight(state, batch, hyperparams)
        return jnp.mean(hyperparams["actor_bc"] * cloning - q_weight * q), q_size

    def _cloning_weight(self, state: ReBRACState, batch: Batch, hyperparams: Hyperparams) -> jax.Array:
        q = self.q_values(state.critic_params, batch.obs, batch.action).min(axis=0)
        advantage = q - q.mean()
        scale = hyperparams["acbc_scale"] * (state.step > hyperparams["acbc_warmup_steps"])
        return 1 + scale * jnp.tanh(advantage / (jnp.abs(advantage).mean() + 1e-8))

    def _actor_step(self, state: ReBRACState, batch: Batch, hyperparams: Hyperparams) -> tuple[ReBRACState, jax.Array]:
        gradient = jax.value_and_grad(self.actor_loss, has_aux=True)
        (loss, q_size), grads = gradient(state.actor.params, state, batch, hyperparams)
        actor = descend(state.actor, grads, hyperparams["actor_lr"], "actor", hyperparams, self.unused)
        return state._replace(
            actor=actor,
            actor_target=polyak(state.actor_target, actor.params, hyperparams["tau"]),
            critic_targets=polyak(state.critic_targets, state.critic_params, hyperparams["tau"]),
            q_size=q_size,
        ), loss

    def _policy(self, params: Tree, obs: jax.Array) -> jax.Array:
        return jnp.tanh(self.actor.run(params, obs))
