"""When a run ends early: the rules on lines alone, and then whole runs."""

import numpy as np
import pytest
from helpers import read_lines
from racers import PLAIN

import evorl_ext
from evorl_ext import InputError
from evorl_ext.config.budget import counting_steps, steps_in
from evorl_ext.config.resolve import resolve
from evorl_ext.runs.clock import Clock
from evorl_ext.runs.stopping import Stopper
from evorl_ext.workflows.baselines import Baselines, Returns

BLIND = Baselines(Returns(0.0, 1.0, 10), Returns(-5.0, 1.0, 10), 0, 0, 100.0)
ALONE = {"population.size": 1, "pbt.rounds": 100}
CLIMBING = PLAIN | {"population.size": 2, "pbt.rounds": 40, "agent.rate": 0.03}


def watched(curve, keys, baselines=BLIND, fresh=None, config=None):
    """The stopper after a run of 100 rounds with that fitness, and its lines."""

    def confirm(state, round):
        return {"mean_return": fresh(round), "standard_error": 2.0, "steps": 1000}

    clock, lines = Clock(config or resolve("pbt-sac-pendulum", ALONE | keys)[0], 0.0, max_steps=100), []
    stopper = Stopper(clock, baselines, 100, confirm)
    while not (stopper.reason or clock.is_over(len(lines), len(lines), 1)):
        lines.append({"round": len(lines) + 1, "fitness": [curve(len(lines) + 1)]})
        stopper.review(None, lines[-1:], clock.is_over(len(lines), len(lines), 1))
    return stopper, lines


@pytest.mark.parametrize(
    ("curve", "rounds", "helps"),
    [
        (lambda round: 100.0, range(16, 17), False),  # the patience
        (lambda round: 100 * min(round / 20, 1), range(40, 51), False),  # as long again as it took
        (lambda round: 100 * min(round / 55, 1), [100], False),
        (lambda round: 10 * round**0.5, [100], True),
        (lambda round: 0.1, [100], None),  # at the baselines, where learning may yet take off
        (lambda round: 900.0 if round == 5 else 0.1, [100], None),  # and one lucky round does not change that
        (lambda round: None, [100], None),
    ],
)
def test_a_plateau_ends_a_run_and_the_summary_says_whether_more_time_would_help(curve, rounds, helps):
    stopper, lines = watched(curve, {"stop.patience": 0.15})
    summary = stopper.summary(is_over=len(lines) == 100)
    assert len(lines) in rounds
    assert summary["stopped_by"] == ("budget" if len(lines) == 100 else "plateau")
    assert summary["more_time_helps"] is helps


@pytest.mark.parametrize("keys", [{}, {"stop.patience": 0.15}])
def test_a_flat_run_whose_winner_did_not_learn_is_not_told_that_more_time_is_useless(keys):
    stopper, lines = watched(lambda round: 100.0, keys)
    is_over = len(lines) == 100
    assert stopper.summary(is_over, learned=True)["more_time_helps"] is False
    summary = stopper.summary(is_over, learned=False)
    assert summary["more_time_helps"] is None
    assert "unlikely" not in (summary["stop_note"] or "")
    rising, _ = watched(lambda round: 10 * round**0.5, keys)
    assert rising.summary(True, learned=False)["more_time_helps"] is True


@pytest.mark.parametrize(("steps", "rounds", "helps"), [(4, 100, None), (400, 16, False)])
def test_a_fitness_that_repeats_as_no_episode_has_ended_is_no_plateau(steps, rounds, helps):
    keys = {"env": "gymnasium:Pendulum-v1", "fitness.in_training": True, "stop.patience": 0.15}
    stopper, lines = watched(lambda round: 100.0, keys | {"pbt.updates_per_round": steps, "online.updates_per_step": 1})
    assert (len(lines), stopper.summary(is_over=len(lines) == 100)["more_time_helps"]) == (rounds, helps)


def test_noise_seldom_hides_a_plateau_or_a_slow_rise():
    def rounds(curve, noise, seed):
        draws = np.random.default_rng(seed).normal(0, noise, 101)
        return len(watched(lambda round: curve(round) + draws[round], {"stop.patience": 0.15}, far)[1])

    far = BLIND._replace(random=Returns(-1100.0, 1.0, 10), constant=Returns(-1100.0, 1.0, 10))
    assert sum(rounds(lambda round: -150, 30, seed) <= 40 for seed in range(20)) >= 17
    assert sum(rounds(lambda round: 500 * round**0.5, 300, seed) == 100 for seed in range(20)) >= 19


def challenged(keys, trials):
    """A leader stays at 100, and in the rounds of each trial a challenger climbs to 90."""
    keys = keys | {"population.size": 4, "pbt.rounds": 100, "race": {"rule": "challenge", "survivors": 1}}
    stopper = Stopper(Clock(resolve("pbt-sac-pendulum", keys)[0], 0.0), BLIND, 100, None)
    for round in range(1, 101):
        line = {"round": round, "member": [0], "fitness": [100.0]}
        for member, trial in enumerate(trials, 1):
            if round in trial:
                line |= {"member": [member], "fitness": [90 * (trial.index(round) + 1) / len(trial)]}
            if round + 1 == trial[0]:
                line["woken_as"] = {str(member): 0}
        stopper.recall([line])
        if stopper.reason:
            break
    return round, stopper.summary(round == 100)


