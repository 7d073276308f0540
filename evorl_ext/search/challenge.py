"""A race for few cores: one member leads, and the others take turns to challenge it from its own weights.

With a single place, the leader gives it up only once it has stalled, when its time is worth little.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.search.scheduler import Decision, Scheduler, Scores
from evorl_ext.search.space import Space, Values
from evorl_ext.trees import select, take

_SMOOTHING = 0.4  # the weight of a round's fitness in a member's level
_GAIN = 0.05  # the least that counts, as a share of the best level's distance from the baseline
_PATIENCE, _TRIAL = 0.1, 0.1  # of the run's rounds
_YOUNGEST, _YOUNGEST_AT_THE_BASELINE = 0.2, 0.35  # likewise, for a stall. Learning is often slow to take off
_FEWEST_ROUNDS = 4  # of each of those
_LAST_START, _LAST_END = 0.65, 0.85  # of the budget, for a trial that keeps the leader waiting


class Progress(NamedTuple):
    """Of each member, since it last started."""

    level: jax.Array  # smoothed fitness; NaN if it has none, or has diverged
    record: jax.Array  # its level at the last gain
    age: jax.Array  # in rounds
    gained_at: jax.Array  # its age then

    @classmethod
    def none(cls, size: int) -> "Progress":
        unknown, zeros = jnp.full(size, jnp.nan, jnp.float32), jnp.zeros(size, jnp.int32)
        return cls(unknown, unknown, zeros, zeros)


class Contest(NamedTuple):
    progress: Progress
    turns: jax.Array  # that each member's schedules have counted
    trials: jax.Array  # that each has begun
    leader: jax.Array
    spent: jax.Array  # turns, by all


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Challenge(Scheduler):
    """The budget is counted in turns: a turn is one member's round. Member 0 leads at first."""

    places: ArrayLike  # the members that train at once
    turns: ArrayLike  # in the whole run
    baseline: ArrayLike = -jnp.inf
    updates: ArrayLike = 1  # in a round, for each variant
    run_length: tuple[str, ...] = field(default=(), metadata={"static": True})  # set to a member's expected updates
    grace: ArrayLike = 0.0  # the share of the turns in which member 0 keeps its lead

    def init(self, key: jax.Array, size: int, space: Space) -> Contest:
        trials = self.first_to_train(size).astype(jnp.int32)
        return Contest(Progress.none(size), jnp.zeros(size, jnp.int32), trials, jnp.int32(0), jnp.int32(0))

    def first_to_train(self, size: int) -> jax.Array:
        return jnp.arange(size) < self.places

    def decide(self, key: jax.Array, state: Contest, scores: Scores) -> tuple[Contest, Decision]:
        members, trained = jnp.arange(len(scores.fitness), dtype=jnp.int32), scores.trained
        progress, spent = self._after(state.progress, scores), state.spent + trained.sum(dtype=jnp.int32)
        is_sound = jnp.isfinite(progress.level)
        is_challenging = trained & is_sound & (members != state.leader)
        is_judged = is_challenging & self._has_had_its_trial(progress, spent)
        is_open = spent >= jnp.asarray(self.turns) * self.grace
        leader = self._leader(progress, state.leader, is_judged & is_open)
        is_leader = members == leader

        # A challenger that trained later may have won by that alone. So member 0's values get a rematch at once.
        has_rematch = (leader != state.leader) & (leader != 0) & is_sound[0]
        has_stalled = is_open & trained[leader] & self._has_stalled(progress)[leader]
        goes_on = is_challenging & ~is_judged & ~is_leader
        may_wait = (len(members) > 1) & (spent < _LAST_START * jnp.asarray(self.turns))
        waits = (jnp.asarray(self.places) == 1) & (goes_on.any() | (may_wait & (has_stalled | has_rematch)))
        goes_on |= is_leader & is_sound & ~waits

        is_next = (members == 0) & has_rematch
        queue = jnp.argsort(jnp.lexsort((members, state.trials, ~is_next, is_leader, goes_on)))
        starts = ~goes_on & (queue < self.places - goes_on.sum())
        copies = starts & is_sound[leader] & ~is_leader & _has_the_shapes_of(leader, scores.hyperparams)
        has_diverged = ~is_sound & (state.trials > 0)
        restarts = jnp.where(copies, has_stalled & ~is_next, starts & has_diverged)
        parent = jnp.where(copies, leader, members)

        # A leader that has waited is given the time to gain again, and more of it each time.
        progress = progress._replace(gained_at=jnp.where(is_leader & ~trained, progress.age, progress.gained_at))
        progress = select(starts, Progress.none(len(members)), progress)
        turns = jnp.where(restarts, 0, (state.turns + trained)[parent])
        contest = Contest(progress, turns, state.trials + starts, leader, spent)
        return contest, Decision(parent, trains=goes_on | starts, restarts=restarts)

    def propose(self, key: jax.Array, state: Contest, scores: Scores, decision: Decision) -> tuple[Contest, Values]:
        """A member's first trial is of its own values, and a later one of the leader's, mutated. 0 keeps its own."""
        _, values = super().propose(key, state, scores, decision._replace(restarts=None))
        values["variant"] = take(scores.hyperparams["variant"], decision.parent)
        keeps_its_own = (state.trials <= 1) | (jnp.arange(len(state.trials)) == 0)
        values = select(keeps_its_own, {name: scores.hyperparams[name] for name in values}, values)
        rounds_left = jnp.maximum(self.turns - state.spent, 0) // self.places
        updates = jnp.atleast_1d(self.updates)[values["variant"].astype(jnp.int32)]
        expected = ((state.turns + rounds_left) * updates).astype(jnp.float32)
        return state, values | dict.fromkeys(self.run_length, expected)

    def _after(self, before: Progress, scores: Scores) -> Progress:
        smoothed = before.level + _SMOOTHING * (scores.fitness - before.level)
        level = jnp.where(scores.trained, jnp.where(before.age > 0, smoothed, scores.fitness), before.level)
        age = before.age + scores.trained
        gains = scores.trained & ((age == 1) | (level > before.record + _GAIN * self._scale(level)))
        return Progress(level, jnp.where(gains, level, before.record), age, jnp.where(gains, age, before.gained_at))

    def _scale(self, level: jax.Array) -> jax.Array:
        return jnp.abs(jnp.nanmax(level) - jnp.where(jnp.isfinite(self.baseline), self.baseline, 0))

    def _rounds(self, share: ArrayLike) -> jax.Array:
        return jnp.maximum(jnp.asarray(self.turns) * share / self.places, _FEWEST_ROUNDS)

    def _has_stalled(self, progress: Progress) -> jax.Array:
        """Gains come more slowly as a member gets older, so it is given half its age at the last one."""
        has_waited = progress.age - progress.gained_at >= jnp.maximum(self._rounds(_PATIENCE), progress.gained_at / 2)
        youngest = jnp.where(progress.level > self.baseline, _YOUNGEST, _YOUNGEST_AT_THE_BASELINE)
        return has_waited & (progress.age >= self._rounds(youngest))

    def _has_had_its_trial(self, progress: Progress, spent: jax.Array) -> jax.Array:
        """One that is behind and still gaining gets up to twice the usual time."""
        is_gaining = progress.age - progress.gained_at < self._rounds(_TRIAL) / 2
        is_behind = progress.level < jnp.nanmax(progress.level)
        is_too_late = (jnp.asarray(self.places) == 1) & (spent >= _LAST_END * jnp.asarray(self.turns))
        return is_too_late | (progress.age >= self._rounds(_TRIAL) * jnp.where(is_behind & is_gaining, 2, 1))

    def _leader(self, progress: Progress, leader: jax.Array, is_judged: jax.Array) -> jax.Array:
        """A challenger must be clearly better, unless it is member 0. A leader that diverged is worse than any."""
        level, members = progress.level, jnp.arange(len(is_judged))
        # A leader stalls while its luck is bad, and set its record while that was good.
        to_beat = jnp.maximum(level, (level + progress.record) / 2)[leader]
        margin = jnp.where(members == 0, 0, _GAIN * self._scale(level))
        # Under the baseline, whoever is ahead has most likely learned to stand still.
        is_better = is_judged & (level > to_beat + margin) & ((members == 0) | (level > self.baseline))
        wins = jnp.where(jnp.isfinite(to_beat), is_better, jnp.isfinite(level))
        return jnp.where(wins.any(), jnp.argmax(jnp.where(wins, level, -jnp.inf)), leader).astype(jnp.int32)


def _has_the_shapes_of(leader: jax.Array, hyperparams: Values) -> jax.Array:
    """A member of another group goes on from its own weights."""
    alike = jnp.ones(len(hyperparams["variant"]), bool)
    for name in {"group", "algorithm"} & hyperparams.keys():
        alike &= hyperparams[name] == hyperparams[name][leader]
    return alike
