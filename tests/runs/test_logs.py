"""From a log to a verdict, with no simulator."""

import json
from dataclasses import replace

import jax
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import KEY, built, call
from numpy.testing import assert_allclose
from processes import policy_bytes, record

import evorl_ext
from evorl_ext import InputError
from evorl_ext.workflows.ope.estimator import is_possible
from evorl_ext.workflows.ope.split import folds

pytestmark = pytest.mark.usefixtures("optimised")
ROWS, SHIFTS = 3001, np.array(["day", "<b>night</b>"])
CONFIG = {"env": None, "population": {"size": 2, "devices": 1}, "pbt": {"rounds": 3, "updates_per_round": 300}}
CONFIG |= {"agent": {"name": "rebrac", "hidden_sizes": [32], "batch_size": 64, "discount": 0.7, "tau": 0.1}}
CONFIG |= {"agent.actor_lr": 5e-3, "agent.critic_lr": 5e-3, "fitness.fqe": {"discount": 0.9, "updates": 300}}
CONFIG["data"] = {"columns": {"obs": ["level [m]", "shift"], "action": "valve_pct"}, "history": 1}
CONFIG["data"] |= {"reward": "-abs(next(level [m]) - 5)", "action_low": 0, "action_high": 100, "normalize_obs": True}


def advance(level, valve, rng):
    return 5 + 0.8 * (level - 5) + 0.05 * (valve - 50) + 0.05 * rng.normal(size=np.shape(level))


def write_log(path, noise, rows=ROWS):
    rng, level, table = np.random.default_rng(0), 5.0, []
    for row in range(rows):
        table.append([level, SHIFTS[row % 2], 50 + noise * rng.uniform(-1, 1) - (level - 5)])
        level = advance(level, table[-1][-1], rng)
    times = pd.date_range("2026-01-01", periods=rows, freq="min")
    pd.DataFrame(table, times, ["level [m]", "shift", "valve_pct"]).to_csv(path, index_label="time")
    return {"data.path": path}


def true_reward(policy):
    rng, level, total = np.random.default_rng(1), 5.0, 0.0
    carry = policy.reset(KEY)
    for step in range(300):
        action, carry = policy({"shift": SHIFTS[step % 2], "level [m]": level, "other": "x"}, carry)
        level = advance(level, float(action[0]), rng)
        total -= abs(level - 5)
    return total / 300


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log") / "log.csv", 15)


