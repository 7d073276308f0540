"""Behaviour cloning."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.actor_critic import ActorAgent
from evorl_ext.agents.base import ANY_ACTIONS, Metrics, Needs
from evorl_ext.agents.hyperparams import Hyperparams as BaseHyperparams
from evorl_ext.agents.hyperparams import hyperparam
from evorl_ext.agents.optim import Learner, Step, half_cosine
from evorl_ext.agents.passes import ActorPass
from evorl_ext.buffers.batch import Batch
from evorl_ext.networks.network import Variables, WithStats
from evorl_ext.networks.softmaxes import Softmaxes


def actor_loss(
    outputs: jax.Array, batch: Batch, softmaxes: Softmaxes | None, squash: Callable[[jax.Array], jax.Array] = jnp.tanh
) -> jax.Array:
    """How far the actor is from the logged actions.

        continuous actions:  mean ||pi(s) - a||^2
        discrete actions:    -mean log pi(a | s)

    Args:
        outputs: The actor's at `batch.obs`, as (sample, output).
        batch: The logged steps.
        softmaxes: Those of discrete actions, or None for continuous ones.
        squash: Makes a continuous action of the outputs.
    """
    if softmaxes:
        return -softmaxes.log_prob(outputs, batch.obs, batch.action).mean()
    return jnp.mean(jnp.sum((squash(outputs) - batch.action) ** 2, axis=-1))


class BCState(NamedTuple):
    step: jax.Array
    actor: Learner


@dataclass(frozen=True, kw_only=True)
class BC(ActorAgent):
    """Behaviour cloning: an actor fitted to a dataset's actions, by least squares or cross-entropy.

    It reads no reward. The other agents that come with the package have these settings too.

    Attributes:
        actor: Your own Flax module, in place of the built-in actor.
        optimizer: Makes an optax optimiser from a learning rate.
        hidden_sizes: Widths of the hidden layers.
        compute_dtype: `float32` or `bfloat16`, for the products between hidden layers in training.
        precision: `default`, `high` or `highest`, for the float32 products in training.
        encoder: `auto` convolves images and makes categories one-hot; `flat` reads every entry as an amount.
        action_mask: The part of the observation that is above 0 for each legal action.
        privileged: Parts of the observation that the critics read, and the actor does not.
    """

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

        def objective(actor: Variables) -> WithStats:
            outputs, statistics = self.actor_net.train(actor, key, batch.obs)
            forward = ActorPass(key, batch, state, actor, self.acting_with(actor), outputs)
            return self.actor_loss(forward, hyperparams), statistics

        actor, loss = self.optim.minimize(objective, state.actor, Step(lr, hyperparams.actor_grad_clip))
        return BCState(state.step + 1, actor), {"actor_loss": loss}

    def actor_loss(self, forward: ActorPass, hyperparams: Any) -> jax.Array:
        """What the actor descends. A subclass can add a term to it."""
        return actor_loss(forward.outputs, forward.batch, self.softmaxes, self.squash)
