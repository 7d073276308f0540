"""A race's rules, on made-up fitness."""

import jax
import numpy as np
import pytest
from helpers import KEY
from hypothesis import given
from hypothesis import strategies as st

from evorl_ext.config.resolve import resolve
from evorl_ext.population.layout import Population
from evorl_ext.search.race import Race
from evorl_ext.search.scheduler import Scores

RULES = {"sizes": [4, 2, 1], "ends": [8, 12, 20], "baseline": 0.0, "fraction": 0.25, "copy_every": 99}
DECIDE = jax.jit(Race.decide)


def race(*rounds, shown="stays", **changes):
    """Who is left after each round, or is whatever is `shown`, and the last parents."""
    scheduler = Race(**{name: np.asarray(value) for name, value in (RULES | changes).items()})
    state, trains, left = scheduler.init(KEY, 4, {}), np.ones(4, bool), []
    for round, fitness in enumerate(rounds, 1):
        state, decision = DECIDE(scheduler, KEY, state, Scores(round, np.float32(fitness), trains, {}, {}, None))
        trains = decision.trains
        left.append(np.flatnonzero(getattr(decision, shown)).tolist())
    return left, decision.parent.tolist()


def rungs(size, survivors, rounds, final_share):
    keys = {"population.size": size, "race": {"survivors": survivors, "final_share": final_share}}
    return resolve("pbt-sac-pendulum", keys)[0].rungs(rounds)


def test_the_worse_half_goes_at_each_rungs_end():
    assert race(*[[1, 4, 2, 3]] * 5)[0] == [[0, 1, 2, 3], [1, 3], [1, 3], [1], [1]]


def test_nobody_is_cut_or_copied_below_the_baseline_and_then_the_race_catches_up():
    left, parent = race(*[[1, 4, 2, 3]] * 4, baseline=5, copy_every=1)
    assert left[-1] == [0, 1, 2, 3]
    assert parent == [0, 1, 2, 3]
    assert race(*[[1, 4, 2, 3]] * 4, [1, 4, 9, 3], [1, 4, 9, 3], baseline=5)[0][-2:] == [[1, 2], [2]]


RESTING = {"baseline": 5, "rests": True, "ends": [4, 6, 20]}


def test_under_the_baseline_the_first_members_play_and_later_the_rest_take_turns():
    playing = race(*[[1, 4, 2, 3]] * 9, shown="trains", **RESTING)[0]
    assert playing == [[0, 1], [0], [0], [0], [0], [0, 2], [0, 3], [0, 1], [0, 2]]
    assert race(*[[1, 4, 2, 3]] * 9, **RESTING)[0][-1] == [0, 1, 2, 3]


def test_the_first_past_the_baseline_outranks_those_that_stand_still_just_under_it():
    assert race([-9, 4.9, 4.9, 4.9], [-9, 4.9, 0, 0], [5.1, 0, 0, 0], **RESTING)[0][-1] == [0]
    assert race([-9, 4.9, 4.9, 4.9], [5.1, 4.9, 4.9, 4.9], baseline=5)[0][-1] == [0, 1]


def test_a_resting_member_is_not_scored_and_can_replace_one_that_diverges():
    left, parent = race([1, 2, 4, 3], [1, 2, 99, 99], [np.nan, 99, 99, 99], **RESTING)
    assert left[-1] == [0, 1, 2, 3]
    assert parent == [2, 1, 2, 3]


def test_a_rising_member_outranks_a_level_one_just_above_it():
    assert race([10, 9, 4, 1], [10, 9, 12, 1], ends=[8, 12, 20])[0][-1] == [0, 2]


@pytest.mark.parametrize(("fitness", "left"), [(8.9, [0, 1]), (5, [1, 2])])
def test_the_protected_member_is_cut_only_when_it_is_clearly_behind(fitness, left):
    assert race(*[[fitness, 10, 9, 1]] * 2, protected=0)[0][-1] == left
    assert race(*[[fitness, 10, 9, 1]] * 2)[0][-1] == [1, 2]


def test_one_that_is_always_protected_runs_beside_the_leader_until_it_leads():
    left = race(*[[1, 10, 9, 5]] * 5, [30, 10, 9, 5], protected=0, always_protected=True)[0]
    assert left[1:] == [[0, 1]] * 4 + [[0]]
    assert race([9, 4, 2, 3], [np.nan, 4, 2, 3], protected=0, always_protected=True)[0][-1] == [1, 3]


