"""A workflow's state as named host arrays that do not depend on the devices, and back."""

from typing import Any

import jax
import numpy as np

from evorl_ext.errors import InputError
from evorl_ext.population.layout import Population
from evorl_ext.trees import Tree, is_key, leaf_name, take

Named = dict[str, np.ndarray]


def to_host(state: Tree, population: Population) -> Tree:
    """A copy with no padding members, and with keys as their numbers. Every process must call it."""
    state = population.fetch(state)
    return state._replace(members=take(state.members, slice(population.size)))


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
        if found != needed:
            raise InputError(
                f"The checkpoint has {found} for {name}, and this run needs {needed}. The agent, the environment or "
                "a library has changed shape since the run began; go back to that version to resume."
            )


def to_devices(stored: Named, template: Tree, population: Population) -> Tree:
    """`template` has the state's shapes and shardings."""
    padded = np.minimum(np.arange(population.slots), population.size - 1)

    def place(path: Any, leaf: Any) -> jax.Array:
        form = _stored_form(path, leaf, population)
        array = np.asarray(stored[leaf_name(path)]) if leaf.size else np.zeros(form.shape, form.dtype)
        array = array[padded] if path[0].name == "members" else array
        # Each device gets a copy of its own, as the step will write over it.
        placed = jax.make_array_from_callback(array.shape, leaf.sharding, lambda index: np.array(array[index]))
        return jax.random.wrap_key_data(placed) if is_key(leaf) else placed

    return jax.tree.map_with_path(place, template)


def _stored_form(path: Any, leaf: Any, population: Population) -> jax.ShapeDtypeStruct:
    shape = (population.size, *leaf.shape[1:]) if path[0].name == "members" else leaf.shape
    form = jax.ShapeDtypeStruct(shape, leaf.dtype)
    return jax.eval_shape(jax.random.key_data, form) if is_key(leaf) else form


def _describe(array: Any) -> str:
    return "nothing" if array is None else f"{array.dtype}{list(array.shape)}"
