"""A race: who stays, who is cut, and who becomes a copy, as a budget is spent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.search.exploit import ranking

_SMOOTHING = 0.5  # the weight of a round's fitness in a member's level, and of its change in the trend


class Rules(NamedTuple):
    """The budget is counted in turns: a turn is one member's round."""

    sizes: ArrayLike  # the members at each rung
    ends: ArrayLike  # the turns spent when each rung ends
    floor: ArrayLike  # nobody is cut or copied until a fitness has passed it
    copy_every: ArrayLike  # rounds
    margin: ArrayLike  # the lead that cuts the protected member, as a share of the best member's over the floor
    protected: ArrayLike  # an identity, or -1
    rests: ArrayLike = False  # whether, under the floor, only as many play as a rung has places
    stays: ArrayLike = False  # whether the protected member is never cut, and has a place beside a leader

    def size_at(self, spent: jax.Array) -> jax.Array:
        return jnp.asarray(self.sizes).at[jnp.sum(spent >= jnp.asarray(self.ends))].get(mode="clip")

    def margin_at(self, spent: jax.Array) -> jax.Array:
        """Early rank misleads most, so it falls to a tenth by the last cut."""
        last_cut = jnp.asarray(self.ends)[max(np.size(self.ends) - 2, 0)]
        return jnp.asarray(self.margin) * jnp.maximum(1 - spent / last_cut, 0.1)

    def rounds_left(self, spent: jax.Array, alive: jax.Array) -> jax.Array:
        """If all cuts come on time."""
        turns = jnp.diff(jnp.maximum(jnp.asarray(self.ends), spent), prepend=spent)
        return jnp.sum(turns // jnp.minimum(jnp.asarray(self.sizes), alive))


class Standings(NamedTuple):
    """All but the last three have a row per member."""

    ran: jax.Array  # in the last round
    alive: jax.Array  # not cut
    level: jax.Array  # smoothed fitness
    trend: jax.Array  # its smoothed change per round
    plays: jax.Array  # in the next round
    cut: jax.Array  # after the last one
    turns: jax.Array  # that its weights have had
    spent: jax.Array  # by all
    open: jax.Array  # whether the floor has been passed
    waited: jax.Array  # rounds since the last cut or copy

    @classmethod
    def first(cls, size: int) -> "Standings":
        everyone, zeros = jnp.ones(size, bool), jnp.zeros(size, jnp.float32)
        rows = everyone, everyone, zeros + jnp.nan, zeros, everyone, ~everyone, jnp.zeros(size, jnp.int32)
        return cls(*rows, jnp.int32(0), jnp.bool(False), jnp.int32(0))

    def reordered(self, rows: jax.Array) -> "Standings":
        return jax.tree.map(lambda own: own[rows] if own.ndim else own, self)


def seats(size: int) -> np.ndarray:
    """Rows in the order that survivors fill them: 0, 4, 2, 6, ... So any number of them is spread over the devices."""
    bits = (size - 1).bit_length()
    reversed_bits = (int(f"{turn:0{bits}b}"[::-1], 2) for turn in range(2**bits))
    return np.array(list(dict.fromkeys(size * place >> bits for place in reversed_bits)), np.int32)


def judge(
    key: jax.Array, standings: Standings, fitness: jax.Array, identity: jax.Array, rules: Rules, fraction: ArrayLike
) -> tuple[Standings, jax.Array]:
    """The standings after a round, and each member's parent. A `fraction` of 0 copies only over diverged members."""
    ran, rows = standings.plays, jnp.arange(len(fitness), dtype=jnp.int32)
    rested, protected = standings.alive & ~ran, identity == rules.protected
    count, played = standings.alive.sum(dtype=jnp.int32), ran.sum(dtype=jnp.int32)
    passed = ran & jnp.isfinite(fitness) & (fitness > rules.floor)
    is_open, spent = standings.open | passed.any(), standings.spent + played
    level, trend = _smoothed(standings, fitness, afresh=passed & ~standings.open)
    sound = standings.alive & jnp.isfinite(level)
    outlook = jnp.where(sound, level + ran * jnp.maximum(trend, 0), jnp.nan)

    # A late start is made up for by halving in each round.
    kept = jnp.where(is_open, jnp.clip(rules.size_at(spent), (played + 1) // 2, count), count)
    lead = jnp.nanmax(outlook) - jnp.where(jnp.isfinite(rules.floor), rules.floor, jnp.nanmin(outlook))
    favoured = outlook + jnp.where(protected, rules.margin_at(spent) * jnp.abs(lead), 0)
    stays = protected & sound & jnp.asarray(rules.stays)
    trails = jnp.any(stays & (level < jnp.max(level, where=sound, initial=-jnp.inf)))
    kept, favoured = jnp.maximum(kept, 1 + trails), jnp.where(stays, jnp.inf, favoured)
    alive = jnp.argsort(jnp.lexsort((jnp.where(sound, -favoured, jnp.inf), rested, ~sound, ~standings.alive))) < kept

    due = is_open & (kept == count) & (standings.waited + 1 >= rules.copy_every)
    order = ranking(jnp.where(alive, outlook, jnp.nan))
    few = jnp.clip(jnp.floor(jnp.asarray(fraction) * kept + 0.5).astype(jnp.int32), 1, jnp.maximum(kept // 2, 1))
    behind = due & (jnp.asarray(fraction) > 0) & (jnp.argsort(order) >= kept - few) & ~protected
    best = order[jax.random.randint(key, rows.shape, 0, jnp.minimum(few, jnp.sum(alive & sound)))]
    parent = jnp.where(alive & (behind | ~sound) & sound.any(), best, rows)
    waited = jnp.where(due | (kept < count) | ~is_open, 0, standings.waited + 1)
    turns = (standings.turns + ran)[parent]
    # If all that played diverged, the next round shows whether the others do too.
    all_play = is_open | ~jnp.asarray(rules.rests) | ~jnp.any(ran & sound)
    plays = alive & (all_play | _has_a_place(identity, turns, spent, rules))
    cut = standings.alive & ~alive
    return Standings(ran, alive, level[parent], trend[parent], plays, cut, turns, spent, is_open, waited), parent


def _smoothed(standings: Standings, fitness: jax.Array, afresh: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first to pass the floor starts `afresh`, or its past would rank it under one that stands still."""
    known = jnp.isfinite(standings.level)
    level = jnp.where(known, standings.level + _SMOOTHING * (fitness - standings.level), fitness)
    trend = jnp.where(known, standings.trend + _SMOOTHING * (level - standings.level - standings.trend), 0)
    level = jnp.where(afresh, fitness, level)
    return jnp.where(standings.plays, level, standings.level), jnp.where(standings.plays, trend, standings.trend)


def _has_a_place(identity: jax.Array, turns: jax.Array, spent: jax.Array, rules: Rules) -> jax.Array:
    """Under the floor, fitness says nothing, so the first members have the rung's places.

    If half of the budget goes that way, member 0 keeps its place, and the rest take turns in at least one other.
    """
    late = 2 * spent >= jnp.asarray(rules.ends)[-1]
    order = jnp.lexsort((identity, jnp.where(late, turns, 0), identity > 0))
    return jnp.argsort(order) < jnp.maximum(rules.size_at(spent), 1 + late)
