"""Whole races, budgets and verdicts, with an agent whose learning curve is known."""

import json
import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import KEY, call, compilations, read_lines
from processes import policy_bytes, record
from racers import PEAKS, PLAIN, RACE

import evorl_ext
from evorl_ext.config.resolve import resolve
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.derived import replay_config
from evorl_ext.storage.folder import RunFolder
from evorl_ext.storage.history import History

GA = {"population.size": 4, "agent.hidden_size": 3, "fitness.episodes": 2, "fitness.test_episodes": 4}
GA |= {"env_options.max_steps": 10, "evolution.generations_per_call": 1}


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    return evorl_ext.train(RACE, out=tmp_path_factory.mktemp("race"), quiet=True)


def skill(run, member=None):
    policy = run.policy(member)
    return float(policy([1.0], policy.reset(KEY))[0][0])


def test_the_population_shrinks_and_spends_its_budget(race):
    sizes = [len(line["member"]) for line in read_lines(race.path)]
    assert list(dict.fromkeys(sizes)) == [8, 4, 2, 1]
    assert 10 * sum(sizes) == race.summary["updates"]
    assert 720 <= race.summary["updates"] <= 800
    assert race.summary["env_steps"] == 2 * (8 * 3 + race.summary["updates"])
    assert race.summary["fitness_steps"] == 4 * race.summary["fitness_episodes"]


def test_the_best_start_wins_and_those_cut_keep_their_last_policy(race):
    assert read_lines(race.path)[0]["hyperparams"]["peak"] == PEAKS
    assert race.summary["best_member"] == 3
    assert skill(race) == pytest.approx(1, abs=1e-3)
    first = race.summary["cuts"][0]
    assert first["members"] == [1, 4, 5, 7]
    for member in first["members"]:
        assert skill(race, member) == pytest.approx(PEAKS[member] * (1 - 0.8 ** (10 * first["round"])), abs=1e-4)


def test_a_stalled_race_restarts_a_survivor_keeps_its_best_and_resumes_exactly(tmp_path, capsys):
    keys = {"race": {"survivors": 4, "final_share": 0.8, "restart": True}, "pbt.rounds": 30}
    whole = evorl_ext.train(RACE, keys, tmp_path / "whole")
    line = next(line for line in read_lines(whole.path) if "restarted" in line)
    (member,) = line["restarted"]
    assert f"so it starts member {member} again from the best" in capsys.readouterr().err
    lengths = whole.history.query(f"round == {line['round'] + 1}").set_index("member")["length"]
    assert lengths[member] == 10 * (30 - line["round"]) < lengths.drop(member).min()  # its schedule begins again
    assert skill(whole) == pytest.approx(1, abs=0.05)
    evorl_ext.train(RACE, keys, tmp_path / "cut", quiet=True, callback=lambda line: "restarted" in line)
    assert record(evorl_ext.resume(tmp_path / "cut", quiet=True).path) == record(whole.path)


def test_a_run_length_is_the_survivors_own(race):
    assert set(race.history["length"]) == {10 * race.summary["rounds"]}


def test_nothing_is_compiled_as_members_that_run_in_turn_are_cut(race, tmp_path):
    with compilations() as compiled:
        so_far = []
        keys = ["online.buffer_size=501"]  # so that it is compiled anew
        again = evorl_ext.train(
            race.path / "config.yaml", keys, tmp_path, callback=lambda _: so_far.append(len(compiled))
        )
    assert so_far[-1] == so_far[0] > 0
    assert again.summary["cuts"] == race.summary["cuts"]


@pytest.mark.parametrize("layout", [{"population.devices": 3}, {"population.layout": "vmap"}])
def test_the_layout_does_not_change_a_race(race, layout, tmp_path):
    other = evorl_ext.train(RACE, layout, tmp_path)
    assert other.summary["cuts"] == race.summary["cuts"]
    for column in ("member", "fitness", "noise"):
        assert other.history[column].tolist() == pytest.approx(race.history[column].tolist(), abs=1e-5)


