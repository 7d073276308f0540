"""Configs that derive from an earlier run: what `start_from` takes over, and a replay of a winner's schedule."""

from typing import Any

import numpy as np

from evorl_ext.config.changes import leaves
from evorl_ext.config.layers import Overrides, Source, as_layers, recipe_in, stack
from evorl_ext.config.resolve import resolve
from evorl_ext.config.reward import OWN_REWARD, weight_name
from evorl_ext.errors import InputError
from evorl_ext.reporter import members_text
from evorl_ext.schema import INT32_MAX
from evorl_ext.storage.folder import RunFolder
from evorl_ext.storage.history import History

_NETWORKS = {"hidden_sizes", "actor_hidden_sizes", "hidden_size", "network", "num_bins", "actor", "critic", "value"}
_NETWORKS |= {"num_critics", "normalize_weights"}
_NETWORKS |= {"normalize_obs", "obs_epsilon", "memory", "memory_size", "encoder", "action_mask", "privileged"}
_WANTED = ("objective", "reward", "limits")
_OF_A_FILE = ("reward_scale", "reward_shift")  # of `data`, which the critics depend on even if the file is another


def with_inherited(source: Source, overrides: Overrides) -> Overrides:
    """The overrides, after those that `start_from` brings: its networks and, for `auto`, its agent and task."""
    given = stack(source, overrides)[0]
    if not isinstance(path := given.get("start_from"), str):
        return overrides
    try:
        folder = RunFolder.open(path)
        theirs = _of_the_winner(folder)
    except InputError as error:
        raise InputError(f"start_from: {error}") from None
    keys, name = dict(leaves(given)), theirs["agent"]["name"]
    taken: dict[str, Any] = {}
    if keys.get("agent.name", name) == name and "groups" not in given:
        taken = {f"agent.{key}": value for key, value in theirs["agent"].items() if key in _NETWORKS}
    if not theirs["env_options"]["inspect_obs"]:
        taken["env_options.inspect_obs"] = False
    if history := theirs.get("online", {}).get("history"):
        taken["online.history"] = history
    if recipe_in(source) is not None:
        taken = {key: value for key, value in (taken | _task(theirs, keys, folder)).items() if key not in keys}
    if "groups" in given:  # they say who trains
        taken = {key: value for key, value in taken.items() if not key.startswith(("agent.", "pbt."))}
    return [taken, *as_layers(overrides)]


