"""From a preset or file, and overrides, to a checked config."""

import math
import os
from typing import Any

from evorl_ext.agents.config import AgentConfig
from evorl_ext.agents.registry import AGENTS
from evorl_ext.data.options import MINARI_ID
from evorl_ext.errors import InputError, suggest
from evorl_ext.runs.config.evolution import evolution_config
from evorl_ext.runs.config.layers import Overrides, Source, stack
from evorl_ext.runs.config.run import PBTRunConfig, RunConfig
from evorl_ext.runs.config.sections import PBTConfig, SpaceEntry
from evorl_ext.validation import all_keys, validate


def load_config(source: Source, overrides: Overrides = ()) -> tuple[RunConfig, list[str]]:
    """The config, and notes for the user on how it was read."""
    raw, notes = stack(source, overrides)
    agent = raw.get("agent")
    if "evolution" in raw or (isinstance(agent, dict) and agent.get("name") == "rnn"):
        return evolution_config(raw), notes
    config = _pbt_config(raw)
    return config, notes + _shadowed_variants(config) + config.agent.notes(config.pbt.updates, config.pbt.space)


def _pbt_config(raw: dict[str, Any]) -> PBTRunConfig:
    section = raw.get("agent")
    if not isinstance(section, dict) or "name" not in section:
        typos = [key for key in raw if key not in PBTRunConfig.model_fields]
        if typos:
            raise InputError(f"Unknown key {typos[0]}. {suggest(typos[0], PBTRunConfig.model_fields)}")
        raise InputError(f"agent.name is missing. Choose from: {', '.join(AGENTS)}; or start with 'base: PRESET'.")
    if str(section["name"]) not in AGENTS:
        raise InputError(f"agent.name: unknown agent '{section['name']}'. {suggest(section['name'], [*AGENTS, 'rnn'])}")
    kind = AGENTS[section["name"]]
    if "discount_g" in section:
        section["discount"] = _discount_of(section.pop("discount_g"), "agent.discount_g")
    agent = validate(kind, section, "agent", all_keys(PBTRunConfig))

    pbt = validate(PBTConfig, raw.get("pbt", {}), "pbt", all_keys(PBTRunConfig))
    space = {name: _checked_entry(agent, name, entry) for name, entry in pbt.space.items()}
    data = raw.get("data")
    if isinstance(data, dict) and isinstance(data.get("path"), str) and data["path"]:
        path = os.path.expanduser(data["path"])
        if os.path.exists(path) or not MINARI_ID.fullmatch(path):
            data["path"] = os.path.abspath(path)
    sections = {"agent": agent, "pbt": pbt.model_copy(update={"space": space})}
    return validate(PBTRunConfig, raw | sections, also_known=all_keys(kind, "agent."))


def _discount_of(g: Any, key: str) -> float:
    if isinstance(g, bool) or not isinstance(g, int | float) or not 0 <= g < math.inf:
        raise InputError(f"{key} must be a number, 0 or more, not {g!r}: the discount is 1 - exp(-g).")
    return -math.expm1(-g)


def _checked_entry(agent: AgentConfig, name: str, entry: SpaceEntry) -> SpaceEntry:
    """The entry, if the agent could be given every value in it."""
    kind, key = type(agent), f"pbt.space.{name}"
    searchable = [*kind.hyperparameter_names(), "discount_g", "variant"]
    if name not in searchable:
        if name in kind.model_fields:
            raise InputError(
                f"{key}: {name} changes a shape in the compiled step, so members cannot differ in it. "
                f"Set agent.{name} instead."
            )
        raise InputError(f"{key}: {agent.name} has no hyperparameter '{name}'. {suggest(name, searchable)}")
    if name == "discount_g":
        for g in entry.extremes:
            _discount_of(g, key)
        return entry
    if entry.choices is None and (name == "variant" or kind.options(name)):
        raise InputError(f"{key}: {name} is not a number, so give it choices rather than a range.")

    given = {"name": agent.name}
    try:
        values = [getattr(validate(kind, given | {name: value}), name) for value in entry.extremes]
    except InputError as error:
        raise InputError(f"{key}: {str(error).removeprefix(f'{name}: ')}") from None
    if any(isinstance(value, tuple) for value in values) or (name in kind.RUN_LENGTH and None in values):
        raise InputError(f"{key}: each choice must be one value, and not null.")
    return entry.model_copy(update={"choices": tuple(values)}) if entry.choices else entry


def _shadowed_variants(config: PBTRunConfig) -> list[str]:
    """Say where a key that is set or searched hides what a variant would have done."""
    agent, notes = config.agent, []
    for variant in dict.fromkeys(config.variants):
        own = type(agent)(name=agent.name).values(config.pbt.updates, variant)
        hidden = [
            name
            for name in agent.VARIANTS[variant]
            if name in config.pbt.space or (name in agent.model_fields_set and getattr(agent, name) != own[name])
        ]
        if hidden:
            notes.append(f"The config sets or searches {', '.join(hidden)}, in place of variant {variant}'s own.")
    return notes