def test_the_worst_becomes_a_copy_of_the_best_unless_it_is_protected():
    assert race([1, 4, 2, 3], copy_every=1)[1] == [1, 1, 2, 3]
    assert race([1, 4, 2, 3], copy_every=1, protected=0)[1] == [0, 1, 2, 3]
    assert race([1, 4, 2, 3], copy_every=1, fraction=0)[1] == [0, 1, 2, 3]


def test_a_diverged_member_is_replaced_or_cut_even_if_it_is_protected():
    assert race([np.nan, 4, 2, 3], protected=0, baseline=9)[1] == [1, 1, 2, 3]
    assert race([9, 4, 2, 3], [np.nan, 4, 2, 3], protected=0)[0][-1] == [1, 3]


def test_a_member_that_was_cut_never_returns_nor_is_a_parent():
    left, parent = race([1, 4, 2, 3], [1, 4, 2, 3], [99, np.nan, 99, 3])
    assert left[-1] == [1, 3]
    assert parent == [0, 3, 2, 3]


@given(st.integers(1, 100), st.integers(1, 100), st.integers(1, 500))
def test_rungs_halve_and_use_every_round(size, survivors, rounds):
    sizes, counts = np.array(rungs(size, survivors, rounds, 0.6)).T
    assert sizes[-1] == min(size, survivors)
    assert (2 * sizes[1:] >= sizes[:-1]).all()
    assert counts.sum() == rounds
    assert counts[0] >= 1
    assert sum(a * b for a, b in rungs(size, survivors, rounds + 1, 0.6)) > sizes @ counts


def test_the_last_rung_gets_its_share():
    sizes, counts = np.array(rungs(8, 1, 1000, 0.6)).T
    assert (sizes * counts / (sizes @ counts)).tolist() == pytest.approx([0.4 / 3] * 3 + [0.6], abs=0.005)


@pytest.mark.parametrize(("size", "devices"), [(8, 2), (8, 4), (16, 8), (12, 2), (12, 4), (1, 1), (5, 1)])
def test_any_number_of_survivors_is_spread_over_the_devices(size, devices):
    seats = Population.create(size).seats()
    assert sorted(seats) == list(range(size))
    for count in range(1, size + 1):
        assert np.bincount(seats[:count] // (size // devices)).max() == -(-count // devices)


def with_restarts(fitness_at, rounds=40, **changes):
    """Four survivors from the start. It gives each round's decision, by its number."""
    rules = RULES | {"sizes": [4], "ends": [4 * rounds], "copy_every": 1} | changes
    scheduler = Race(**{name: np.asarray(value) for name, value in rules.items()}, restarts=True)
    state, decisions = scheduler.init(KEY, 4, {}), {}
    for round in range(1, rounds + 1):
        scores = Scores(round, np.float32(fitness_at(round)), np.ones(4, bool), {}, {}, None)
        state, decisions[round] = DECIDE(scheduler, KEY, state, scores)
    return decisions


def restarted(decisions):
    return {round: np.flatnonzero(made.restarts).tolist() for round, made in decisions.items() if made.restarts.any()}


def test_after_a_stall_the_worst_starts_again_from_the_best_and_is_left_alone_for_a_time():
    decisions = with_restarts(lambda round: [8, 10, 1, 9], rounds=41)
    assert restarted(decisions) == {8: [2], 23: [2]}
    assert decisions[8].parent.tolist() == [0, 1, 1, 3]
    assert [int(decisions[round].parent[2]) for round in (7, 9, 16, 17)] == [1, 2, 2, 1]


@pytest.mark.parametrize(
    ("fitness_at", "changes"),
    [
        (lambda round: np.multiply([8, 10, 1, 9], 1.03**round), {}),
        (lambda round: [8, 10, 1, 9], {"baseline": 20}),
        (lambda round: [8, 10, 1, 9], {"sizes": [4, 2], "ends": [150, 160]}),
        (lambda round: [8, 10, 1, 9], {"sizes": [4, 1], "ends": [4, 160]}),
    ],
    ids=["still gaining", "under the baseline", "before the last cut", "one survivor"],
)
def test_nobody_starts_again(fitness_at, changes):
    assert restarted(with_restarts(fitness_at, **changes)) == {}


def test_the_protected_member_never_starts_again():
    assert {tuple(who) for who in restarted(with_restarts(lambda _: [1, 10, 8, 9], protected=0)).values()} == {(2,)}
