"""What a critic's outputs mean, and how they are trained. Outputs are (critic, sample, output)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.base import Hyperparams, Metrics


class Backup(NamedTuple):
    """The soft Bellman map of each sample: z -> reward + discount * (z - alpha_log_prob)."""

    reward: jax.Array
    discount: jax.Array  # 0 after a termination
    alpha_log_prob: jax.Array

    def __call__(self, value: jax.Array) -> jax.Array:
        """`value` is (sample, atom), or broadcasts to it."""
        return self.reward[:, None] + self.discount[:, None] * (value - self.alpha_log_prob[:, None])


def project(probs: jax.Array, atoms: jax.Array, support: jax.Array) -> jax.Array:
    """Split the mass at each of `atoms` between its two neighbours on an evenly spaced support."""
    last = len(support) - 1
    position = jnp.clip((atoms - support[0]) * (last / (support[-1] - support[0])), 0, last)
    # Keeping `below` under the top atom makes an exact hit an ordinary case.
    below = jnp.clip(position.astype(jnp.int32), 0, last - 1)
    upper = probs * (position - below)

    def gather_mass(below: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
        mass = jnp.zeros_like(lower).at[below].add(lower, mode="promise_in_bounds")
        return mass.at[below + 1].add(upper, mode="promise_in_bounds")

    return jax.vmap(gather_mass)(below, probs - upper, upper)


@dataclass(frozen=True)
class CategoricalHead:
    outputs: int

    def support(self, hyperparams: Hyperparams) -> jax.Array:
        return jnp.linspace(hyperparams["v_min"], hyperparams["v_max"], self.outputs, dtype=jnp.float32)

    def q(self, logits: jax.Array, hyperparams: Hyperparams) -> jax.Array:
        return jnp.sum(jax.nn.softmax(logits) * self.support(hyperparams), axis=-1)

    def target(self, logits: jax.Array, backup: Backup, hyperparams: Hyperparams) -> tuple[jax.Array, Metrics]:
        """The backed-up distribution of the more pessimistic critic."""
        support = self.support(hyperparams)
        q = self.q(logits, hyperparams)
        probs = jax.nn.softmax(logits)
        lower = jnp.where((q[0] <= q[1])[:, None], probs[0], probs[1])
        target = project(lower, backup(support), support)
        return target, {"edge_mass": jnp.mean(target[:, 0] + target[:, -1])}

    def loss(self, logits: jax.Array, target: jax.Array) -> jax.Array:
        return -jnp.mean(jnp.sum(target * jax.nn.log_softmax(logits), axis=-1))


@dataclass(frozen=True)
class ScalarHead:
    outputs: int = 1

    def q(self, values: jax.Array, hyperparams: Hyperparams) -> jax.Array:
        return values[..., 0]

    def target(self, values: jax.Array, backup: Backup, hyperparams: Hyperparams) -> tuple[jax.Array, Metrics]:
        return backup(values.min(axis=0)), {}

    def loss(self, values: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.mean((values - target) ** 2)
