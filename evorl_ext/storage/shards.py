"""Trees of which each process writes its own rows, as `0-of-2/`, `1-of-2/`. None waits for another.

A group is a tree's top-level name, such as `members`. Arrays outside the sharded groups are in the first shard.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evorl_ext.storage import arrays
from evorl_ext.storage.folder import shards_in
from evorl_ext.trees import Tree, leaf_name

Rows = dict[str, list[int]]  # for each group, the number of each row that a shard has; padding is -1


@dataclass(frozen=True)
class Unread:
    """An array whose rows are still in the shards of the tree `name`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    name: str
    shards: Mapping[Path, Rows]


def write(path: Path, trees: dict[str, Tree], about: dict[str, Any], rows: Mapping[str, Rows] | None = None) -> None:
    """This process's shard, given each tree's `rows`. Without them, the trees are whole, and one process writes."""
    if rows is None:
        return arrays.write(path, trees, about)
    path.mkdir(parents=True, exist_ok=True)
    arrays.write(path / f"{jax.process_index()}-of-{jax.process_count()}", trees, about | {"rows": rows})


def read(path: Path, name: str) -> tuple[dict[str, Any], Tree]:
    """The description and the tree, whose sharded arrays are checked, one shard at a time, and left `Unread`."""
    if not (paths := shards_in(path)):
        raise arrays.DamagedError("it is not all there")
    if paths == [path]:
        about, (tree,) = arrays.read(path, name)
        return about, tree
    shards = {own: arrays.read(own, name)[0]["rows"][name] for own in paths[1:]}
    about, (tree,) = arrays.read(paths[0], name)
    shards[paths[0]] = about["rows"][name]

    def unread(place: Any, leaf: np.ndarray) -> Unread | np.ndarray:
        if (group := group_of(place)) not in shards[paths[0]]:
            return leaf
        return Unread((1 + max(max(own[group]) for own in shards.values()), *leaf.shape[1:]), leaf.dtype, name, shards)

    return about, jax.tree.map_with_path(unread, tree)


def take(tree: Tree, wanted: Callable[[str], Sequence[int] | None]) -> Tree:
    """`tree` with the rows that are `wanted` of each group, or all of an array for None."""

    def begun(place: Any, leaf: Any) -> np.ndarray:
        if (rows := wanted(group_of(place))) is None:
            return leaf
        return np.empty((len(rows), *leaf.shape[1:]), leaf.dtype) if isinstance(leaf, Unread) else leaf[list(rows)]

    taken = jax.tree.map_with_path(begun, tree)
    unread = next((leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Unread)), None)
    if unread is not None:
        for path, held in unread.shards.items():
            pairs = {group: np.equal.outer(wanted(group) or [], rows).nonzero() for group, rows in held.items()}
            if any(len(to) for to, _ in pairs.values()):
                _fill(taken, arrays.read(path, unread.name)[1][0], pairs)
    return taken


def group_of(place: Any) -> str:
    return leaf_name(place).partition(".")[0]


def _fill(tree: Tree, shard: Tree, pairs: Mapping[str, Any]) -> None:
    found = dict(jax.tree.leaves_with_path(shard))
    for place, array in jax.tree.leaves_with_path(tree):
        if group_of(place) in pairs:
            to, source = pairs[group_of(place)]
            array[to] = found[place][source]
