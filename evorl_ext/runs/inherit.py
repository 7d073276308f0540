"""The keys that a run takes over from the one that it starts from. It imports no JAX."""

from typing import Any

from evorl_ext.config.changes import leaves
from evorl_ext.config.layers import AUTO, Overrides, Source, as_layers, stack
from evorl_ext.errors import InputError
from evorl_ext.storage.folder import RunFolder
from evorl_ext.storage.migrations import current_config

_NETWORKS = {"hidden_sizes", "actor_hidden_sizes", "hidden_size", "network", "num_bins", "actor", "critic", "value"}
_NETWORKS |= {"normalize_obs", "obs_epsilon", "memory", "memory_size", "encoder", "action_mask"}
_OF_A_FILE = ("reward_scale", "reward_shift")  # of `data`, which the critics depend on even if the file is another


def with_inherited(source: Source, overrides: Overrides) -> Overrides:
    """The overrides, after those that `start_from` brings: its networks and, for `auto`, its agent and task."""
    given = stack(source, overrides)[0]
    if not isinstance(path := given.get("start_from"), str):
        return overrides
    try:
        folder = RunFolder.open(path)
        theirs = current_config(folder.config())
    except InputError as error:
        raise InputError(f"start_from: {error}") from None
    own, name = dict(leaves(given)), theirs["agent"]["name"]
    taken: dict[str, Any] = {}
    if own.get("agent.name", name) == name:
        taken = {f"agent.{key}": value for key, value in theirs["agent"].items() if key in _NETWORKS}
    if AUTO in given:
        taken = {key: value for key, value in (taken | _task(theirs, own, folder)).items() if key not in own}
    return [taken, *as_layers(overrides)]


def _task(theirs: dict[str, Any], own: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    name, data = theirs["agent"]["name"], theirs.get("data")
    taken = {"agent.name": name}
    if "env" not in own:
        options = {key: value for key, value in leaves(theirs["env_options"], "env_options.") if value is not None}
        taken |= options | {"env": theirs["env"]}
    learns_offline = data is not None and (theirs.get("online") or {"fine_tune": True}).get("fine_tune")
    if not learns_offline or own.get("agent.name", name) in ("sac", "ppo"):
        return taken
    same = "data.path" not in own
    taken |= {
        key: value for key, value in leaves(data or {}, "data.") if same or key.removeprefix("data.") in _OF_A_FILE
    }
    if own.get("env", theirs["env"]) is not None and own.get("online.fine_tune", True):
        taken = {key: value for key, value in taken.items() if not key.startswith("data.action_")}
        taken["online.fine_tune"] = True
        if own.get("agent.name", name) == name:
            taken |= _as_it_won(name, folder.summary() or {}, own)
    return taken


def _as_it_won(name: str, summary: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Members share their steps, so one that forgets the policy spoils the others' data. They keep near the winner."""
    winner, taken = summary.get("agent", name), dict[str, Any]()
    if name == "portfolio":  # IQL stays a clone until its new critics know better, and ReBRAC would not
        taken["agent.algorithm"] = "rebrac" if winner == "rebrac" else "iql"
    cloning = summary.get("hyperparams", {}).get("actor_bc")
    if winner == "rebrac" and cloning and not any("actor_bc" in key for key in own):
        span = {"low": cloning / 100, "high": cloning, "scale": "log"}
        taken |= {f"pbt.space.actor_bc.{key}": value for key, value in span.items()}
    return taken
