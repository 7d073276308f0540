"""Whole runs with an objective, terms, limits and a controller to beat."""

import json

import carts
import jax
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from carts import STEPS, Cart, HostCart
from helpers import KEY, call, read_lines
from processes import policy_bytes, record

import evorl_ext
from evorl_ext.planning.plan import draft
from evorl_ext.reports.text import summary_text
from evorl_ext.runs.derived import with_inherited

WANTED = {
    "objective": "info.yield",
    "reward.terms": {"speed": "reward", "lucky": carts.lucky_yield, "slow": "-1000 * reward"},
    "limits": {"push": {"cost": "action", "at_most": 10}, "jerk": {"cost": "abs(action - last_action)", "at_most": 9}},
    "compare_with": "carts:cruise",
    "env_options.max_steps": STEPS,
    "fitness": {"episodes": 4, "test_episodes": 40},
    "population": {"size": 4, "devices": 2},
}
AGENT = {"agent": {"hidden_sizes": [16], "batch_size": 16}, "pbt": {"rounds": 8, "updates_per_round": 40}}
SAC = {"env": Cart, "agent": {"name": "sac", "peak_lr": 1e-2, "discount": 0.5, "num_bins": 11}}
SAC |= {"online": {"random_steps": 10, "buffer_size": 8000}, "pbt.winner": "playoff"}
SAC |= {"env_options.randomize.gain": {"low": 0.9, "high": 1.1}}


