"""The spaces that a Minari dataset declares, which say more than its values can."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from evorl_ext.errors import InputError
from evorl_ext.spaces import Box, ObsSpec, Part

Space = Mapping[str, Any]  # a Gymnasium space, as Minari's JSON has it


def leaves(space: Space, path: str = "") -> Iterator[tuple[str, Space]]:
    """The simple spaces within it, by the paths under which their arrays are stored."""
    inner = space.get("subspaces")
    if inner is None:
        yield path, space
        return
    named = sorted(inner.items()) if isinstance(inner, Mapping) else [(f"_index_{i}", s) for i, s in enumerate(inner)]
    for name, subspace in named:
        yield from leaves(subspace, f"{path}/{name}" if path else name)


def with_categories(spec: ObsSpec, space: Space) -> ObsSpec:
    """With each part that is declared discrete marked as a category."""
    declared = {path.replace("_index_", ""): leaf for path, leaf in leaves(space)}
    parts = []
    for part in spec.parts:
        leaf = declared.get(part.name, {})
        if leaf.get("type") in ("Discrete", "MultiDiscrete"):
            part = Part.of_categories(part.name, part.shape, *_options(leaf))
        parts.append(part)
    return ObsSpec(tuple(parts))


def action_facts(space: Space) -> dict[str, Any]:
    """The fields of `About` that describe actions. The parts of a tuple or a dict are joined in one vector."""
    parts = [leaf for _, leaf in leaves(space)]
    kinds = {part["type"] for part in parts}
    if kinds == {"Box"}:
        low, high = (np.concatenate([np.ravel(part[end]) for part in parts]) for end in ("low", "high"))
        if not np.isfinite([low, high]).all():
            return {"discrete": False}
        box = Box.within(low, high, np.result_type(*(part["dtype"] for part in parts)))
        return {"discrete": False, "action_bounds": (box.low, box.high), "action_dtype": box.dtype}
    if not kinds <= {"Discrete", "MultiDiscrete", "MultiBinary"}:
        raise InputError(f"its actions hold {' and '.join(sorted(kinds))}. They must be all amounts, or all choices.")
    if "subspaces" in space:
        counts, start = np.hstack([np.reshape(_options(part), (2, -1)) for part in parts])
    else:
        counts, start = _options(space)
    return {"discrete": True, "action_options": {"counts": counts.tolist(), "start": start.tolist()}}


def check_options(action: np.ndarray, declared: Mapping[str, Any]) -> None:
    start, counts = np.ravel(declared["start"]), np.ravel(declared["counts"])
    if action.shape[1] != len(counts):
        raise InputError(f"its actions have size {action.shape[1]}, and its metadata declares {len(counts)}.")
    if (outside := (action < start) | (action >= start + counts) | (action % 1 != 0)).any():
        raise InputError(f"it holds the action {action[outside][0]:g}, which is not in the space that it declares.")


def _options(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """How many options each entry has, and its first."""
    if space["type"] == "MultiBinary":
        counts = np.full(space["n"], 2)
    else:
        counts = np.asarray(space["n" if space["type"] == "Discrete" else "nvec"], np.int64)
    return counts, np.broadcast_to(np.asarray(space.get("start", 0), np.int64), counts.shape)
