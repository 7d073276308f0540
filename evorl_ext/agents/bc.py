"""Behaviour cloning."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.actor_critic import ActorAgent
from evorl_ext.agents.base import ANY_ACTIONS, Metrics, Needs
from evorl_ext.agents.hyperparams import Hyperparams as BaseHyperparams
from evorl_ext.agents.hyperparams import hyperparam
from evorl_ext.agents.optim import Learner, Step, half_cosine
from evorl_ext.buffers.batch import Batch
from evorl_ext.networks.network import Variables


class BCState(NamedTuple):
    step: jax.Array
    actor: Learner


@dataclass(frozen=True, kw_only=True)
class BC(ActorAgent):
    """Offline: an actor fitted to the dataset's actions, by least squares or cross-entropy. It reads no reward."""

    name = "bc"
    needs = Needs("dataset", ANY_ACTIONS)

    class Hyperparams(BaseHyperparams):
        actor_lr: float = hyperparam(1e-3, "The first learning rate.", gt=0)
        actor_lr_decay_steps: int | None = hyperparam(
            None, "Updates over which it falls to 0.", ge=1, run_length=True, ends_at=0
        )
        actor_grad_clip: float | None = hyperparam(None, "Largest norm of the gradient.", gt=0, skips_work=True)

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> BCState:
        return BCState(jnp.int32(0), self.optim.init(self.actor_net.init(key)))

    def update(self, key: jax.Array, state: BCState, batch: Batch, hyperparams: Hyperparams) -> tuple[BCState, Metrics]:
        batch = self.checked(batch, hyperparams)
        lr = hyperparams.actor_lr * half_cosine(state.step, hyperparams.actor_lr_decay_steps)
        actor, loss = self.optim.minimize(
            lambda actor: self.actor_loss(actor, key, batch), state.actor, Step(lr, hyperparams.actor_grad_clip)
        )
        return BCState(state.step + 1, actor), {"actor_loss": loss}

    def actor_loss(self, actor: Variables, key: jax.Array, batch: Batch) -> tuple[jax.Array, Variables]:
        outputs, statistics = self.actor_net.train(actor, key, batch.obs)
        if own := self.softmaxes:
            return -own.taken(own.log_probs(outputs, batch.obs), batch.action).mean(), statistics
        return jnp.mean(jnp.sum((self.squash(outputs) - batch.action) ** 2, axis=-1)), statistics
