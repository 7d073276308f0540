"""The plan for a user who asks for neuroevolution."""

from typing import Any

from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.facts import Hardware, Plan, TaskFacts


def evolution_plan(task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> Plan:
    settings = {"std_init": 0.1, "learning_rate": 0.015}
    config: dict[str, Any] = {
        "population": {"size": 1024 if hardware.accelerator else 128},
        "agent": {"name": "rnn"},
        "evolution": {"strategy": "open_es", "episodes": 2, "settings": settings},
    }
    if task.simulator == "host":
        config |= {"population": {"size": 32}, "fitness": {"episodes": 4, "test_episodes": 30}}
    return Plan(config, ["OpenES evolves an RNN, as the config asks for neuroevolution."])