def test_under_vmap_the_narrower_programs_are_compiled_before_their_cuts(tmp_path, monkeypatch):
    events, prepare, run = [], Compiler.prepare, Compiler.run
    monkeypatch.setattr(Compiler, "prepare", lambda own, stage: events.append(stage.name) or prepare(own, stage))
    monkeypatch.setattr(Compiler, "run", lambda own, stage: events.append(("run", stage.name)) or run(own, stage))
    evorl_ext.train(RACE, {"population.layout": "vmap", "population.devices": 1}, tmp_path, quiet=True)
    assert events.index("train ['main'] in 4 lanes") < events.index(("run", "train ['main'] in None lanes"))
    assert ("run", "train ['main'] in 4 lanes") in events


def test_a_stopped_race_resumes_bit_for_bit_and_a_larger_budget_goes_on(race, tmp_path, capsys):
    stopped = evorl_ext.train(RACE, out=tmp_path, callback=lambda line: len(line["member"]) == 4)
    assert stopped.summary["updates"] < 400
    evorl_ext.resume(tmp_path)
    assert record(tmp_path) == record(race.path)
    assert policy_bytes(tmp_path) == policy_bytes(race.path)
    assert "To extend it, add budget.updates=1600" in call(capsys, "resume", tmp_path)[2]
    assert "has already done" in call(capsys, "resume", tmp_path, "budget.updates=400")[2]
    assert 1500 <= evorl_ext.resume(tmp_path, ["budget.updates=1600"]).summary["updates"] <= 1600
    assert record(tmp_path)[: race.summary["rounds"]] == record(race.path)


def test_the_report_and_a_replay_say_who_was_cut_and_when(race, tmp_path, capsys):
    round = race.summary["cuts"][0]["round"]
    assert f"after round {round}: members 1, 4, 5, 7" in (race.path / "report.html").read_text()
    traces = {trace.name: trace for trace in race.figures()["fitness"].data}
    assert len(traces["cut"].x) == 7
    assert traces["a constant action"].y[0] == race.summary["baselines"]["constant"]["mean_return"]
    status, _, err = call(capsys, "replay", race.path, "population.size=2", "--out", tmp_path)
    assert status == 0
    assert f"members 1, 4, 5, 7 after round {round}" in err
    assert skill(evorl_ext.load_run(tmp_path)) == pytest.approx(1, abs=1e-3)


def test_nobody_is_cut_until_the_baselines_are_beaten(tmp_path):
    run = evorl_ext.train(RACE, {"agent.wakes": 50}, tmp_path)
    assert run.summary["cuts"][0]["round"] == 6
    assert all(line["parent"] == line["member"] for line in read_lines(tmp_path)[:5])
    assert run.summary["updates"] <= 800
    assert run.summary["learned"]


def test_while_some_rest_the_first_member_gets_the_updates(tmp_path):
    run = evorl_ext.train(RACE, {"agent.wakes": 120, "race.rest": True}, tmp_path)
    lines = read_lines(tmp_path)
    assert [line["member"] for line in lines[:13]] == [list(range(8)), *[[0, 1, 2, 3]] * 3, *[[0, 1]] * 5, *[[0]] * 4]
    assert all(sorted(line["member"] + line.get("rested", [])) == list(range(8)) for line in lines[:13])
    assert run.summary["cuts"] == [{"round": 13, "members": list(range(1, 8))}]
    assert 10 * sum(len(line["member"]) for line in lines) == run.summary["updates"]
    assert run.summary["learned"]
    crosses = next(trace for trace in run.figures()["fitness"].data if trace.name == "cut")
    assert np.isfinite(crosses.y).sum() == 7


def test_a_member_that_rested_can_win_and_its_replay_has_only_its_own_rounds(tmp_path):
    starts = [{"peak": peak} for peak in (0, 0, 0, 0, 0, 0, 1, 0)]
    given = {"agent.wakes": 10, "race.rest": True, "pbt.starts": starts}
    run = evorl_ext.train(RACE, given, tmp_path / "run")
    own = run.history[run.history["member"] == 6]
    assert run.summary["best_member"] == 6
    assert own["round"].diff().max() > 10
    assert own["length"].iloc[-1] == 10 * len(own)
    assert run.schedule.index.tolist() == own["round"].tolist()[: len(run.schedule)]
    assert replay_config(RunFolder(run.path))["pbt"]["rounds"] == len(run.schedule)
    evorl_ext.train(RACE, given, tmp_path / "stopped", callback=lambda line: line["round"] == 17)
    assert record(evorl_ext.resume(tmp_path / "stopped").path) == record(run.path)


