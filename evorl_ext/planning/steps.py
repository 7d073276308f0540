"""How a run spends a simulator's steps: how many it gathers for an update, and how many go to scoring."""

from typing import Any

import numpy as np

from evorl_ext.config.run import BLIND_BEHAVIOURS, IN_A_PLAYOFF, blind_episodes
from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.facts import DEFAULT_MINUTES, Hardware, TaskFacts

WARM_UP = 0.1  # of the steps, at most
_MOST, _MOST_ON_HOST, _FEWEST_ON_HOST = 8, 4, 1 / 4  # steps per update
_UPDATE_SECONDS = 1e-3
_GATHERING = 0.5  # of the time that updates take
_SCORING = 0.45  # of the steps, where they are scarce
_PLENTY = 900  # episodes for scoring


def steps_within(task: TaskFacts, budget: BudgetConfig) -> float:
    """About how many the budget allows, if the simulator had all of its time."""
    minutes = budget.minutes or (np.inf if budget.limits else DEFAULT_MINUTES)
    return min(budget.env_steps or np.inf, 60 * minutes / task.step_seconds if task.step_seconds else np.inf)


def pace(task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> tuple[float, float]:
    """The steps per update, and about how many updates the run will make. Scarce steps are learned from more."""
    steps, on_host = budget.env_steps or np.inf, task.simulator == "host"
    affordable = min(hardware.updates_within(own, task.update_cost) for own in (budget, BudgetConfig()))
    ratio = steps * (1 - WARM_UP) / affordable
    if on_host and task.step_seconds:
        ratio = min(ratio, _GATHERING * _UPDATE_SECONDS * task.update_cost / task.step_seconds)
    ratio = 2 ** np.floor(np.log2(np.clip(ratio, *(_FEWEST_ON_HOST, _MOST_ON_HOST) if on_host else (1, _MOST))))
    cost = task.update_cost + ratio * task.step_seconds / _UPDATE_SECONDS
    return float(ratio), min(hardware.updates_within(budget, cost), steps * (1 - _SCORING * on_host) / ratio)


def thrifty(config: dict[str, Any], task: TaskFacts, budget: BudgetConfig, updates: float) -> list[str]:
    """Cuts a host simulator's scoring down to its share of the steps, and says so. It changes `config`."""
    episodes = _SCORING * steps_within(task, budget) / task.horizon
    if task.simulator != "host" or episodes >= _PLENTY:
        return []
    size = 4 if episodes >= _PLENTY / 4 else 2 if episodes >= _PLENTY / 10 else 1
    test, plays_off = int(np.clip(episodes / (15 if size > 1 else 2), 2, 30)), size > 1
    left = episodes - test * (1 + plays_off * IN_A_PLAYOFF) - BLIND_BEHAVIOURS * blind_episodes(test)
    each = int(np.clip(left / (20 * size), 1, 5))
    config["population"]["size"], config["race"]["survivors"] = size, 1
    config["fitness"] = {"episodes": each, "test_episodes": test}
    per_round = updates / max(left / each, 3)
    config["pbt"] |= {
        "updates_per_round": max(int(per_round // 40), 1) * 40,
        "winner": "playoff" if plays_off else "last",
    }
    why = "Steps are scarce" if steps_within(task, budget) == budget.env_steps else "The time allows few episodes"
    return [f"{why}, so {size} member(s) are scored on {each} episode(s) a round, and the winner on {test}."]
