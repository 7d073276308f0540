"""Actions that are dicts and tuples, and the one vector that stands for them. It imports no JAX."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evorl_ext.errors import InputError
from evorl_ext.spaces import ActionPart, Actions, Box, Discrete, Mixed, MultiDiscrete, bounds, is_integer

Path = tuple[str | int, ...]


def composed(spaces: Any) -> Actions:
    """One space for dicts and tuples of them. Amounts come first, and a dict's keys are sorted."""
    leaves = sorted(_leaves(spaces, ()), key=lambda leaf: not isinstance(leaf[1], Box))
    if not leaves:
        raise InputError("its action is empty.")
    parts, start = [], 0
    for path, space in leaves:
        parts.append(ActionPart(path, space.shape, space.dtype if isinstance(space, Box) else "int32", start))
        start += math.prod(space.shape)
    low, high = (np.concatenate(ends) for ends in zip(*(bounds(space) for _, space in leaves), strict=True))
    choices = tuple(count for _, space in leaves for count in space.counts)
    if len(choices) < len(low):
        return Mixed(low, high, parts=tuple(parts), choices=choices)
    actions = MultiDiscrete(choices, low.astype(int))
    actions.parts = tuple(parts)
    return actions


def _leaves(node: Any, path: Path) -> Iterator[tuple[Path, Actions]]:
    if isinstance(node, Box | Discrete | MultiDiscrete):
        yield path, node
    elif isinstance(node, Mapping) and all(isinstance(key, str) for key in node):
        for key in sorted(node):
            yield from _leaves(node[key], (*path, key))
    elif isinstance(node, tuple | list):
        for place, child in enumerate(node):
            yield from _leaves(child, (*path, place))
    else:
        raise InputError(f"its action holds {node!r}, which is no space. A dict of spaces needs strings as its keys.")


def separated(parts: Sequence[ActionPart], vector: Any, xp: Any = np) -> list[Any]:
    """Each part's array, in its own shape and type. `vector` may have leading axes. `xp` is numpy or jax.numpy."""
    arrays = []
    for part in parts:
        array = vector[..., part.at].reshape((*vector.shape[:-1], *part.shape))
        if is_integer(part.dtype):
            array = xp.round(array)
        arrays.append(array.astype(part.dtype))
    return arrays


def nested(parts: Sequence[ActionPart], vector: Any, xp: Any = np) -> Any:
    """The action as its simulator takes it. With no `parts`, that is the vector."""
    if not parts:
        return vector
    return _built(dict(zip((part.path for part in parts), separated(parts, vector, xp), strict=True)))


def _built(arrays: dict[Path, Any]) -> Any:
    if () in arrays:
        return arrays[()]
    keys = sorted({path[0] for path in arrays})
    children = {key: _built({path[1:]: array for path, array in arrays.items() if path[0] == key}) for key in keys}
    return tuple(children.values()) if isinstance(keys[0], int) else children


def flattened(parts: Sequence[ActionPart], action: Any, xp: Any = np) -> Any:
    """The reverse of `nested`. An array is taken to be the vector already."""
    if not parts or hasattr(action, "shape"):
        return action
    pieces = []
    for part in parts:
        array = action
        try:
            for key in part.path:
                array = array[key]
        except (KeyError, IndexError, TypeError):
            raise InputError(
                f"The action has no '{part.name}'; it needs {', '.join(each.name for each in parts)}."
            ) from None
        array = xp.asarray(array, xp.float32)
        pieces.append(array.reshape(*array.shape[: max(array.ndim - len(part.shape), 0)], -1))
    return xp.concatenate(pieces, axis=-1)


def from_json(stored: Sequence[Any] | None) -> tuple[ActionPart, ...]:
    return tuple(ActionPart(tuple(path), tuple(shape), dtype, start) for path, shape, dtype, start in stored or ())
