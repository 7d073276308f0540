"""Moves members' rows between devices, so that no accelerator is sent the whole population."""

from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp

from evorl_ext.trees import is_key, take

T = TypeVar("T")


def broadcast(own: T, row: jax.Array, axis: str) -> T:
    """Inside `shard_map`: a row of the whole population, on every device. `own` is this device's rows."""
    device, at = jnp.divmod(row, len(jax.tree.leaves(own)[0]))

    def sent(leaf: jax.Array) -> jax.Array:
        if is_key(leaf):
            return jax.random.wrap_key_data(sent(jax.random.key_data(leaf)))
        if not leaf.size:
            return leaf
        # As integers, adding the other devices' zeros keeps every bit.
        bits = leaf.astype(jnp.uint8) if leaf.dtype == bool else leaf.view(f"uint{8 * leaf.dtype.itemsize}")
        bits = jax.lax.psum(jnp.where(device == jax.lax.axis_index(axis), bits, 0), axis)
        return bits.astype(bool) if leaf.dtype == bool else bits.view(leaf.dtype)

    return jax.tree.map(sent, take(own, at))


def gather(own: T, source: jax.Array, axis: str) -> T:
    """Inside `shard_map`: this device's rows of `population[source]`."""
    # On a CPU, a collective inside a loop can deadlock with one outside it: each holds a thread that the other needs.
    return jax.lax.platform_dependent(
        own, source, cpu=partial(_all_at_once, axis=axis), default=partial(_one_at_a_time, axis=axis)
    )


def _all_at_once(own: T, source: jax.Array, axis: str) -> T:
    each = len(jax.tree.leaves(own)[0])
    rows = jax.lax.dynamic_slice_in_dim(source, jax.lax.axis_index(axis) * each, each)
    return take(jax.tree.map(lambda leaf: jax.lax.all_gather(leaf, axis, tiled=True), own), rows)


def _one_at_a_time(own: T, source: jax.Array, axis: str) -> T:
    each = len(jax.tree.leaves(own)[0])
    here, foreign = jax.lax.axis_index(axis), source // each != jnp.arange(len(source)) // each
    order = jnp.argsort(~foreign, stable=True)

    def move(turn: jax.Array, rows: T) -> T:
        (device, at), new = jnp.divmod(order[turn], each), broadcast(own, source[order[turn]], axis)
        return jax.tree.map(lambda old, row: old.at[at].set(jnp.where(device == here, row, old[at])), rows, new)

    local = take(own, jax.lax.dynamic_slice_in_dim(source, here * each, each) % each)
    return jax.lax.fori_loop(0, foreign.sum(dtype=jnp.int32), move, local)
