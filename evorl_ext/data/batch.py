"""What an agent learns from."""

from typing import Any, NamedTuple

import jax


class Batch(NamedTuple):
    """Transitions, one a row. Actions are in [-1, 1] and flags are 0 or 1."""

    obs: jax.Array
    action: jax.Array
    reward: jax.Array  # the discounted sum over `steps`
    next_obs: jax.Array
    terminated: jax.Array  # a time limit does not count
    next_action: Any = None  # the dataset's action at `next_obs`; offline only
    has_next_action: Any = 1.0  # 0 where the episode holds no such action
    steps: Any = 1.0  # from `obs` to `next_obs`