@pytest.fixture(scope="module")
def run(varied, tmp_path_factory):
    return evorl_ext.train(CONFIG, varied, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def experiment(varied):
    return built(CONFIG, varied)


def test_a_varied_log_gives_a_policy_that_is_better_by_what_the_verdict_says(run, varied):
    logged = -np.abs(pd.read_csv(varied["data.path"])["level [m]"] - 5).mean()
    gain = run.summary["assessment"]["gain"]
    assert run.summary["verdict"] == "better"
    assert run.summary["assessment"]["ranked_by"] == "models"
    assert 0 < gain["low"] < true_reward(run.policy()) - logged < gain["high"] < 2 * gain["mean"]
    assert 30 < run.policy().scaling.action_low[0] < run.policy().scaling.action_high[0] < 70


def test_a_quiet_log_gives_its_clone(tmp_path, capsys):
    run = evorl_ext.train(CONFIG, write_log(tmp_path / "log.csv", 0.001), tmp_path / "run")
    assert run.summary["verdict"] == "unknown"
    assert run.summary["best_member"] == 2
    assert run.summary["agent"] == "bc"
    policy, rows, errors = run.policy(), pd.read_csv(tmp_path / "log.csv"), []
    carry = policy.reset(KEY)
    for _, row in rows[:50].iterrows():
        action, carry = policy(row, carry)
        errors.append(float(action[0]) - row["valve_pct"])
    assert np.std(errors) < rows["valve_pct"].std() / 5
    assert run.schedule["member"].iloc[-1] == run.summary["fittest_member"]
    assert "cannot tell from this data" in (run.path / "report.html").read_text()


def test_models_and_fqe_find_a_known_value_and_believe_nothing_outside_the_data(experiment):
    task, (group,) = experiment.inputs_for(experiment.config, None).task, experiment.workflow.groups
    estimator, agent = group.fitness, group.trainer.agent
    estimator = replace(estimator, fqe=replace(estimator.fqe, updates=1500))

    @jax.jit
    def estimates(gain, task):
        def act(key, obs):
            level = obs[:, :1] * task.scaling.obs_std[0] + task.scaling.obs_mean[0]
            low, high = task.scaling[2:]
            return 2 * (50 - gain[0] * (level - 5) + gain[1] - low) / (high - low) - 1

        rollouts = estimator.rollouts(KEY, act, task.table, task.fitness)
        by_fqe = estimator.fitted_values(KEY, agent, act, task.table, task.fitness).mean()
        return rollouts.value.mean(), by_fqe, rollouts.share_outside

    # A valve held 5 above its middle settles the level 1.25 too high.
    level = np.asarray(task.table.at(task.fitness.starts.rows).obs[:, 0]) * task.scaling.obs_std[0]
    steps = np.arange(1, 31)[:, None]
    truth = -np.sum(0.9 ** (steps - 1) * np.abs(1.25 + 0.8**steps * (level - 1.25)), axis=0).mean()
    by_models, by_fqe, outside = map(float, estimates(np.float32([0, 5]), task))
    assert by_models == pytest.approx(truth, rel=0.1)
    assert by_fqe == pytest.approx(truth, rel=0.25)
    assert outside < 0.02
    by_models, by_fqe, outside = map(float, estimates(np.float32([0, 30]), task))
    assert outside > 0.5
    assert by_models < 0.5 * task.fitness.bounds[0]
    assert by_fqe < truth


def test_an_estimate_that_the_rewards_rule_out_is_no_score(experiment):
    low, high = experiment.inputs_for(experiment.config, None).task.fitness.bounds
    assert is_possible(low / 2, low, high)
    assert not is_possible(0.01, low, high)


def test_the_verdicts_episodes_are_in_no_part_of_selections(varied):
    data = evorl_ext.load_dataset(varied["data.path"], columns=CONFIG["data"]["columns"], reward="valve_pct")
    selection, final = folds(data, 0.9, (64, 512), 0)
    used = {*selection.fitted, *selection.resampled.ravel(), *selection.checked, *selection.starts.rows}
    assert len(used) == 0.8 * len(data)
    assert used.isdisjoint(final.starts.rows)
    assert set(final.checked).isdisjoint(final.resampled.ravel())
    assert set(selection.checked).isdisjoint(selection.resampled.ravel())


def test_the_policy_takes_names_and_recalls_what_the_dataset_stacks(run):
    policy, rows = run.policy(), pd.DataFrame({"shift": SHIFTS, "level [m]": [5.2, 4.9]})
    first, carry = policy(rows[:1], policy.reset(KEY))
    second, _ = policy(rows.iloc[1], carry)
    stacked = np.array([4.9, 1, 0, 5.2, 0, 1, first[0]])
    assert_allclose(
        second, policy.scaling.to_env(policy.actor(policy.params, policy.scaling.to_agent(stacked), ())[0]), 1e-5
    )
    for obs, message in (({"shift": "day"}, r"no 'level \[m\]'"), ({"shift": "dya", "level [m]": 5}, "mean 'day'")):
        with pytest.raises(InputError, match=message):
            policy(obs, carry)
    with pytest.raises(InputError, match="has a memory"):
        policy(rows[:1])


def test_the_onnx_file_has_the_columns_and_the_carry(run, tmp_path):
    path, policy = run.export(tmp_path / "policy.onnx"), run.policy()
    metadata = {own.key: json.loads(own.value) for own in onnx.load(path).metadata_props}
    assert metadata["obs_entries"] == ["level [m]", "shift=<b>night</b>", "shift=day"]
    assert metadata["obs_columns"][0]["unit"] == "m"
    assert metadata["action_columns"][0]["unit"] == "%"
    assert metadata["action_columns"][0]["high"] == pytest.approx(float(policy.scaling.action_high[0]))
    given = {"obs": np.float32([[5.2, 0, 1]]), "carry": np.zeros((1, 5), "f")}
    action, _ = onnxruntime.InferenceSession(path).run(None, given)
    assert_allclose(action[0], policy(given["obs"][0], policy.reset(KEY))[0], 1e-5)


def test_the_report_draws_the_actions_against_the_logs(run):
    logged, inside, outside = run.figures()["actions/valve_pct"].data
    assert len(logged.x) == len(inside.x) + len(outside.x)
    assert np.corrcoef(inside.x, inside.y)[0, 1] < -0.8
    assert "better than the log" in (run.path / "report.html").read_text()


def test_it_resumes_bit_for_bit(run, varied, tmp_path):
    evorl_ext.train(CONFIG, varied, tmp_path, quiet=True, callback=lambda line: line["round"] == 1)
    resumed = evorl_ext.resume(tmp_path, quiet=True)
    assert record(tmp_path) == record(run.path)
    assert policy_bytes(tmp_path) == policy_bytes(run.path)
    assert resumed.summary["assessment"] == run.summary["assessment"]


@pytest.mark.parametrize(
    ("rows", "more", "message"), [(200, [], "too short"), (900, ["data.reward=0*valve_pct"], "too uniform")]
)
def test_auto_refuses_a_log_that_it_cannot_learn_from(rows, more, message, tmp_path, capsys):
    write_log(tmp_path / "log.csv", 15, rows)
    keys = [f"data.path={tmp_path / 'log.csv'}", "data.columns.obs=level_m", "data.columns.action=valve_pct"]
    status, _, err = call(capsys, "train", "auto", *keys, "data.reward=level_m", *more, "--out", tmp_path / "run")
    assert status == 2
    assert message in err
    assert not (tmp_path / "run").exists()
