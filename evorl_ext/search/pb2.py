"""Population-based bandits (Parker-Holder et al. 2020, arXiv 2002.02518): a Gaussian process picks a copy's values."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from evorl_ext.backend.control import when
from evorl_ext.search import space as spaces
from evorl_ext.search.pbt import PBT
from evorl_ext.search.scheduler import Decision, Scores
from evorl_ext.search.space import Space, Values
from evorl_ext.trees import take

_REMEMBERED = 128  # observations; the kernel forgets older ones anyway
_CANDIDATES = 512
# The marginal likelihood picks a row: length scales of the values and of the fitness, forgetting, and noise.
_SETTINGS = np.array(
    list(itertools.product((0.1, 0.2, 0.4, 0.8, 1.6), (0.5, 3), (0.01, 0.05, 0.15, 0.4), (0.01, 0.1, 0.5, 2))),
    np.float32,
)


class History(NamedTuple):
    """The last rounds, newest first, as (round, member)."""

    points: jax.Array  # each searched value in its unit coordinate, then the starting fitness
    change: jax.Array  # NaN where there is none
    start: jax.Array  # each member's fitness before the round under way

    @classmethod
    def empty(cls, size: int, space: Space) -> "History":
        rounds = max(_REMEMBERED // size, 2)
        points = jnp.zeros((rounds, size, len(space) + 1), jnp.float32)
        return cls(points, jnp.full((rounds, size), jnp.nan, jnp.float32), jnp.full(size, jnp.nan, jnp.float32))

    def add(self, values: Values, fitness: jax.Array, parent: jax.Array, space: Space) -> "History":
        """Record the round that ended with `fitness`. A member that diverged counts as the round's worst."""
        change = fitness - self.start
        change = jnp.where(jnp.isfinite(self.start) & ~jnp.isfinite(change), jnp.nanmin(change), change)
        points = jnp.column_stack([_units(values, space), jnp.nan_to_num(self.start)])
        return History(
            jnp.concatenate([points[None], self.points[:-1]]),
            jnp.concatenate([(change - jnp.nanmean(change))[None], self.change[:-1]]),
            fitness[parent],
        )

    @property
    def ready(self) -> jax.Array:
        return jnp.isfinite(self.change).any(axis=1).sum() >= 2


class PB2State(NamedTuple):
    key: jax.Array
    history: History


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PB2(PBT):
    """It copies as PBT does, and mutates as PBT does until two rounds of changes are known."""

    def init(self, key: jax.Array, size: int, space: Space) -> PB2State:
        return PB2State(key, History.empty(size, space))

    def propose(self, key: jax.Array, state: PB2State, scores: Scores, decision: Decision) -> tuple[PB2State, Values]:
        _, mutated = super().propose(key, state, scores, decision)
        fitness = jnp.where(scores.round > 0, scores.fitness, jnp.nan)
        history = state.history.add(scores.hyperparams, fitness, decision.parent, scores.space)
        is_copy = decision.parent != jnp.arange(len(fitness))
        values = choose(jax.random.fold_in(state.key, scores.round), history, scores.space, is_copy, mutated)
        return state._replace(history=history), values


def _units(values: Values, space: Space) -> jax.Array:
    return jnp.stack([space[name].to_unit(values[name]) for name in sorted(space)], axis=-1)


def _gaps(a: jax.Array, b: jax.Array) -> jax.Array:
    """Between rows of values, starting fitness and round: what each of the kernel's three terms is built on."""
    gap = a[:, None] - b[None]
    return jnp.stack([jnp.sum(gap[..., :-2] ** 2, axis=-1), gap[..., -2] ** 2, jnp.abs(gap[..., -1])])


def _kernel(gaps: jax.Array, setting: jax.Array) -> jax.Array:
    """Squared-exponential, times (1 - forgetting) ** (rounds apart / 2)."""
    return jnp.exp((gaps[2] * jnp.log1p(-setting[2]) - gaps[0] / setting[0] ** 2 - gaps[1] / setting[1] ** 2) / 2)


