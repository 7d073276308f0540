"""What an agent learns from, and the rows that buffers keep it in."""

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

    Every array has a row per transition, so `jax.tree.map(lambda x: x[rows], batch)` takes some of them.

    Attributes:
        obs: Of shape (batch, obs_dim).
        action: Of shape (batch, action_dim). Actions are in [-1, 1], or count options from 0.
        reward: The discounted sum over `steps`, of shape (batch,).
        next_obs: The observation after those steps.
        terminated: Whether the episode ended there. A time limit does not count.
        next_action: The dataset's action at `next_obs`, if there is a dataset.
        has_next_action: 0 where the episode holds no such action. Left out, it is 1 in every row.
        steps: How many lie between `obs` and `next_obs`. Left out, it is 1 in every row.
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

    def mixed(self, other: "Batch", keep: jax.Array) -> "Batch":
        """Its rows where `keep` is set, and elsewhere those of `other`."""
        return jax.tree.map(lambda a, b: jnp.where(keep[:, None] if jnp.ndim(a) > 1 else keep, a, b), self, other)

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
            shape = jnp.shape(value)
            wanted = (*rows, widths[name]) if name in widths else rows
            is_one_for_all = shape == () and name not in widths
            if shape != wanted and not is_one_for_all:
                raise InputError(f"batch.{name} has shape {shape}, and this agent needs {wanted}.")
        return batch


class Packed(NamedTuple):
    """Rows whose images stay bytes. Where there are none, a plain array stands in for this."""

    numbers: Any
    pixels: Any  # uint8, with the same leading axes


def packed(obs: Any, pixels: int) -> Any:
    """`pixels` counts the last entries, which are bytes."""
    return Packed(obs[..., :-pixels], obs[..., -pixels:].astype(jnp.uint8)) if pixels else obs


def unpacked(obs: Any, xp: Any = jnp) -> Any:
    return xp.concatenate(obs, axis=-1, dtype=jnp.float32) if isinstance(obs, Packed) else obs


def extremes(rows: Any) -> Any:
    """The least and the greatest of each column, as two rows. `rows` may be packed, and have any leading axes."""

    def of_part(part: jax.Array) -> Any:
        if not part.shape[-1]:  # the numbers of an observation that is all image
            return np.zeros((2, 0), part.dtype)
        part = part.reshape(-1, part.shape[-1])
        return jnp.stack([part.min(axis=0), part.max(axis=0)])

    return jax.tree.map(of_part, rows)


def numbers(rows: Any) -> Any:
    return rows.numbers if isinstance(rows, Packed) else rows


def with_numbers(rows: Any, new: Any) -> Any:
    return rows._replace(numbers=new) if isinstance(rows, Packed) else new


def observations(rows: Any, obs_dim: int, xp: Any = jnp) -> tuple[Any, Any, Any]:
    """`obs` and `next_obs`, with which each row begins, and the rest of its numbers. `xp` is numpy or jax.numpy."""
    if not isinstance(rows, Packed):
        return rows[..., :obs_dim], rows[..., obs_dim : 2 * obs_dim], rows[..., 2 * obs_dim :]
    *both, rest = observations(rows.numbers, obs_dim - rows.pixels.shape[-1] // 2)
    obs, next_obs = (unpacked(Packed(*pair), xp) for pair in zip(both, xp.split(rows.pixels, 2, -1), strict=True))
    return obs, next_obs, rest
