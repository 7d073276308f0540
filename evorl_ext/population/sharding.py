"""`shard_map` that takes empty arrays too, as in MJX's states. One that reaches JAX's own can crash jax 0.11.2."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from evorl_ext.trees import Tree

T = TypeVar("T")


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Empty:
    shape: tuple[int, ...]
    dtype: Any


def shard_map(function: Callable[..., T], mesh: Mesh, in_specs: Any, out_specs: PartitionSpec) -> Callable[..., T]:
    """A spec either splits the first axis over the whole mesh, or splits nothing."""

    def on_device(*given: Tree) -> Tree:
        given = _restored(given, in_specs, lambda rows: rows // mesh.size)
        return _hidden(function(*given))

    # Without the check, a member's loops may start from constants, as they would alone.
    mapped = jax.shard_map(on_device, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
    return lambda *given: _restored(mapped(*_hidden(given)), out_specs, lambda rows: rows * mesh.size)


def _hidden(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: _Empty(leaf.shape, leaf.dtype) if 0 in jnp.shape(leaf) else leaf, tree)


def _restored(tree: Tree, specs: Any, rows: Callable[[int], int]) -> Tree:
    """`rows` gives the length of an axis that is split, on this side of the call."""

    def under(spec: PartitionSpec, part: Tree) -> Tree:
        def restore(leaf: Any) -> Any:
            if not isinstance(leaf, _Empty):
                return leaf
            shape = (rows(leaf.shape[0]), *leaf.shape[1:]) if len(spec) else leaf.shape
            return jnp.zeros(shape, leaf.dtype)

        return jax.tree.map(restore, part, is_leaf=lambda leaf: isinstance(leaf, _Empty))

    return jax.tree.map(under, specs, tree, is_leaf=lambda spec: isinstance(spec, PartitionSpec))
