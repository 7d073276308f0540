"""Hindsight replay (Andrychowicz et al. 2017, arXiv 1707.01495): a step also teaches how to reach what was reached.

A simulator's `compute_reward` cannot be compiled into an update. So each row of a buffer holds a few goals that were
achieved later in its episode, each with its reward and its termination, and a sample takes one of them.

An episode in which the achieved goal stands still, as when a block is never touched, teaches only how to stay there.
So samples favour the others, much as in Zhao and Tresp 2018 (arXiv 1810.01363).
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.buffers.batch import Batch

GOALS = 8  # in a row
_ROUNDING = 1e-6  # of a reward


@dataclass(frozen=True)
class Hindsight:
    start: int  # of the desired goal, in an observation
    size: int

    @property
    def columns(self) -> int:
        """That a row needs."""
        return GOALS * (self.size + 2) + 1

    def packed(self, goals: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, done: np.ndarray) -> np.ndarray:
        """Those columns, for steps in a row. The first three are (step, goal, ...). The last column is a flag."""
        each = np.concatenate([goals, rewards[..., None], terminated[..., None]], axis=-1, dtype=np.float32)
        episode = np.cumsum(done) - done
        has_moved = np.bincount(episode, np.ptp(rewards, axis=1) > _ROUNDING)[episode] > 0
        return np.column_stack([each.reshape(len(each), -1), has_moved])

    def unchanged(self, outcome: Any) -> np.ndarray:
        """The columns for steps that keep their own goal."""
        own = outcome.next_obs[:, None, self.start : self.start + self.size]
        once = own, outcome.reward[:, None], outcome.terminated[:, None]
        goals, rewards, terminated = (np.repeat(column, GOALS, axis=1) for column in once)
        return self.packed(goals, rewards, terminated, outcome.done)

    def relabelled(self, key: jax.Array, steps: Batch, columns: jax.Array, scaling: Any, rewards: Any) -> Batch:
        """Single `steps`, each with one of its goals. `scaling` and `rewards` are those of a `Task`."""
        is_taken = jax.random.randint(key, (len(columns), 1, 1), 0, GOALS) == jnp.arange(GOALS)[:, None]
        taken = jnp.sum(columns[:, :-1].reshape(len(columns), GOALS, -1), axis=1, where=is_taken)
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
