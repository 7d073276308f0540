"""Hindsight replay (Andrychowicz et al. 2017, arXiv 1707.01495): a step also teaches how to reach what was reached.

A simulator's `compute_reward` cannot be compiled into an update. So each row of a buffer holds a few goals that were
achieved later in its episode, each with its reward and its termination, and a sample takes one of them.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.buffers.batch import Batch

GOALS = 8  # in a row


@dataclass(frozen=True)
class Hindsight:
    start: int  # of the desired goal, in an observation
    size: int

    @property
    def columns(self) -> int:
        """That a row needs."""
        return GOALS * (self.size + 2)

    def packed(self, goals: np.ndarray, rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """Those columns. All three are (step, goal, ...)."""
        each = np.concatenate([goals, rewards[..., None], terminated[..., None]], axis=-1, dtype=np.float32)
        return each.reshape(len(each), -1)

    def unchanged(self, outcome: Any) -> np.ndarray:
        """The columns for steps that keep their own goal."""
        own = outcome.next_obs[:, None, self.start : self.start + self.size]
        return np.tile(self.packed(own, outcome.reward[:, None], outcome.terminated[:, None]), GOALS)

    def relabelled(self, key: jax.Array, steps: Batch, columns: jax.Array, scaling: Any, rewards: Any) -> Batch:
        """Single `steps`, each with one of its goals. `scaling` and `rewards` are those of a `Task`."""
        is_taken = jax.random.randint(key, (len(columns), 1, 1), 0, GOALS) == jnp.arange(GOALS)[:, None]
        taken = jnp.sum(columns.reshape(len(columns), GOALS, -1), axis=1, where=is_taken)
        at = slice(self.start, self.start + self.size)
        goal, reward = (taken[:, :-2] - scaling.obs_mean[at]) / scaling.obs_std[at], taken[:, -2]
        return steps._replace(
            obs=steps.obs.at[:, at].set(goal),
            next_obs=steps.next_obs.at[:, at].set(goal),
            reward=reward if rewards is None else reward * rewards[0] + rewards[1],
            terminated=taken[:, -1],
        )


def later_steps(random: np.random.Generator, done: np.ndarray) -> np.ndarray:
    """For each of some steps in a row, `GOALS` drawn from it and the rest of its episode. The last is `done`."""
    steps, ends = np.arange(len(done)), np.flatnonzero(done)
    return random.integers(steps[:, None], ends[np.searchsorted(ends, steps), None] + 1, (len(done), GOALS))
