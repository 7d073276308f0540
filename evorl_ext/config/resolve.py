"""From a preset or file, and overrides, to a checked config."""

import difflib
import math
import os
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from evorl_ext import plugins
from evorl_ext.config.agents import agent_config
from evorl_ext.config.budget import within_budget
from evorl_ext.config.checks import check_sections, checked_grid, checked_pbt, length_notes, shadowed_variants
from evorl_ext.config.evolution import evolution_config
from evorl_ext.config.groups import MAIN, checked_groups
from evorl_ext.config.layers import Overrides, Source, section_of, stack
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import GridConfig, OnlineConfig, PBTConfig
from evorl_ext.datasets.options import MINARI_ID
from evorl_ext.errors import BUCKET, InputError, refuse_url, suggest
from evorl_ext.schema import MOST_EPISODES
from evorl_ext.validation import all_keys, validate

_MOST_IN_A_GRID = 2**16
# The largest counts that a config may ask for. Far past them, XLA aborts or hangs before memory can be checked.
LIMITS = {
    "population.size": 10**6,
    "fitness.episodes": MOST_EPISODES,
    "fitness.test_episodes": MOST_EPISODES,
    "fitness.fqe.batch_size": 10**6,
    "fitness.fqe.hidden_sizes": 10**5,
    "fitness.fqe.updates": 10**8,
    "data.collect_episodes": MOST_EPISODES,
    "env_options.max_steps": 10**7,
    "evolution.episodes": MOST_EPISODES,
    "evolution.generations_per_call": 10**6,
    "pbt.updates_per_round": 10**8,
    "online.num_envs": 10**6,
    "online.random_steps": 10**7,
    "online.rollout_steps": 10**6,
    "agent.batch_size": 10**6,
    "agent.hidden_size": 10**5,
    "agent.hidden_sizes": 10**5,
    "agent.actor_hidden_sizes": 10**5,
    "agent.num_bins": 10**5,
    "agent.n_step": 10**4,
    "pbt.space.n_step.high": 10**4,
}


def check_limits(raw: Mapping[str, Any]) -> None:
    """It needs no JAX, and leaves other faults to the config's own checks."""
    for key, most in LIMITS.items():
        value: Any = raw
        for name in key.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        for number in value if isinstance(value, list | tuple) else [value]:
            if isinstance(number, int | float) and number > most:
                raise InputError(f"{key} is {Decimal(number):,.0f}, and the limit is {most:,}. Lower it.")
    for group in section_of(raw, "groups").values():
        if isinstance(group, Mapping):
            check_limits({**group, "pbt": group, "groups": None})


def resolve(
    source: Source, overrides: Overrides = (), plan: Mapping[str, Any] | None = None
) -> tuple[RunConfig, list[str]]:
    """The config, and notes for the user on how it was read. `auto` and its recipes need a `plan`."""
    raw, notes = stack(source, overrides, plan)
    if isinstance(start := raw.get("start_from"), str) and start and not BUCKET.fullmatch(start):
        raw["start_from"] = os.path.abspath(os.path.expanduser(start))
    check_limits(raw)
    if "evolution" in raw or section_of(raw, "agent").get("name") == "rnn":
        return within_budget(evolution_config(raw)), notes
    config = _search_config(raw, notes)
    check_sections(config)
    config = within_budget(_in_whole_rollouts(config, notes))
    return config, notes + length_notes(config) + shadowed_variants(config)


