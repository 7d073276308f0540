"""The replay buffer that a population shares.

Within a round, a member reads the shared buffer and writes only to a small one of its own,
which it reads too. So members never wait for each other, and a member that diverges is
left out whole when the round's steps are added.
"""

import math
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from evorl_ext.buffers.batch import Batch, numbers, with_numbers
from evorl_ext.buffers.replay import LAST, ReplayBuffer, empty_rows, summed
from evorl_ext.buffers.weighing import Weighing
from evorl_ext.trees import Tree, select, take

_TRIES, _PLAIN_EVERY = 16, 4  # draws for a sample that favours a flag; and one in so many samples does not


class SharedReplay(NamedTuple):
    """A ring of rows, in which each environment's steps of one round follow each other."""

    rows: Tree
    size: jax.Array
    cursor: jax.Array

    @classmethod
    def empty(cls, capacity: int, obs_dim: int, action_dim: int, pixels: int = 0) -> "SharedReplay":
        return cls(empty_rows((capacity,), obs_dim, action_dim, pixels), jnp.int32(0), jnp.int32(0))

    def add(self, rows: Tree, keep: jax.Array) -> "SharedReplay":
        """Append `rows` (member, environment, step, column) of the members marked in `keep`."""
        chex.assert_rank([numbers(rows), keep], [4, 1])
        capacity, per_member = len(numbers(self.rows)), math.prod(numbers(rows).shape[1:3])
        if per_member == 0:
            return self
        # The next row in the ring belongs to another environment, so sums must stop here.
        rows = with_numbers(rows, numbers(rows).at[:, :, -1, LAST].set(1))
        chex.assert_scalar_in(len(keep) * per_member, 1, capacity)
        start = self.cursor + per_member * (jnp.cumsum(keep, dtype=jnp.int32) - 1)
        past_the_end = capacity + jnp.arange(len(keep) * per_member).reshape(-1, per_member)
        position = jnp.where(keep[:, None], (start[:, None] + jnp.arange(per_member)) % capacity, past_the_end)
        added = per_member * keep.sum(dtype=jnp.int32)

        def written(ring: jax.Array, new: jax.Array) -> jax.Array:
            return ring.at[position].set(new.reshape(*position.shape, -1), mode="drop", unique_indices=True)

        return SharedReplay(
            jax.tree.map(written, self.rows, rows),
            jnp.minimum(self.size + added, capacity),
            (self.cursor + added) % capacity,
        )

    def window(self, index: jax.Array) -> Tree:
        return take(self.rows, index % len(numbers(self.rows)))

    def column(self, index: jax.Array, column: int) -> jax.Array:
        return numbers(self.rows)[index % len(numbers(self.rows)), column]


class Shard(NamedTuple):
    """One of several rings, to sample from. Taking it out of the others would copy it for each member."""

    rings: SharedReplay  # a row each
    which: jax.Array

    @property
    def size(self) -> jax.Array:
        return self.rings.size[self.which]

    @property
    def cursor(self) -> jax.Array:
        return self.rings.cursor[self.which]

    def window(self, index: jax.Array) -> Tree:
        return take(self.rings.rows, (self.which, index % numbers(self.rings.rows).shape[1]))

    def column(self, index: jax.Array, column: int) -> jax.Array:
        rows = numbers(self.rings.rows)
        return rows[self.which, index % rows.shape[1], column]


def sample(
    key: jax.Array,
    shared: SharedReplay | Shard,
    recent: ReplayBuffer,
    batch_size: int,
    n_step: Any,
    discount: Any,
    max_n_step: int,
    recency: Any = None,
    weighing: Weighing | None = None,
) -> Batch:
    """Draw from both stores, and sum up to `n_step` rewards within the episode."""
    window, stops = draw(key, shared, recent, batch_size, max_n_step, recency)
    return summed(window, stops, n_step, discount, recent.obs_dim, weighing)


def draw(
    key: jax.Array,
    shared: SharedReplay | Shard,
    recent: ReplayBuffer,
    batch_size: int,
    max_n_step: int,
    recency: Any,
    flag: int | None = None,
) -> tuple[Tree, jax.Array]:
    """Rows that follow each other, as (sample, step, column), and those after which nothing follows yet.

    A row's age, as a share of the oldest one's, is a uniform draw to the power 1 + `recency`.
    With the column of a `flag`, most samples are drawn several times, until a row of the shared store has it set.
    """
    size, shape = shared.size + recent.size, (batch_size, 1 if flag is None else _TRIES)
    if recency is not None:
        age = jax.random.uniform(key, shape, jnp.float32) ** (1 + recency) * size
        index = jnp.maximum(size - 1 - age.astype(jnp.int32), 0)
        in_ring = index + shared.cursor - shared.size  # a full ring's oldest row is at its cursor
    else:
        index = in_ring = jax.random.randint(key, shape, 0, size, jnp.int32)
    if flag is not None:
        is_wanted = (shared.column(in_ring, flag) > 0) & (index < shared.size)
        is_wanted &= (jnp.arange(batch_size) % _PLAIN_EVERY > 0)[:, None]
        first = is_wanted.argmax(axis=1, keepdims=True)
        index, in_ring = jnp.take_along_axis(index, first, 1), jnp.take_along_axis(in_ring, first, 1)
    is_shared = index < shared.size
    from_recent, newest = recent.window(jnp.maximum(index - shared.size, 0), max_n_step)
    from_shared = shared.window(in_ring + jnp.arange(max_n_step))
    window = select(is_shared[..., None], from_shared, from_recent)
    return window, ~is_shared & newest
