"""Checks the places that give a hyperparameter several values: the search space, a schedule and a grid."""

import math
from collections.abc import Sequence
from typing import Any

from evorl_ext.config.agents import AgentConfig
from evorl_ext.config.sections import GridConfig, PBTConfig, SpaceEntry
from evorl_ext.errors import InputError, suggest
from evorl_ext.validation import validate


def discount_of(g: Any, key: str) -> float:
    if isinstance(g, bool) or not isinstance(g, int | float) or not 0 <= g < math.inf:
        raise InputError(f"{key} must be a number, 0 or more, not {g!r}: the discount is 1 - exp(-g).")
    return -math.expm1(-g)


def checked_pbt(agent: AgentConfig, pbt: PBTConfig) -> PBTConfig:
    schedule = {}
    for name, steps in pbt.schedule.items():
        key, rounds = f"pbt.schedule.{name}", [round for round, _ in steps]
        if rounds[:1] != [1] or rounds != sorted(set(rounds)):
            raise InputError(f"{key}: its rounds must start at 1 and rise, as in [[1, 0.1], [5, 0.01]].")
        if name == "variant":
            raise InputError(f"{key}: schedule the hyperparameters that the variants set, one by one.")
        name, values = _plain_values(agent, key, name, [value for _, value in steps])
        schedule[name] = tuple(zip(rounds, values, strict=True))
    space = {name: _checked_entry(agent, name, entry) for name, entry in pbt.space.items()}
    starts = tuple(dict(_checked_start(agent, space, *entry) for entry in start.items()) for start in pbt.starts)
    return pbt.model_copy(update={"space": space, "schedule": schedule, "starts": starts})


def _checked_start(agent: AgentConfig, space: dict[str, SpaceEntry], name: str, value: Any) -> tuple[str, Any]:
    """Under the name that the space has for it, and within its range."""
    key = f"pbt.starts: {name}"
    name, (plain,) = _plain_values(agent, key, name, [value])
    if name == "discount" and "discount_g" in space:
        name, plain = "discount_g", -math.log1p(-plain) if plain < 1 else math.inf
        plain = round(plain, 9)
    if (entry := space.get(name)) is None:
        return name, plain
    if entry.choices is not None:
        return name, plain if plain in entry.choices else entry.choices[0]
    if plain is None:
        raise InputError(f"{key} is searched over a range, so it must be a number.")
    return name, type(plain)(min(max(plain, entry.extremes[0]), entry.extremes[1]))


def checked_grid(agent: AgentConfig, grid: GridConfig) -> GridConfig:
    checked = {}
    for name, listed in grid.values.items():
        key = f"grid.values.{name}"
        name, checked[name] = _plain_values(agent, key, name, listed)
        if not listed or len(set(checked[name])) < len(listed):
            raise InputError(f"{key}: list at least one value, and each once.")
    return grid.model_copy(update={"values": checked})


def _plain_values(agent: AgentConfig, key: str, name: str, values: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    _check_name(agent, key, name)
    if name == "discount_g":
        return "discount", tuple(discount_of(g, key) for g in values)
    return name, _checked_values(agent, key, name, values)


def _checked_entry(agent: AgentConfig, name: str, entry: SpaceEntry) -> SpaceEntry:
    """The entry, if the agent could be given every value in it."""
    key = f"pbt.space.{name}"
    _check_name(agent, key, name)
    if name == "discount_g":
        for g in entry.extremes:
            discount_of(g, key)
        return entry
    if entry.choices is None and (name == "variant" or agent.options(name)):
        raise InputError(f"{key}: {name} is not a number, so give it choices rather than a range.")
    values = _checked_values(agent, key, name, entry.extremes)
    return entry.model_copy(update={"choices": values}) if entry.choices else entry


def _check_name(agent: AgentConfig, key: str, name: str) -> None:
    names = agent.hyperparameter_names()
    searchable = [*names, *(["discount_g"] if "discount" in names else []), "variant"]
    if name in searchable:
        return
    if name in type(agent).model_fields:
        raise InputError(
            f"{key}: {name} changes a shape in the compiled step, so members cannot differ in it. "
            f"Set agent.{name} instead."
        )
    raise InputError(f"{key}: {agent.name} has no hyperparameter '{name}'. {suggest(name, searchable)}")


def _checked_values(agent: AgentConfig, key: str, name: str, given: Sequence[Any]) -> tuple[Any, ...]:
    try:
        values = tuple(getattr(validate(type(agent), {"name": agent.name, name: value}), name) for value in given)
    except InputError as error:
        raise InputError(f"{key}: {str(error).removeprefix(f'{name}: ')}") from None
    if any(isinstance(value, tuple) for value in values) or (name in agent.run_length_names() and None in values):
        raise InputError(f"{key}: each choice must be one value, and not null.")
    return values
