"""The plan for a simulator whose steps are cheap beside an update, or whose task SAC cannot take: a race of PPO."""

from typing import Any

import numpy as np

from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.facts import Hardware, Plan, TaskFacts, tidy
from evorl_ext.planning.race import epsilon, race_config, usual_discount
from evorl_ext.planning.steps import steps_within, thrifty

_STEPS, _BATCH = 64, 256  # in a rollout of each environment, and in a minibatch
_ROLLOUTS = 400  # in a run, at the least


def on_policy_plan(task: TaskFacts, hardware: Hardware, budget: BudgetConfig, why: str) -> Plan:
    """`why` finishes the sentence "PPO, as ..."."""
    steps, epochs = steps_within(task, budget), 2 if task.image_size else 4
    num_envs = 512 if hardware.accelerator and task.simulator != "host" else 32
    num_envs = int(np.clip(2 ** np.floor(np.log2(steps / (_ROLLOUTS * _STEPS))), 4, num_envs))
    batch = max(_BATCH * num_envs // 32, _STEPS)
    updates = min(
        hardware.updates_within(budget, task.update_cost + 1e3 * task.step_seconds * batch / epochs),
        steps * epochs / batch,
    )
    config = race_config(task, hardware, budget, updates)
    more = thrifty(config, task, budget, updates)
    each = epochs * num_envs * _STEPS // batch
    config["pbt"]["updates_per_round"] = each * tidy(config["pbt"]["updates_per_round"] / each)
    config["online"] = {"num_envs": num_envs, "rollout_steps": _STEPS}
    config["agent"] |= {"name": "ppo", "batch_size": batch, "epochs": epochs, "obs_epsilon": epsilon(task, 1e-2)}
    if task.image_size:  # the encoder does the work, and few members can be afforded
        config["agent"]["hidden_sizes"] = config["agent"]["hidden_sizes"][:1]
        config["population"]["size"] = max(config["population"]["size"] // 2, 1)
        config["race"]["final_share"] = 0.8
    if task.hides_state:
        config["agent"] |= {"memory": "gru", "memory_size": 128 if task.image_size or hardware.accelerator else 32}

    # On images a policy turns certain long before it is good, and then stops improving.
    g, entropy = (
        float(np.clip(usual_discount(task), 3.9, 4.6)),
        (0.05 if task.image_size else 0.01) if task.discrete else 1e-3,
    )
    usual = {"discount_g": g, "lr": 2e-3, "gae_lambda": 0.9, "entropy_weight": entropy, "clip": 0.2}
    changes: list[dict[str, Any]] = [
        {},
        {"lr": 1e-3, "gae_lambda": 0.95},
        {"lr": 4e-3, "gae_lambda": 0.8, "entropy_weight": 1.5 * entropy},
        {"discount_g": g + 0.8, "gae_lambda": 0.95},
        {"discount_g": g - 1, "clip": 0.3, "entropy_weight": entropy / 5},
        {"lr": 6e-3, "discount_g": g - 0.5, "entropy_weight": entropy / 5},
        {"lr": 1e-3, "entropy_weight": 5 * entropy},
        {"lr": 3e-4, "gae_lambda": 0.97, "clip": 0.1},
    ]
    config["pbt"] |= {
        "space": {
            "discount_g": {"low": round(g - 2, 2), "high": round(g + 1.5, 2)},
            "lr": {"low": 1e-4, "high": 1e-2, "scale": "log"},
            "gae_lambda": {"low": 0.7, "high": 0.99},
            "entropy_weight": {"low": entropy / 100, "high": 10 * entropy, "scale": "log"},
            "clip": {"low": 0.1, "high": 0.4},
        },
        "starts": [usual | change for change in changes][: config["population"]["size"]],
    }
    reasons = [
        f"PPO, as {why}. Observations and rewards are normalised.",
        f"Members look about {np.exp(g):.0f} steps ahead, as episodes last up to {task.horizon:,}.",
    ]
    return Plan(config, reasons + more)
