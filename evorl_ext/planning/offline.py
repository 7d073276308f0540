"""The plan for a dataset: ReBRAC, IQL and cloning race, from close cloning to next to none."""

from typing import Any

import numpy as np

from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.facts import Hardware, Plan, TaskFacts
from evorl_ext.planning.race import epsilon, race_config, usual_discount

_REWARD_SIZE = 0.5


def offline_plan(task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> Plan:
    config = race_config(task, hardware, budget, hardware.updates_within(budget, task.update_cost), offline=True)
    scale = float(f"{_REWARD_SIZE / task.reward_size:.2g}")
    config["data"] = {"normalize_obs": True, "obs_epsilon": epsilon(task, 1e-3), "reward_scale": scale}
    config["agent"] |= {"name": "portfolio", "tau": 0.05, "adv_norm": "whiten", "critic_bc": 0.001}
    config["agent"] |= dict.fromkeys(("actor_lr", "critic_lr", "value_lr"), 2e-3)

    if task.simulator is not None:  # cloning leads early and then stands still, so IQL runs beside the leader
        config["race"]["protect"] = "always"

    g = max(usual_discount(task), 3.9)
    # IQL comes first, and is protected: it starts slowly, but of the three it fails on the fewest kinds of data.
    usual = {"algorithm": "iql", "discount_g": g, "actor_bc": 0.02, "beta": 3.0, "expectile": 0.8}
    changes: list[dict[str, Any]] = [{}, {"beta": 10.0, "expectile": 0.9}, {"algorithm": "bc"}]
    changes += [{"algorithm": "rebrac", "actor_bc": weight} for weight in (0.02, 0.001, 0.2, 2.0)]
    changes += [{"algorithm": "rebrac", "actor_bc": 0.005, "discount_g": g - 1.2}]
    if task.discrete:  # ReBRAC cannot race, so IQL covers the range from cloning to all but greedy
        changes[3:] = [
            {"beta": 30.0, "expectile": 0.95},
            {"beta": 1.0, "expectile": 0.7},
            {"beta": 10.0, "expectile": 0.7},
        ]
        changes += [{"beta": 10.0, "expectile": 0.95, "discount_g": g - 1.2}, {"beta": 10.0, "discount_g": g - 1.2}]
    config["pbt"] |= {
        "space": {
            "discount_g": {"low": round(g - 2, 2), "high": round(g + 1, 2)},
            "actor_bc": {"low": 1e-4, "high": 10, "scale": "log"},
            "beta": {"low": 0.3, "high": 30, "scale": "log"},
            "expectile": {"low": 0.6, "high": 0.95},
        },
        "starts": [usual | change for change in changes],
    }
    if task.discrete:
        del config["pbt"]["space"]["actor_bc"], config["agent"]["critic_bc"]
        for start in config["pbt"]["starts"]:
            del start["actor_bc"]
    reasons = [
        f"{'ReBRAC, ' * (not task.discrete)}IQL and cloning, as what suits a dataset cannot be told beforehand.",
        f"Observations are standardised, and rewards multiplied by {scale:g} for training.",
        f"Members look about {np.exp(g):.0f} steps ahead, as episodes last up to {task.horizon:,}.",
    ]
    return Plan(config, reasons)
