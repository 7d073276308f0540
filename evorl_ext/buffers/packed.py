"""Rows whose images stay bytes. Where there are none, a plain array stands in for these."""

from typing import Any, NamedTuple

import jax.numpy as jnp


class Packed(NamedTuple):
    numbers: Any
    pixels: Any  # uint8, with the same leading axes


def packed(obs: Any, pixels: int) -> Any:
    """`pixels` counts the last entries, which are bytes."""
    return Packed(obs[..., :-pixels], obs[..., -pixels:].astype(jnp.uint8)) if pixels else obs


def unpacked(obs: Any) -> Any:
    return jnp.concatenate(obs, axis=-1, dtype=jnp.float32) if isinstance(obs, Packed) else obs


def numbers(rows: Any) -> Any:
    return rows.numbers if isinstance(rows, Packed) else rows


def with_numbers(rows: Any, new: Any) -> Any:
    return rows._replace(numbers=new) if isinstance(rows, Packed) else new


def observations(rows: Any, obs_dim: int) -> tuple[Any, Any, Any]:
    """`obs` and `next_obs`, with which each row begins, and the rest of its numbers."""
    if not isinstance(rows, Packed):
        return rows[..., :obs_dim], rows[..., obs_dim : 2 * obs_dim], rows[..., 2 * obs_dim :]
    *both, rest = observations(rows.numbers, obs_dim - rows.pixels.shape[-1] // 2)
    obs, next_obs = (unpacked(Packed(*pair)) for pair in zip(both, jnp.split(rows.pixels, 2, -1), strict=True))
    return obs, next_obs, rest
