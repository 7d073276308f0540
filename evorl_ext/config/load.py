"""From a preset or file, and overrides, to a checked config."""

import difflib
import math
import os
from collections.abc import Mapping
from typing import Any

from evorl_ext import plugins
from evorl_ext.config.agents import AgentConfig
from evorl_ext.config.budget import is_planned, within_budget
from evorl_ext.config.evolution import evolution_config
from evorl_ext.config.hyperparams import checked_grid, checked_pbt, discount_of
from evorl_ext.config.layers import Overrides, Source, stack
from evorl_ext.config.limits import check_limits
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import GridConfig, PBTConfig
from evorl_ext.datasets.options import MINARI_ID
from evorl_ext.errors import BUCKET, InputError, refuse_url, suggest
from evorl_ext.validation import all_keys, validate

_MOST_IN_A_GRID = 2**16


def load_config(
    source: Source, overrides: Overrides = (), plan: Mapping[str, Any] | None = None
) -> tuple[RunConfig, list[str]]:
    """The config, and notes for the user on how it was read. The preset `auto` needs a `plan`."""
    raw, notes = stack(source, overrides, plan)
    if isinstance(start := raw.get("start_from"), str) and start and not BUCKET.fullmatch(start):
        raw["start_from"] = os.path.abspath(os.path.expanduser(start))
    check_limits(raw)
    agent = raw.get("agent")
    if "evolution" in raw or (isinstance(agent, dict) and agent.get("name") == "rnn"):
        return within_budget(evolution_config(raw)), notes
    config, more = _pbt_config(raw)
    asked, config = config.pbt.updates_per_round, within_budget(config.in_whole_rounds())
    if config.pbt.updates_per_round != asked:
        more.append(f"pbt.updates_per_round becomes {config.pbt.updates_per_round:,}, to make whole rollouts.")
    return config, notes + more + length_notes(config) + _shadowed_variants(config)


def length_notes(config: RunConfig) -> list[str]:
    """Those that depend on the run's length, once it is known."""
    if not (isinstance(config, PBTRunConfig) and is_planned(config)):
        return []
    return config.notes() + _warmup_notes(config) + config.agent.notes(config.pbt.updates)


def _pbt_config(raw: dict[str, Any]) -> tuple[PBTRunConfig, list[str]]:
    section, sections = raw.get("agent"), PBTRunConfig.model_fields
    for key in raw.keys() - sections.keys():
        if near := difflib.get_close_matches(key, sections, n=1, cutoff=0.65):
            raise InputError(f"Unknown key {key}. Did you mean '{near[0]}'?")
    # These import JAX, which a command that trains nothing should not wait for.
    from evorl_ext.agents import built_in
    from evorl_ext.config.agent_classes import agent_config
    from evorl_ext.config.offline import OfflineRunConfig
    from evorl_ext.config.on_policy import OnPolicyRunConfig
    from evorl_ext.config.online import OnlineRunConfig
    from evorl_ext.config.with_data import WithDataRunConfig

    if not isinstance(section, dict) or "name" not in section:
        if typos := [key for key in raw if key not in PBTRunConfig.model_fields]:
            raise InputError(f"Unknown key {typos[0]}. {suggest(typos[0], PBTRunConfig.model_fields)}")
        raise InputError(f"agent.name is missing. Choose from: {', '.join(built_in())}; or start with 'base: auto'.")
    kind = agent_config(section["name"])
    kinds = {"dataset": OfflineRunConfig, "replay": OnlineRunConfig, "rollout": OnPolicyRunConfig}
    run_kind: Any = kinds[kind.NEEDS.experience]
    data, online = (own if isinstance(own := raw.get(name), dict) else {} for name in ("data", "online"))
    if {OnlineRunConfig: data.get("path") is not None, OfflineRunConfig: online.get("fine_tune")}.get(run_kind):
        run_kind = WithDataRunConfig
    if "discount_g" in section:
        section["discount"] = discount_of(section.pop("discount_g"), "agent.discount_g")
    agent = validate(kind, section, "agent", all_keys(PBTRunConfig))

    pbt = checked_pbt(agent, validate(PBTConfig, raw.get("pbt", {}), "pbt", all_keys(PBTRunConfig)))
    grid = checked_grid(
        agent, validate(GridConfig, raw.get("grid", {}), "grid", [f"grid.values.{k}" for k in kind.model_fields])
    )
    notes: list[str] = []
    if grid.active:
        pbt, notes = _lay_out_grid(raw, agent, pbt, grid, run_kind.GRID_DEFAULTS)
    if isinstance(data.get("path"), str) and data["path"]:
        refuse_url(path := os.path.expanduser(data["path"]), "data.path")
        if not path.startswith(plugins.PREFIX) and (os.path.exists(path) or not MINARI_ID.fullmatch(path)):
            data["path"] = os.path.abspath(path)
    checked = {"agent": agent, "pbt": pbt, "grid": grid}
    return validate(run_kind, raw | checked, also_known=all_keys(kind, "agent.")), notes


def _lay_out_grid(
    raw: dict[str, Any], agent: AgentConfig, pbt: PBTConfig, grid: GridConfig, defaults: dict[str, Any]
) -> tuple[PBTConfig, list[str]]:
    """A grid is a population of its own size, in which nobody is copied. Changes `raw` to match."""
    seeds, settings = grid.seeds or 1, math.prod(map(len, ({"variant": agent.variants} | grid.values).values()))
    if settings * seeds > _MOST_IN_A_GRID:
        raise InputError(f"grid: it has {settings * seeds:,} members, and {_MOST_IN_A_GRID:,} is the most. List fewer.")
    if isinstance(population := raw.setdefault("population", {}), dict):
        population["size"] = settings * seeds
    for name, values in defaults.items():
        if isinstance(raw.setdefault(name, {}), dict):
            raw[name] = values | raw[name]
    notes = [f"A grid of {settings} setting(s) and {seeds} seed(s): {settings * seeds} members, and nobody is copied."]
    if pbt.space:
        notes.append(f"A grid searches nothing, so {', '.join(pbt.space)} take the agent's defaults.")
    return pbt.model_copy(update={"space": {}, "starts": (), "exploit": "none", "explore": "perturb"}), notes


def _warmup_notes(config: PBTRunConfig) -> list[str]:
    pbt = config.pbt
    if config.race.survivors:
        return []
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
