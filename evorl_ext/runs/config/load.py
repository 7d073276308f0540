"""From a preset or file, and overrides, to a checked config."""

import math
import os
from typing import Any

from evorl_ext.agents.config import AgentConfig
from evorl_ext.agents.registry import AGENTS, agent_config
from evorl_ext.data.options import MINARI_ID
from evorl_ext.errors import InputError, suggest
from evorl_ext.runs.config.evolution import evolution_config
from evorl_ext.runs.config.hyperparams import checked_grid, checked_pbt, discount_of
from evorl_ext.runs.config.layers import Overrides, Source, stack
from evorl_ext.runs.config.run import PBTRunConfig, RunConfig
from evorl_ext.runs.config.sections import GridConfig, PBTConfig
from evorl_ext.validation import all_keys, validate

_MOST_IN_A_GRID = 2**16


def load_config(source: Source, overrides: Overrides = ()) -> tuple[RunConfig, list[str]]:
    """The config, and notes for the user on how it was read."""
    raw, notes = stack(source, overrides)
    agent = raw.get("agent")
    if "evolution" in raw or (isinstance(agent, dict) and agent.get("name") == "rnn"):
        return evolution_config(raw), notes
    config, more = _pbt_config(raw)
    notes += more + _buffer_notes(config) + _warmup_notes(config) + _shadowed_variants(config)
    return config, notes + config.agent.notes(config.pbt.updates, config.varied)


def _pbt_config(raw: dict[str, Any]) -> tuple[PBTRunConfig, list[str]]:
    section = raw.get("agent")
    if not isinstance(section, dict) or "name" not in section:
        typos = [key for key in raw if key not in PBTRunConfig.model_fields]
        if typos:
            raise InputError(f"Unknown key {typos[0]}. {suggest(typos[0], PBTRunConfig.model_fields)}")
        raise InputError(f"agent.name is missing. Choose from: {', '.join(AGENTS)}; or start with 'base: PRESET'.")
    kind = agent_config(section["name"])
    if "discount_g" in section:
        section["discount"] = discount_of(section.pop("discount_g"), "agent.discount_g")
    agent = validate(kind, section, "agent", all_keys(PBTRunConfig))

    pbt = checked_pbt(agent, validate(PBTConfig, raw.get("pbt", {}), "pbt", all_keys(PBTRunConfig)))
    grid = checked_grid(
        agent, validate(GridConfig, raw.get("grid", {}), "grid", [f"grid.values.{k}" for k in kind.model_fields])
    )
    notes: list[str] = []
    if grid.active:
        pbt, notes = _lay_out_grid(raw, agent, pbt, grid)
    data = raw.get("data")
    if isinstance(data, dict) and isinstance(data.get("path"), str) and data["path"]:
        path = os.path.expanduser(data["path"])
        if os.path.exists(path) or not MINARI_ID.fullmatch(path):
            data["path"] = os.path.abspath(path)
    sections = {"agent": agent, "pbt": pbt, "grid": grid}
    return validate(PBTRunConfig, raw | sections, also_known=all_keys(kind, "agent.")), notes


def _lay_out_grid(
    raw: dict[str, Any], agent: AgentConfig, pbt: PBTConfig, grid: GridConfig
) -> tuple[PBTConfig, list[str]]:
    """A grid is a population of its own size, in which nobody is copied. Changes `raw` to match."""
    seeds, settings = grid.seeds or 1, math.prod(map(len, ({"variant": agent.variants} | grid.values).values()))
    if settings * seeds > _MOST_IN_A_GRID:
        raise InputError(f"grid: it has {settings * seeds:,} members, and {_MOST_IN_A_GRID:,} is the most. List fewer.")
    if isinstance(population := raw.setdefault("population", {}), dict):
        population["size"] = settings * seeds
    if agent.ONLINE and isinstance(online := raw.setdefault("online", {}), dict):
        online.setdefault("buffer", "private")  # or good settings would gather data for bad ones
    notes = [f"A grid of {settings} setting(s) and {seeds} seed(s): {settings * seeds} members, and nobody is copied."]
    if pbt.space:
        notes.append(f"A grid searches nothing, so {', '.join(pbt.space)} take the agent's defaults.")
    return pbt.model_copy(update={"space": {}, "exploit": "none", "explore": "perturb"}), notes


def _buffer_notes(config: PBTRunConfig) -> list[str]:
    online = config.online
    if not config.agent.ONLINE or config.population.size == 1:
        return []
    if online.buffer == "shared":
        text = (
            "The members learn from each other's steps, so their scores are not independent. Set online.buffer=private."
        )
        return [text] if config.is_sweep else []
    kept = online.buffer_size // config.population.size
    gathered = online.num_envs * (online.random_steps + config.pbt.rounds * config.steps_per_round)
    text = f"Each member keeps the last {kept:,} of its {gathered:,} steps: its share of online.buffer_size."
    return [text] if kept < gathered else []


def _warmup_notes(config: PBTRunConfig) -> list[str]:
    pbt = config.pbt
    if pbt.exploit == "none" or config.population.size == 1 or pbt.warmup <= max(pbt.rounds - 2, 1):
        return []
    return [f"pbt.warmup_rounds is {pbt.warmup}, so in {pbt.rounds} round(s) nobody is copied. Lower it, or set null."]


def _shadowed_variants(config: PBTRunConfig) -> list[str]:
    """Say where a key that is set or searched hides what a variant would have done."""
    agent, notes = config.agent, []
    for variant in dict.fromkeys(config.variants):
        own = type(agent)(name=agent.name).values(config.pbt.updates, variant, config.pbt.ramp_updates)
        hidden = [
            name
            for name in agent.VARIANTS[variant]
            if name in config.varied or (name in agent.model_fields_set and getattr(agent, name) != own[name])
        ]
        if hidden:
            notes.append(f"The config sets or searches {', '.join(hidden)}, in place of variant {variant}'s own.")
    return notes
