"""A replay buffer for one agent, and the n-step sums that every replay buffer forms."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.buffers.batch import Batch, Packed, numbers, observations, with_numbers
from evorl_ext.buffers.weighing import Weighing
from evorl_ext.errors import InputError
from evorl_ext.trees import Tree, select, take

# A row is obs, next_obs, action, any terms of the reward, then these three. One array makes a sample one gather.
REWARD, TERMINATED, LAST = -3, -2, -1


def empty_rows(shape: tuple[int, ...], obs_dim: int, action_dim: int, pixels: int = 0) -> Tree:
    rows = jnp.zeros((*shape, 2 * (obs_dim - pixels) + action_dim + 3), jnp.float32)
    return Packed(rows, jnp.zeros((*shape, 2 * pixels), jnp.uint8)) if pixels else rows


def pack(obs: jax.Array, action: jax.Array, outcome: Any, pixels: int = 0) -> Tree:
    """A row for each of the leading axes. The last `pixels` entries of an observation stay bytes."""
    scalars = jnp.stack([outcome.reward, outcome.terminated, outcome.done], axis=-1)
    action = action.reshape(*obs.shape[:-1], math.prod(action.shape[obs.ndim - 1 :]))
    if getattr(outcome, "terms", None) is not None:
        scalars = jnp.concatenate([outcome.terms, scalars], axis=-1, dtype=jnp.float32)
    next_obs, kept = outcome.next_obs, obs.shape[-1] - pixels
    rows = jnp.concatenate([obs[..., :kept], next_obs[..., :kept], action, scalars], axis=-1, dtype=jnp.float32)
    if not pixels:
        return rows
    return Packed(rows, jnp.concatenate([obs[..., kept:], next_obs[..., kept:]], axis=-1).astype(jnp.uint8))


def summed(
    rows: Tree,
    stops: jax.Array,
    n_step: Any,
    discount: Any,
    obs_dim: int,
    weighing: Weighing | None = None,
    extra: int = 0,
) -> Batch:
    """From rows that follow each other, as (sample, step, column). No sum goes past a step marked in `stops`.

    Without `weighing`, a row may have `extra` columns in the place of terms.
    """
    window = numbers(rows)
    stops |= window[..., LAST] > 0
    first_term = REWARD - extra if weighing is None else REWARD - len(weighing.names)
    rewards = window[..., REWARD] if weighing is None else weighing(window[..., first_term:REWARD])
    first = last = take(rows, (slice(None), 0))
    reward, steps, going = rewards[:, 0], jnp.ones(len(window), jnp.float32), ~stops[:, 0]
    for i in range(1, window.shape[1]):
        going &= i < n_step
        reward += jnp.where(going, discount**i * rewards[:, i], 0)
        last = select(going[:, None], take(rows, (slice(None), i)), last)
        steps += going
        going &= ~stops[:, i]
    (obs, _, rest), next_obs = observations(first, obs_dim), observations(last, obs_dim)[1]
    return Batch(obs, rest[:, :first_term], reward, next_obs, numbers(last)[:, TERMINATED], steps=steps)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ReplayBuffer:
    """The latest steps of some environments that run side by side. It is a pytree, and `add` returns a new one.

    Attributes:
        steps: How many each environment has added so far.
        obs_dim: The numbers in an observation.

    Examples:
        >>> from types import SimpleNamespace
        >>> import jax
        >>> import numpy as np
        >>> from evorl_ext import ReplayBuffer
        >>> obs, action, no = np.zeros((2, 3)), np.zeros((2, 1)), np.zeros(2, bool)
        >>> outcome = SimpleNamespace(next_obs=obs, reward=np.ones(2), terminated=no, done=no)  # as from `Env.step`
        >>> buffer = ReplayBuffer.empty(capacity=100, num_envs=2, obs_dim=3, action_dim=1).add(obs, action, outcome)
        >>> int(buffer.size)
        2
        >>> jax.jit(lambda key: buffer.sample(key, batch_size=4))(jax.random.key(0)).reward.tolist()
        [1.0, 1.0, 1.0, 1.0]
    """

    rows: Tree  # (environment, step, column), a ring along the steps
    steps: jax.Array
    obs_dim: int = field(metadata={"static": True})

    @classmethod
    def empty(cls, capacity: int, num_envs: int, obs_dim: int, action_dim: int, pixels: int = 0) -> "ReplayBuffer":
        """Make a buffer that holds nothing yet.

        Args:
            capacity: The most transitions that it holds, shared evenly by the environments.
            num_envs: The environments that run side by side.
            obs_dim: The numbers in an observation.
            action_dim: The numbers in an action.
            pixels: The agent's `pixels`. So many entries at the end of an observation are kept as bytes.

        Returns:
            The buffer.
        """
        if not 1 <= num_envs <= capacity:
            raise InputError(f"capacity ({capacity}) must be at least num_envs ({num_envs}), and that at least 1.")
        rows = empty_rows((num_envs, capacity // num_envs), obs_dim, action_dim, pixels)
        return cls(rows, jnp.int32(0), obs_dim)

    @property
    def size(self) -> jax.Array:
        """The transitions that it holds."""
        num_envs, length, _ = numbers(self.rows).shape
        return num_envs * jnp.minimum(self.steps, length)

    def add(self, obs: jax.Array, action: jax.Array, outcome: Any) -> "ReplayBuffer":
        """Add a step of every environment. Once the buffer is full, it replaces the oldest.

        Args:
            obs: What the agent saw, a row per environment.
            action: What it did.
            outcome: What the step returned: `next_obs`, `reward`, `terminated` and `done`.

        Returns:
            The new buffer.
        """
        num_envs, length, width = numbers(self.rows).shape
        pixels = self.rows.pixels.shape[-1] // 2 if isinstance(self.rows, Packed) else 0
        action = action[:, None] if jnp.ndim(action) == 1 and jnp.issubdtype(action.dtype, jnp.integer) else action
        terms = 0 if getattr(outcome, "terms", None) is None else outcome.terms.shape[-1]
        wanted = (num_envs, self.obs_dim), (num_envs, width - 2 * (self.obs_dim - pixels) - terms - 3)
        if (shapes := (jnp.shape(obs), jnp.shape(action))) != wanted:
            raise InputError(f"obs and action have shapes {shapes}, and this buffer needs {wanted}.")
        new = pack(obs, action, outcome, pixels)
        rows = jax.tree.map(lambda rows, new: rows.at[:, self.steps % length].set(new), self.rows, new)
        return replace(self, rows=rows, steps=self.steps + 1)

    def sample(
        self, key: jax.Array, batch_size: int, n_step: Any = 1, discount: Any = None, max_n_step: int | None = None
    ) -> Batch:
        """Draw transitions uniformly, with replacement.

        Args:
            key: A random key.
            batch_size: How many.
            n_step: The most rewards that a transition sums. No sum crosses an episode's end.
            discount: The agent's, which a sum of several rewards needs.
            max_n_step: The largest value of `n_step`, if that is traced.

        Returns:
            A `Batch`. An empty buffer gives NaN.
        """
        if max_n_step is None and isinstance(n_step, jax.core.Tracer):
            raise InputError("n_step is traced, so give its largest value as max_n_step.")
        if (width := max_n_step or int(n_step)) > 1 and discount is None:
            raise InputError("A sum of several rewards needs the agent's discount. Give it as discount.")
        window, stops = self.window(jax.random.randint(key, (batch_size, 1), 0, self.size, jnp.int32), width)
        window = with_numbers(window, jnp.where((self.steps > 0) & (n_step <= width), numbers(window), jnp.nan))
        return summed(window, stops, n_step, discount, self.obs_dim)

    def window(self, index: jax.Array, width: int) -> tuple[Tree, jax.Array]:
        """The rows from each of the transitions in the column `index`, and which of them are the newest."""
        num_envs, length, _ = numbers(self.rows).shape
        step, env = jnp.divmod(index, num_envs)
        step += jnp.maximum(self.steps - length, 0) + jnp.arange(width)
        return take(self.rows, (env, jnp.minimum(step, self.steps - 1) % length)), step + 1 >= self.steps
