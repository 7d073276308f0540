"""The rules for limits and weights, on arrays."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY
from hypothesis import given
from hypothesis import strategies as st

from evorl_ext import InputError, ReplayBuffer
from evorl_ext.buffers import shared
from evorl_ext.buffers.weighing import Weighing
from evorl_ext.build.weights import first_weights, middle, weight_space, with_weights
from evorl_ext.config.resolve import resolve
from evorl_ext.envs.terms import Sizes
from evorl_ext.planning.plan import plan
from evorl_ext.planning.sizes import Hardware, TaskFacts
from evorl_ext.reporter import Reporter
from evorl_ext.runs.limits import confirmed, on_the_front, upper_bound, verdicts
from evorl_ext.search.limits import Limited, band, merit, places
from evorl_ext.search.pbt import PBT
from evorl_ext.search.race import Race
from evorl_ext.search.scheduler import Decision, Scores
from evorl_ext.search.space import Mutation, Range

NUMBERS = st.floats(-1e4, 1e4, width=32, allow_subnormal=False)


@given(
    st.lists(st.tuples(NUMBERS, NUMBERS, NUMBERS), min_size=2, max_size=6), NUMBERS, st.sampled_from([-np.inf, 0, 50])
)
def test_a_member_within_all_limits_outranks_any_that_is_not(rows, at_most, baseline):
    fitness, costs = np.float32(rows)[:, 0], np.float32(rows)[:, 1:]
    found, is_within = merit(fitness, costs, np.float32([at_most] * 2), baseline, np), (costs <= at_most).all(axis=1)
    assert (found[is_within] == fitness[is_within]).all()
    assert found[~is_within].max(initial=-np.inf) < found[is_within].min(initial=np.inf)


@pytest.mark.parametrize("at_most", [0, 5])
def test_those_outside_rank_by_their_violation_and_a_diverged_one_not_at_all(at_most):
    found = merit(jnp.array([900, 10, 500, np.nan]), jnp.array([[80], [6], [20], [0.0]]), np.float32([at_most]))
    assert found[1] > found[2] > found[0]
    assert np.isnan(found[3])


def test_places_break_ties_by_later_scores_and_leave_equals_equal():
    found = places(
        jnp.array([0, 0, 0, -1, 0, np.nan]), jnp.array([1, 5, 1, 9, 1, 0.0]), jnp.array([2, 0, 3, 9, 2, 0.0])
    )
    assert found.tolist() == pytest.approx([1, 3, 2, 0, 1, np.nan], nan_ok=True)


def test_bands_follow_the_limit_that_is_nearest():
    costs = jnp.array([[0, 0], [10, 0], [25, 0], [0, 1.1], [100, 0], [0, 99.0]])
    assert band(costs, np.float32([25, 1])).tolist() == [0, 1, 2, 3, 4, 5]


def test_a_costs_weight_follows_its_violation_and_a_copy_inherits_it():
    scheduler = Limited(PBT(0.2), np.float32([10]), np.float32(0), ("weight_hot",))
    costs, fitness = jnp.array([[1000], [9], [8.5], [0], [np.nan]]), jnp.array([9, 3, 2, 1, np.nan])
    weights, space = {"weight_hot": jnp.array([1, 1, 1, 1, 100.0])}, {"weight_hot": Range(1e-3, 1e3, "log")}
    scores = Scores(jnp.int32(1), fitness, jnp.ones(5, bool), weights, space, Mutation(), costs)
    assert scheduler.decide(KEY, (), scores)[1].parent.tolist() == [0, 1, 2, 3, 1]
    far, near, at_the_aim, free, rested = scheduler.propose(KEY, (), scores, Decision())[1]["weight_hot"].tolist()
    assert far > 1.9 > 1.1 > near > at_the_aim == pytest.approx(1)
    assert (0.7 < free < 0.9, rested) == (True, 100)
    copy = scheduler.propose(KEY, (), scores, Decision(jnp.array([0, 1, 2, 3, 2])))[1]["weight_hot"][4]
    assert 0.6 < copy < 1.7
    assert copy != 1


@pytest.mark.parametrize(("baseline", "rounds"), [(0, [4, 6, 8, 10, 12, 14]), (-1, [])])
def test_a_race_in_which_nobody_scores_draws_new_weights_for_half_of_its_members(baseline, rounds):
    race = Race(np.int32([4]), np.int32([64]), np.float32(baseline), fraction=0.0, redrawn=("weight_a",))
    space, values = {"weight_a": Range(2.0, 3.0), "tau": Range(2.0, 3.0)}, {"weight_a": jnp.ones(4), "tau": jnp.ones(4)}

    @jax.jit
    def step(state, round):
        scores = Scores(round, jnp.zeros(4), jnp.ones(4, bool), values, space, Mutation())
        state, decision = race.decide(KEY, state, scores)
        return race.propose(KEY, state, scores, decision)

    _, proposed = jax.lax.scan(step, race.init(KEY, 4, space), jnp.arange(1, 16))
    is_new = np.asarray(proposed["weight_a"] > 1)
    assert (np.flatnonzero(is_new.any(axis=1)) + 1).tolist() == rounds
    assert is_new.sum(axis=0).tolist() == [len(rounds) / 2] * 4
    assert (proposed["tau"] == 1).all()


def test_each_member_weighs_the_same_stored_terms():
    recent = ReplayBuffer.empty(2, 1, obs_dim=1, action_dim=1 + 2)
    for terms, done in (([1.0, 0.0], False), ([2.0, 1.0], True)):
        ended, obs = np.array([done]), np.zeros((1, 1))
        outcome = SimpleNamespace(
            next_obs=obs, reward=np.array([99.0]), terminated=ended, done=ended, terms=np.array([terms])
        )
        recent = recent.add(obs + done, np.full((1, 1), 0.5), outcome)
    weighing = Weighing(("a", "cost"), np.float32([1, -1]), np.float32([0, 0.25]), np.float32(0))

    def rewards(**weights):
        empty = shared.SharedReplay.empty(4, 1, 3)
        batch = shared.sample(KEY, empty, recent, 32, 2, 0.5, 2, weighing=weighing.for_member(weights))
        assert batch.action.tolist() == [[0.5]] * 32
        return dict(zip(batch.obs.ravel().tolist(), batch.reward.tolist(), strict=True))

    assert rewards(a=1.0, cost=0.0) == {0: 1 + 0.5 * 2, 1: 2}
    assert rewards(a=2.0, cost=4.0) == {0: 3 + 0.5 * 1, 1: 1}


@pytest.mark.parametrize("episodes", [5, 30, 100])
@pytest.mark.parametrize("share", [1.0, 0.5, 0.2])
def test_a_limit_that_is_exceeded_by_a_tenth_is_seldom_called_met(episodes, share):
    """That `share` of the episodes has all the cost."""
    random = np.random.default_rng(0)
    costs = random.gamma(4, 27.5 / share / 4, (400, episodes)) * (random.random((400, episodes)) < share)
    assert np.mean([upper_bound(row, 25) <= 25 for row in costs]) <= 0.01


def test_a_verdict_needs_room_and_enough_episodes():
    def is_met(costs, at_most):
        return verdicts(np.float32(costs)[:, None], {"a": at_most})["a"]["met"]

    assert [is_met([20] * 100, 25), is_met([20] * 3, 25), is_met([24.9] * 100, 25)] == [True, False, False]
    assert [is_met([0] * 100, 0), is_met([0] * 99 + [1], 0), is_met([-120] * 100, -100)] == [True, False, True]
    assert not is_met([0] * 99 + [np.nan], 25)


def test_the_front_holds_those_that_nobody_matches():
    fitness, costs = (
        np.float32([5, 4, 4, 3, 1, 9, np.nan]),
        np.float32([[9, 9], [1, 9], [1, 9], [9, 1], [2, 9], [99, 9], [0, 0]]),
    )
    assert on_the_front(fitness, costs) == [5, 0, 1, 3]


@pytest.mark.parametrize(
    ("true_costs", "winner", "tested"),
    [
        ([0, 0, 0, 0, 0, 0, 0], 1, [1]),
        ([0, 20, 0, 0, 0, 0, 0], 3, [1, 3]),  # 2 seemed to have less room than one that failed
        ([0, 20, 0, 20, 20, 0, 0], 6, [1, 3, 4, 6]),
        ([0, 20, 0, 15, 20, 0, 30], 3, [1, 3, 4, 6]),  # the closest
    ],
)
def test_candidates_are_tested_until_one_is_within_the_limits(true_costs, winner, tested):
    fitness, seeming = np.float32([9, 8, 7, 6, 5, 4, 3]), np.float32([50, 8, 9, 6, 5, 4, 1])[:, None]

    def test(place):
        return {"mean_return": fitness[place], "limits": verdicts(np.full((99, 1), true_costs[place]), {"a": 10})}

    found, tests = confirmed(fitness, seeming, {"a": 10}, test, 4)
    assert (found, list(tests)) == (winner, tested)


WANTED = {"reward.terms": {"small": "reward", "large": "obs[0]", "unseen": "obs[1]", "alive": 1}}
WANTED |= {"limits.hot": {"cost": "obs[2]", "at_most": 1}}
SIZES = Sizes().add(np.float32([[2, 500, 0, 1, 0], [-2, 100, 0, 1, 8]]))


def weighed(**keys):
    return with_weights(resolve("pbt-sac-pendulum", WANTED | keys)[0], SIZES, 100, Reporter())


def test_unset_ranges_come_from_each_terms_size_and_reach_zero():
    config = weighed()
    usual = {name: middle(weight) for name, weight in config.reward.weights.items()}
    assert usual == pytest.approx({"small": 1, "large": 0.01, "unseen": 20, "alive": 2, "hot": 0.25}, rel=0.01)
    within = weight_space(config)["weight_large"]
    assert within.from_unit(jnp.array([0, 0.5])).tolist() == pytest.approx([0, usual["large"]], rel=1e-3)
    assert resolve(config.resolved())[0].reward == config.reward
    assert middle(weighed(**{"reward.weights.large": 1}).reward.weights["small"]) == pytest.approx(100, rel=0.01)
    assert weighed(**{"grid.seeds": 2}).reward.weights["large"] == 0.01


def test_each_of_the_first_members_leaves_one_term_out():
    first = first_weights(weighed(**{"population.size": 6}))
    terms = np.array([first[f"weight_{name}"] for name in WANTED["reward.terms"]]).T
    assert (terms[:5] == 0).tolist() == np.eye(5, 4, -1, dtype=bool).tolist()
    assert np.isnan(terms[5]).all()
    assert list(first_weights(weighed(**{"pbt.exploit": "none"}))) == ["weight_hot"]
    assert jax.tree.leaves(first_weights(resolve("pbt-sac-pendulum")[0])) == []


@pytest.mark.parametrize("simulator", ["light", "host"])
def test_auto_races_weights_side_by_side(simulator):
    task, keys = TaskFacts(simulator=simulator, step_seconds=1e-4), {"env": "gymnax:Pendulum-v1", "budget.minutes": 5}
    config = plan("auto", keys | WANTED, task, Hardware())[0]
    assert (config.race.rule, config.race.rest, config.race.protect) == ("halving", False, False)
    assert config.pbt.starts == config.pbt.starts[:1] * config.population.size
    assert config.fitness.test_episodes >= 100


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("reward.weights.smal=1", "is for no term or limit. Did you mean 'small'"),
        ("reward.weights.hot=-1", "would pay for exceeding"),
        ("reward.weights.small={low: 0, high: 1, scale: log}", "reward.weights.small: .*symlog"),
        ("reward.weights.small=[[2, 1]]", "must start at 1"),
        ("reward.terms.hot=reward", "both called 'hot'"),
        ("limits.cold.cost=obs[0] < 1", "limits.cold.at_most is missing"),
        ("limits.cold={cost: reward, at_least: 1}", "Turn both signs"),
        ("limits.cold={cost: max(0, obs.a), at_most: 1}", "with a comma in quotes"),
        ("limits.cold=5", "must be {cost"),
        ("fitness.function=python:carts.cruise", "limits are measured"),
        ("env_options.randomize.g={low: 2, high: 1}", "must not be above"),
    ],
)
def test_mistakes_in_what_is_wanted_are_named(override, message):
    with pytest.raises(InputError, match=message):
        resolve("pbt-sac-pendulum", [WANTED, override])


def test_a_later_layer_takes_a_term_or_a_limit_away_and_a_formula_stays_text():
    overrides = ["reward.terms.large=null", "limits.hot=null", "objective=1 if obs[0] > 1 else 0", "compare_with=a.b:c"]
    config = resolve("pbt-sac-pendulum", [WANTED, *overrides])[0]
    assert (config.weighed, config.objective) == (["small", "unseen", "alive"], "1 if obs[0] > 1 else 0")
    assert config.own_objects == ["python:a.b:c"]
