"""Adam with traced settings, and the other steps that all agents take on their weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from evorl_ext.agents.base import Hyperparams
from evorl_ext.agents.config import LossWeighting, code
from evorl_ext.trees import Tree

_ADAM = optax.scale_by_adam(b1=0.9, b2=0.999, eps=1e-8)


class Learner(NamedTuple):
    """Parameters with their optimiser's state."""

    params: Tree
    adam: optax.OptState

    @classmethod
    def of(cls, params: Tree) -> "Learner":
        return cls(params, _ADAM.init(params))

    def step(self, grads: Tree, lr: ArrayLike) -> "Learner":
        direction, adam = _ADAM.update(grads, self.adam)
        return Learner(jax.tree.map(lambda p, d: p - lr * d, self.params, direction), adam)


def descend(
    learner: Learner,
    grads: Tree,
    lr: ArrayLike,
    role: str,
    hyperparams: Hyperparams,
    unused: frozenset[str],
    l2: ArrayLike | None = None,
) -> Learner:
    """Weigh, clip, add L2 and step, by the loss weight and clip of `role`: "actor" or "critic"."""
    weight = hyperparams[f"{role}_loss_weight"]
    on_loss = hyperparams["loss_weighting"] == code(LossWeighting, "loss")
    factor = jnp.where(on_loss, weight, 1.0)
    if f"{role}_grad_clip" not in unused:
        norm = factor * optax.tree.norm(grads)
        factor *= jnp.minimum(1.0, hyperparams[f"{role}_grad_clip"] / (norm + 1e-6))
    grads = jax.tree.map(lambda g: factor * g, grads)
    if l2 is not None:
        grads = jax.tree.map(lambda g, p: g + l2 * p, grads, learner.params)
    return learner.step(grads, lr * jnp.where(on_loss, 1.0, weight))


def polyak(target: Tree, online: Tree, tau: ArrayLike) -> Tree:
    return optax.incremental_update(online, target, tau)


def half_cosine(progress: ArrayLike) -> jax.Array:
    """Falls from 1 to 0 as `progress` goes from 0 to 1, then stays there."""
    return 0.5 * (1 + jnp.cos(jnp.pi * jnp.clip(progress, 0, 1)))


def is_due(step: jax.Array, period: ArrayLike) -> jax.Array:
    return step % jnp.asarray(period).astype(step.dtype) == 0
