"""The challenge's rules, on learning curves that are known."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

from evorl_ext.search.challenge import Challenge
from evorl_ext.search.scheduler import Scores
from evorl_ext.search.space import Mutation, Range

SIZE, ROUNDS = 4, 200
SPACE = {"peak": Range(np.float32(0), np.float32(1000))}


class Round(NamedTuple):
    trained: np.ndarray
    fitness: np.ndarray
    values: dict
    parent: np.ndarray
    restarts: np.ndarray
    leader: int


@jax.jit
def decided(scheduler, state, scores):
    state, decision = scheduler.decide(KEY, state, scores)
    return *scheduler.propose(jax.random.fold_in(KEY, scores.round), state, scores, decision), decision


def contest(curve, peaks=(100, 100, 100, 100), places=1, groups=(0, 0, 0, 0), noise=0.0, seed=0, **settings):
    """`curve` gives a fitness from a member's values, the rounds that its weights have had, and the run's round."""
    scheduler = Challenge(np.int32(places), np.int32(ROUNDS * places), np.float32(0), np.int32(10), ("length",))
    scheduler = replace(scheduler, **settings)
    state, trains = scheduler.init(KEY, SIZE, SPACE), np.array(scheduler.first_to_train(SIZE))
    values = {"peak": peaks, "variant": range(SIZE), "group": groups, "length": np.zeros(SIZE)}
    values, practice = {name: np.array(row, "f") for name, row in values.items()}, np.zeros(SIZE)
    rng, rounds = np.random.default_rng(seed), []
    for round in range(1, ROUNDS + 1):
        practice += trains
        fitness = np.array([curve(values["peak"][m], practice[m], round) for m in range(SIZE)], "f")
        fitness = np.where(trains, fitness * (1 + noise * rng.normal(size=SIZE)), np.nan).astype("f")
        scores = Scores(jnp.int32(round), fitness, trains, values, SPACE, Mutation(0.02, 0.0))
        state, proposed, decision = jax.device_get(decided(scheduler, state, scores))
        rounds.append(Round(trains, fitness, values, decision.parent, decision.restarts, int(state.leader)))
        practice = np.where(decision.restarts, 0, practice[decision.parent])
        values = {name: row[decision.parent] for name, row in values.items()} | proposed
        trains = decision.trains
        assert trains.sum() == places
    return rounds


def levelling(peak, practice, round):
    return peak * min(practice / 5, 1)


def turns(rounds):
    return np.sum([round.trained for round in rounds], axis=0)


def first_round_of(member, rounds):
    return next(i for i, round in enumerate(rounds) if round.trained[member])


def test_a_leader_that_keeps_gaining_has_the_whole_budget_and_its_schedule_ends_with_it():
    rounds = contest(lambda peak, practice, round: practice**0.3)
    assert turns(rounds).tolist() == [ROUNDS, 0, 0, 0]
    assert rounds[-1].values["length"][0] == 10 * ROUNDS


@pytest.mark.parametrize("seed", range(3))
def test_noise_costs_a_gaining_leader_little(seed):
    rounds = contest(lambda peak, practice, round: peak * practice**0.3, (100, 50, 50, 50), noise=0.1, seed=seed)
    assert turns(rounds)[0] >= 0.75 * ROUNDS
    assert rounds[-1].leader == 0


def test_after_a_stall_each_challenger_restarts_from_the_leader_with_its_own_values_and_the_leader_is_kept():
    rounds = contest(levelling, peaks=(100, 50, 60, 70))
    for member, peak in ((1, 50), (2, 60)):
        start = first_round_of(member, rounds)
        assert (rounds[start - 1].parent[member], rounds[start - 1].restarts[member]) == (0, True)
        assert rounds[start].values["peak"][member] == peak
        assert rounds[start].values["length"][member] == 10 * (ROUNDS - start)
    assert all(round.parent[0] == round.leader == 0 and not round.restarts[0] for round in rounds)
    assert all(round.trained[0] for round in rounds[-int(0.15 * ROUNDS) :])
    assert turns(rounds)[0] > ROUNDS / 2


def test_better_values_take_the_lead_and_keep_it_after_member_0s_rematch():
    rounds = contest(levelling, peaks=(100, 300, 50, 50))
    won = next(i for i, round in enumerate(rounds) if round.leader == 1)
    assert (rounds[won].parent[0], rounds[won].restarts[0]) == (1, False)
    assert rounds[won + 1].fitness[0] == 100
    assert all(round.leader == 1 for round in rounds[won:])
    assert np.nanmax(rounds[-1].fitness) == 300


def test_worse_values_that_only_trained_later_lose_the_rematch():
    def takes_off_late(peak, practice, round):
        return peak * (1 + max(round - 45, 0) / 5)

    rounds = contest(takes_off_late, peaks=(100, 80, 80, 80))
    assert any(round.leader == 1 for round in rounds)
    assert rounds[-1].leader == 0
    assert turns(rounds)[0] >= 0.85 * ROUNDS


def test_a_leader_that_diverges_gives_way_to_new_weights():
    rounds = contest(lambda peak, practice, round: np.nan if peak > 900 else practice, peaks=(950, 100, 100, 100))
    assert rounds[1].trained.tolist() == [False, True, False, False]
    assert (rounds[0].parent[1], rounds[1].leader) == (1, 1)
    assert np.nanmax(rounds[-1].fitness) == ROUNDS - 1


def test_a_lone_member_that_diverges_starts_again():
    scheduler = Challenge(1, 100)
    scores = Scores(1, jnp.array([np.nan]), jnp.array([True]), {"variant": jnp.zeros(1)}, {}, Mutation())
    _, decision = scheduler.decide(KEY, scheduler.init(KEY, 1, {}), scores)
    assert decision.trains.tolist() == decision.restarts.tolist() == [True]


def test_with_two_places_the_leader_never_waits_and_is_copied_whole_while_it_gains():
    rounds = contest(lambda peak, practice, round: peak * practice, peaks=(100, 20, 20, 20), places=2)
    assert all(now.trained[before.leader] for before, now in itertools.pairwise(rounds))
    assert turns(rounds).min() > 0
    assert not any(round.restarts.any() for round in rounds)


def test_a_second_trial_is_of_the_leaders_values_mutated():
    rounds = contest(levelling, peaks=(500, 20, 20, 20), places=2)
    peaks = {float(round.values["peak"][1]) for round in rounds} - {20}
    assert peaks
    assert all(400 < peak < 600 and peak != 500 for peak in peaks)


def test_a_member_of_another_group_keeps_its_own_weights():
    rounds = contest(levelling, peaks=(100, 50, 50, 50), groups=(0, 1, 0, 0))
    start = first_round_of(1, rounds)
    assert (rounds[start - 1].parent[1], rounds[start].values["group"][1]) == (1, 1)


@pytest.mark.parametrize(("settings", "share"), [({}, 0.2), ({"baseline": 1e3}, 0.35), ({"grace": 0.5}, 0.5)])
def test_a_leader_is_given_time_to_take_off(settings, share):
    assert first_round_of(1, contest(levelling, **settings)) == pytest.approx(share * ROUNDS, abs=1)


def test_nobody_takes_the_lead_during_the_grace_or_from_under_the_baseline():
    leaders = [round.leader for round in contest(levelling, (100, 300, 300, 300), places=2, grace=0.5)]
    assert not any(leaders[: ROUNDS // 2 - 1])
    assert leaders[-1] != 0
    assert not any(round.leader for round in contest(levelling, (100, 300, 300, 300), baseline=400.0))
