"""Limits on members' costs: who ranks first (Deb 2000), and how each cost's weight follows its violation.

`costs` are (member, limit), and `at_most` has an entry for each limit. `xp` is numpy or jax.numpy.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.search.scheduler import Decision, Scheduler, Scores
from evorl_ext.search.space import Range, Space, Values
from evorl_ext.trees import Tree, take

_ROOM = 0.15  # of a limit, that training leaves for the margin with which it is confirmed
_RISE, _FALL = 0.7, 0.2  # the most that a weight's log moves in a round
_COPY_MOVES = 0.5  # the most that it moves for a copy, at random
_TINY = 1e-30
# An archive keeps the fittest checkpoints between each two of these values of `excess`, and so follows the front.
# With a limit of 25, the costs at their ends are 5, 15, 25, 50 and 150.
_EDGES = np.array([-0.8, -0.4, 0.0, 0.5, 5 / 6], np.float32)
BAND_OF_PLACE = np.array([0, 0, 1, 1, 2, 2, 3, 4, 5], np.int32)  # a lucky score may hold a place, so some have two


def aim(at_most: Any) -> Any:
    return at_most - _ROOM * abs(at_most)


def excess(costs: Any, at_most: Any, xp: Any = jnp) -> Any:
    """Above 0 outside a limit. It is -1 for no cost at all, and nears 1 for a cost far above the limit."""
    return (costs - at_most) / xp.maximum(xp.maximum(abs(costs), abs(at_most)), _TINY)


def band(costs: jax.Array, at_most: Any) -> jax.Array:
    """By the limit that each member is furthest past, or nearest to."""
    return jnp.sum(excess(costs, at_most).max(axis=-1)[:, None] > _EDGES, axis=-1)


def violation(costs: Any, at_most: Any, xp: Any = jnp) -> Any:
    """0 within all limits. Each limit adds what it is exceeded by, as a share of the largest such cost."""
    largest = xp.max(xp.where(xp.isfinite(costs), abs(costs), 0), axis=0)
    return xp.sum(xp.maximum(costs - at_most, 0) / xp.maximum(xp.maximum(largest, abs(at_most)), _TINY), axis=-1)


def merit(fitness: Any, costs: Any, at_most: Any, baseline: Any = -np.inf, xp: Any = jnp) -> Any:
    """The fitness of a member within the limits. The others come below all of those, in the order of their violation.

    It keeps the units of a fitness, so a race can smooth it. A lone member far outside falls to the `baseline`.
    """
    passed = violation(costs, at_most, xp)
    is_known = xp.isfinite(fitness) & xp.isfinite(passed)
    is_within = is_known & (passed == 0)
    best, worst = xp.max(xp.where(is_known, fitness, -np.inf)), xp.min(xp.where(is_within, fitness, np.inf))
    top = xp.where(is_known.any(), xp.minimum(best, worst), 0)
    span = xp.maximum(abs(top - xp.where(xp.isfinite(baseline), baseline, 0)), 0.01 * abs(top) + 1e-6)
    return xp.where(is_known, xp.where(is_within, fitness, top - span * (passed + 1e-3)), np.nan)


def places(*scores: jax.Array) -> jax.Array:
    """One score that orders members by the first of `scores`, and breaks its ties by the next. Equals stay equal."""
    table = jnp.stack(scores)
    order = jnp.lexsort(table[::-1])
    rises = (table[:, order[1:]] != table[:, order[:-1]]).any(axis=0)
    place = jnp.cumsum(jnp.append(False, rises), dtype=jnp.float32)[jnp.argsort(order)]
    return jnp.where(jnp.isfinite(table).all(axis=0), place, jnp.nan)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Limited(Scheduler):
    """It shows `inner` each member's `merit`, and steers the costs' weights in its place."""

    inner: Scheduler
    at_most: ArrayLike
    baseline: ArrayLike
    weights: tuple[str, ...] = field(metadata={"static": True})  # each limit's hyperparameter

    def init(self, key: jax.Array, size: int, space: Space) -> Tree:
        return self.inner.init(key, size, space)

    def first_to_train(self, size: int) -> jax.Array:
        return self.inner.first_to_train(size)

    def decide(self, key: jax.Array, state: Tree, scores: Scores) -> tuple[Tree, Decision]:
        return self.inner.decide(key, state, self._ranked(scores))

    def propose(self, key: jax.Array, state: Tree, scores: Scores, decision: Decision) -> tuple[Tree, Values]:
        """A weight rises quickly while its limit is exceeded, and else falls slowly. A copy inherits it."""
        state, values = self.inner.propose(key, state, self._ranked(scores), decision)
        members = jnp.arange(len(scores.fitness))
        parent = members if decision.parent is None else decision.parent
        error = jnp.nan_to_num(jnp.clip(excess(scores.costs, aim(self.at_most)), -1, 1))
        noise = jax.random.uniform(jax.random.fold_in(key, len(members)), error.shape, minval=-1, maxval=1)
        moves = take(jnp.where(error > 0, _RISE, _FALL) * error, parent)
        moves += jnp.where((parent != members)[:, None], _COPY_MOVES * noise, 0)
        for name, move in zip(self.weights, moves.T, strict=True):
            if isinstance(within := scores.space.get(name), Range):
                weight = jnp.maximum(scores.hyperparams[name][parent], 1e-6 * within.high)  # 0 would never rise
                values[name] = within.clip(weight * jnp.exp(move))
        return state, values

    def _ranked(self, scores: Scores) -> Scores:
        return scores._replace(fitness=merit(scores.fitness, scores.costs, self.at_most, self.baseline))
