"""The config that trains fresh seeds with a search's winning schedule."""

from typing import Any

import numpy as np

from evorl_ext.errors import InputError
from evorl_ext.reporter import members_text
from evorl_ext.schema import INT32_MAX
from evorl_ext.storage.folder import RunFolder
from evorl_ext.storage.history import History


def replay_config(folder: RunFolder) -> dict[str, Any]:
    history = History.read(folder)
    if history.summary and history.summary.get("best_round") == 0:
        raise InputError(f"The winner of {folder.path} is the policy that it started from, so it has no schedule.")
    values, config = history.schedule(), history.config
    agent, schedule = config["agent"], {}
    agent["variant"] = "default"  # what a variant sets is among the values
    for name, by_round in values.items():
        if name in ("variant", "discount_g"):
            continue
        plain = [_plain(value) for value in by_round]
        steps = [[round + 1, value] for round, value in enumerate(plain) if round == 0 or value != plain[round - 1]]
        agent.pop(name, None)
        if len(steps) > 1:
            schedule[name] = steps
        else:
            agent[name] = plain[0]
    for section in ("grid", "race", "budget"):
        config.pop(section, None)
    config["pbt"].pop("starts", None)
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
    return (None if np.isnan(value) else float(value)) if isinstance(value, np.floating) else value
