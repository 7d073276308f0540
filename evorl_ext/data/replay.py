"""The replay buffer that a population shares.

Within a round, a member reads the shared `Replay` and writes only to its own `Recent`,
which it reads too. So members never wait for each other, and a member that diverges is
left out whole when the round's steps are added.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from evorl_ext.data.batch import Batch

# A row is obs, next_obs, action, then these three. One array makes a sample one gather.
_REWARD, _TERMINATED, _LAST = -3, -2, -1


def row_width(obs_dim: int, action_dim: int) -> int:
    return 2 * obs_dim + action_dim + 3


def pack(
    obs: jax.Array,
    action: jax.Array,
    reward: jax.Array,
    next_obs: jax.Array,
    terminated: jax.Array,
    done: jax.Array,
) -> jax.Array:
    """One row per environment. `next_obs` is the true next observation, even when `done`."""
    scalars = jnp.stack([reward, terminated, done], axis=-1)
    return jnp.concatenate([obs, next_obs, action, scalars], axis=-1, dtype=jnp.float32)


class Replay(NamedTuple):
    """A ring of rows, in which each environment's steps of one round follow each other."""

    rows: jax.Array
    size: jax.Array
    cursor: jax.Array

    @classmethod
    def empty(cls, capacity: int, width: int) -> "Replay":
        return cls(jnp.zeros((capacity, width), jnp.float32), jnp.int32(0), jnp.int32(0))

    def add(self, rows: jax.Array, keep: jax.Array) -> "Replay":
        """Append `rows` (member, environment, step, column) of the members marked in `keep`."""
        chex.assert_rank([rows, keep], [4, 1])
        if rows.size == 0:
            return self
        capacity, width = self.rows.shape
        # The next row in the ring belongs to another environment, so sums must stop here.
        rows = rows.at[:, :, -1, _LAST].set(1).reshape(len(rows), -1, width)
        each = rows.shape[1]
        chex.assert_scalar_in(len(rows) * each, 1, capacity)
        start = self.cursor + each * (jnp.cumsum(keep, dtype=jnp.int32) - 1)
        position = jnp.where(keep[:, None], (start[:, None] + jnp.arange(each)) % capacity, capacity)
        added = each * keep.sum(dtype=jnp.int32)
        return Replay(
            self.rows.at[position].set(rows, mode="drop"),
            jnp.minimum(self.size + added, capacity),
            (self.cursor + added) % capacity,
        )


class Recent(NamedTuple):
    """One member's steps of this round, as (environment, step, column)."""

    rows: jax.Array
    steps: jax.Array

    @classmethod
    def empty(cls, num_envs: int, steps: int, width: int) -> "Recent":
        return cls(jnp.zeros((num_envs, steps, width), jnp.float32), jnp.int32(0))

    def add(self, rows: jax.Array) -> "Recent":
        return Recent(self.rows.at[:, self.steps].set(rows), self.steps + 1)


def sample(
    key: jax.Array,
    replay: Replay,
    recent: Recent,
    discount: jax.Array,
    *,
    batch_size: int,
    n_step: int,
    obs_dim: int,
) -> Batch:
    """Draw uniformly from both stores, and sum up to `n_step` rewards within the episode."""
    num_envs = len(recent.rows)
    index = jax.random.randint(key, (batch_size, 1), 0, replay.size + num_envs * recent.steps, jnp.int32)
    ahead = jnp.arange(n_step)

    is_shared = index < replay.size
    step, env = jnp.divmod(jnp.maximum(index - replay.size, 0), num_envs)
    window = jnp.where(
        is_shared[..., None],
        replay.rows[(index + ahead) % len(replay.rows)],
        recent.rows[env, jnp.minimum(step + ahead, recent.steps - 1)],
    )
    stops = (window[..., _LAST] > 0) | (~is_shared & (step + ahead + 1 >= recent.steps))

    first = last = window[:, 0]
    reward, steps, going = first[:, _REWARD], jnp.ones(batch_size, jnp.float32), ~stops[:, 0]
    for i in range(1, n_step):
        reward += jnp.where(going, discount**i * window[:, i, _REWARD], 0)
        last = jnp.where(going[:, None], window[:, i], last)
        steps += going
        going &= ~stops[:, i]
    return Batch(
        obs=first[:, :obs_dim],
        action=first[:, 2 * obs_dim : _REWARD],
        reward=reward,
        next_obs=last[:, obs_dim : 2 * obs_dim],
        terminated=last[:, _TERMINATED],
        steps=steps,
    )
