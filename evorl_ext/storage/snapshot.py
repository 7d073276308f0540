"""A workflow's state as named host arrays that do not depend on the devices, and back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.errors import InputError
from evorl_ext.population import cluster
from evorl_ext.population.layout import Population, sharded_parts
from evorl_ext.storage import shards
from evorl_ext.trees import Tree, is_key, leaf_name, take

Named = dict[str, np.ndarray]


def to_host(state: Tree, population: Population) -> Tree:
    """A copy with no padding members, and with keys as their numbers. Every process must call it."""
    state = population.fetch(state)
    return state._replace(members=take(state.members, slice(population.size)))


def shard_of(state: Tree, population: Population) -> tuple[Named, shards.Rows]:
    """What this process holds and its rows' numbers. The leader's has what all processes hold, too."""
    parts = sharded_parts(state)
    held = named(population.fetch_own(parts))
    rows = {name: list(population.own_rows(len(jax.tree.leaves(part)[0]))) for name, part in parts.items()}
    rows["members"] = population.numbers[rows["members"]].tolist()
    if cluster.is_leader():
        held |= named(population.fetch(state._replace(**dict.fromkeys(parts))))
    return held, rows


def named(host_state: Tree) -> Named:
    """The names are part of the stored format. orbax refuses empty arrays, which hold nothing anyway."""
    return {leaf_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(host_state) if leaf.size}


def check(stored: Named, template: Tree, population: Population) -> None:
    """orbax would cast a wrong type silently, so it is given no template, and the comparison is made here."""
    wanted = {
        leaf_name(path): _stored_form(path, leaf, population)
        for path, leaf in jax.tree.leaves_with_path(template)
        if leaf.size
    }
    for name in sorted(wanted.keys() | stored.keys()):
        found, needed = (_describe(source.get(name)) for source in (stored, wanted))
        if found != needed and not _has_widened(name, stored.get(name), wanted.get(name)):
            raise InputError(
                f"The checkpoint has {found} for {name}, and this run needs {needed}. The agent, the environment or "
                "a library has changed shape since the run began; go back to that version to resume."
            )


def to_devices(stored: Named, template: Tree, population: Population) -> Tree:
    """`template` has the state's shapes and shardings. Only this process's rows are read."""
    rows = {name: population.own_rows(len(jax.tree.leaves(part)[0])) for name, part in sharded_parts(template).items()}
    taken = shards.take(stored, (rows | {"members": [min(row, population.size - 1) for row in rows["members"]]}).get)

    def place(path: Any, leaf: Any) -> jax.Array:
        form = jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf
        array = np.asarray(taken[leaf_name(path)], form.dtype) if leaf.size else np.zeros(form.shape, form.dtype)

        def part(index: Any) -> np.ndarray:
            """Each device gets a copy of its own, as the step will write over it."""
            if leaf.size and (held := rows.get(path[0].name)):
                return array[np.arange(len(leaf))[index[0]] - held.start]
            return np.array(array[index])

        placed = jax.make_array_from_callback(form.shape, leaf.sharding, part)
        return jax.random.wrap_key_data(placed) if is_key(leaf) else placed

    return jax.tree.map_with_path(place, template)


def _stored_form(path: Any, leaf: Any, population: Population) -> jax.ShapeDtypeStruct:
    shape = (population.size, *leaf.shape[1:]) if path[0].name == "members" else leaf.shape
    form = jax.ShapeDtypeStruct(shape, leaf.dtype)
    return jax.eval_shape(jax.random.key_data, form) if is_key(leaf) else form


def _has_widened(name: str, found: Any, needed: Any) -> bool:
    """A simulator's state may have been stored in the type that it starts with, such as an integer for a float."""
    if "simulator" not in name.split(".") or found is None or needed is None:
        return False
    return found.shape == needed.shape and jnp.promote_types(found.dtype, needed.dtype) == needed.dtype


def _describe(array: Any) -> str:
    return "nothing" if array is None else f"{array.dtype}{list(array.shape)}"
