"""Finds hyperparameters that a run gives values to, and that its agent would never read."""

import inspect
import itertools
from typing import Any

from evorl_ext.agents import Agent
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.errors import InputError

_FOR_BOTH = ("data_share", "explore_noise")  # an agent cannot know whether they are read


def check_ignored(config: PBTRunConfig, agent: Agent, resuming: bool) -> list[str]:
    """Notes on them. A search over one is an error, unless the run has already begun."""
    possible, notes = config.possible(), []

    def values(name: str) -> Any:
        return possible[name] if name in config.agent.DECLARED else [getattr(agent, name)]

    both = config.gathers and not config.UNUSED_SECTION
    for name, own in config.agent.DECLARED.items():
        if name in _FOR_BOTH or (name == "n_step" and agent.needs.experience == "dataset"):
            own = own._replace(read_if=("the run has both a dataset and steps of its own", lambda: both))
        if own.read_if is None:
            continue
        condition, holds = own.read_if
        if any(itertools.starmap(holds, itertools.product(*map(values, inspect.signature(holds).parameters)))):
            continue
        for key, searched in (("pbt.space", config.pbt.space), ("grid.values", config.grid.values)):
            if name in searched and not resuming:
                raise InputError(
                    f"{key}.{name}: {name} is read only if {condition}, so this search would change nothing. "
                    f"Make that so, or stop the search with {key}.{name}=null."
                )
        if name in config.varied or getattr(config.agent, name) != own.default:
            notes.append(f"{name} has no effect: it is read only if {condition}.")
    return notes