def _task(theirs: dict[str, Any], keys: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    name, data = theirs["agent"]["name"], theirs.get("data")
    taken = {"agent.name": name} | _wanted(theirs, keys)
    if "env" not in keys:
        options = {key: value for key, value in leaves(theirs["env_options"], "env_options.") if value is not None}
        taken |= options | {"env": theirs["env"]}
    learns_offline = data is not None and (theirs.get("online") or {"fine_tune": True}).get("fine_tune")
    if not learns_offline or keys.get("agent.name", name) in ("sac", "ppo"):
        return taken
    same = "data.path" not in keys
    taken |= {
        key: value for key, value in leaves(data or {}, "data.") if same or key.removeprefix("data.") in _OF_A_FILE
    }
    if keys.get("env", theirs["env"]) is not None and keys.get("online.fine_tune", True):
        taken = {key: value for key, value in taken.items() if not key.startswith("data.action_")}
        taken["online.fine_tune"] = True
        if keys.get("agent.name", name) == name:
            taken |= _as_it_won(name, folder.summary() or {}, keys)
    return taken


def _wanted(theirs: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
    """Its objective, terms and limits, but for what the user's `keys` replace. A weight goes with its formula."""
    stale = set(keys)
    for name in theirs.get("reward", {}).get("weights", ()):
        formulas = "reward.terms", f"reward.terms.{name}", "limits", f"limits.{name}", f"limits.{name}.cost"
        own = formulas[2:] if name in theirs.get("limits", ()) else formulas[:2]
        is_replaced = name == OWN_REWARD and any(key.startswith("reward.terms.") for key in keys)
        if is_replaced or any(key in own or key.startswith(f"reward.weights.{name}.") for key in keys):
            stale.add(f"reward.weights.{name}")
    whole = leaves({key: theirs[key] for key in _WANTED if key in theirs})
    return {key: value for key, value in whole if not any(f"{key}.".startswith(f"{gone}.") for gone in stale)}


def _as_it_won(name: str, summary: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
    """Members share their steps, so one that forgets the policy spoils the others' data. They keep near the winner."""
    winner, taken = summary.get("agent", name), dict[str, Any]()
    if name == "portfolio":  # IQL stays a clone until its new critics know better, and ReBRAC would not
        taken["agent.algorithm"] = "rebrac" if winner == "rebrac" else "iql"
    cloning = summary.get("hyperparams", {}).get("actor_bc")
    if winner == "rebrac" and cloning and not any("actor_bc" in key for key in keys):
        span = {"low": cloning / 100, "high": cloning, "scale": "log"}
        taken |= {f"pbt.space.actor_bc.{key}": value for key, value in span.items()}
    return taken


def replay_config(folder: RunFolder) -> dict[str, Any]:
    history = History.read(folder)
    if history.summary and history.summary.get("best_round") == 0:
        raise InputError(f"The winner of {folder.path} is the policy that it started from, so it has no schedule.")
    values, config = history.schedule(), _of_the_winner(folder)
    agent, schedule = config["agent"], {}
    agent["variant"] = "default"  # what a variant sets is among the values
    terms = {weight_name(term): term for term in config.get("reward", {}).get("weights", ())}
    for name, by_round in values.items():
        plain = [_plain(value) for value in by_round]
        is_another_groups = "groups" in history.config and name not in agent and set(plain) == {None}
        if name in ("variant", "group") or is_another_groups:
            continue
        steps = [[round + 1, value] for round, value in enumerate(plain) if round == 0 or value != plain[round - 1]]
        agent.pop(name, None)
        if name in terms:
            config["reward"]["weights"][terms[name]] = steps if len(steps) > 1 else plain[0]
        elif len(steps) > 1:
            schedule[name] = steps
        else:
            agent[name] = plain[0]
    config.get("reward", {}).pop("measured", None)
    for section in ("grid", "race", "budget", "stop"):
        config.pop(section, None)
    config["fitness"].pop("in_training", None)  # its table needs more episodes than a round ends
    for key in ("starts", "scheduler"):
        config["pbt"].pop(key, None)
    if "buffer" in config.get("online", ()):
        config["online"]["buffer"] = "private"  # or the seeds would not be independent
    config["pbt"] |= {"space": {}, "schedule": schedule, "exploit": "none", "explore": "perturb", "winner": "last"}
    config["pbt"]["rounds"] = int(history.trained.sum())
    description = f"The schedule of member {history.winner} of {history.name}, on fresh seeds"
    if cuts := [f"{members_text(cut['members'])} after round {cut['round']}" for cut in history.cuts]:
        description += f". That race cut {'; '.join(cuts)}"
    # Far from the run's own seed, whose neighbours the user may have searched with too.
    return config | {"description": description, "seed": (config["seed"] + 1_000_000) % INT32_MAX}


def _plain(value: Any) -> Any:
    if not isinstance(value, float | np.floating):
        return value
    return None if np.isnan(value) else float(value)


def _of_the_winner(folder: RunFolder) -> dict[str, Any]:
    """The run's config, as if the winner's group had been its only one."""
    config = folder.config()
    if "groups" not in config:
        return config
    whole: Any = resolve(config)[0]
    name = History.read(folder).winning_group or next(iter(whole.groups))
    group, pbt = whole.groups[name], config["pbt"]
    config["agent"], pbt["updates_per_round"] = whole.resolved_agent(name), group.updates_per_round
    config["online"] = group.online.model_dump(mode="json", include={*group.online_keys(whole.has_data)})
    return {key: section for key, section in config.items() if key != "groups" and section != {}}
