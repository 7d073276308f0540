"""Makes one member's rewards from the terms that a buffer stores, so that all members can learn from all steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Weighing:
    """The reward is `shift` + the sum of `factors` * (terms - `centres`). A cost is a term whose factor is negative.

    A cost's centre is its limit's share of a step. So a member at the limit pays nothing in the mean, and has no reason
    to end its episode early.
    """

    names: tuple[str, ...] = field(metadata={"static": True})  # of the hyperparameters that are the weights
    factors: Any
    centres: Any
    shift: Any

    def for_member(self, hyperparams: Mapping[str, Any]) -> "Weighing":
        return replace(self, factors=self.factors * jnp.stack([hyperparams[name] for name in self.names]))

    def __call__(self, terms: Any) -> jax.Array:
        return jnp.sum(self.factors * (terms - self.centres), axis=-1) + self.shift
