"""The sizes that a user has set, which the others must suit."""

import math
from typing import Any

from evorl_ext.config.changes import leaves

Sizes = dict[str, Any]  # by the names that a recipe's formulas use

_KEYS = {
    "members": "population.size",
    "survivors": "race.survivors",
    "num_envs": "online.num_envs",
    "updates_per_step": "online.updates_per_step",
    "random_steps": "online.random_steps",
    "buffer_size": "online.buffer_size",
    "batch_size": "agent.batch_size",
    "updates_per_round": "pbt.updates_per_round",
}


def fixed_sizes(given: dict[str, Any]) -> Sizes:
    """A value that is no count is left for the config's checks."""
    values = dict(leaves(given))
    return {name: values[key] for name, key in _KEYS.items() if type(values.get(key)) is int and values[key] > 0}


def rows_at_once(sizes: Sizes) -> int:
    """The most that a population adds to its buffer: a round's steps, or the random ones."""
    steps = max(math.ceil(sizes["updates_per_round"] / sizes["updates_per_step"]), sizes["random_steps"])
    return sizes["members"] * sizes["num_envs"] * steps


def with_room(sizes: Sizes, fixed: Sizes) -> Sizes:
    """With a buffer that is large enough for the user's sizes too."""
    return sizes | {"buffer_size": max(sizes["buffer_size"], rows_at_once(sizes | fixed))}
