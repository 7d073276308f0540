"""What `auto` plans, and whole runs of it."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from helpers import KEY, call, pendulum_file, read_lines
from hypothesis import given
from hypothesis import strategies as st
from probes import MADE_UP_GPU
from racers import Follow

import evorl_ext
from evorl_ext.config.budget import counting_steps
from evorl_ext.config.resolve import resolve
from evorl_ext.planning.measure import planned
from evorl_ext.planning.plan import RECIPES, draft, plan
from evorl_ext.planning.sizes import Hardware, TaskFacts
from evorl_ext.reporter import PlainReporter, Reporter
from evorl_ext.workflows.baselines import Baselines, Returns, measure_baselines

ONLINE, OFFLINE = {"env": "gymnax:Pendulum-v1"}, {"data.path": "some.h5"}
SMALL = {"agent.hidden_sizes": [16], "agent.batch_size": 32, "population.devices": 1}


def config_for(given, task=TaskFacts(), hardware=Hardware(devices=2)):  # noqa: B008
    return plan("auto", given, task, hardware)[0]


class Hidden(Follow):
    """Its readings are tiny, and it pays only past a point that blind actions do not reach."""

    max_steps = 200

    def start(self, key):
        return 0.0, 1e-6 * super().start(key)[1]

    def advance(self, key, place, action):
        return place + action[0], self.start(key)[1], place > 500, False


@given(
    st.sampled_from([ONLINE, OFFLINE]),
    st.integers(1, 10**5),
    st.integers(1, 5000),
    st.sampled_from([{}, {"updates": 100}, {"updates": 10**9}, {"minutes": 0.5}, {"minutes": 3000}]),
    st.sampled_from([Hardware(), Hardware(devices=6), Hardware(1, MADE_UP_GPU), Hardware(8, MADE_UP_GPU)]),
    st.booleans(),
)
def test_any_task_gets_a_config_that_reads_back_the_same(source, horizon, obs_dim, budget, hardware, sparse):
    task = TaskFacts(obs_dim, horizon=horizon, sparse=sparse)
    budget = {"updates": 400} if budget == {"updates": 100} and hardware.accelerator else budget
    config = config_for(source | {"budget": budget}, task, hardware)
    assert resolve(config.resolved())[0].resolved() == config.resolved()
    assert config.updates(config.turns(config.rounds)) <= budget.get("updates", np.inf)


@pytest.mark.parametrize("name", ["brax:hopper", "gymnax:CartPole-v1", "python:my_plant.Reactor"])
def test_a_plan_goes_by_a_tasks_facts_and_not_by_its_name(name):
    task = TaskFacts(obs_dim=11, action_dim=3, horizon=1000, simulator="heavy")
    assert config_for({"env": name}, task).resolved() == config_for(ONLINE, task).resolved() | {"env": name}


def test_with_no_budget_it_ends_on_a_plateau_or_after_five_minutes_and_says_so():
    config, notes = plan("auto", ONLINE, TaskFacts(), Hardware())
    assert config.budget.limits == {"minutes": 5}
    assert "stopped improving, or after about 5 minutes" in notes[0]
    assert config.stop.patience is not None
    assert config_for(ONLINE | {"budget.minutes": 5}).stop.patience is None
    assert config_for(ONLINE | {"budget.updates": 10**6}).budget.limits == {"updates": 10**6}
    assert config_for(ONLINE | {"pbt.rounds": 3}).rounds == 3


def test_scarce_steps_are_learned_from_more():
    scarce, plenty = (config_for(ONLINE | {"budget.env_steps": steps}) for steps in (20_000, 10**8))
    assert scarce.online.num_envs / scarce.online.updates_per_step == 1
    assert plenty.online.num_envs / plenty.online.updates_per_step > 1
    assert 18_000 < scarce.env_steps(scarce.turns(scarce.rounds)) <= 20_000


def test_a_longer_episode_gets_a_longer_horizon():
    short, long = (config_for(ONLINE, TaskFacts(horizon=steps)).pbt.starts[0]["discount"] for steps in (50, 1000))
    assert short < long


def test_any_key_can_be_overridden():
    config = config_for(
        ONLINE | {"agent.discount": 0.9, "pbt.space.tau": {"low": 0.3, "high": 0.4}, "population.size": 3}
    )
    assert set(config.fixed()["discount"]) == {0.9}
    assert {start["tau"] for start in config.pbt.starts} == {0.3}
    assert config.population.size == 3
    assert config_for(ONLINE | {"race.survivors": None}).rungs(5) == [(8, 5)]


@pytest.mark.parametrize("name", ["rebrac", "iql", "bc"])
def test_a_named_agent_races_alone(name):
    assert config_for(OFFLINE | {"agent.name": name}).agent.name == name


def test_a_file_can_build_on_auto(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: auto\nenv: gymnax:Pendulum-v1\nagent: {tau: 0.3}\n")
    assert set(draft(tmp_path / "mine.yaml", ())[0].fixed()["tau"]) == {0.3}


@pytest.mark.parametrize(
    ("given", "facts", "agent", "memory"),
    [
        (ONLINE, {"actions": "discrete"}, "sac", None),
        (ONLINE, {"actions": "multi-discrete"}, "ppo", "none"),
        (ONLINE, {"image_size": 400}, "ppo", "none"),
        (ONLINE, {"hides_state": True, "image_size": 400}, "ppo", "gru"),
        (ONLINE | {"agent.memory": "gru"}, {}, "ppo", "gru"),
        (ONLINE | {"agent.memory": "none"}, {"hides_state": True}, "ppo", "none"),
        (ONLINE | {"agent.name": "ppo", "budget.env_steps": 5000}, {}, "ppo", "none"),
        (ONLINE | {"agent.name": "rnn"}, {"actions": "discrete"}, "rnn", None),
        (OFFLINE, {"actions": "discrete"}, "portfolio", None),
    ],
)
def test_the_agent_follows_from_the_task(given, facts, agent, memory):
    config = config_for(given, TaskFacts(**facts))
    assert config.agent.name == agent
    assert getattr(config.agent, "memory", None) == memory
    assert resolve(config.resolved())[0].resolved() == config.resolved()


@pytest.mark.parametrize(
    ("env", "hidden", "hides"), [("CartPole-v1", [], False), ("CartPole-v1", [1, 3], True), ("Pendulum-v1", [], False)]
)
def test_hidden_velocities_are_noticed(env, hidden, hides):
    assert measure_baselines(evorl_ext.make_env(f"gymnax:{env}", hide_obs=hidden), KEY).hides_state == hides


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["auto"], "auto needs a task"),
        (["env=brax:humanoid", "agent.tua=1"], "Did you mean 'agent.tau'"),
        (["env=brax:humanoid", "budget.updates=5"], "smallest budget is 80"),
        (["data.path=x.h5", "budget.env_steps=5000"], "takes no steps"),
    ],
)
def test_what_cannot_be_planned_is_refused_before_the_task_is_touched(args, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("evorl_ext.planning.measure.build_simulator", None)
    status, _, err = call(capsys, "train", *args, "--out", tmp_path / "run")
    assert status == 2
    assert message in err
    assert not (tmp_path / "run").exists()


def test_it_sees_a_sparse_reward_and_tiny_readings():
    def looked_at(env):
        return planned("auto", {"env": env}, *draft("auto", {"env": env}), Reporter())[:2]

    (hidden, notes), (usual, usual_notes) = looked_at(Hidden), looked_at(Follow)
    assert "sparse" in notes[0]
    assert "sparse" not in usual_notes[0]
    assert hidden.agent.obs_epsilon == 1e-8
    assert usual.agent.obs_epsilon == 1e-2
    assert hidden.online.random_steps == 200
    assert hidden.online.random_hold == 20
    assert hidden.pbt.starts[0]["novelty"] > 0
    assert "novelty" not in usual.varied


@pytest.mark.parametrize(("env", "sparse"), [("CartPole-v1", False), ("MountainCar-v0", True)])
def test_a_steady_reward_is_not_sparse_if_it_pays_for_lasting(env, sparse):
    assert measure_baselines(evorl_ext.make_env(f"gymnax:{env}"), KEY).is_sparse == sparse


def test_a_slightly_better_way_to_stand_still_does_not_pass_the_floor():
    still, random = Returns(1000, 1, 32), Returns(100, 1, 32)
    assert 1050 < Baselines(random, still, 0, 0, 0).to_beat(8) < 1200
    assert 1000 < Baselines(still, random, 0, 0, 0).to_beat(8) < 1002
    assert -1 < Baselines(Returns(-100, 0, 32), Returns(-1, 0, 32), 0, 0, 0).to_beat(8) < 0  # costs can still pass it


def test_a_key_of_the_sparse_plan_can_be_overridden_before_the_task_is_seen():
    assert draft("auto", ONLINE | {"pbt.space.novelty.high": 0.15})[0].pbt.space["novelty"].high == 0.15


def test_it_learns_online_from_the_task_alone(tmp_path, capsys):
    small = [f"{key}={value}" for key, value in SMALL.items()]
    status, out, err = call(
        capsys, "train", "env=python:racers.Follow", "budget.updates=4000", *small, "--out", tmp_path
    )
    summary = evorl_ext.load_run(tmp_path).summary
    assert status == 0
    assert "Plan, for 1 observation(s)" in err
    assert "Beats:" in out
    assert summary["agent"] == "sac"
    assert summary["test_return"] > -0.2  # the best is 0, and a constant action earns -1.33


def test_offline_the_agents_race_and_cloning_random_data_is_cut(tmp_path):
    data = evorl_ext.collect(evorl_ext.make_env(Follow), KEY, 300)
    data = replace(data, reward=1e4 * data.reward)  # the scale must not matter
    run = evorl_ext.train("auto", {"env": Follow, "data.path": data, "budget.updates": 8000} | SMALL, tmp_path)
    algorithms = [line["hyperparams"]["algorithm"] for line in read_lines(tmp_path)]
    assert set(algorithms[0]) == {"rebrac", "iql", "bc"}
    assert algorithms[-1][0] == "iql"  # it runs to the end
    assert "bc" not in algorithms[-1]
    assert run.summary["agent"] == run.summary["hyperparams"]["algorithm"]
    assert ("beta" in run.summary["hyperparams"]) == (run.summary["agent"] == "iql")
    assert run.summary["baselines"]["dataset"]["mean_return"] == pytest.approx(data.episode_returns.mean())
    assert run.summary["test_return"] > -0.3
    assert run.export(tmp_path / "policy.onnx").is_file()


def test_a_run_on_another_task_does_not_inherit_a_description(tmp_path):
    def description(*overrides):
        return resolve("pbt-rebrac-pendulum", [f"data.path={pendulum_file(tmp_path / 'd.h5')}", *overrides])[
            0
        ].description

    assert "Pendulum" in description("env=gymnax:Pendulum-v1")
    assert description("env=gymnax:Reacher-misc") == ""
    assert description("env=null") == ""
    assert description("env=null", "description=Mine") == "Mine"


HALVING, SLOW = {"race.rule": "halving"}, {"simulator": "host", "step_seconds": 0.01}


@pytest.mark.parametrize(
    ("given", "facts", "said", "unsaid"),
    [
        ({}, {"actions": "discrete", "options": (7,)}, "a choice among 7 actions", "1 discrete"),
        ({}, {"actions": "multi-discrete", "options": (2, 3)}, "a choice among 2 x 3 actions", "action(s)"),
        ({"fitness.function": "python:racers.on_the_host"}, {}, "by the budget alone", "Nobody is cut until"),
        (HALVING | {"budget.minutes": 1}, SLOW, "The time allows few", "scarce"),
        (HALVING | {"budget.env_steps": 10_000}, SLOW | {"step_seconds": 1e-5}, "Steps are scarce", "The time"),
        ({"budget.minutes": 1}, SLOW, "gets 4 update(s)", "Nobody is cut"),
    ],
)
def test_the_plan_says_what_is_so(given, facts, said, unsaid):
    text = plan("auto", ONLINE | given, TaskFacts(**facts), Hardware())[1][0]
    assert said in text
    assert unsaid not in text


def test_the_time_left_in_a_race_falls_though_rounds_differ(capsys):
    reporter = PlainReporter()
    reporter.begin(20, 0, 0.0)
    for round, seconds in enumerate(np.cumsum([10] * 6 + [7, 13] * 7), 1):
        reporter.round({"round": round, "spent": round / 20, "seconds": seconds, "fitness": [0.0]})
    left = list(map(int, re.findall(r"(\d+) s left", capsys.readouterr().err)))
    assert len(left) > 15
    assert left == sorted(left, reverse=True)


def test_a_dry_run_prints_the_plan_and_a_config_that_train_accepts_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = call(capsys, "train", "env=python:racers.Follow", "budget.updates=4000", "--dry-run")
    assert (status, list(tmp_path.iterdir())) == (0, [])
    assert "SAC, as its members share their steps" in err
    (tmp_path / "plan.yaml").write_text(out)
    assert resolve("plan.yaml")[0].resolved() == yaml.safe_load(out)


def test_a_copy_of_a_recipe_plans_the_same_and_can_be_changed(tmp_path):
    text, mine = (RECIPES / "sac.yaml").read_text(), tmp_path / "mine.yaml"
    mine.write_text(text)
    assert plan(mine, ONLINE, TaskFacts(), Hardware(devices=2))[0] == config_for(ONLINE)
    mine.write_text(text.replace("[=width, =width]", "[=2 * width]"))
    assert plan(mine, ONLINE, TaskFacts(), Hardware())[0].agent.hidden_sizes == (128,)
    mine.write_text(text.replace("- {}", "- {actor_period: 4}").replace("if: =", "if: "))
    first, *others = plan(mine, ONLINE, TaskFacts(), Hardware())[0].pbt.starts
    assert (first["actor_period"], tuple(others)) == (4, config_for(ONLINE).pbt.starts[1:])


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("=width,", "=widht,", "cannot work out '=widht'.*The names are"),
        ("- {}", "- {tua: 1}", "Did you mean 'tau'"),
        ("{lookahead:.0f}", "{lookahead:d.3}", "auto.why: cannot write"),
    ],
)
def test_a_recipes_mistakes_are_named(right, wrong, message, tmp_path):
    (tmp_path / "mine.yaml").write_text((RECIPES / "sac.yaml").read_text().replace(right, wrong))
    with pytest.raises(evorl_ext.InputError, match=message):
        plan(tmp_path / "mine.yaml", ONLINE, TaskFacts(), Hardware())


@pytest.mark.parametrize(
    ("source", "names"),
    [(ONLINE, ["sac", "ppo"]), (ONLINE, ["ppo", "sac"]), (ONLINE, ["ppo"]), (OFFLINE, ["iql", "rebrac", "bc"])],
)
def test_each_group_gets_the_plan_that_its_agent_would_get_alone(source, names):
    given = source | {"agent.hidden_sizes": [5]}
    config = config_for(given | {f"groups.{name}.agent.name": name for name in names})
    assert resolve(config.resolved())[0].resolved() == config.resolved()
    for name, start in zip(names, config.pbt.starts, strict=False):
        alone, group = config_for(given | {"agent.name": name}), config.groups[name]
        assert start == alone.pbt.starts[0] | {"group": name}
        assert alone.pbt.space.keys() <= config.pbt.space.keys()
        assert (group.agent.hidden_sizes, group.agent.batch_size) == ((5,), alone.agent.batch_size)
        assert group.steps_per_round == alone.all_groups["main"].steps_per_round


def test_an_override_removes_a_group():
    written = {"base": "auto", "groups": {"ppo": {"agent.name": "ppo"}, "usual": None, "wide": {}}} | ONLINE
    groups = draft(written, ["groups.wide=null"])[0].groups
    assert {name: group.agent.name for name, group in groups.items()} == {"ppo": "ppo", "usual": "sac"}


RUNNER = TaskFacts(obs_dim=17, action_dim=6, horizon=1000, simulator="host", step_seconds=1e-4)


@given(
    st.integers(1, 10**4),
    st.integers(1, 5000),
    st.sampled_from([1e-6, 1e-3, 1.0]),
    st.sampled_from([{}, {"updates": 100}, {"updates": 10**8}, {"minutes": 0.5}, {"env_steps": 50_000}]),
    st.sampled_from([Hardware(), Hardware(devices=6), Hardware(1, MADE_UP_GPU), Hardware(8, MADE_UP_GPU)]),
    st.sampled_from([{}, {"sparse": True}, {"actions": "discrete", "options": (4,), "action_dim": 1}]),
)
def test_any_task_on_the_host_gets_a_challenge_that_reads_back_the_same(horizon, size, step, budget, hardware, facts):
    task = replace(RUNNER, obs_dim=size, horizon=horizon, step_seconds=step, **facts)
    config = config_for(ONLINE | {"budget": budget}, task, hardware)
    assert config.is_challenge
    assert resolve(config.resolved())[0].resolved() == config.resolved()


@pytest.mark.parametrize("steps", [100_000, 300_000, 3_000_000])
def test_on_the_host_a_budget_of_steps_goes_on_training(steps):
    config = counting_steps(config_for(ONLINE | {"budget.env_steps": steps}, RUNNER), 1000, on_host=True)
    turns = config.turns(config.rounds)
    assert 1000 * config.scoring_episodes(turns) < 0.1 * steps
    assert config.env_steps(turns) > 0.88 * steps


@pytest.mark.parametrize(("step", "usual", "other"), [(1.2e-3, 128, 256), (3e-3, 256, 128)])
def test_where_either_width_would_suit_a_challenger_has_the_other(step, usual, other):
    task = replace(RUNNER, step_seconds=step)
    config = config_for(ONLINE, task)
    shapes = [config.group_of(setting).agent for setting in config.settings]
    assert [agent.hidden_sizes[0] for agent in shapes] == [usual, usual, other, *[usual] * 5]
    assert ({agent.actor_hidden_sizes for agent in shapes}, config.is_challenge) == ({(128, 128)}, True)
    for keys in ({"population.size": 2}, {"agent.hidden_sizes": [32]}):
        assert not config_for(ONLINE | keys, task).groups
    assert not any(config_for(ONLINE, replace(RUNNER, step_seconds=step)).groups for step in (1e-4, 0.1))


def test_on_the_host_the_shapes_follow_from_the_budget_and_the_task():
    timed, counted = (config_for(ONLINE | {"budget": b}, RUNNER) for b in ({"minutes": 10}, {"env_steps": 100_000}))
    assert (timed.agent.hidden_sizes, counted.agent.hidden_sizes) == ((128, 128), (256, 256))
    assert timed.online.updates_per_step < timed.online.num_envs
    assert counted.online.updates_per_step == counted.online.num_envs
    assert (timed.agent.num_critics, config_for(ONLINE, replace(RUNNER, terminates=False)).agent.num_critics) == (2, 1)
    assert [config_for(ONLINE, RUNNER, Hardware(devices=cores)).race.survivors for cores in (2, 4, 7)] == [1, 2, 2]


def test_only_a_body_that_can_fall_learns_slowly_from_scarce_steps():
    def pace(budget, task=RUNNER):
        config = config_for(ONLINE | {"budget": budget}, task)
        first = config.pbt.starts[0]
        return first["peak_lr"] < 1e-3, first["tau"], config.online.updates_per_step / config.online.num_envs

    assert pace({"env_steps": 100_000}) == (True, 0.02, 1)
    assert pace({"env_steps": 100_000}, replace(RUNNER, terminates=False)) == (False, 0.05, 2)
    assert pace({"env_steps": 20_000}) == (False, 0.05, 2)
    assert pace({"minutes": 10})[:2] == (False, 0.05)


@pytest.mark.parametrize("keys", [{"race.rule": "halving"}, {"race.survivors": None}, {"pbt.exploit": "none"}])
def test_keys_for_members_that_train_at_once_get_no_challenge(keys):
    assert not config_for(ONLINE | keys, RUNNER).is_challenge


def test_member_0_begins_short_sighted_only_where_a_step_pays_for_not_falling():
    bold, usual = (config_for(ONLINE, replace(RUNNER, pays_to_survive=pays)) for pays in (True, False))
    assert [start["short_sight"] for start in bold.pbt.starts[:2]] == [0.75, 0]
    assert bold.race.grace > usual.race.grace
    assert not any(start.get("short_sight") for start in usual.pbt.starts)


def test_where_that_pay_is_most_of_the_reward_member_0_discounts_it_instead():
    paid = replace(RUNNER, pays_to_survive=True, base_reward=5.0)
    starts = config_for(ONLINE, paid).pbt.starts
    assert [(start["base_reward"], start["short_sight"]) for start in starts[:2]] == [(4.5, 0), (0, 0)]
    assert not any(start["base_reward"] for start in config_for(ONLINE, replace(paid, sparse=True)).pbt.starts)
    first = config_for(ONLINE | {"budget": {"env_steps": 100_000}}, paid).pbt.starts[0]
    assert (first["base_reward"], first["short_sight"]) == (0, 0.75)


@pytest.mark.parametrize(
    ("task", "base"), [("Humanoid-v5", 5), ("Hopper-v5", 0), ("Ant-v5", 0), ("InvertedDoublePendulum-v5", 0)]
)
def test_a_base_reward_is_found_only_where_it_outweighs_what_moving_pays(task, base):
    baselines = measure_baselines(evorl_ext.make_env(f"gymnasium:{task}"), KEY, on_host=1)
    assert baselines.base_reward == pytest.approx(base, abs=0.1)


class Touching(Follow):
    """It observes a steady amount, two forces that come in a tenth of the steps, and a flag for each."""

    def start(self, key):
        touches = jax.random.uniform(key, (2,)) < 0.1
        return 0.0, jnp.concatenate([jnp.array([0.5]), 3.5 * touches, touches])

    def advance(self, key, place, action):
        return place, self.start(key)[1], action[0], False


def test_only_a_crowd_of_sparse_amounts_is_damped():
    assert measure_baselines(evorl_ext.make_env(Touching), KEY).sparse_inputs == 2
    few, many = (config_for(ONLINE, replace(RUNNER, sparse_inputs=count)).pbt.starts for count in (2, 20))
    assert not any("sparse_damping" in start for start in few)
    assert [start["sparse_damping"] for start in many[:3]] == [3, 3, 0]


class Lucky(evorl_ext.HostEnv):
    """It pays for each step, and falls after three, unless its seed is a lucky one."""

    obs_dim, max_steps, actions = 1, 40, evorl_ext.Box(np.float32([-1]), np.float32([1]))

    def make(self):
        return {}

    def start(self, simulator, seed):
        simulator.update(time=0, falls=not self.is_lucky(seed))
        return np.zeros(1)

    def advance(self, simulator, action):
        simulator["time"] += 1
        return np.zeros(1), 1.0, simulator["falls"] and simulator["time"] == 3, False, {}


@pytest.mark.parametrize(("falls", "steps"), [(True, 4 * 40 + 4 * 3), (False, 5 * 40)])
def test_an_early_end_is_found_though_the_baselines_one_episode_had_none(falls, steps):
    env = Lucky()
    env.is_lucky = lambda seed: not falls or seed == env.episode_keys(KEY, 1).first[0]
    baselines = measure_baselines(env, KEY, on_host=1, probes=True)
    assert (baselines.length, baselines.steps) == (40, steps)
    assert baselines.terminates == baselines.pays_to_survive == falls
    assert baselines.is_sparse != falls  # a steady reward says something only if it can end


def test_on_the_host_a_users_grace_and_widths_are_followed():
    config = config_for(ONLINE | {"race.grace": 0.3, "agent.hidden_sizes": [512], "budget.env_steps": 10**5}, RUNNER)
    assert (config.is_challenge, config.race.grace, config.agent.actor_hidden_sizes) == (True, 0.3, None)
