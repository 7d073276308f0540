"""Every random key of a run comes from the seed, a purpose and a round."""

from enum import IntEnum

import jax
from jax.typing import ArrayLike


class Stream(IntEnum):
    """Changing a number changes every seed's results."""

    HYPERPARAMS = 0
    INIT = 1
    TRAIN = 2
    FITNESS = 3
    EXPLOIT = 4
    EXPLORE = 5
    TEST = 6
    COLLECT = 7
    SCHEDULER = 8
    PLAYOFF = 9
    EVIDENCE = 10
    CONFIRMATION = 11
    PRIOR = 12

    def key(self, root: jax.Array, round: ArrayLike = 0) -> jax.Array:
        return jax.random.fold_in(jax.random.fold_in(root, self), round)
