"""The largest counts that a config may ask for. Far past them, XLA aborts or hangs before memory can be checked."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from evorl_ext.errors import InputError

MOST_EPISODES = 10**6
LIMITS = {
    "population.size": 10**6,
    "fitness.episodes": MOST_EPISODES,
    "fitness.test_episodes": MOST_EPISODES,
    "fitness.fqe.batch_size": 10**6,
    "fitness.fqe.hidden_sizes": 10**5,
    "fitness.fqe.updates": 10**8,
    "data.collect_episodes": MOST_EPISODES,
    "env_options.max_steps": 10**7,
    "evolution.episodes": MOST_EPISODES,
    "evolution.generations_per_call": 10**6,
    "pbt.updates_per_round": 10**8,
    "online.num_envs": 10**6,
    "online.random_steps": 10**7,
    "online.rollout_steps": 10**6,
    "agent.batch_size": 10**6,
    "agent.hidden_size": 10**5,
    "agent.hidden_sizes": 10**5,
    "agent.actor_hidden_sizes": 10**5,
    "agent.num_bins": 10**5,
    "agent.n_step": 10**4,
    "pbt.space.n_step.high": 10**4,
}


def check_limits(raw: Mapping[str, Any]) -> None:
    """It needs no JAX, and leaves other faults to the config's own checks."""
    for key, most in LIMITS.items():
        value: Any = raw
        for name in key.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        for number in value if isinstance(value, list | tuple) else [value]:
            if isinstance(number, int | float) and number > most:
                raise InputError(f"{key} is {Decimal(number):,.0f}, and the limit is {most:,}. Lower it.")
