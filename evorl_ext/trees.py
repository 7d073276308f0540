"""Small pytree helpers that every layer shares."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")
Tree = Any


def select(condition: jax.Array, if_true: T, if_false: T) -> T:
    """Leaf by leaf `jnp.where`, for a scalar condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(tree: T, index: Any) -> T:
    """Index the first axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def repeat(tree: T, count: int) -> T:
    """Give every leaf a first axis of `count` equal rows."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *jnp.shape(leaf))), tree)


def all_finite(tree: Tree) -> jax.Array:
    """Whether no floating-point leaf holds a NaN or an infinity."""
    floats = [x for x in map(jnp.asarray, jax.tree.leaves(tree)) if jnp.issubdtype(x.dtype, jnp.floating)]
    # One kernel for all leaves: one each is slow to compile.
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0, jnp.float32), *map(jnp.ravel, floats)])).all()


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def leaf_name(path: Any) -> str:
    """A leaf's path as stored formats spell it: `members.agent.step`."""
    return jax.tree_util.keystr(path, simple=True, separator=".")
