"""Trees of which each process writes its own rows, as `0-of-2/`, `1-of-2/`. None waits for another.

A part is a tree's top-level name, such as `members`. Arrays outside the sharded parts are in the first shard.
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

Rows = dict[str, list[int]]  # for each part, the number of each row that a shard has; padding is -1


@dataclass(frozen=True)
class Unread:
    """An array whose rows are still in the shards of the tree `name`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    name: str
    place: Any  # its path in that tree, as it was written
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
    shards = {shard: arrays.read(shard, name)[0]["rows"][name] for shard in paths[1:]}
    about, (tree,) = arrays.read(paths[0], name)
    shards[paths[0]] = about["rows"][name]

    def unread(place: Any, leaf: np.ndarray) -> Unread | np.ndarray:
        if (part := _part_of(place)) not in shards[paths[0]]:
            return leaf
        count = 1 + max(max(rows[part]) for rows in shards.values())
        return Unread((count, *leaf.shape[1:]), leaf.dtype, name, place, shards)

    return about, jax.tree.map_with_path(unread, tree)


def take(tree: Tree, wanted: Callable[[str], Sequence[int] | None]) -> Tree:
    """`tree` with the rows that are `wanted` of each part, or all of an array for None."""
    unfilled: list[tuple[Unread, Sequence[int], np.ndarray]] = []

    def begun(place: Any, leaf: Any) -> np.ndarray:
        if (rows := wanted(_part_of(place))) is None:
            return leaf
        if not isinstance(leaf, Unread):
            return leaf[list(rows)]
        unfilled.append((leaf, rows, np.empty((len(rows), *leaf.shape[1:]), leaf.dtype)))
        return unfilled[-1][2]

    taken = jax.tree.map_with_path(begun, tree)
    for path, held in unfilled[0][0].shards.items() if unfilled else ():
        shard = None  # it is read only if it has a row that is wanted
        for leaf, rows, array in unfilled:
            to, source = np.equal.outer(rows, held[_part_of(leaf.place)]).nonzero()
            if len(to):
                shard = shard or dict(jax.tree.leaves_with_path(arrays.read(path, leaf.name)[1][0]))
                array[to] = shard[leaf.place][source]
    return taken


def _part_of(place: Any) -> str:
    return leaf_name(place).partition(".")[0]
