"""What the online and the offline plan share: the population, its rounds and how it is scored."""

from typing import Any

import numpy as np

from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.facts import Hardware, TaskFacts, tidy

_TURNS = 80  # members' rounds in a run, at the least
_ROUND = (10, 5000)  # its fewest and most updates
_OFFLINE_ROUND = 500
# For each kind of simulator: the steps that cost as much as an update, and episodes in a round and in a test.
_SIMULATORS = {"light": (400, 64, 500), "heavy": (25, 8, 64), "host": (8, 5, 30)}
_SCORING = 0.2  # of a round's time, at most


def race_config(
    task: TaskFacts, hardware: Hardware, budget: BudgetConfig, updates: float, offline: bool = False
) -> dict[str, Any]:
    """`updates` is about how many the whole run will make."""
    size = 32 if hardware.accelerator else 16 if hardware.devices >= 8 else 8
    # Under a time limit, a survivor for each device is free. An accelerator runs many for the price of one.
    by_time = budget.minutes is not None or not budget.limits
    survivors = (size // 4 if hardware.accelerator else min(hardware.devices, size // 2)) if by_time else 1
    per_round = float(np.clip(updates / (_TURNS * size / 8), *_ROUND))
    if offline and task.simulator == "light":  # learning from fixed data often peaks early, and scoring is cheap
        per_round = min(per_round, _OFFLINE_ROUND)
    if task.simulator is None:  # an estimate costs as much as some hundreds of updates
        per_round = max(per_round, min(_OFFLINE_ROUND, updates / (4 * size)))
    fitness = {}
    if task.simulator is not None:
        steps, episodes, test_episodes = _SIMULATORS[task.simulator]
        affordable = _SCORING * steps * per_round / task.horizon
        fitness = {"episodes": int(np.clip(tidy(affordable), episodes // 2, episodes)), "test_episodes": test_episodes}
    wide = hardware.accelerator or (task.obs_dim > 10 and updates / survivors > 1e6)
    width = 256 if wide else 128 if task.obs_dim > 32 else 64
    return {
        "population": {"size": size},
        "race": {"survivors": survivors, "rest": not offline},
        "pbt": {"updates_per_round": tidy(per_round), "winner": "playoff", "resample_probability": 0.0},
        "agent": {"hidden_sizes": [width, width], "batch_size": 256 if wide else 128},
        "fitness": fitness,
    }


def usual_discount(task: TaskFacts) -> float:
    """As `discount_g`: it looks a fifth of an episode ahead, and 20 to 200 steps."""
    return round(float(np.log(np.clip(task.horizon / 5, 20, 200))), 2)


def epsilon(task: TaskFacts, usual: float) -> float:
    """What to add to a std, so that the finest observation entry is not flattened."""
    return float(f"{usual * 10 ** np.ceil(np.log10(task.finest_scale)):.1g}")
