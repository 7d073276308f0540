"""Plans that are sized from probes, and plans that shrink to fit."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from helpers import call
from hypothesis import given
from hypothesis import strategies as st
from probes import MADE_UP_GPU, RECORDED_CPU

import evorl_ext
from evorl_ext.buffers.size import row_bytes
from evorl_ext.build.experiment import Loaded
from evorl_ext.config.budget import with_measured
from evorl_ext.config.resolve import resolve
from evorl_ext.errors import DoesNotFitError
from evorl_ext.planning import measure, probing
from evorl_ext.planning.plan import draft, plan
from evorl_ext.planning.shrink import smaller
from evorl_ext.planning.sizes import Hardware, TaskFacts
from evorl_ext.reporter import Reporter
from evorl_ext.runs.lifecycle import build_experiment
from evorl_ext.search.scheduler import Scores

HOPPER = TaskFacts(obs_dim=11, action_dim=3, horizon=1000, simulator="heavy")
GPU = Hardware(1, MADE_UP_GPU)
AGENTS = pytest.mark.parametrize("agent", ["sac", "ppo"])
BUDGETS = [{}, {"updates": 5000}, {"minutes": 0.5}, {"minutes": 600}, {"env_steps": 10**5}, {"env_steps": 10**9}]
TINY = {"env": "gymnax:Pendulum-v1", "agent.hidden_sizes": [8], "budget.updates": 400, "fitness.test_episodes": 4}


def config_for(agent, probes=MADE_UP_GPU, devices=1, task=HOPPER, more=()):
    return plan("auto", [{"env": "brax:hopper", "agent.name": agent}, *more], task, Hardware(devices, probes))[0]


def steps_in_a_round(config):
    return config.env_steps(config.population.size) - config.env_steps(0)


def test_probes_are_read_between_and_beyond_their_sizes():
    assert MADE_UP_GPU.step_seconds(1) == 1e-3
    assert MADE_UP_GPU.step_seconds(1056) == pytest.approx(1.1e-3)
    assert MADE_UP_GPU.step_seconds(2 * 32768) == pytest.approx(8e-3)
    assert MADE_UP_GPU.update_seconds(8, batch=2048) == pytest.approx(6e-4)
    assert replace(MADE_UP_GPU, by_envs={1: 2.0, 4: 1.0}).step_seconds(4) == 2
    assert (MADE_UP_GPU.members_within(1.25), RECORDED_CPU.members_within(1.25)) == (8, 1)


@AGENTS
def test_a_device_that_runs_many_for_the_price_of_one_gets_many(agent):
    gpu, cpu = config_for(agent), config_for(agent, RECORDED_CPU)
    assert (gpu.population.size, gpu.race.survivors) == (32, 8)
    assert (cpu.population.size, cpu.race.survivors) == (8, 1)
    assert gpu.race.survivors * gpu.online.num_envs >= 1024
    assert cpu.agent.batch_size < 2048


@AGENTS
def test_eight_devices_do_eight_times_the_work_in_a_round_of_the_same_length(agent):
    one, eight = config_for(agent), config_for(agent, devices=8)
    assert (eight.population.size, eight.race.survivors) == (8 * one.population.size, 8 * one.race.survivors)
    assert (eight.pbt.updates_per_round, eight.agent.batch_size) == (one.pbt.updates_per_round, one.agent.batch_size)
    assert steps_in_a_round(eight) == 8 * steps_in_a_round(one)


def test_ppo_races_beside_sac_where_steps_are_free_and_the_budget_is_time():
    def groups(*keys, hardware=GPU, task=HOPPER):
        return plan("auto", ["env=brax:hopper", *keys], task, hardware)[0].groups

    both = groups("budget.minutes=5")
    for name, group in both.items():
        alone = config_for(name, more=["budget.minutes=5"]).all_groups["main"]
        assert (group.agent.name, group.agent.batch_size) == (name, alone.agent.batch_size)
        assert (group.online.num_envs, group.updates_per_round) == (alone.online.num_envs, alone.updates_per_round)
    assert list(both) == ["sac", "ppo"]
    assert not groups(hardware=Hardware(1, RECORDED_CPU))
    assert not groups(task=replace(HOPPER, sparse=True))
    for key in ("budget.env_steps=1e7", "agent.tau=0.1", "population.size=1"):
        assert not groups(key)


@pytest.mark.parametrize("keys", [["agent.name=sac"], []], ids=["sac", "with-ppo"])
def test_most_of_a_planned_runs_arithmetic_is_for_members_that_are_still_in_it(keys):
    """The race runs on made-up scores, and XLA counts the operations of the programs that it would call."""
    keys = ["env=gymnax:Pendulum-v1", "population.layout=vmap", "population.devices=1", "budget.minutes=10", *keys]
    config = plan("auto", keys, TaskFacts(obs_dim=3, horizon=200), GPU)[0]
    config = with_measured(config, start_seconds=60.0, round_seconds=(5.0,) * 3)
    experiment = build_experiment(config, Loaded(), Reporter())
    search, inputs = experiment.workflow, experiment.inputs_for(config, None)
    state, size = jax.eval_shape(search.init, jax.random.key(0), inputs), config.population.size

    def operations(group, lanes):
        stage = search._training(state, ((group,), replace(search.population, lanes=lanes)))
        return jax.jit(partial(stage.function, *stage.static)).lower(*stage.args).cost_analysis()["flops"]

    each = [operations(group, None) / size for group in search.groups]
    assert [operations(group, 3) / 3 for group in search.groups] == pytest.approx(each, rel=0.02)
    decide, shares = jax.jit(inputs.scheduler.decide), []
    for seed in range(10):
        rng, group_of, trains = np.random.default_rng(seed), np.arange(size) % len(each), np.ones(size, bool)
        skill, race = rng.normal(size=size) + seed % 2 * group_of, inputs.scheduler.init(None, size, {})
        useful = computed = round = 0
        while race.spent + trains.sum() <= config.turns(config.rounds):
            for group, count in zip(*np.unique(group_of[trains], return_counts=True), strict=True):
                useful += each[group] * count
                computed += each[group] * (search.population.narrowed(np.arange(count)).lanes or size)
            round, fitness = round + 1, np.where(trains, skill + rng.normal(0, 0.5, size), np.nan).astype("f")
            race, decision = jax.device_get(
                decide(jax.random.key(round), race, Scores(round, fitness, trains, {}, {}, None))
            )
            group_of, skill, trains = group_of[decision.parent], skill[decision.parent], decision.trains
        shares.append(useful / computed)
    assert min(shares) >= 0.85


def test_pb2_gets_no_more_members_than_it_can_take():
    assert config_for("sac", devices=8, more=["pbt.explore=pb2", "race.survivors=null"]).population.size == 128


def test_sac_gets_the_large_batch_where_it_is_cheap_and_has_the_steps():
    short = replace(HOPPER, horizon=100)
    assert config_for("sac", task=short).agent.batch_size == 2048
    dear = replace(MADE_UP_GPU, by_batch={256: 3e-4, 2048: 3.4e-4, 16384: 3e-3})
    assert config_for("sac", dear, task=short).agent.batch_size == 256
    scarce = config_for("sac", task=short, more=[{"budget.env_steps": 100_000}])
    assert (scarce.agent.batch_size, scarce.online.num_envs) == (256, 2)


@pytest.mark.parametrize("devices", [1, 8])
@pytest.mark.parametrize(
    "keys",
    [
        {"online.num_envs": 1024},
        {"online.updates_per_step": 1},
        {"online.buffer_size": 1_000_000},
        {"population.size": 64},
        {"population.size": 20},
        {"population.size": 8},
    ],
    ids=str,
)
def test_sacs_other_sizes_follow_those_that_the_user_sets(keys, devices):
    draft("auto", {"env": "brax:hopper"} | keys)  # it knows no hardware, and must not refuse them
    config = config_for("sac", devices=devices, more=[keys])
    shards = devices if config.population.size % devices == 0 else 1
    assert steps_in_a_round(config) <= config.online.buffer_size <= shards * 2**31 / row_bytes(11, 3, 0)
    assert config.race.survivors < config.population.size
    assert config.online.num_envs >= 2


def test_ppos_batches_follow_the_users_environments():
    config, notes = plan("auto", {"env": "brax:hopper", "agent.name": "ppo", "online.num_envs": 8}, HOPPER, GPU)
    assert config.agent.batch_size == 8 * config.online.rollout_steps / 8
    assert "has 8 environments" in notes[0]


def test_wide_observations_shorten_a_round_and_keep_their_environments():
    assert config_for("sac", task=replace(HOPPER, obs_dim=2000)).online.num_envs == 16


@given(
    st.sampled_from(["sac", "ppo"]),
    st.integers(1, 5000),
    st.integers(1, 500),
    st.sampled_from(BUDGETS),
    st.sampled_from([1, 3, 8]),
    st.sampled_from([MADE_UP_GPU, replace(MADE_UP_GPU, memory=6 * 2**30), RECORDED_CPU]),
)
def test_any_plan_fills_its_devices_evenly_and_fits_its_buffer(agent, horizon, obs_dim, budget, devices, probes):
    task = replace(HOPPER, horizon=horizon, obs_dim=obs_dim)
    config = config_for(agent, probes, devices, task, [{"budget": budget}])
    assert resolve(config.resolved())[0].resolved() == config.resolved()
    assert config.population.size % devices == 0
    assert config.env_steps(config.turns(config.rounds)) <= budget.get("env_steps", float("inf"))
    if agent == "sac":
        assert config.online.buffer_size >= steps_in_a_round(config)
        assert config.online.buffer_size * 8 * obs_dim <= 0.5 * probes.memory * devices


@pytest.fixture
def probed(monkeypatch, tmp_path):
    """A CPU is planned for as an accelerator is, with small probes. It gives the sizes that were timed."""
    timed, real = [], probing._timed
    monkeypatch.setattr(measure, "on_cpu", lambda: False)
    small = {"MEMBERS": (1, 2), "BATCHES": (512,), "ENVS": (2, 8), "_SECONDS": 0, "_known": {}}
    small |= {"_AGENT": replace(probing._AGENT, hidden_sizes=(4,)), "_cache_folder": lambda: tmp_path}
    for name, value in (small | {"_timed": lambda probes: timed.append(list(probes)) or real(probes)}).items():
        monkeypatch.setattr(probing, name, value)
    return timed


def test_a_run_is_sized_from_probes_that_are_taken_once(probed, tmp_path, capsys):
    run = evorl_ext.train("auto", TINY | {"online.num_envs": 2, "agent.batch_size": 8}, tmp_path / "run")
    assert "On this device a step then takes" in capsys.readouterr().err
    assert run.summary["updates"] > 0
    assert probed == [[1, 2], [512], [2, 8]]
    pendulum = probing.measure_probes(evorl_ext.make_env("gymnax:Pendulum-v1"))
    probing._known.clear()  # as in another process
    assert probing.measure_probes(evorl_ext.make_env("gymnax:Pendulum-v1")).by_envs == pendulum.by_envs
    probing.measure_probes(evorl_ext.make_env("gymnax:CartPole-v1"))
    assert probed[3:] == [[2, 8]]


def test_a_probe_that_may_not_fit_is_not_run(probed, monkeypatch):
    monkeypatch.setattr(probing, "_memory", lambda: 10_000)
    env = evorl_ext.make_env("gymnax:Pendulum-v1")
    assert list(probing._curve("steps", {count: probing._steps(env, count) for count in (2, 1000)})) == [2]


@AGENTS
@pytest.mark.parametrize("part", ["shared", "members", "work"])
def test_shrinking_gives_valid_plans_and_comes_to_an_end(agent, part):
    layers, error = [], DoesNotFitError("", part, share=0.2)
    while keys := smaller(config_for(agent, more=layers), {}, error):
        layers.append(keys)
        plan("auto", [{"env": "brax:hopper", "agent.name": agent}, *layers], HOPPER, Hardware())  # as before probing
        assert len(layers) < 30
    least, first = config_for(agent, more=layers), config_for(agent)
    if part == "shared":
        assert agent == "ppo" or least.online.buffer_size < first.online.buffer_size / 10
    else:
        assert (least.population.size, least.race.survivors) == (2, 1)


def test_shrinking_goes_as_far_as_is_needed_and_leaves_the_users_keys():
    config, error = config_for("sac"), DoesNotFitError("", "members", share=0.3)
    assert smaller(config, {}, error) == {"population.size": 8}
    assert smaller(config, {}, DoesNotFitError("", "members", share=0.9)) == {"population.size": 16}
    assert smaller(config, {"population": {"size": 32}}, error) == {}


def test_a_plan_that_does_not_fit_shrinks_and_trains(tmp_path, capsys, monkeypatch):
    free = 10 * 2**20 * jax.device_count()
    monkeypatch.setattr("evorl_ext.runs.launch.free_memory", lambda: free)
    words = [f"{key}={value}" for key, value in TINY.items()]
    status, _, err = call(capsys, "train", "auto", *words, "online.buffer_size=1000000", "--out", tmp_path / "run")
    assert (status, "Lower online.buffer_size" in err) == (2, True)
    run = evorl_ext.train("auto", TINY, tmp_path / "run")
    assert "made again with online.buffer_size=" in capsys.readouterr().err
    assert run.config["online"]["buffer_size"] < 1_000_000
    assert run.summary["updates"] > 0
