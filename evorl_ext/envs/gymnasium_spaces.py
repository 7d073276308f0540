"""Gymnasium's spaces as ours. An error's words follow the environment's name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from evorl_ext.errors import InputError, suggest
from evorl_ext.spaces import Actions, Box, Discrete, MultiDiscrete, ObsSpec, Part, leaves


def actions_of(space: Any) -> Actions:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n), int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscrete(space.nvec, space.start)
    if isinstance(space, spaces.MultiBinary):
        return MultiDiscrete(np.full(space.shape, 2))
    if isinstance(space, spaces.Tuple) and all(isinstance(choice, spaces.Discrete) for choice in space):
        return MultiDiscrete([choice.n for choice in space], [choice.start for choice in space])
    if isinstance(space, spaces.Box) and space.is_bounded():
        return Box.within(space.low, space.high, space.dtype)
    raise InputError(f"takes {space}; actions must be discrete, multi-discrete, or a bounded box.")


def spec_of(obs: Any, space: Any, chosen: Sequence[str] | None) -> ObsSpec:
    """From a first observation. Of a dict, `chosen` picks entries. Text is left out."""
    found = {name: leaf for name, leaf in leaves(obs) if np.asarray(leaf).dtype.kind in "fiub"}
    if not found:
        raise InputError(f"observes {space}, which holds no numbers.")
    names = chosen if chosen and isinstance(obs, Mapping) else list(found)
    for name in names:
        if name not in found:
            raise InputError(f"has no '{name}', which data.obs_keys names. {suggest(name, found)}")

    def nested(space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {name: nested(inner) for name, inner in space.items()}
        return tuple(map(nested, space)) if isinstance(space, spaces.Tuple) else space

    declared = dict(leaves(nested(space)))

    def part(name: str) -> Part:
        given, array = declared.get(name), np.asarray(found[name])
        if isinstance(given, spaces.Discrete | spaces.MultiDiscrete):
            counts = given.n if isinstance(given, spaces.Discrete) else given.nvec
            if (category := Part.of_categories(name, array.shape, counts, given.start)).options:
                return category
        made = Part.of(name, array.shape, array.dtype)
        if made.is_image and isinstance(given, spaces.Box) and given.is_bounded():
            return replace(made, top=float(np.abs([given.low, given.high]).max()) or 1.0)
        return made

    return ObsSpec(tuple(map(part, names)))
