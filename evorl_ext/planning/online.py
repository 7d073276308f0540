"""The plan for a simulator whose steps are worth learning from again: a race of SAC agents that share their steps."""

import numpy as np

from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.facts import Hardware, Plan, TaskFacts, tidy
from evorl_ext.planning.race import epsilon, race_config, usual_discount
from evorl_ext.planning.steps import WARM_UP, pace, steps_within, thrifty

_BUFFER = 1_000_000
_NOVELTY = (1.0, 0.5, 1.0, 2.0, 0.5, 1.0, 0.0, 0.0)


def gathering(task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> Plan:
    """The race and its replay buffer, for any agent."""
    ratio, updates = pace(task, hardware, budget)
    config = race_config(task, hardware, budget, updates)
    reasons = thrifty(config, task, budget, updates)
    size, num_envs = config["population"]["size"], int(max(2 * ratio, 2))
    steps = steps_within(task, budget) * WARM_UP / (size * num_envs)
    config["online"] = {
        "num_envs": num_envs,
        "updates_per_step": int(num_envs / ratio),
        "random_steps": max(int(min(task.horizon, 1000 if task.sparse else 100, steps)), 1),
        "random_hold": max(task.horizon // 10, 1),
        "buffer_size": max(tidy(min(_BUFFER, 2e8 / task.obs_dim)), size * num_envs * 2500),
    }
    if task.simulator == "host":
        reasons.append(f"A step takes about {1e3 * task.step_seconds:.2g} ms, and gets {1 / ratio:g} update(s).")
    return Plan(config, reasons)


def online_plan(task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> Plan:
    config, more = gathering(task, hardware, budget)
    hold = config["online"]["random_hold"]
    config["agent"] |= {"name": "sac", "num_bins": 51, "normalize_obs": True, "obs_epsilon": epsilon(task, 1e-2)}
    config["agent"] |= {"end_lr": 3e-5, "explore_share": 0.7 if task.sparse else 0.4}

    g = usual_discount(task)
    usual = {"discount_g": g, "peak_lr": 3e-3, "tau": 0.05, "n_step": 3, "target_sigma": 0.15}
    usual |= {"noise_stretch": 1, "noise_floor": 0.0}
    slow = {"noise_stretch": max(hold // 4, 1), "noise_floor": 0.5}
    changes = [
        {},
        {"discount_g": g - 1.2, "n_step": 1, "tau": 0.1},
        {"discount_g": g + 0.7, "n_step": 5},
        {"peak_lr": 8e-3, "tau": 0.1, "discount_g": g - 0.7},
        {"peak_lr": 1e-3, "target_sigma": 0.3, "n_step": 5},
        {"target_sigma": 0.07, "discount_g": g - 0.7, "n_step": 2},
        slow | {"n_step": 5},
        slow | {"noise_stretch": hold, "noise_floor": 1.0, "discount_g": g + 0.7},
    ]
    # The order is that in which they get a place, while nobody beats the baselines.
    if seeks := task.sparse and task.transitions is None and not task.image_size:
        changes.insert(1, changes.pop(6))
        changes = [change | {"novelty": novelty} for change, novelty in zip(changes, _NOVELTY, strict=True)]
    elif task.simulator != "host" and not task.discrete:  # cheap steps can be spent on leaving a local optimum
        bold = {"peak_lr": 6e-3, "target_sigma": 0.3, "noise_stretch": 2, "noise_floor": 0.5, "discount_g": g + 0.3}
        changes[1:5] = [bold, changes[2], changes[3], changes[1]]
    config["pbt"] |= {
        "space": {
            "discount_g": {"low": round(g - 2, 2), "high": round(g + 1.2, 2)},
            "peak_lr": {"low": 3e-4, "high": 1e-2, "scale": "log"},
            "tau": {"low": 0.01, "high": 0.2, "scale": "log"},
            "n_step": {"low": 1, "high": 5},
            "target_sigma": {"low": 0.05, "high": 0.4, "scale": "log"},
        },
        "starts": [usual | change for change in changes],
    }
    if seeks:
        config["pbt"]["space"]["novelty"] = {"low": 0.0, "high": 2.0}
    if task.discrete:
        config["pbt"]["space"]["entropy_share"] = config["pbt"]["space"].pop("target_sigma") | {
            "low": 0.05,
            "high": 0.8,
        }
        for start in config["pbt"]["starts"]:
            start["entropy_share"] = 2 * start.pop("target_sigma")
    reasons = [
        "SAC, as its members share their steps, and learn from each many times. Inputs and rewards are normalised.",
        f"Members look about {np.exp(g):.0f} steps ahead, as episodes last up to {task.horizon:,}.",
    ]
    if task.transitions is not None:
        config["pbt"]["space"]["data_share"] = {"low": 0.02, "high": 0.8}
        config["pbt"]["starts"] = [own | {"data_share": 0.5} for own in config["pbt"]["starts"]]
        more.append("Half of each batch comes from the dataset at first, and that share is searched.")
    reasons += more
    if task.sparse:
        reasons.append(
            f"The reward seems sparse, so first actions are held for up to {hold} steps, for a whole episode."
            + " agent.novelty pays for rare states, at first." * seeks
        )
    return Plan(config, reasons)
