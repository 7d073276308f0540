"""Moves members' rows between devices, so that no process is sent the whole population at once."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp

from evorl_ext.trees import is_key

T = TypeVar("T")
_PARTS = 8


def broadcast(held: T, row: jax.Array, axis: str) -> T:
    """Inside `shard_map`: a row of the whole population, on every device. `held` is this device's rows."""
    device, at = jnp.divmod(row, len(jax.tree.leaves(held)[0]))

    here = device == jax.lax.axis_index(axis)

    def sent(leaf: jax.Array) -> jax.Array:
        if is_key(leaf):
            return jax.random.wrap_key_data(sent(jax.random.key_data(leaf)))
        if not leaf.size:
            return leaf
        # As integers, adding the other devices' zeros keeps every bit.
        bits = leaf.astype(jnp.uint8) if leaf.dtype == bool else leaf.view(f"uint{8 * leaf.dtype.itemsize}")
        bits = jax.lax.psum(jnp.where(here, bits, 0), axis)
        return bits.astype(bool) if leaf.dtype == bool else bits.view(leaf.dtype)

    return _by_shape(lambda leaf: sent(_rows(leaf, at)), held)


def gather(held: T, source: jax.Array, axis: str, many: bool = False) -> T:
    """Inside `shard_map`: this device's rows of `population[source]`. `many` says that most change devices."""
    # On a CPU, a collective inside a loop can deadlock with one outside it: each holds a thread that the other needs.
    # One process's CPU devices share its memory anyway.
    cpu = _all_at_once if jax.process_count() == 1 else _around_a_ring
    default = _around_a_ring if many else _one_at_a_time
    return jax.lax.platform_dependent(held, source, cpu=partial(cpu, axis=axis), default=partial(default, axis=axis))


def _all_at_once(held: T, source: jax.Array, axis: str) -> T:
    each = len(jax.tree.leaves(held)[0])
    rows = jax.lax.dynamic_slice_in_dim(source, jax.lax.axis_index(axis) * each, each)
    return _by_shape(lambda leaf: _rows(jax.lax.all_gather(leaf, axis, tiled=True), rows), held)


def _around_a_ring(held: T, source: jax.Array, axis: str) -> T:
    """Each device's rows visit all the others in turn, as one table of words."""
    leaves, structure = jax.tree.flatten(held)
    each, here, devices = len(leaves[0]), jax.lax.axis_index(axis), jax.lax.axis_size(axis)
    device, at = jnp.divmod(jax.lax.dynamic_slice_in_dim(source, here * each, each), each)
    parts, readers = zip(*map(_as_words, leaves), strict=True)
    visiting = jnp.concatenate(parts, axis=1)
    rows = visiting[at]
    for hops in range(1, devices):
        visiting = jax.lax.ppermute(visiting, axis, [(i, (i + 1) % devices) for i in range(devices)])
        rows = jnp.where((device == (here - hops) % devices)[:, None], visiting[at], rows)
    moved = jax.lax.split(rows, [part.shape[1] for part in parts], axis=1)
    return jax.tree.unflatten(structure, [read(part) for read, part in zip(readers, moved, strict=True)])


def _as_words(leaf: jax.Array) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
    """A row of 32-bit words for each member, and the way back, which keeps every bit."""
    if is_key(leaf):
        words, read = _as_words(jax.random.key_data(leaf))
        return words, lambda words: jax.random.wrap_key_data(read(words))
    rows = leaf.reshape(len(leaf), leaf.size // len(leaf))
    bits = f"uint{8 * min(leaf.dtype.itemsize, 4)}"
    return rows.view(bits).astype(jnp.uint32), lambda words: words.astype(bits).view(leaf.dtype).reshape(leaf.shape)


def _one_at_a_time(held: T, source: jax.Array, axis: str) -> T:
    """Rows that change devices come first. Loops have a fixed length, and a part with none of them is skipped."""
    each = len(jax.tree.leaves(held)[0])
    here, foreign = jax.lax.axis_index(axis), source // each != jnp.arange(len(source)) // each
    order = jnp.argsort(~foreign, stable=True)

    def move(turn: jax.Array, rows: T) -> T:
        (device, at), new = jnp.divmod(order[turn], each), broadcast(held, source[order[turn]], axis)
        return _by_shape(lambda old, row: old.at[at].set(jnp.where(device == here, row, old[at])), rows, new)

    def move_part(part: jax.Array, rows: T) -> T:
        def moves(rows: T) -> T:  # one too many only sends a row that is already right
            return jax.lax.fori_loop(0, in_a_part, lambda turn, rows: move(part * in_a_part + turn, rows), rows)

        return jax.lax.cond(part * in_a_part < foreign.sum(), moves, lambda same: same, rows)

    in_a_part, local = math.ceil(len(source) / _PARTS), jax.lax.dynamic_slice_in_dim(source, here * each, each) % each
    return jax.lax.fori_loop(0, _PARTS, move_part, _by_shape(lambda leaf: _rows(leaf, local), held))


def _rows(leaf: jax.Array, index: jax.Array) -> jax.Array:
    return leaf.at[index].get(wrap_negative_indices=False)


def _by_shape(function: Callable[..., jax.Array], tree: T, *more: T) -> T:
    """`jax.tree.map`, tracing `function` once for each shape: a state has many leaves, and few shapes."""
    return jax.tree.map(jax.jit(function, inline=True), tree, *more)
