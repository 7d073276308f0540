"""Brings a checkpoint's arrays and config from an earlier format version to this one. The files stay as they are."""

import re
from typing import Any

import numpy as np

Named = dict[str, np.ndarray]
_OF_VERSION_1 = ("sac", "rebrac", "iql")


def migrate(stored: Named, about: dict[str, Any]) -> Named:
    """`about` is the checkpoint's description."""
    if about["format_version"] < 2 and "pbt" in about["config"]:
        stored = _to_version_2(stored, about["config"]["agent"])
    if "standings.alive" in stored and "standings.plays" not in stored:  # a race in which nobody could rest
        alive, turns = stored["standings.alive"], np.full(len(stored["fitness"]), stored["round"], np.int32)
        added = {"plays": alive, "cut": stored["standings.ran"] & ~alive, "turns": turns}
        stored = stored | {f"standings.{name}": own for name, own in added.items()}
    return stored


def current_config(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's config, meaning what it meant when it was written.

    Version 1 read an image as a vector, and believed FQE wherever a policy went.
    """
    if (fitness := stored["fitness"]).get("method") == "fqe":
        stored = stored | {"fitness": {"guards": False} | fitness}
    if stored["agent"].get("name") not in _OF_VERSION_1:
        return stored
    return stored | {"agent": {"encoder": "flat"} | stored["agent"]}


def _to_version_2(stored: Named, agent: dict[str, Any]) -> Named:
    """Members got an identity, and the built-in agents came to hold Flax's variables and any optimiser's state."""
    renamed = {"identity": np.arange(len(stored["fitness"]), dtype=np.int32)}
    for name, array in stored.items():
        found = re.fullmatch(r"((?:members|record)\.agent\.)(.*)", name)
        if found is None or agent["name"] not in _OF_VERSION_1:
            renamed[name] = array
        elif (inner := _agent_leaf(found[2], agent.get("network") == "flash")) is not None:
            renamed[found[1] + inner] = array
    return renamed


def _agent_leaf(name: str, flash: bool) -> str | None:
    """Its name in version 2, or None if it is dropped."""
    name = re.sub(r"^critics\.(\d)\.(params|adam\.[mn]u)\.", r"critics.\2.\1.", name)  # ReBRAC's had a learner each
    name = re.sub(r"^critics\.\d\.adam\.count", "critics.adam.count", name)
    name = re.sub(r"^obs\.", "obs_stats.", name)
    found = re.fullmatch(r"(\w+\.params|\w+\.adam\.[mn]u|\w+_targets?)(\.\d)?(\..*)?", name)
    if found is None:
        return name.replace(".adam.", ".opt_state.0.")
    holder, twin, rest, collection = found[1], found[2] or "", found[3] or "", "params"
    if flash and rest:  # its parameters were all of Flax's collections
        collection, _, rest = rest[1:].partition(".")
        rest = f".{rest}"
    if ".adam." in holder:
        return holder.replace(".adam.", ".opt_state.0.") + twin + rest if collection == "params" else None
    return f"{holder.replace('.params', '.variables')}.{collection}{twin}{rest}"
