"""A scheduler of your own: a member that stays in the worse half starts again, with new weights and values."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

import evorl_ext


@dataclass(frozen=True)
class RestartStragglers(evorl_ext.Scheduler):
    patience: int = 2  # rounds

    def init(self, key: jax.Array, size: int, space: Any) -> jax.Array:
        return jnp.zeros(size, jnp.int32)  # how long each member has been behind

    def decide(self, key: jax.Array, state: Any, scores: evorl_ext.Scores) -> tuple[Any, evorl_ext.Decision]:
        is_ahead = scores.fitness >= jnp.nanmedian(scores.fitness)  # false for one that diverged
        behind = jnp.where(is_ahead, 0, state + 1)
        restarts = behind >= self.patience
        return jnp.where(restarts, 0, behind), evorl_ext.Decision(restarts=restarts)


if __name__ == "__main__":
    run = evorl_ext.train("pbt-sac-pendulum", {"pbt.scheduler": RestartStragglers})
    print(run.summary["test_return"])
