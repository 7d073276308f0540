"""The replay buffer that a population shares.

Within a round, a member reads the shared buffer and writes only to a small one of its own,
which it reads too. So members never wait for each other, and a member that diverges is
left out whole when the round's steps are added.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from evorl_ext.buffers.batch import Batch
from evorl_ext.buffers.replay import LAST, ReplayBuffer, summed


class SharedReplay(NamedTuple):
    """A ring of rows, in which each environment's steps of one round follow each other."""

    rows: jax.Array
    size: jax.Array
    cursor: jax.Array

    @classmethod
    def empty(cls, capacity: int, width: int) -> "SharedReplay":
        return cls(jnp.zeros((capacity, width), jnp.float32), jnp.int32(0), jnp.int32(0))

    def add(self, rows: jax.Array, keep: jax.Array) -> "SharedReplay":
        """Append `rows` (member, environment, step, column) of the members marked in `keep`."""
        chex.assert_rank([rows, keep], [4, 1])
        if rows.size == 0:
            return self
        capacity, width = self.rows.shape
        # The next row in the ring belongs to another environment, so sums must stop here.
        rows = rows.at[:, :, -1, LAST].set(1).reshape(len(rows), -1, width)
        each = rows.shape[1]
        chex.assert_scalar_in(len(rows) * each, 1, capacity)
        start = self.cursor + each * (jnp.cumsum(keep, dtype=jnp.int32) - 1)
        position = jnp.where(keep[:, None], (start[:, None] + jnp.arange(each)) % capacity, capacity)
        added = each * keep.sum(dtype=jnp.int32)
        return SharedReplay(
            self.rows.at[position].set(rows, mode="drop"),
            jnp.minimum(self.size + added, capacity),
            (self.cursor + added) % capacity,
        )


def sample(
    key: jax.Array,
    shared: SharedReplay,
    recent: ReplayBuffer,
    batch_size: int,
    n_step: Any,
    discount: Any,
    max_n_step: int,
) -> Batch:
    """Draw uniformly from both stores, and sum up to `n_step` rewards within the episode."""
    index = jax.random.randint(key, (batch_size, 1), 0, shared.size + recent.size, jnp.int32)
    is_shared = index < shared.size
    own, newest = recent.window(jnp.maximum(index - shared.size, 0), max_n_step)
    window = jnp.where(is_shared[..., None], shared.rows[(index + jnp.arange(max_n_step)) % len(shared.rows)], own)
    return summed(window, ~is_shared & newest, n_step, discount, recent.obs_dim)
