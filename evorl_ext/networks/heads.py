"""What a critic's outputs mean, and their Bellman targets. Outputs are (critic, sample, output)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.backend.layers import scatter, weighted_sum


class Backup(NamedTuple):
    """The soft Bellman map of each sample: z -> reward + discount * (z - alpha_log_prob)."""

    reward: jax.Array
    discount: jax.Array  # 0 after a termination
    alpha_log_prob: jax.Array

    def __call__(self, value: jax.Array) -> jax.Array:
        """`value` is (sample, atom), or broadcasts to it."""
        return self.reward[:, None] + self.discount[:, None] * (value - self.alpha_log_prob[:, None])

    def of_atoms(self, support: jax.Array) -> jax.Array:
        """The same, as a product, which keeps a CPU from working out each sample's terms again for every atom."""
        lines = jnp.stack([self.reward - self.discount * self.alpha_log_prob, self.discount], axis=1)
        return jnp.matmul(lines, jnp.stack([jnp.ones_like(support), support]), precision="highest")


def project(probs: jax.Array, atoms: jax.Array, support: jax.Array) -> jax.Array:
    """Split the mass at each of `atoms` between its two neighbours on an evenly spaced support."""
    last = len(support) - 1
    position = jnp.clip((atoms - support[0]) * (last / (support[-1] - support[0])), 0, last)
    return jax.lax.platform_dependent(probs, position, cpu=scatter, default=spread)


def spread(probs: jax.Array, position: jax.Array) -> jax.Array:
    """With no product and no scatter, so an accelerator gives full precision, and the same bits each time."""
    share = jnp.maximum(1 - jnp.abs(position[:, None, :] - jnp.arange(probs.shape[1])[:, None]), 0)
    return jnp.sum(probs[:, None, :] * share, axis=-1)


def shifted_rows(logits: jax.Array) -> jax.Array:
    """As rows, with the largest of each at 0, so that their exponentials cannot overflow."""
    rows = logits.reshape(-1, logits.shape[-1])
    return rows - jax.lax.stop_gradient(rows.max(axis=-1, keepdims=True))


@dataclass(frozen=True)
class CategoricalHead:
    """A critic's outputs are logits over `atoms` evenly spaced returns from `v_min` to `v_max`."""

    v_min: Any
    v_max: Any
    atoms: int

    @property
    def support(self) -> jax.Array:
        return jnp.linspace(self.v_min, self.v_max, self.atoms, dtype=jnp.float32)

    def q(self, logits: jax.Array) -> jax.Array:
        odds = jnp.exp(shifted_rows(logits))
        return (weighted_sum(odds, self.support) / weighted_sum(odds)).reshape(logits.shape[:-1])

    def target(self, logits: jax.Array, backup: Backup, of_mean: Any = None) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The backed-up distribution of the more pessimistic critic or, if `of_mean`, of both mixed."""
        support = self.support
        odds = jnp.exp(shifted_rows(logits)).reshape(logits.shape)
        chosen = odds[0]
        if len(logits) > 1:
            q = self.q(logits)
            chosen = jnp.where((q[0] <= q[1])[:, None], odds[0], odds[1])
        if of_mean is not None:
            chosen = jnp.where(of_mean, sum(twin / weighted_sum(twin)[:, None] for twin in odds), chosen)
        target = project(chosen / weighted_sum(chosen)[:, None], backup.of_atoms(support), support)
        return target, self.metrics(target)

    def metrics(self, target: jax.Array) -> dict[str, jax.Array]:
        return {"edge_mass": jnp.mean(target[:, 0] + target[:, -1])}


@dataclass(frozen=True)
class ScalarHead:
    """A critic's one output is Q."""

    def q(self, values: jax.Array) -> jax.Array:
        return values[..., 0]

    def target(self, values: jax.Array, backup: Backup, of_mean: Any = False) -> tuple[jax.Array, dict[str, jax.Array]]:
        return backup(jnp.where(of_mean, values.mean(axis=0), values.min(axis=0))), {}

    def metrics(self, target: jax.Array) -> dict[str, jax.Array]:
        return {}
