"""Population-based training (Jaderberg et al. 2017, arXiv 1711.09846): the worst become mutated copies of the best."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.search.scheduler import Decision, Scheduler, Scores
from evorl_ext.trees import Tree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PBT(Scheduler):
    fraction: ArrayLike = 0.2  # the share that is replaced, and the share that can be a parent
    warmup_rounds: ArrayLike = 0  # after each of these, only members that diverged are replaced

    def decide(self, key: jax.Array, state: Tree, scores: Scores) -> tuple[Tree, Decision]:
        return state, Decision(truncation(key, scores.fitness, self.fraction, scores.round > self.warmup_rounds))


def share_of(count: ArrayLike, fraction: ArrayLike) -> jax.Array:
    """Rounded, and from one to half of them."""
    rounded = jnp.floor(jnp.asarray(fraction) * count + 0.5).astype(jnp.int32)
    return jnp.clip(rounded, 1, jnp.maximum(jnp.asarray(count) // 2, 1))


def ranking(fitness: jax.Array) -> jax.Array:
    """Members from best to worst. A non-finite fitness ranks last; a tie goes to the lower index."""
    return jnp.argsort(jnp.where(jnp.isfinite(fitness), -fitness, jnp.inf), stable=True).astype(jnp.int32)


def truncation(key: jax.Array, fitness: jax.Array, fraction: ArrayLike, active: ArrayLike) -> jax.Array:
    """Each member's parent: one of the best for the worst, and itself for the rest.

    Members with a non-finite fitness are replaced even while `active` is false.
    """
    size = len(fitness)
    order, finite = ranking(fitness), jnp.isfinite(fitness)
    count = share_of(size, fraction)
    replaced = ((jnp.argsort(order) >= size - count) & active) | ~finite
    best = order[jax.random.randint(key, (size,), 0, jnp.minimum(count, finite.sum()))]
    return jnp.where(replaced & finite.any(), best, jnp.arange(size, dtype=jnp.int32))


def half_truncation(fitness: jax.Array) -> jax.Array:
    """Each member's parent: the k-th of the worse half copies the k-th best, and an odd one out stays.

    A member with a non-finite fitness is always replaced, and never copied.
    """
    size = len(fitness)
    order, finite = ranking(fitness), jnp.isfinite(fitness)
    rank, kept = jnp.argsort(order), size - size // 2
    best = order[(rank - kept) % jnp.maximum(finite.sum(), 1)]
    return jnp.where(((rank >= kept) | ~finite) & finite.any(), best, jnp.arange(size, dtype=jnp.int32))