def test_members_that_rest_do_not_hide_that_all_diverge(tmp_path):
    with pytest.raises(evorl_ext.DivergedError, match="in round 3"):
        evorl_ext.train(RACE, {"agent.wakes": 999, "agent.breaks": 10, "race.rest": True}, tmp_path)
    assert [len(line["diverged"]) for line in read_lines(tmp_path)] == [0, 4, 8]


def test_a_hyperparameter_that_is_new_after_a_cut_stands_for_every_member_before(race, tmp_path):
    lines = read_lines(shutil.copytree(race.path, tmp_path / "run"))
    lines[-1]["hyperparams"]["added"] = [0.5]
    (tmp_path / "run/metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    history = History.read(RunFolder(tmp_path / "run"))
    assert set(history.hyperparams["added"][history.present]) == {0.5}


def test_the_play_off_keeps_a_policy_that_was_later_lost(tmp_path):
    run = evorl_ext.train(RACE, {"agent.forgets": 200}, tmp_path)
    summary = run.summary
    assert run.history["fitness"].iloc[-1] < -1
    assert summary["best_round"] <= 20
    assert skill(run) == pytest.approx(1, abs=1e-3)
    assert len(summary["playoff"]) == 4


def test_the_reported_score_is_from_other_episodes_than_the_play_offs(tmp_path):
    summary = evorl_ext.train(RACE, {"agent.rate": 0.001}, tmp_path).summary
    assert summary["test_return"] not in [entry["mean_return"] for entry in summary["playoff"]]


def test_a_race_can_be_scored_on_the_host(tmp_path):
    run = evorl_ext.train(RACE, {"fitness.function": "python:racers.on_the_host"}, tmp_path)
    assert run.summary["cuts"][0]["members"] == [1, 4, 5, 7]
    assert skill(run) == pytest.approx(1, abs=1e-3)


def test_the_baselines_are_the_tasks_true_ones(race):
    random, constant = (race.summary["baselines"][name] for name in ("random", "constant"))
    assert random["mean_return"] == pytest.approx(-8 / 3, abs=3 * random["standard_error"])
    assert constant["mean_return"] == pytest.approx(-4 / 3, abs=3 * constant["standard_error"])
    assert constant["action"] == [0]
    assert race.summary["learned"] is True


def test_a_winner_level_with_a_constant_action_did_not_learn(tmp_path, capsys):
    (tmp_path / "race.yaml").write_text(json.dumps(RACE))
    status, out, _ = call(capsys, "train", tmp_path / "race.yaml", "agent.wakes=9999", "--out", tmp_path / "run")
    summary = evorl_ext.load_run(tmp_path / "run").summary
    assert status == 0
    assert summary["learned"] is False
    assert summary["cuts"] == []
    assert "DID NOT LEARN" in out
    assert "does not clearly beat a constant action" in out
    assert "Fitness has stopped rising" in out
    assert "DID NOT LEARN" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize(
    ("budget", "rounds"),
    [({"updates": 250}, 3), ({"env_steps": 500}, 2), ({"updates": 250, "env_steps": 250}, 1), ({"updates": 80}, 1)],
)
def test_the_first_limit_reached_sets_the_rounds(budget, rounds):
    assert resolve(PLAIN, {"budget": budget})[0].rounds == rounds  # 80 updates and 160 steps each, after 48 steps


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("budget.updates=79", "smallest budget is 80"),
        ("budget.env_steps=100", "smallest budget is 208"),
        ("budget.minutes=0.01", "smallest budget is 0.1"),
        ("budget.minutes=0", "greater than 0"),
    ],
)
def test_a_budget_too_small_for_a_round_is_refused_at_once(override, message):
    with pytest.raises(evorl_ext.InputError, match=message):
        resolve(PLAIN, [override])