def _factor(gaps: jax.Array, known: jax.Array, setting: jax.Array) -> jax.Array:
    """The Cholesky factor, in which a row that is not `known` stands apart and has no effect."""
    covariance = _kernel(gaps, setting) + setting[3] * jnp.eye(len(known))
    return jnp.linalg.cholesky(jnp.where(known[:, None] & known, covariance, jnp.eye(len(known))))


def _fit(gaps: jax.Array, y: jax.Array, known: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The likeliest setting, and its signal variance, which has a closed form."""

    def cost(setting: jax.Array) -> tuple[jax.Array, jax.Array]:
        factor = _factor(gaps, known, setting)
        variance = jnp.sum(solve_triangular(factor, y, lower=True) ** 2) / known.sum() + 1e-12
        return known.sum() * jnp.log(variance) / 2 + jnp.log(jnp.diag(factor)).sum(), variance

    # In turn: on a CPU a batch of factorisations waits for free threads, and deadlocks if each device holds one.
    costs, variances = jax.lax.map(cost, jnp.asarray(_SETTINGS))
    best = jnp.nanargmin(costs)
    return jnp.asarray(_SETTINGS)[best], variances[best]


@jax.default_matmul_precision("highest")  # an accelerator's default is too coarse for a Cholesky factor
def choose(key: jax.Array, history: History, space: Space, is_copy: jax.Array, fallback: Values) -> Values:
    """Each member's searched values: a copy's maximise the upper confidence bound, and the rest keep `fallback`."""
    rounds, size, _ = history.points.shape
    known = jnp.isfinite(history.change).ravel()
    points, y = history.points.reshape(rounds * size, -1), jnp.nan_to_num(history.change.ravel())
    y /= jnp.abs(y).max() + 1e-30
    starts = jnp.concatenate([jnp.where(known, points[:, -1], jnp.nan), history.start])
    starts = jnp.nan_to_num((starts - jnp.nanmin(starts)) / (jnp.nanmax(starts) - jnp.nanmin(starts) + 1e-30))
    age = jnp.repeat(jnp.arange(1, rounds + 1, dtype=jnp.float32), size)
    x, start = jnp.column_stack([points[:, :-1], starts[:-size], age]), starts[-size:]

    gaps = _gaps(x, x)
    setting, variance = _fit(gaps, y, known)
    weights = jax.scipy.linalg.cho_solve((_factor(gaps, known, setting), True), y)
    beta = 0.2 + jnp.maximum(jnp.log(0.4 * known.sum()), 0)  # the paper's
    drawn = jax.vmap(spaces.sample, (0, None))(jax.random.split(key, _CANDIDATES), space)
    units = _units(drawn, space)

    def pick(member: jax.Array, carry: tuple[jax.Array, jax.Array, Values]) -> tuple[jax.Array, jax.Array, Values]:
        seen, counted, chosen = carry  # the observations, then a row for each pick
        candidates = jnp.column_stack([units, jnp.full(_CANDIDATES, start[member]), jnp.zeros(_CANDIDATES)])
        cross = _kernel(_gaps(seen, candidates), setting) * counted[:, None]
        factor = _factor(_gaps(seen, seen), counted, setting)
        explained = jnp.sum(solve_triangular(factor, cross, lower=True) ** 2, axis=0)
        best = jnp.argmax(weights @ cross[: len(x)] + jnp.sqrt(beta * variance * jnp.maximum(1 - explained, 0)))
        chosen = jax.tree.map(lambda row, value: row.at[member].set(value), chosen, take(drawn, best))
        return seen.at[len(x) + member].set(candidates[best]), counted.at[len(x) + member].set(True), chosen

    return jax.lax.fori_loop(
        0,
        size,
        lambda member, carry: when(is_copy[member] & history.ready, lambda c: pick(member, c), carry),
        (jnp.pad(x, ((0, size), (0, 0))), jnp.pad(known, (0, size)), fallback),
    )[2]
