"""Gymnasium's spaces as ours. An error's words follow the environment's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from evorl_ext.action_parts import composed
from evorl_ext.errors import InputError, suggest
from evorl_ext.spaces import GRID_CATEGORIES, Actions, Box, Discrete, MultiDiscrete, ObsSpec, Part, leaves


def actions_of(space: Any) -> Actions:
    if isinstance(space, spaces.Tuple) and all(isinstance(choice, spaces.Discrete) for choice in space):
        return MultiDiscrete([choice.n for choice in space], [choice.start for choice in space])
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return composed(_mapped(_single_space, space))
    return _single_space(space)


def _single_space(space: Any) -> Actions:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n), int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscrete(space.nvec, space.start)
    if isinstance(space, spaces.MultiBinary):
        return MultiDiscrete(np.full(space.shape, 2))
    if isinstance(space, spaces.Box) and space.is_bounded():
        return Box.within(space.low, space.high, space.dtype)
    raise InputError(f"takes {space}; actions must be choices or bounded boxes, or dicts and tuples of those.")


def _mapped(function: Callable[[Any], Any], space: Any) -> Any:
    """Plain dicts and tuples, with `function` of each space in them."""
    if isinstance(space, spaces.Dict):
        return {name: _mapped(function, inner) for name, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_mapped(function, inner) for inner in space)
    return function(space)


def as_member(space: Any, action: Any) -> Any:
    """In the types and shapes of `space`, and within its exact bounds."""
    if isinstance(space, spaces.Dict):
        return {name: as_member(inner, action[name]) for name, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(as_member, space, action))
    if isinstance(space, spaces.Discrete):
        return round(action.item())
    action = action.reshape(space.shape)
    if space.dtype.kind != "f":
        action = np.round(action)
    if isinstance(space, spaces.Box):
        action = np.minimum(np.maximum(action, space.low), space.high)
    return np.asarray(action, space.dtype)


def spec_of(
    obs: Any, space: Any, chosen: Sequence[str] | None, more: Callable[[], list[Any]] | None = None
) -> tuple[ObsSpec, list[str]]:
    """From a first observation, with notes for the user. Of a dict, `chosen` picks entries.

    `more` gives further observations, which show grids and texts that vary. Without it, those are not looked for.
    """
    found, declared = dict(leaves(obs)), dict(leaves(_mapped(lambda inner: inner, space)))
    parts, notes = dict[str, Part](), list[str]()
    for name, leaf in found.items():
        if np.asarray(leaf).dtype.kind in "fiub":
            parts[name] = _part(name, np.asarray(leaf), declared.get(name))
        elif more is not None and (not chosen or name in chosen):
            what = f"The observation's '{name}'" if name else "The observation"
            if not isinstance(leaf, str):
                notes.append(f"{what} is neither numbers nor text, so it is left out.")
            elif any(dict(leaves(other)).get(name) != leaf for other in more()):
                parts[name] = Part.of_text(name)
                notes.append(f"{what} is text that varies, so the policy reads its words.")
            else:
                notes.append(f"{what} is text that did not change in {len(more())} observations, so it is left out.")
    if not parts:
        raise InputError(f"observes {space}, which holds no numbers.")
    names = chosen if chosen and isinstance(obs, Mapping) else list(parts)
    for name in names:
        if name not in parts:
            raise InputError(f"has no '{name}', which data.obs_keys names. {suggest(name, parts)}")
        if more is not None and _is_a_grid(parts[name], np.asarray(found[name]), declared.get(name), more):
            parts[name] = parts[name].as_grid()
            what = f"The observation's '{name}'" if name else "The observation"
            notes.append(f"{what} holds only small whole numbers, so it is read as a grid of categories.")
    return ObsSpec(tuple(parts[name] for name in names)), notes


def _part(name: str, array: np.ndarray, space: Any) -> Part:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if (category := Part.of_categories(name, array.shape, counts, space.start)).options:
            return category
    part = Part.of(name, array.shape, array.dtype)
    if part.is_image and isinstance(space, spaces.Box) and space.is_bounded():
        return replace(part, top=float(np.abs([space.low, space.high]).max()) or 1.0)
    return part


def _is_a_grid(part: Part, first: np.ndarray, space: Any, more: Callable[[], list[Any]]) -> bool:
    """Its space says so or, as bytes are often declared to go up to 255, the values that it is seen to take."""
    if not part.could_be_a_grid or first.dtype.kind not in "iu" or not isinstance(space, spaces.Box):
        return False
    if space.low.min() >= 0 and space.high.max() < GRID_CATEGORIES:
        return bool(space.high.max() > 1)  # flags need no encoding
    if first.dtype != np.uint8 or first.max() >= GRID_CATEGORIES:
        return False
    return bool(0 < max(np.max(dict(leaves(other))[part.name]) for other in more()) < GRID_CATEGORIES)
