"""The plan for an offline agent that goes on in a simulator. PBT finds how fast to leave the data behind."""

from typing import Any

from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.facts import Hardware, Plan, TaskFacts
from evorl_ext.planning.offline import offline_plan
from evorl_ext.planning.online import gathering
from evorl_ext.planning.steps import pace


def fine_tune_plan(task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> Plan:
    offline = offline_plan(task, hardware, budget).config
    config, reasons = gathering(task, hardware, budget)
    config["data"], config["agent"] = offline["data"], offline["agent"] | config["agent"]
    config["agent"] |= dict.fromkeys(("actor_lr", "critic_lr", "value_lr"), 1e-3)

    usual = {"algorithm": "iql", "beta": 3.0, "expectile": 0.8, "data_share": 0.5}
    usual["discount_g"] = offline["pbt"]["starts"][0]["discount_g"]
    changes: list[dict[str, Any]] = [{}, {"beta": 10.0, "expectile": 0.9, "data_share": 0.2}]
    changes += [{"beta": 10.0}, {"data_share": 0.1}]
    if not task.discrete:
        config["agent"] |= {
            "critic_bc": 0.0,
            "actor_bc_halving_steps": max(int(pace(task, hardware, budget)[1] / 4), 1),
        }
        usual |= {"algorithm": "rebrac", "actor_bc": 0.02}
        changes = [
            change | {"actor_bc": weight} for change, weight in zip(changes, (0.02, 0.002, 0.1, 0.005), strict=True)
        ]
        changes += [change | {"algorithm": "iql"} for change in changes]
    space = offline["pbt"]["space"] | {"data_share": {"low": 0.02, "high": 0.8}}
    config["pbt"] |= {"space": space, "starts": [usual | change for change in changes]}
    why = "Fine-tuning, from the dataset and from new steps. The share of each and the weight of cloning are searched."
    return Plan(config, [why, *reasons])