def trained(config, *layers, out):
    return evorl_ext.train(config, list(layers), out, quiet=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(SAC, WANTED, AGENT, out=tmp_path_factory.mktemp("sac") / "run")


def episode(policy, luck=0.5):
    """Its actions, in the task as a user would step it."""
    carry, place, actions = policy.reset(KEY), 0.0, []
    for _ in range(STEPS):
        action, carry = policy({"luck": luck, "place": place}, carry)
        actions.append(float(action[0]))
        place += actions[-1]
    return actions


def exported_episode(run, luck=0.5):
    session = onnxruntime.InferenceSession(run.export(run.path / "policy.onnx"))
    carry, place, actions = np.zeros((1, session.get_inputs()[-1].shape[1]), "f"), 0.0, []
    for _ in range(STEPS):
        action, carry = session.run(None, {"luck": np.float32([luck]), "place": np.float32([place]), "carry": carry})
        actions.append(action.item())
        place += actions[-1]
    return actions


def test_the_search_finds_the_term_that_misleads_and_keeps_to_the_limit(run):
    summary = run.summary
    assert (summary["within_limits"], summary["limits"]["push"]["met"]) == (True, True)
    assert 6 < summary["limits"]["push"]["value"] < summary["limits"]["push"]["upper_bound"] <= 10
    assert summary["test_return"] == pytest.approx(2 * summary["limits"]["push"]["value"], rel=0.05)  # the objective
    assert summary["baselines"]["constant"]["mean_return"] == pytest.approx(2 * STEPS * 2, rel=0.05)
    assert run.config["reward"]["weights"]["slow"]["high"] == pytest.approx(32.6 / 1000, rel=0.01)
    assert {"weight_slow", "weight_push"} <= set(summary["searched"])
    assert {"cost_push", "within_limits", "weight_slow"} <= set(run.history.columns)


def test_the_controller_is_played_on_the_same_episodes(run):
    summary = run.summary
    theirs, gain = summary["baselines"]["controller"], summary["comparison"]
    assert gain["mean"] == pytest.approx(summary["test_return"] - theirs["mean_return"], rel=1e-4)
    assert 0 < gain["low"] < gain["mean"] < gain["high"]
    assert "the policy is better" in summary_text(summary)


def test_the_policy_carries_its_last_action_and_so_does_its_file(run):
    actions = episode(run.policy())
    assert exported_episode(run) == pytest.approx(actions, abs=1e-4)
    obs, (past, rest) = {"luck": 0.5, "place": 0.0}, run.policy().reset(KEY)
    assert run.policy()(obs, (np.float32([1, 1]), rest))[0] == pytest.approx(actions[0])  # the middle of the range
    assert run.policy()(obs, (np.float32([1, -1]), rest))[0] != pytest.approx(actions[0])
    assert past.tolist() == [0, 0]


def test_each_point_of_the_front_is_a_policy_that_loads(run):
    front = run.summary["front"]
    (winner,) = [point for point in front if point["member"] == run.summary["best_member"]]
    assert (winner["episodes"], winner["mean_return"]) == (40, pytest.approx(run.summary["test_return"]))
    assert len(front) > 2
    for point in front:
        assert sum(episode(run.policy(point["member"]))) == pytest.approx(point["costs"]["push"], abs=1.5)
    assert {"limits/push", "limits/jerk/by_round", "hyperparams/weight_slow"} <= set(run.figures())
    assert "The trade-off with push" in (run.path / "report.html").read_text()


def test_evaluate_tables_a_parameters_range(run, capsys):
    keys = "env_options.randomize.gain={low: 1, high: 3}", "limits.jerk=null"
    code, out, _ = call(capsys, "evaluate", run.path, *keys, "--json")
    result = json.loads(out)
    assert (code, [row["value"] for row in result["randomized"]]) == (0, [1, 1.5, 2, 2.5, 3])
    for row in result["randomized"]:
        assert row["mean_return"] == pytest.approx(2 * row["value"] * row["limits"]["push"]["value"], rel=1e-4)
        assert row["controller"]["mean_return"] == pytest.approx(
            row["value"] * result["randomized"][0]["controller"]["mean_return"], rel=1e-4
        )
    assert result["worst"] in result["randomized"]
    assert (
        "The worst case is gain at 1,"
        in call(capsys, "evaluate", run.path, "env_options.randomize.gain={low: 1, high: 1}")[1]
    )
    assert call(capsys, "evaluate", run.path, "agent.tau=1")[0] == 2


def test_it_resumes_exactly_and_its_weights_replay(run, tmp_path):
    stopped = evorl_ext.train(
        SAC, [WANTED, AGENT], tmp_path / "run", quiet=True, callback=lambda line: line["round"] == 3
    )
    evorl_ext.resume(stopped, quiet=True)
    assert (record(stopped.path), policy_bytes(stopped.path)) == (record(run.path), policy_bytes(run.path))
    again = evorl_ext.replay(run, ["population.size=2", "limits.push.at_most=99"], tmp_path / "replay", quiet=True)
    for name in ("weight_slow", "weight_push"):
        assert again.history.groupby("round")[name].max().tolist() == pytest.approx(run.schedule[name].tolist())


def test_a_controllers_steps_begin_the_buffer():
    workflow, inputs = evorl_ext.make_workflow(SAC, [WANTED, AGENT, "online.random_steps=0"])
    buffer = jax.jit(workflow.init)(KEY, inputs).buffer
    rows = np.asarray(buffer.rows[: int(buffer.size)])
    assert len(rows) == 10 * STEPS
    assert 2 * rows[:, 6] + 1 == pytest.approx(rows[:, 0], abs=1e-5)  # its action, in the task's units, is its luck


def test_with_no_member_within_the_limits_nobody_is_called_a_winner(tmp_path):
    keys = {"env": HostCart, "limits.push.at_most": -6, "budget.env_steps": 6000, "reward.terms": None}
    run = trained("auto", WANTED, keys, "pbt.updates_per_round=640", "agent.hidden_sizes=[8]", out=tmp_path / "run")
    summary, text = run.summary, summary_text(run.summary)
    assert (summary["within_limits"], summary["limits"]["push"]["met"]) == (False, False)
    assert text.startswith("Result: NO MEMBER IS WITHIN THE LIMITS")
    assert "winner" not in text.lower()
    assert summary["env_steps"] + summary["evaluation_steps"] <= 6000
    weights = [line["hyperparams"]["weight_push"][0] for line in read_lines(run.path)]
    assert weights[0] < weights[1] < weights[2]
    assert summary["limits"]["push"]["value"] < 0  # the weight has turned it round
    with pytest.warns(UserWarning, match="only the closest"):
        assert exported_episode(run) == pytest.approx(episode(run.policy()), abs=1e-4)


@pytest.mark.parametrize(("env", "memory"), [(Cart, "gru"), (HostCart, "none")])
def test_ppo_learns_from_its_own_weights(env, memory, tmp_path):
    agent = {"name": "ppo", "lr": 1e-2, "discount": 0.1, "memory": memory, "memory_size": 4, "epochs": 1}
    config = {"env": env, "agent": agent, "online": {"num_envs": 8, "rollout_steps": 10}, "pbt.exploit": "none"}
    weights = {"reward.weights": {"speed": 0, "lucky": 0, "slow": 1, "push": 0, "jerk": 0}, "pbt.rounds": 2}
    run = trained(config, WANTED, AGENT, weights, out=tmp_path / "run")
    assert max(read_lines(run.path)[-1]["cost_push"]) < 0  # it was paid to be slow
    assert run.summary["within_limits"]
    assert exported_episode(run) == pytest.approx(episode(run.policy()), abs=1e-4)


@pytest.mark.parametrize(("env", "strategy"), [(Cart, {"mutation_std": 0.1}), (HostCart, {"strategy": "snes"})])
def test_evolution_climbs_to_the_limit(env, strategy, tmp_path):
    config = {"env": env, "agent": {"name": "rnn", "hidden_size": 2}, "evolution": {"generations": 20} | strategy}
    run = trained(config, WANTED, "population.size=12", "limits.push.at_most=11", out=tmp_path / "run")
    assert run.summary["within_limits"]
    assert 7.5 < run.summary["limits"]["push"]["value"] < 11  # with no limit it would be 15
    assert exported_episode(run) == pytest.approx(episode(run.policy()), abs=1e-4)
    assert "limits/push" in run.figures()


def log(episodes=60):
    """With no column for a reward."""
    random, rows = np.random.default_rng(0), []
    for number in range(episodes):
        place, luck = 0.0, random.random()
        for action in random.uniform(-1, 3, STEPS):
            rows.append(
                {"episode": number, "obs_luck": luck, "obs_place": place, "action": action, "yield": 2 * action}
            )
            place += action
    return pd.DataFrame(rows)


def test_a_datasets_columns_give_terms_and_a_limit_is_unknown(tmp_path):
    log().to_csv(path := tmp_path / "log.csv", index=False)
    wanted = {
        "objective": "info.yield",
        "reward.terms": {"speed": "yield", "slow": "next_obs_place - obs.obs_place < 1"},
    }
    wanted["limits"] = {
        "push": {"cost": "action", "at_most": 99},
        "steps": {"cost": "1 + 0 * last_action", "at_most": 9},
    }
    config = {
        "env": None,
        "data.path": path,
        "agent": {"name": "iql", "beta": 10, "critic_lr": 1e-2, "value_lr": 1e-2, "discount": 0, "tau": 0.2},
        "population.size": 3,
    }
    config["fitness"] = {
        "guards": False,
        "fqe": {"discount": 0.5, "updates": 300, "hidden_sizes": [16], "learning_rate": 1e-2},
    }
    run = trained(
        config, wanted, AGENT, "pbt.rounds=1", "pbt.updates_per_round=300", "agent.actor_lr=1e-2", out=tmp_path / "run"
    )
    summary, (line,) = run.summary, read_lines(run.path)
    assert line["cost_push"][2] > line["cost_push"][1] + 3  # one left the speed out, and the other the slowness
    assert line["cost_steps"] == pytest.approx([STEPS - 1] * 3, rel=0.1)  # a last row has no next observation
    assert (summary["within_limits"], summary["limits"]["push"]["met"]) == (None, None)
    assert "push is unknown" in summary_text(summary)
    with pytest.raises(evorl_ext.InputError, match=r"objective.*'yeild'.*Did you mean 'yield'"):
        trained(config, wanted, "objective=yeild", out=tmp_path / "wrong")


def test_sac_weighs_a_datasets_terms_beside_its_own(tmp_path):
    data = log().rename(columns={"obs_luck": "obs_0", "obs_place": "obs_1"}).assign(reward=lambda rows: rows["action"])
    keys = {"data.path": data, "reward.terms.lucky": "info.yield", "pbt.rounds": 1, "pbt.updates_per_round": 2}
    run = trained(SAC, WANTED, AGENT, keys, out=tmp_path / "run")
    assert run.summary["baselines"]["dataset"]["mean_return"] == pytest.approx(2 * (STEPS - 1), rel=0.2)
    assert evorl_ext.resume(run, ["pbt.rounds=2"], quiet=True).summary["rounds"] == 2
    assert len(episode(run.policy())) == STEPS


def test_a_winner_from_the_archive_leaves_its_members_last_policy_on_the_front(tmp_path):
    """It is paid to exceed the limit, so it ends outside it."""
    weights = {"reward.weights": {"speed": 1, "lucky": 0, "slow": 0, "push": 0, "jerk": 0}, "population.size": 1}
    keys = {"pbt": {"rounds": 30, "updates_per_round": 4}, "limits.jerk.at_most": 99}
    run = trained(SAC, WANTED, AGENT, weights, keys, out=tmp_path / "run")
    assert run.summary["best_round"] < 30
    assert run.summary["front"][0]["costs"]["push"] > 10
    for point in run.summary["front"]:
        assert sum(episode(run.policy(point["member"]))) == pytest.approx(point["costs"]["push"], abs=1)


def test_auto_takes_what_is_wanted_over_from_the_run_that_it_starts_from(run):
    def wanted(*overrides):
        return draft("auto", with_inherited("auto", [f"start_from={run.path}", *overrides]))[0]

    moved = wanted("env=python:carts.HostCart", "limits.push.at_most=3")
    assert (moved.objective, moved.at_most) == ("info.yield", {"push": 3, "jerk": 9})
    assert moved.reward.model_dump(mode="json") == run.config["reward"]
    fewer = wanted("limits.jerk=null", "reward.terms.slow=null", "reward.terms.speed=action")
    assert (fewer.weighed, set(fewer.reward.weights)) == (["lucky", "speed", "push"], {"lucky", "push"})


def test_a_clone_that_exceeds_a_limit_does_not_replace_a_policy_within_it(tmp_path):
    config = {
        "env": None,
        "data.path": log(100),
        "agent": {"name": "iql", "beta": 10, "actor_lr": 1e-2, "critic_lr": 1e-2},
    }
    config |= {"objective": "yield", "reward": {"terms": {"none": 0}, "weights": {"push": 1}}, "population.size": 1}
    config["fitness.fqe"] = {"discount": 0.5, "updates": 300, "hidden_sizes": [16], "learning_rate": 1e-2}
    keys = {"limits.push": {"cost": "action", "at_most": 2}, "pbt": {"rounds": 1, "updates_per_round": 300}}
    summary = trained(config, AGENT, keys, out=tmp_path / "run").summary
    push = summary["limits"]["push"]
    assert push["value"] < 2 < push["logged"]
    assert (summary["verdict"], summary["agent"], summary["within_limits"]) == ("unknown", "iql", None)
