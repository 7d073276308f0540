"""What an agent learns from."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.errors import InputError


class _Fields(NamedTuple):
    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    terminated: jax.Array
    next_action: Any
    has_next_action: Any
    steps: Any


class Batch(_Fields):
    """Transitions, one a row, from a dataset or a replay buffer. Flags are 0 or 1.

    obs, action, next_obs: arrays of shape (batch, size). Actions are in [-1, 1], or count options from 0.
    reward: the discounted sum over `steps`, of shape (batch,).
    terminated: whether the episode ended there. A time limit does not count.
    next_action: the dataset's action at `next_obs`, if there is a dataset.
    has_next_action: 0 where the episode holds no such action. Left out, it is 1 in every row.
    steps: how many lie between `obs` and `next_obs`. Left out, it is 1 in every row.

    Every array has a row per transition, so `jax.tree.map(lambda x: x[rows], batch)` takes some of them.
    """

    __slots__ = ()

    def __new__(
        cls,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        next_action: Any = None,
        has_next_action: Any = ...,
        steps: Any = ...,
    ) -> "Batch":
        if has_next_action is ... or steps is ...:
            ones = (jnp if isinstance(reward, jax.Array) else np).ones(np.shape(reward), np.float32)
            has_next_action = ones if has_next_action is ... else has_next_action
            steps = ones if steps is ... else steps
        return super().__new__(cls, obs, action, reward, next_obs, terminated, next_action, has_next_action, steps)

    def mixed(self, other: "Batch", own: jax.Array) -> "Batch":
        """Its rows where `own` is set, and elsewhere those of `other`."""
        return jax.tree.map(lambda a, b: jnp.where(own[:, None] if jnp.ndim(a) > 1 else own, a, b), self, other)

    def checked(self, obs_dim: int, action_dim: int) -> "Batch":
        """With every field filled in. A wrong shape raises `InputError`, as it would broadcast silently."""
        batch = self
        if jnp.ndim(self.action) == 1 and jnp.issubdtype(self.action.dtype, jnp.integer):  # a single choice
            batch = self._replace(action=self.action[:, None])
        rows = jnp.shape(batch.obs)[:1]
        if self.next_action is None:
            batch = batch._replace(next_action=batch.action, has_next_action=jnp.zeros(rows, jnp.float32))
        widths = {"obs": obs_dim, "next_obs": obs_dim, "action": action_dim, "next_action": action_dim}
        for name, value in batch._asdict().items():
            shape, wanted = jnp.shape(value), (*rows, widths[name]) if name in widths else rows
            if shape != wanted and (name in widths or shape):
                raise InputError(f"batch.{name} has shape {shape}, and this agent needs {wanted}.")
        return batch
