"""What a critic's outputs mean, and how they are trained. Outputs are (critic, sample, output)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Hyperparams, Metrics
from evorl_ext.networks.layers import weighted_sum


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
    # Keeping `below` under the top atom makes an exact hit an ordinary case.
    below = jnp.clip(position.astype(jnp.int32), 0, last - 1)
    upper = probs * (position - below)
    index = (below + len(support) * jnp.arange(len(probs))[:, None]).ravel()

    def gather(mass: jax.Array) -> jax.Array:
        return jnp.zeros(probs.size, probs.dtype).at[index].add(mass.ravel(), mode="promise_in_bounds")

    return (gather(probs - upper) + jnp.pad(gather(upper)[:-1], (1, 0))).reshape(probs.shape)


def _shifted(logits: jax.Array) -> jax.Array:
    """As rows, with the largest of each at 0."""
    rows = logits.reshape(-1, logits.shape[-1])
    return rows - jax.lax.stop_gradient(rows.max(axis=-1, keepdims=True))


@dataclass(frozen=True)
class CategoricalHead:
    outputs: int

    def support(self, hyperparams: Hyperparams) -> jax.Array:
        return jnp.linspace(hyperparams["v_min"], hyperparams["v_max"], self.outputs, dtype=jnp.float32)

    def q(self, logits: jax.Array, hyperparams: Hyperparams) -> jax.Array:
        odds = jnp.exp(_shifted(logits))
        return (weighted_sum(odds, self.support(hyperparams)) / weighted_sum(odds)).reshape(logits.shape[:-1])

    def target(self, logits: jax.Array, backup: Backup, hyperparams: Hyperparams) -> tuple[jax.Array, Metrics]:
        """The backed-up distribution of the more pessimistic critic."""
        support = self.support(hyperparams)
        q = self.q(logits, hyperparams)
        odds = jnp.exp(_shifted(logits)).reshape(logits.shape)
        lower = jnp.where((q[0] <= q[1])[:, None], odds[0], odds[1])
        target = project(lower / weighted_sum(lower)[:, None], backup.of_atoms(support), support)
        return target, {"edge_mass": jnp.mean(target[:, 0] + target[:, -1])}

    def loss(self, logits: jax.Array, target: jax.Array) -> jax.Array:
        """Cross-entropy. Each row of `target` sums to 1."""
        shifted = _shifted(logits)
        hit = (shifted.reshape(logits.shape) * target).reshape(shifted.shape)
        return jnp.mean(jnp.log(weighted_sum(jnp.exp(shifted))) - weighted_sum(hit))


@dataclass(frozen=True)
class ScalarHead:
    outputs: int = 1

    def q(self, values: jax.Array, hyperparams: Hyperparams) -> jax.Array:
        return values[..., 0]

    def target(self, values: jax.Array, backup: Backup, hyperparams: Hyperparams) -> tuple[jax.Array, Metrics]:
        return backup(values.min(axis=0)), {}

    def loss(self, values: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.mean((values - target) ** 2)
