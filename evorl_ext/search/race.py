"""A race: the population is halved as a budget is spent, and PBT goes on among those left."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.search.pbt import ranking, share_of
from evorl_ext.search.restarts import Stall
from evorl_ext.search.scheduler import Decision, Scheduler, Scores
from evorl_ext.search.space import Space, Values, sample

_SMOOTHING = 0.5  # the weight of a round's fitness in a member's level, and of its change in the trend
_LEFT_OUT = 1 / 3  # the chance that a value which is drawn again is 0, or as near as its range allows
_RESTARTED = 0.25  # of the survivors, after a stall
_PARTS, _FIRST_PART = 8, 2  # of the budget. Values are drawn again as each of those begins, from that one on


class Standings(NamedTuple):
    """The first four have an entry per member."""

    alive: jax.Array  # not cut
    level: jax.Array  # smoothed fitness
    trend: jax.Array  # its smoothed change per round
    turns: jax.Array  # that its weights have had
    spent: jax.Array  # turns, by all
    open: jax.Array  # whether the baseline has been beaten
    waited: jax.Array  # rounds since the last cut or copy
    stall: Stall | None = None  # in a race with restarts


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Race(Scheduler):
    """The budget is counted in turns: a turn is one member's round."""

    sizes: ArrayLike  # the members at each rung
    ends: ArrayLike  # the turns spent when each rung ends
    baseline: ArrayLike = -jnp.inf  # nobody is cut or copied until a fitness has passed it
    fraction: ArrayLike = 0.2  # the share that becomes copies; with 0, only members that diverged do
    copy_every: ArrayLike = 2  # rounds
    warmup_rounds: ArrayLike = 0
    protected: ArrayLike = -1  # a member that is never overwritten
    margin: ArrayLike = 0.3  # the lead that cuts it, as a share of the best member's lead over the baseline
    always_protected: ArrayLike = False  # whether it is never cut, and has a place beside a leader
    rests: ArrayLike = False  # whether, under the baseline, only as many train as a rung has places
    updates: ArrayLike = 1  # in a round, for each variant
    run_length: tuple[str, ...] = field(default=(), metadata={"static": True})  # set to a survivor's expected updates
    redrawn: tuple[str, ...] = field(default=(), metadata={"static": True})  # now and then, under the baseline
    restarts: bool = field(default=False, metadata={"static": True})  # whether survivors start again after a stall

    def init(self, key: jax.Array, size: int, space: Space) -> Standings:
        zeros, none = jnp.zeros(size, jnp.float32), jnp.int32(0)
        return Standings(
            alive=jnp.ones(size, bool),
            level=zeros + jnp.nan,
            trend=zeros,
            turns=jnp.zeros(size, jnp.int32),
            spent=none,
            open=jnp.bool(False),
            waited=none,
            stall=Stall.none(size) if self.restarts else None,
        )

    def decide(self, key: jax.Array, state: Standings, scores: Scores) -> tuple[Standings, Decision]:
        trained = scores.trained
        passed = trained & jnp.isfinite(scores.fitness) & (scores.fitness > self.baseline)
        level, trend = _smoothed(state, scores, afresh=passed & ~state.open)
        spent = state.spent + trained.sum(dtype=jnp.int32)
        now = state._replace(level=level, trend=trend, spent=spent, open=state.open | passed.any())
        # Members are ranked by their level, plus its trend if that is rising.
        outlook = jnp.where(now.alive & jnp.isfinite(level), level + trained * jnp.maximum(trend, 0), jnp.nan)

        stays = self._survivors(now, outlook, trained)
        has_cut = stays.sum() < now.alive.sum()
        copies_are_due = now.open & ~has_cut & (now.waited + 1 >= self.copy_every)
        may_copy = copies_are_due & (scores.round > self.warmup_rounds)
        if now.stall is not None:
            may_copy &= ~now.stall.is_on_trial(self._share_spent(now))
        parent = self._parents(key, stays, outlook, may_copy)
        waited = jnp.where(copies_are_due | has_cut | ~now.open, 0, now.waited + 1)
        turns = now.turns + trained
        now = now._replace(alive=stays, level=level[parent], trend=trend[parent], turns=turns[parent], waited=waited)

        # If all that trained diverged, the next round shows whether the others do too.
        all_train = now.open | ~jnp.asarray(self.rests) | ~jnp.any(trained & jnp.isfinite(outlook))
        decision = Decision(parent, stays, trains=stays & (all_train | self._has_a_place(now)))
        if now.stall is None:
            return now, decision
        return self._with_restarts(now, now.stall, decision, outlook)

    def propose(self, key: jax.Array, state: Standings, scores: Scores, decision: Decision) -> tuple[Standings, Values]:
        # One that starts again mutates its parent's values, as any copy does.
        _, values = super().propose(key, state, scores, decision._replace(restarts=None))
        values |= self._drawn_again(jax.random.fold_in(key, len(scores.fitness)), state, scores, values)
        if not self.run_length:
            return state, values
        turns_by_rung = jnp.diff(jnp.maximum(jnp.asarray(self.ends), state.spent), prepend=state.spent)
        rounds_left = jnp.sum(turns_by_rung // jnp.minimum(jnp.asarray(self.sizes), state.alive.sum()))
        updates = jnp.atleast_1d(self.updates)[scores.hyperparams["variant"].astype(jnp.int32)[decision.parent]]
        expected = ((state.turns + rounds_left) * updates).astype(jnp.float32)  # if all cuts come on time
        return state, values | dict.fromkeys(self.run_length, expected)

    def _with_restarts(
        self, now: Standings, stall: Stall, decision: Decision, outlook: jax.Array
    ) -> tuple[Standings, Decision]:
        """Only after the last cut, which a member that has just started again would not survive."""
        members, kept, time = jnp.arange(len(outlook)), now.alive.sum(), self._share_spent(now)
        order = ranking(jnp.where(now.alive, outlook, jnp.nan))
        stall = stall.after(jnp.nanmax(jnp.where(now.alive, now.level, jnp.nan)), self.baseline, time)
        is_due = now.open & (kept <= jnp.asarray(self.sizes)[-1]) & stall.is_due(time)

        may_restart = now.alive & (members != order[0]) & (members != self.protected)
        is_worst = _ranks(~may_restart, -jnp.argsort(order)) < share_of(kept, _RESTARTED)
        restarts = is_due & may_restart & is_worst
        now = now._replace(
            level=jnp.where(restarts, jnp.nan, now.level),
            trend=jnp.where(restarts, 0, now.trend),
            turns=jnp.where(restarts, 0, now.turns),
            stall=stall.with_trials(restarts, time),
        )
        return now, decision._replace(parent=jnp.where(restarts, order[0], decision.parent), restarts=restarts)

    def _share_spent(self, now: Standings) -> jax.Array:
        return (now.spent / jnp.asarray(self.ends)[-1]).astype(jnp.float32)

    def _drawn_again(self, key: jax.Array, state: Standings, scores: Scores, values: Values) -> Values:
        """While nobody beats the baseline, fitness cannot guide a search. Half of the members then try new values."""
        if not self.redrawn:
            return {}
        size, turns = len(scores.fitness), jnp.asarray(self.ends)[-1]
        part, before = (
            jnp.floor(spent / turns * _PARTS) for spent in (state.spent, state.spent - scores.trained.sum())
        )
        is_due = ~state.open & (part > before) & (part >= _FIRST_PART) & (jnp.arange(size) % 2 == part % 2)
        space = {name: scores.space[name] for name in self.redrawn}
        drawn = jax.vmap(sample, (0, None))(jax.random.split(key, size), space)
        left_out = jax.random.bernoulli(jax.random.fold_in(key, size), _LEFT_OUT, (len(space), size))
        for name, is_left_out in zip(self.redrawn, left_out, strict=True):
            drawn[name] = jnp.where(is_left_out, space[name].clip(jnp.float32(0)), drawn[name])
        return {name: jnp.where(is_due, drawn[name], values[name]) for name in self.redrawn}

    def _survivors(self, now: Standings, outlook: jax.Array, trained: jax.Array) -> jax.Array:
        count, is_sound = now.alive.sum(dtype=jnp.int32), jnp.isfinite(outlook)
        # A late start is made up for by halving in each round.
        halved = (trained.sum(dtype=jnp.int32) + 1) // 2
        kept = jnp.where(now.open, jnp.clip(self._places(now), halved, count), count)

        # Early ranks mislead most, so the protected member's margin falls to a tenth by the last cut.
        last_cut = jnp.asarray(self.ends)[max(jnp.size(self.ends) - 2, 0)]
        margin = jnp.asarray(self.margin) * jnp.maximum(1 - now.spent / last_cut, 0.1)
        lead = jnp.nanmax(outlook) - jnp.where(jnp.isfinite(self.baseline), self.baseline, jnp.nanmin(outlook))
        is_protected = jnp.arange(len(outlook)) == self.protected
        favoured = outlook + jnp.where(is_protected, margin * jnp.abs(lead), 0)

        is_safe = is_protected & is_sound & jnp.asarray(self.always_protected)
        trails = jnp.any(is_safe & (now.level < jnp.max(now.level, where=is_sound, initial=-jnp.inf)))
        kept, favoured = jnp.maximum(kept, 1 + trails), jnp.where(is_safe, jnp.inf, favoured)
        is_cut, has_diverged, has_rested = ~now.alive, ~is_sound, now.alive & ~trained
        return _ranks(is_cut, has_diverged, has_rested, jnp.where(is_sound, -favoured, jnp.inf)) < kept

    def _parents(self, key: jax.Array, stays: jax.Array, outlook: jax.Array, may_copy: jax.Array) -> jax.Array:
        members, is_sound = jnp.arange(len(stays), dtype=jnp.int32), jnp.isfinite(outlook)
        order, kept = ranking(jnp.where(stays, outlook, jnp.nan)), stays.sum()
        few = share_of(kept, self.fraction)
        is_behind = (jnp.argsort(order) >= kept - few) & (members != self.protected)
        is_replaced = (is_behind & may_copy & (jnp.asarray(self.fraction) > 0)) | ~is_sound
        best = order[jax.random.randint(key, members.shape, 0, jnp.minimum(few, jnp.sum(stays & is_sound)))]
        return jnp.where(stays & is_replaced & is_sound.any(), best, members)

    def _places(self, now: Standings) -> jax.Array:
        """Of the rung that the budget has reached."""
        return jnp.asarray(self.sizes).at[jnp.sum(now.spent >= jnp.asarray(self.ends))].get(mode="clip")

    def _has_a_place(self, now: Standings) -> jax.Array:
        """Under the baseline, fitness says nothing, so the first members have the rung's places.

        If half of the budget goes that way, member 0 keeps its place, and the rest take turns in at least one other.
        """
        members, is_late = jnp.arange(len(now.turns)), 2 * now.spent >= jnp.asarray(self.ends)[-1]
        ranks = _ranks(members > 0, jnp.where(is_late, now.turns, 0), members)
        return ranks < jnp.maximum(self._places(now), 1 + is_late)


def _ranks(*keys: jax.Array) -> jax.Array:
    """Each member's place, from 0 for the lowest first key. Each later key breaks the ties that are left."""
    return jnp.argsort(jnp.lexsort(keys[::-1]))


def _smoothed(state: Standings, scores: Scores, afresh: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first to pass the baseline starts `afresh`, or its past would rank it under one that stands still."""
    is_known, fitness = jnp.isfinite(state.level), scores.fitness
    level = jnp.where(is_known, state.level + _SMOOTHING * (fitness - state.level), fitness)
    trend = jnp.where(is_known, state.trend + _SMOOTHING * (level - state.level - state.trend), 0)
    level = jnp.where(afresh, fitness, level)
    return jnp.where(scores.trained, level, state.level), jnp.where(scores.trained, trend, state.trend)