def _search_config(raw: dict[str, Any], notes: list[str]) -> PBTRunConfig:
    section, known = _agent_section(raw), all_keys(PBTRunConfig)
    kind = agent_config(section["name"])
    agent = validate(kind, section, "agent", known)
    pbt = validate(PBTConfig, raw.get("pbt", {}), "pbt", known)
    grid = validate(GridConfig, raw.get("grid", {}), "grid", [f"grid.values.{key}" for key in kind.model_fields])
    online = validate(OnlineConfig, raw.get("online", {}), "online", [*known, *all_keys(kind, "agent.")])
    if grid.active and "buffer" not in online.model_fields_set:
        names = [section_of(group or {}, "agent").get("name") for group in section_of(raw, "groups").values()]
        needs = {agent_config(name or agent.name).NEEDS.experience for name in names or [None]}
        if "replay" in needs or online.fine_tune:  # or good settings would gather data for bad ones
            online = online.model_copy(update={"buffer": "private"})
    groups = checked_groups(raw.get("groups") or {}, section, online, pbt.updates_per_round)
    agents = [group.agent for group in groups.values()] or [agent]
    pbt, grid = checked_pbt(agents, pbt), checked_grid(agents, grid)
    if grid.active:
        pbt = _lay_out_grid(raw, len(groups), agent.variants, pbt, grid, notes)
    if isinstance((data := section_of(raw, "data")).get("path"), str) and data["path"]:
        refuse_url(path := os.path.expanduser(data["path"]), "data.path")
        if not path.startswith(plugins.PREFIX) and (os.path.exists(path) or not MINARI_ID.fullmatch(path)):
            data["path"] = os.path.abspath(path)
    checked = {"agent": agent, "groups": groups, "online": online, "pbt": pbt, "grid": grid}
    return validate(PBTRunConfig, raw | checked, also_known=all_keys(kind, "agent."))


def _agent_section(raw: dict[str, Any]) -> dict[str, Any]:
    """With a name. Misspelt sections come first, as naming the agent imports JAX."""
    strays, section = [key for key in raw if key not in PBTRunConfig.model_fields], section_of(raw, "agent")
    for key in strays:
        near = difflib.get_close_matches(key, PBTRunConfig.model_fields, n=1, cutoff=0.65)
        if near and not any(known.endswith(f".{key}") for known in all_keys(PBTRunConfig)):  # `rounds` is no `groups`
            raise InputError(f"Unknown key {key}. Did you mean '{near[0]}'?")
    for group in section_of(raw, "groups").values():
        if "name" not in section and "name" in section_of(group, "agent"):
            section = section | {"name": group["agent"]["name"]}
    if "name" in section:
        return section
    if strays:
        raise InputError(f"Unknown key {strays[0]}. {suggest(strays[0], PBTRunConfig.model_fields)}")
    from evorl_ext.agents import built_in

    raise InputError(f"agent.name is missing. Choose from: {', '.join(built_in())}; or start with 'base: auto'.")


def _lay_out_grid(
    raw: dict[str, Any], groups: int, variants: tuple[str, ...], pbt: PBTConfig, grid: GridConfig, notes: list[str]
) -> PBTConfig:
    """A grid is a population of its own size, in which nobody is copied. Changes `raw` to match."""
    seeds, settings = (
        grid.seeds or 1,
        max(groups, 1) * math.prod(map(len, ({"variant": variants} | grid.values).values())),
    )
    if settings * seeds > _MOST_IN_A_GRID:
        raise InputError(f"grid: it has {settings * seeds:,} members, and {_MOST_IN_A_GRID:,} is the most. List fewer.")
    if isinstance(population := raw.setdefault("population", {}), dict):
        population["size"] = settings * seeds
    notes.append(
        f"A grid of {settings} setting(s) and {seeds} seed(s): {settings * seeds} members, and nobody is copied."
    )
    if pbt.space:
        notes.append(f"A grid searches nothing, so {', '.join(pbt.space)} take the agent's defaults.")
    return pbt.model_copy(update={"space": {}, "starts": (), "exploit": "none", "explore": "perturb"})


def _in_whole_rollouts(config: PBTRunConfig, notes: list[str]) -> PBTRunConfig:
    groups = {name: group.in_whole_rollouts() for name, group in config.all_groups.items()}
    for name, group in groups.items():
        if group.updates_per_round != config.all_groups[name].updates_per_round:
            key = f"groups.{name}" if config.groups else "pbt"
            notes.append(f"{key}.updates_per_round becomes {group.updates_per_round:,}, to make whole rollouts.")
    if config.groups:
        return config.model_copy(update={"groups": groups})
    pbt = config.pbt.model_copy(update={"updates_per_round": groups[MAIN].updates_per_round})
    return config.model_copy(update={"pbt": pbt})
