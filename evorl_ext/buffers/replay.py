"""A replay buffer for one agent, and the n-step sums that every replay buffer forms."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.buffers.batch import Batch
from evorl_ext.errors import InputError

# A row is obs, next_obs, action, then these three. One array makes a sample one gather.
REWARD, TERMINATED, LAST = -3, -2, -1


def row_width(obs_dim: int, action_dim: int) -> int:
    return 2 * obs_dim + action_dim + 3


def pack(obs: jax.Array, action: jax.Array, outcome: Any) -> jax.Array:
    """One row per environment."""
    scalars = jnp.stack([outcome.reward, outcome.terminated, outcome.done], axis=-1)
    return jnp.concatenate([obs, outcome.next_obs, action, scalars], axis=-1, dtype=jnp.float32)


def summed(window: jax.Array, stops: jax.Array, n_step: Any, discount: Any, obs_dim: int) -> Batch:
    """From rows that follow each other, as (sample, step, column). No sum goes past a step marked in `stops`."""
    stops |= window[..., LAST] > 0
    first = last = window[:, 0]
    reward, steps, going = first[:, REWARD], jnp.ones(len(window), jnp.float32), ~stops[:, 0]
    for i in range(1, window.shape[1]):
        going &= i < n_step
        reward += jnp.where(going, discount**i * window[:, i, REWARD], 0)
        last = jnp.where(going[:, None], window[:, i], last)
        steps += going
        going &= ~stops[:, i]
    obs, action, next_obs = first[:, :obs_dim], first[:, 2 * obs_dim : REWARD], last[:, obs_dim : 2 * obs_dim]
    return Batch(obs, action, reward, next_obs, last[:, TERMINATED], steps=steps)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ReplayBuffer:
    """The latest steps of some environments that run side by side. It is a pytree, and `add` returns a new one."""

    rows: jax.Array  # (environment, step, column), a ring along the steps
    steps: jax.Array  # added so far, to each environment
    obs_dim: int = field(metadata={"static": True})

    @classmethod
    def empty(cls, capacity: int, num_envs: int, obs_dim: int, action_dim: int) -> "ReplayBuffer":
        """Room for `capacity` transitions, shared evenly by `num_envs` environments."""
        if not 1 <= num_envs <= capacity:
            raise InputError(f"capacity ({capacity}) must be at least num_envs ({num_envs}), and that at least 1.")
        rows = jnp.zeros((num_envs, capacity // num_envs, row_width(obs_dim, action_dim)), jnp.float32)
        return cls(rows, jnp.int32(0), obs_dim)

    @property
    def size(self) -> jax.Array:
        """The transitions that it holds."""
        return len(self.rows) * jnp.minimum(self.steps, self.rows.shape[1])

    def add(self, obs: jax.Array, action: jax.Array, outcome: Any) -> "ReplayBuffer":
        """A step of every environment: what the agent saw, its action in [-1, 1], and the step's outcome."""
        num_envs, length, width = self.rows.shape
        wanted = (num_envs, self.obs_dim), (num_envs, width - row_width(self.obs_dim, 0))
        if (shapes := (jnp.shape(obs), jnp.shape(action))) != wanted:
            raise InputError(f"obs and action have shapes {shapes}, and this buffer needs {wanted}.")
        rows = self.rows.at[:, self.steps % length].set(pack(obs, action, outcome))
        return replace(self, rows=rows, steps=self.steps + 1)

    def sample(
        self, key: jax.Array, batch_size: int, n_step: Any = 1, discount: Any = None, max_n_step: int | None = None
    ) -> Batch:
        """Draw uniformly, and sum up to `n_step` rewards within the episode with `discount`.

        A traced `n_step` needs `max_n_step`, its largest value. An empty buffer gives NaN.
        """
        if max_n_step is None and isinstance(n_step, jax.core.Tracer):
            raise InputError("n_step is traced, so give its largest value as max_n_step.")
        if (width := max_n_step or int(n_step)) > 1 and discount is None:
            raise InputError("A sum of several rewards needs the agent's discount. Give it as discount.")
        window, stops = self.window(jax.random.randint(key, (batch_size, 1), 0, self.size, jnp.int32), width)
        return summed(
            jnp.where((self.steps > 0) & (n_step <= width), window, jnp.nan), stops, n_step, discount, self.obs_dim
        )

    def window(self, index: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
        """The rows from each of the transitions in the column `index`, and which of them are the newest."""
        num_envs, length, _ = self.rows.shape
        step, env = jnp.divmod(index, num_envs)
        step += jnp.maximum(self.steps - length, 0) + jnp.arange(width)
        return self.rows[env, jnp.minimum(step, self.steps - 1) % length], step + 1 >= self.steps
