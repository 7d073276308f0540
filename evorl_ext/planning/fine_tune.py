"""The plan for an offline agent that goes on in a simulator. PBT finds how fast to leave the data behind."""

from typing import Any

from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.facts import Hardware, Plan, TaskFacts
from evorl_ext.planning.offline import offline_plan
from evorl_ext.planning.online import gathering
from evorl_ext.planning.steps import pace

_MOST_CLONING = 0.2
_NAMES = ("beta", "expectile", "data_share", "n_step", "explore_noise")
# With the share of the most cloning, and the change in `discount_g`. Where steps are scarce only the first few race.
_STARTS = [
    (3.0, 0.8, 0.5, 1, 0.1, 1, 0),
    (10.0, 0.9, 0.2, 3, 0.2, 0.1, 0),
    (10.0, 0.8, 0.5, 3, 0.1, 0.3, 0),
    (20.0, 0.9, 0.1, 3, 0.2, 0.03, -0.7),
    (3.0, 0.7, 0.8, 3, 0.1, 1, 0),
    (10.0, 0.9, 0.8, 1, 0.1, 0.3, 0),
    (3.0, 0.9, 0.2, 5, 0.3, 0.02, 0),
    (30.0, 0.8, 0.5, 3, 0.1, 0.1, -0.7),
]


def fine_tune_plan(
    task: TaskFacts, hardware: Hardware, budget: BudgetConfig, algorithm: Any = None, most_cloning: Any = None
) -> Plan:
    """`algorithm` and `most_cloning` are the user's, or those of the winner that it starts from."""
    offline = offline_plan(task, hardware, budget).config
    config, reasons = gathering(task, hardware, budget)
    config["data"], config["agent"] = offline["data"], offline["agent"] | config["agent"]
    config["agent"] |= dict.fromkeys(("actor_lr", "critic_lr", "value_lr"), 1e-3)
    space = offline["pbt"]["space"] | {"data_share": {"low": 0.02, "high": 0.8}, "n_step": {"low": 1, "high": 5}}
    if not task.discrete:
        halving = max(int(pace(task, hardware, budget)[1] / 4), 1)
        config["agent"] |= {"critic_bc": 0.0, "actor_bc_halving_steps": halving}
        space["explore_noise"] = {"low": 0.05, "high": 0.5, "scale": "log"}

    algorithms = [algorithm] if algorithm in ("iql", "rebrac") else ["iql"] if task.discrete else ["iql", "rebrac"]
    most = most_cloning if isinstance(most_cloning, int | float) else _MOST_CLONING
    g, starts = offline["pbt"]["starts"][0]["discount_g"], list[dict[str, Any]]()
    for *values, cloning, further in _STARTS:
        start = dict(zip(_NAMES, values, strict=True)) | {"actor_bc": most * cloning, "discount_g": g + further}
        own = {name: value for name, value in start.items() if name in space}
        starts.append(own | {"algorithm": algorithms[len(starts) % len(algorithms)]})
    config["pbt"] |= {"space": space, "starts": starts}
    why = "Fine-tuning, from the dataset and from new steps. The share of each and the weight of cloning are searched."
    return Plan(config, [why, *reasons])
