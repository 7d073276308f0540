"""Makes a plan smaller when it does not fit in memory. What the user has set stays as it is."""

from typing import Any

from evorl_ext.config.changes import leaves
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.errors import DoesNotFitError

# For each part of the memory, the keys that shrink it, the least harmful first.
_KEYS = {
    "shared": ("online.buffer_size", "online.num_envs"),
    "members": ("population.size",),
    "work": ("online.num_envs", "agent.batch_size", "population.size"),
}
_LEAST = {"online.num_envs": 2, "agent.batch_size": 128, "population.size": 2}
_MOST_HALVINGS = 4  # at once


def smaller(config: RunConfig, given: dict[str, Any], error: DoesNotFitError) -> dict[str, int]:
    """Keys to lay over the plan, or none if nothing can shrink. `given` holds the user's own."""
    planned, users = dict(leaves(config.resolved())), dict(leaves(given))
    least = {key: _least(config, key) for key in _KEYS.get(error.part, ()) if isinstance(planned.get(key), int)}
    free = [key for key in least if key not in users and planned[key] > least[key]]
    if error.part == "work":  # which of them it follows is not known
        return {key: max(planned[key] // 2, least[key]) for key in free}
    halvings = 1
    while 0 < error.share < 0.5**halvings and halvings < _MOST_HALVINGS:
        halvings += 1
    return {key: max(planned[key] // 2**halvings, least[key]) for key in free[:1]}


def _least(config: RunConfig, key: str) -> int:
    if not isinstance(config, PBTRunConfig):
        return _LEAST.get(key, 1)
    if key == "online.buffer_size":  # a round of all members, or their random steps
        return max(config.env_steps(config.population.size) - config.env_steps(0), config.random_steps())
    if key == "population.size":
        return max(_LEAST[key], config.race.survivors or 1)
    return _LEAST[key]