def test_a_challengers_dip_is_no_sign_of_improvement():
    assert challenged({}, [range(21, 31), range(55, 75)])[1]["more_time_helps"] is False


@pytest.mark.parametrize(("trials", "rounds"), [([range(21, 31)], 31), ([range(51, 71)], 71), ([], 70)])
def test_a_plateau_waits_for_a_challenge_to_end(trials, rounds):
    assert challenged({"stop.patience": 0.15}, trials)[0] == rounds


def test_noisy_baselines_do_not_hide_a_plateau_far_above_them():
    noisy = BLIND._replace(random=Returns(-18.6, 8.6, 6), constant=Returns(-7.2, 8.0, 6))
    assert len(watched(lambda round: -0.4, {"stop.patience": 0.15}, noisy)[1]) == 16
    assert len(watched(lambda round: -5.0, {"stop.patience": 0.15}, noisy)[1]) == 100


def test_standing_still_is_no_plateau():
    standing = BLIND._replace(survival_reward=1.0)
    assert len(watched(lambda round: 102.0, {"stop.patience": 0.15}, standing)[1]) == 100


def test_costs_that_still_shrink_count_though_the_baselines_are_far_worse():
    far = BLIND._replace(random=Returns(-3000.0, 1.0, 10), constant=Returns(-3000.0, 1.0, 10))
    assert len(watched(lambda round: -60 + 0.4 * round, {"stop.patience": 0.15}, far)[1]) == 100


def test_a_score_must_be_confirmed_with_a_margin_and_failures_space_the_tries_out():
    stopper, lines = watched(lambda round: 45.0 + round, {"stop.at": 50}, fresh=lambda round: 40.0 + round)
    assert [line["round"] for line in lines if "confirmation" in line] == [5, 6, 8, 11, 15]
    assert (stopper.reason, stopper.clock.confirmation_steps) == ("score", 5000)

    resumed = Stopper(Clock(stopper.clock.config, 0.0), BLIND, 100, None)
    resumed.recall(lines[:-1])
    assert resumed.reason is None
    resumed.recall(lines[-1:])
    assert resumed.summary(False) == stopper.summary(False)


def test_confirmations_come_out_of_a_budget_of_steps():
    keys = {"population.size": 1, "stop.at": 50, "budget.env_steps": 60_000, "fitness.test_episodes": 10}
    config = counting_steps(resolve("pbt-sac-pendulum", keys | {"fitness.episodes": 1})[0], 100, on_host=True)
    stopper, lines = watched(lambda round: 60.0, {}, fresh=lambda round: 0.0, config=config)
    assert stopper.clock.confirmation_steps > 5000
    assert 58_000 < steps_in(config, len(lines)) + stopper.clock.confirmation_steps <= 60_000
    assert "ran out before a score of 50 was confirmed" in stopper.summary(True)["stop_note"]


@pytest.mark.parametrize("keys", [{"env": None}, {"fitness.function": "python:racers.on_the_host"}])
def test_a_run_that_ranks_by_something_else_cannot_stop_at_a_score(keys):
    with pytest.raises(InputError, match=r"stop\.at needs members that are ranked by their returns"):
        resolve("pbt-rebrac-pendulum", keys | {"stop.at": 1})


def test_a_run_ends_at_its_score_and_goes_on_for_a_higher_one(tmp_path, capsys):
    run = evorl_ext.train(CLIMBING, {"stop.at": -0.1}, tmp_path, quiet=True)
    assert (run.summary["stopped_by"], run.summary["rounds"]) == ("score", 5)
    assert run.summary["test_return"] > -0.1
    assert read_lines(tmp_path)[-1]["confirmation"]["episodes"] == 200

    assert evorl_ext.resume(tmp_path).summary["rounds"] == 5
    assert "add stop.at=null" in capsys.readouterr().err
    assert evorl_ext.resume(tmp_path, {"stop.at": -0.01}, quiet=True).summary["rounds"] == 9


def test_a_run_ends_on_a_plateau_unless_it_is_then_given_a_length(tmp_path):
    run = evorl_ext.train(CLIMBING, {"stop.patience": 0.15, "agent.rate": 0.9}, tmp_path, quiet=True)
    assert run.summary["stopped_by"] == "plateau"
    assert evorl_ext.resume(tmp_path, quiet=True).summary["rounds"] == run.summary["rounds"] == 7
    assert evorl_ext.resume(tmp_path, {"stop.patience": 0.1}, quiet=True).summary["rounds"] == 7
    assert evorl_ext.resume(tmp_path, {"stop.patience": 0.2}, quiet=True).summary["rounds"] == 9
    summary = evorl_ext.resume(tmp_path, {"pbt.rounds": 12}, quiet=True).summary
    assert (summary["stopped_by"], summary["rounds"], summary["more_time_helps"]) == ("budget", 12, False)


def test_evolution_ends_at_a_score_too(tmp_path):
    keys = {"env": "python:racers.Follow", "population.size": 16, "agent.hidden_size": 3, "stop.at": -1.0}
    keys |= {"evolution": {"generations": 400, "generations_per_call": 5, "mutation_std": 0.1, "episodes": 8}}
    summary = evorl_ext.train(keys, {"fitness.test_episodes": 200}, tmp_path, quiet=True).summary
    assert summary["stopped_by"] == "score"
    assert summary["rounds"] < 400
    assert np.greater(summary["test_return"], -1.1)
