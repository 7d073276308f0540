import jax
import numpy as np
import pytest
from helpers import KEY
from racers import PLAIN, Follow

from evorl_ext.config.resolve import resolve
from evorl_ext.envs.gymnasium import GymnasiumEnv
from evorl_ext.envs.make import make_env
from evorl_ext.reports.text import score_text
from evorl_ext.runs.summary import room_for_baselines, sure_baselines, verdict
from evorl_ext.workflows.baselines import Baselines, Returns, measure_baselines

BASELINES = Baselines(Returns(-10, 5, 100), Returns(0, 0, 100), [0], 0, 10, reward_changes=1)
OFFLINE = {"agent.name": "bc", "data.path": "some.h5"}


def judged(mean, error=0.0, best=(0,) * 9, data=(), config=PLAIN, **changes):
    test = {"mean_return": mean, "standard_error": error, "episodes": 100, "steps": 100_000}
    lines = ({"fitness": [own, None]} for own in best)
    return verdict(resolve(config)[0], test, BASELINES._replace(**changes), np.array(data), lines)


@pytest.mark.parametrize(
    ("mean", "error", "learned"), [(0, 0, False), (1, 1, False), (3, 1, True), (0.1, None, True), (None, None, False)]
)
def test_a_winner_must_clearly_beat_both_blind_baselines(mean, error, learned):
    assert judged(mean, error)["learned"] is learned


def test_a_winner_below_its_datas_episodes_did_not_learn():
    assert judged(50, data=[40, 60], config=OFFLINE)["learned"]
    assert "but not the dataset's episodes, at 60.0" in judged(50, data=[60], config=OFFLINE)["learned_note"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"best": range(9)}, "still rising: resume with a larger pbt.rounds"),
        ({"reward_changes": 0}, "probably sparse"),
        ({"config": OFFLINE}, "The data may not show"),
        ({}, "stopped rising"),
    ],
)
def test_the_likely_cause_is_named(given, cause):
    assert cause in judged(0, **given)["learned_note"]


def test_with_no_simulator_there_is_no_verdict():
    assert verdict(resolve(OFFLINE)[0], {}, None, np.ones(3), iter(()))["learned"] is None


@pytest.mark.parametrize("make", [lambda: make_env("gymnax:CartPole-v1"), lambda: GymnasiumEnv("CartPole-v1")])
def test_discrete_baselines_are_cartpoles_known_ones(make):
    baselines = measure_baselines(make(), KEY)
    assert baselines.random.mean == pytest.approx(22.2, abs=3 * baselines.random.error)
    assert baselines.constant.mean == pytest.approx(9.4, abs=0.7)


@pytest.mark.parametrize(
    ("task", "standing", "moving"), [("Hopper-v5", 1058, 1500), ("Walker2d-v5", 990, 1500), ("Humanoid-v5", 5100, 6100)]
)
def test_a_body_that_only_stays_upright_did_not_learn(task, standing, moving):
    baselines = measure_baselines(GymnasiumEnv(task), KEY)._asdict()
    assert "probably stands still" in judged(standing, **baselines)["learned_note"]
    assert judged(moving, **baselines)["learned"]


@pytest.mark.parametrize(("task", "balanced"), [("InvertedPendulum-v5", 1000), ("InvertedDoublePendulum-v5", 9350)])
def test_where_staying_up_is_the_task_it_is_learning(task, balanced):
    assert judged(balanced, **measure_baselines(GymnasiumEnv(task), KEY)._asdict())["learned"]


class Stilts(Follow):
    """It pays 1 a step until it falls, which doing nothing does too, and more for leaning."""

    max_steps = 50

    def advance(self, key, target, action):
        return *self.start(key), 1 + action[0] / 2, jax.random.bernoulli(key, 0.2)


def test_a_compiled_task_shows_what_surviving_pays():
    assert measure_baselines(make_env(Stilts), KEY).survival_reward == 1


def test_a_slightly_better_way_to_hold_still_is_not_learning():
    baselines = {"random": Returns(20, 5, 100), "constant": Returns(1000, 1, 100)}
    assert [judged(mean, **baselines)["learned"] for mean in (1058, 1200)] == [False, True]


@pytest.mark.parametrize(("episodes", "interval"), [(3, "57.0 to 143.0"), (1000, "80.4 to 119.6")])
def test_a_score_of_few_episodes_has_a_wider_interval(episodes, interval):
    assert interval in score_text(100.0, 10.0, episodes, "env", None)


def test_a_verdict_that_hangs_on_two_lucky_episodes_is_left_open():
    lucky = {"random": Returns.of([0, 400]), "constant": Returns.of([0, 1000])}
    assert judged(950, 10, **lucky)["learned"] is None
    assert judged(510, 10, **lucky)["learned"] is False
    assert judged(950, 10, **lucky | {"random": Returns(900, 500, 10)})["learned"] is False


@pytest.mark.parametrize("task", ["Pendulum-v1", "MountainCar-v0"])
@pytest.mark.parametrize(("room", "more"), [(np.inf, 10), (17, 3), (4, 0), (-9, 0)])
def test_only_the_baseline_in_doubt_plays_more_and_within_its_room(task, room, more):
    test, env = {"mean_return": 950, "standard_error": 10, "episodes": 16}, GymnasiumEnv(task, max_steps=5)
    few = measure_baselines(env, KEY, on_host=2)._replace(steps=7, constant=Returns.of([0, 1000]))
    again = sure_baselines(resolve(PLAIN)[0], env, few, test, room)
    assert (again.random, again.constant.episodes, again.steps) == (few.random, 2 + more, 7 + more * 5)
    assert again.constant.mean <= 1000 / (2 + more)  # no step of these tasks pays above 0


@pytest.mark.parametrize(
    ("keys", "room"), [({}, np.inf), ({"budget.env_steps": 10**6}, 0), ({"fitness.in_training": True}, 3000)]
)
def test_more_episodes_keep_to_a_budget_of_steps_and_to_a_tenth_of_a_run_that_scores_as_it_trains(keys, room):
    config = resolve("pbt-sac-pendulum", {"env": "gymnasium:Pendulum-v1"} | keys)[0]
    assert room_for_baselines(config, 90_000, 7000) == pytest.approx(room)


@pytest.mark.parametrize("split", [1, 3, 6])
def test_joined_returns_are_those_of_all_the_episodes(split):
    returns = np.random.default_rng(0).normal(50, 20, 7)
    assert Returns.of(returns[:split]).joined(Returns.of(returns[split:])) == pytest.approx(Returns.of(returns))