def test_a_later_length_replaces_a_budget_and_a_later_budget_a_length():
    assert resolve(RACE, ["pbt.rounds=7"])[0].rounds == 7
    assert resolve("pbt-sac-pendulum", ["budget.updates=1600"])[0].rounds == 2
    assert resolve("pbt-sac-pendulum", ["budget.updates=1600", "pbt.rounds=9"])[0].rounds == 2


@pytest.fixture
def clock(monkeypatch):
    """Only the planning's own: each reading is a quarter of a second after the last, and the first is at the start."""
    ticks = iter(np.arange(1000) / 4)
    monkeypatch.setattr("evorl_ext.runs.clock.time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    monkeypatch.setattr("evorl_ext.api.training.time", SimpleNamespace(perf_counter=lambda: 0.0))
    monkeypatch.setattr("evorl_ext.runs.scorer.Scorer.seconds", lambda self, policy: 1.0)


def test_minutes_are_measured_once_and_stored(clock, tmp_path):
    timed = {key: value for key, value in RACE.items() if key != "budget.updates"} | {"budget.minutes": 0.5}
    timed["race.survivors"] = 2  # one for each device, as `auto` plans under a time limit
    run = evorl_ext.train(timed, out=tmp_path / "run", callback=lambda line: line["round"] == 2)
    measured = run.config["budget"]["measured"]
    # A quarter of a second for each member that a device has in turn.
    assert measured["round_seconds"] == [1, 0.5, 0.25]
    whole = evorl_ext.train(run.path / "config.yaml", out=tmp_path / "whole")
    assert evorl_ext.resume(run).config == whole.config
    assert record(run.path) == record(whole.path)

    def seconds(folder):
        each = dict(zip([8, 4, 2], measured["round_seconds"], strict=True))
        return measured["start_seconds"] + sum(each[len(line["member"])] for line in read_lines(folder))

    assert 27 <= seconds(run.path) <= 30
    assert 55 <= seconds(evorl_ext.resume(run, ["budget.minutes=1"]).path) <= 65


def test_minutes_that_the_start_uses_up_leave_nothing_behind(clock, tmp_path):
    with pytest.raises(evorl_ext.InputError, match=r"too small for one round. The smallest budget is 0\.\d"):
        evorl_ext.train(RACE, ["budget.minutes=0.1"], tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_minutes_can_be_given_to_a_run_that_had_none(clock, race, tmp_path):
    shutil.copytree(race.path, tmp_path / "run")
    run = evorl_ext.resume(tmp_path / "run", ["budget.updates=null", "budget.minutes=60"], callback=lambda line: True)
    assert run.summary["rounds"] == race.summary["rounds"] + 1
    assert run.config["budget"]["measured"]["round_seconds"]


@pytest.mark.parametrize(("budget", "generations"), [({"updates": 13}, 3), ({"env_steps": 170}, 2)])
def test_evolution_takes_a_budget(budget, generations, tmp_path):
    summary = evorl_ext.train("ga-rnn-cartpole", GA | {"budget": budget}, tmp_path).summary
    assert summary["rounds"] == generations
    assert summary["updates"] == 4 * generations
    assert summary["env_steps"] <= 80 * generations


def test_evolution_takes_minutes(clock, tmp_path):
    run = evorl_ext.train("ga-rnn-cartpole", GA | {"budget.minutes": 0.25}, tmp_path)
    assert run.summary["rounds"] == (15 - run.config["budget"]["measured"]["start_seconds"]) // 0.25


def test_a_race_is_a_pure_step_too(race):
    workflow, inputs = evorl_ext.make_workflow(RACE)
    _, metrics = jax.jit(lambda: workflow.step(workflow.init(KEY, inputs)))()
    by_identity = metrics.fitness[metrics.identity.argsort()]
    assert by_identity.tolist() == pytest.approx(read_lines(race.path)[0]["fitness"], abs=1e-5)
