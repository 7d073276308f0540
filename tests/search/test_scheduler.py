"""What every scheduler shares, and those that rank nobody, on made-up scores."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

from evorl_ext import Decision, InputError, Scheduler, Scores
from evorl_ext.search.pbt import PBT
from evorl_ext.search.scheduler import Compiled, Grid, Replay
from evorl_ext.search.space import Choices, Mutation, Range
from evorl_ext.workflows import decisions

SPACE, RATES = {"rate": Range(0.0, 100.0)}, [10.0, 50.0, 90.0]


def scores(round=1):
    values = {"rate": jnp.array(RATES)}
    return Scores(round, jnp.array([1.0, 2.0, 3.0]), jnp.ones(3, bool), values, SPACE, Mutation(0.01, 0.0))


def next_values(scheduler, round=1):
    state, decision = scheduler.decide(KEY, scheduler.init(KEY, 3, SPACE), scores(round))
    return {name: row.tolist() for name, row in scheduler.propose(KEY, state, scores(round), decision)[1].items()}


def test_a_grid_changes_nothing():
    assert Grid().decide(KEY, (), scores())[1] == Decision()
    assert next_values(Grid()) == {"rate": RATES}


def test_a_copy_mutates_its_parents_values_after_the_warm_up():
    assert next_values(PBT(warmup_rounds=1)) == {"rate": RATES}
    copy, *others = next_values(PBT(warmup_rounds=1), round=2)["rate"]
    assert others == RATES[1:]
    assert 0 < abs(copy - 90) <= 1


def test_a_member_that_starts_again_draws_new_values():
    decision = Decision(restarts=jnp.array([False, True, False]))
    first, drawn, last = Scheduler().propose(KEY, (), scores(), decision)[1]["rate"].tolist()
    assert (first, last) == (10, 90)
    assert abs(drawn - 50) > 1


def test_a_replay_gives_each_rounds_value_and_holds_the_last():
    replay = Replay({"tau": np.float32([1, 2, 3])}, Grid())
    assert [next_values(replay, round)["tau"] for round in (0, 1, 2, 9)] == [[1] * 3, [2] * 3, [3] * 3, [3] * 3]
    assert next_values(replay)["rate"] == RATES


def first_state(**methods):
    scheduler = Compiled(type("Mine", (Scheduler,), methods)())
    return decisions.first_state(KEY, decisions.SearchInputs(None, scheduler, {"tau": 0.5}, SPACE), 3, schedules=True)


def test_a_cut_is_for_good_and_who_is_cut_does_not_train():
    state = first_state(decide=lambda _, key, state, scores: (state, Decision(stays=scores.fitness > 0)))
    state = state._replace(turns={})
    for fitness in ([1, -1, 1], [1, 1, 1]):
        state = decisions.decide((), state, np.float32(fitness))
        assert state.decision.stays.tolist() == state.decision.trains.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"decide": lambda *_: Decision()}, "its next state and an evorl_ext.Decision"),
        ({"decide": lambda *_: ((), Decision(parent=0))}, "parent has shape"),
        ({"init": lambda *_: 0, "decide": lambda *_: (0.5, Decision())}, "must keep that form"),
        ({"propose": lambda *_: ((), {"tau": jnp.ones(3)})}, "proposes tau, which must be in pbt.space"),
        ({"propose": lambda *_: ((), {"rte": jnp.ones(3)})}, "proposes rte"),
    ],
)
def test_a_schedulers_mistakes_are_named(methods, message):
    with pytest.raises(InputError, match=message):
        first_state(**methods)


def test_a_users_values_are_kept_within_the_space():
    proposed = {"rate": jnp.array([-5, 50, 500]), "mode": jnp.array([2.9, np.inf, 9])}
    scheduler = Compiled(type("Mine", (Scheduler,), {"propose": lambda *_: ((), proposed)})())
    space = SPACE | {"mode": Choices(np.float32([1, 3, np.inf]))}
    values = scheduler.propose(KEY, (), scores()._replace(space=space), Decision())[1]
    assert (values["rate"].tolist(), values["mode"].tolist()) == ([0, 50, 100], [3, np.inf, 3])
