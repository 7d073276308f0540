"""Online training in simulators on the host."""

import os
import signal
from dataclasses import dataclass
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import simulators
from helpers import KEY, call, read_lines
from numpy.testing import assert_allclose
from processes import record

import evorl_ext
from evorl_ext import InputError, SimulatorError, agents
from evorl_ext.config.resolve import resolve
from evorl_ext.planning.plan import draft
from evorl_ext.runs.clock import Clock
from evorl_ext.storage import checkpoints
from evorl_ext.storage.folder import RunFolder
from evorl_ext.workflows.gatherer import EpisodeReturns

WALK = "gymnasium:simulators:Walk-v0"


class JaxWalk(evorl_ext.Env):
    actions = evorl_ext.Box(np.float32([-0.5]), np.float32([1]))
    max_steps = 4

    def start(self, key):
        return jnp.zeros(2), jnp.zeros(2)

    def advance(self, key, obs, action):
        obs += jnp.append(action, 1)
        return obs, obs, obs[0], obs[0] > 1


@dataclass(frozen=True)
class Paced(agents.Agent):
    """It draws no random numbers. Its environments end early, at the time limit, and in both ways at once."""

    needs = agents.Needs("replay")

    class Hyperparams(agents.Hyperparams):
        pace: float = agents.hyperparam(0.0, "Its action.")

    def init(self, key, hyperparams):
        return {"updates": jnp.float32(0), "paid": jnp.float32(0)}

    def update(self, key, state, batch, hyperparams):
        return state | {"updates": state["updates"] + 1}, {"paid": state["paid"]}

    def act(self, key, state, obs):
        return jnp.zeros((*obs.shape[:-1], 1))

    def explore(self, key, state, carry, obs, hyperparams):
        return hyperparams.pace + jnp.array([[0.4], [-0.3], [0.05]]) + 0.01 * obs[:, 1:], carry

    def observe(self, state, carry, reward, done, hyperparams):
        return state | {"paid": state["paid"] + reward.sum()}, carry


PACED = {"agent.name": Paced, "population": {"size": 3, "devices": 2}, "fitness": {"episodes": 2, "test_episodes": 5}}
PACED |= {"online": {"num_envs": 3, "random_steps": 0, "buffer_size": 500, "updates_per_step": 2}}
PACED |= {"pbt": {"rounds": 3, "updates_per_round": 24, "exploit": "none"}, "grid.values.pace": [0.0, -0.01, 0.01]}
PACED["online"]["buffer"] = "shared"


def stored(run):
    return checkpoints.newest(RunFolder(run.path), "state", print).tree


def alive(folder):
    pids = {int(path.stem) for path in folder.glob("*.pid")} - {os.getpid()}
    assert pids
    return [pid for pid in pids if psutil.pid_exists(pid)]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return evorl_ext.train(PACED, {"env": JaxWalk}, tmp_path_factory.mktemp("walk"), quiet=True)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_host_and_a_jax_version_fill_the_buffer_with_the_same_transitions(compiled, workers, tmp_path):
    hosted = evorl_ext.train(PACED, {"env": WALK, "env_options.workers": workers}, tmp_path, quiet=True)
    ours, theirs = stored(hosted), stored(compiled)
    assert ours["buffer.size"] == 3 * 3 * 3 * 12 == hosted.summary["env_steps"]
    for name in ("buffer.rows", "members.main.agent.updates", "members.main.agent.paid"):
        assert_allclose(ours[name], theirs[name], rtol=1e-5, atol=1e-6)
    next_time, terminated, last = ours["buffer.rows"][: ours["buffer.size"], [3, -2, -1]].T
    assert {(2, 1, 1), (4, 0, 1), (4, 1, 1)} <= set(zip(next_time, terminated, last, strict=True))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", r"(?s)failed at step 2 of an episode.*simulators.py.*ZeroDivisionError: the valve is stuck"),
        ("hangs", "hangs: it has not answered for 2 s"),
        ("dies", "died: its process was ended by SIGKILL"),
        ("nan", "a reward that is NaN or infinite"),
        ("shape", r"has shape \(3,\), and must have \(2,\)"),
    ],
)
def test_a_broken_simulator_stops_the_run_after_a_checkpoint_and_leaves_no_worker(fault, message, tmp_path):
    given = {
        "env": "gymnasium:simulators:Faulty-v0",
        "env_options": {"kwargs": {"folder": str(tmp_path)}, "timeout": 2},
    }

    def spoil(line):
        if line["round"] == 2:
            (tmp_path / "fault").write_text(fault)

    with pytest.raises(SimulatorError, match=message) as error:
        evorl_ext.train(PACED, given, tmp_path / "run", quiet=True, callback=spoil)
    assert "In round 3" in str(error.value)
    assert "training step 26" in str(error.value)
    assert "The checkpoint of round 2 is intact" in str(error.value)
    assert alive(tmp_path) == []

    if fault == "raises":
        (tmp_path / "fault").unlink()
        state = stored(evorl_ext.resume(tmp_path / "run", quiet=True))
        assert state["members.main.agent.updates"].tolist() == [72] * 3
        assert state["buffer.size"] == 3 * 3 * 3 * 12


def test_an_interrupt_saves_and_leaves_no_worker(tmp_path):
    given = {"env": "gymnasium:simulators:Faulty-v0", "env_options.kwargs": {"folder": str(tmp_path)}}
    with pytest.raises(KeyboardInterrupt, match="The checkpoint of round 1 is intact"):
        evorl_ext.train(PACED, given, tmp_path / "run", callback=lambda _: os.kill(os.getpid(), signal.SIGINT))
    assert alive(tmp_path) == []


def test_a_budget_of_steps_counts_every_step_that_the_simulator_takes(tmp_path, monkeypatch):
    taken, step = [], simulators.Walk.step
    monkeypatch.setattr(simulators.Walk, "step", lambda *given: taken.append(1) or step(*given))
    given = {"env": WALK, "env_options.workers": 0, "budget.env_steps": 500, "online.random_steps": 3}
    summary = evorl_ext.train(PACED, given, tmp_path, quiet=True).summary
    assert len(taken) == summary["env_steps"] + summary["evaluation_steps"]
    assert 350 < len(taken) <= 500


def test_a_race_keeps_its_minutes_though_its_rounds_grow_slower(monkeypatch):
    now, spent = 0.0, 0
    monkeypatch.setattr("evorl_ext.runs.clock.time", SimpleNamespace(perf_counter=lambda: now))
    config = draft("auto", {"env": WALK, "budget.minutes": 10, "fitness.test_episodes": 1})[0]
    clock = Clock(config, began=0.0, trains_on_host=True)
    while not clock.is_over(0, spent, 2):
        scoring = 0.1 + now / 100
        now, spent = now + 2 + scoring, spent + 2
        clock.plan_again(spent, 2 + scoring, scoring)
    assert 570 < now < 600
    longer, _ = resolve(clock.config.resolved(), {"budget.minutes": 20})
    assert longer.rounds == pytest.approx(2 * clock.config.rounds, rel=0.05)


def test_ppo_races_on_a_callables_tuples_and_choices(tmp_path, capsys):
    given = {
        "env": simulators.rooms,
        "budget.updates": 1000,
        "population.size": 2,
        "race.survivors": 1,
        "agent.hidden_sizes": [16],
    }
    given |= {"online": {"num_envs": 8, "rollout_steps": 8}, "agent.batch_size": 32, "pbt.updates_per_round": 80}
    run = evorl_ext.train("auto", given | {"fitness.test_episodes": 50, "population.devices": 1}, tmp_path)
    assert "Warning" not in capsys.readouterr().err
    assert run.summary["agent"] == "ppo"
    assert run.summary["cuts"]
    assert run.summary["test_return"] == 4
    assert run.policy()((6, [0.0]))[0][1] == 6
    assert call(capsys, "evaluate", tmp_path, "--no-trust")[0] == 2
    assert "scores 4" in call(capsys, "evaluate", tmp_path)[1]


@pytest.mark.parametrize("strategy", ["ga", "open_es"])
def test_evolution_on_the_host_is_evolution_in_jax(strategy, tmp_path):
    """Two slots are padding."""
    config = {"population": {"size": 10, "devices": 4}, "agent.hidden_size": 3, "fitness.test_episodes": 2}
    config |= {"evolution": {"strategy": strategy, "generations": 3, "generations_per_call": 1}, "fitness.episodes": 1}
    runs = [evorl_ext.train(config, {"env": env}, tmp_path / name) for name, env in (("a", WALK), ("b", JaxWalk))]
    for ours, theirs in zip(*(read_lines(run.path) for run in runs), strict=True):
        assert_allclose(ours["fitness"], theirs["fitness"], atol=1e-4)
        assert ours["env_steps"] == theirs["env_steps"]
    assert len({line["fitness"][0] for line in record(runs[0].path)}) == 3
    assert_allclose(*(run.summary["final_fitness"] for run in runs), atol=1e-4)
    assert len(runs[0].summary["final_fitness"]) == 10 + (strategy != "ga")
    actions = [run.policy()(np.ones(2), run.policy().reset(KEY))[0] for run in runs]
    assert_allclose(*actions, atol=1e-4)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("gymnasium:simulators:Wlak-v0", "Did you mean 'gymnasium:simulators:Walk-v0'"),
        ("gymnasium:nowhere:Walk-v0", "cannot find python:nowhere"),
        (os.getcwd, "gives a str"),
    ],
)
def test_an_environment_that_cannot_be_made_is_named(env, message, tmp_path):
    with pytest.raises(InputError, match=message):
        evorl_ext.train(PACED, {"env": env}, tmp_path)


@dataclass(frozen=True)
class Stalling(agents.Agent):
    """It soon plays its `peak`, and explores by the worst action."""

    needs = agents.Needs("replay")

    class Hyperparams(agents.Hyperparams):
        peak: float = 0.0

    def init(self, key, hyperparams):
        return {"action": jnp.float32(-1), "inherited": jnp.float32(0)}

    def update(self, key, state, batch, hyperparams):
        return state | {"action": (state["action"] + hyperparams.peak) / 2}, {"inherited": state["inherited"]}

    def act(self, key, state, obs):
        return jnp.full((*obs.shape[:-1], 1), state["action"])

    def explore(self, key, state, carry, obs, hyperparams):
        return -jnp.ones((len(obs), 1)), carry

    def shrunk(self, state, fresh, hyperparams):
        return fresh | {"inherited": state["action"]}


def test_a_challenge_ranks_by_steps_that_all_reach_the_buffer_and_leaves_a_stall(tmp_path, monkeypatch, capsys):
    taken, step = [], simulators.Walk.step
    monkeypatch.setattr(simulators.Walk, "step", lambda *given: taken.append(1) or step(*given))
    config = {"env": WALK, "env_options.workers": 0, "agent.name": Stalling, "budget.env_steps": 2000}
    config |= {"population.size": 3, "race": {"rule": "challenge", "survivors": 1}}
    config |= {"fitness": {"in_training": True, "episodes": 2, "test_episodes": 5}}
    config |= {"online": {"num_envs": 4, "random_steps": 4, "buffer_size": 2000}}
    config |= {"pbt": {"updates_per_round": 8, "winner": "playoff", "starts": [{"peak": p} for p in (-0.2, 0.0, -0.6)]}}
    run = evorl_ext.train(config, (), tmp_path)
    summary, lines = run.summary, read_lines(tmp_path)

    assert len(taken) == summary["env_steps"] + summary["evaluation_steps"] <= 2000
    assert stored(run)["buffer.size"] == summary["env_steps"] > 0.95 * len(taken)
    assert all(len(line["member"]) == 1 for line in lines)
    # An action of 0 walks 0.25 a step, which earns 2.5. Had the others' episodes counted, it would be far less.
    assert summary["best_member"] == 1
    assert summary["test_return"] == pytest.approx(2.5, abs=1e-3) == max(line["fitness"][0] for line in lines)
    assert {entry["episodes"] for entry in summary["playoff"]} == {2}

    stall = next(line for line in lines if "woken_as" in line)
    assert (stall["woken_as"], stall["restarted"]) == ({"1": 0}, [1])
    assert lines[stall["round"]]["inherited"] == pytest.approx([-0.2], abs=1e-3)
    assert "member 1 starts again from the shrunken weights of member 0" in capsys.readouterr().err
    assert run.schedule.index[0] == stall["round"] + 1
    assert evorl_ext.resume(tmp_path, {"budget.env_steps": 2200}, quiet=True).summary["best_member"] == 1


def test_a_challenger_of_another_shape_begins_afresh_on_the_shared_buffer_and_can_win(tmp_path):
    config = {"env": WALK, "env_options.workers": 0, "agent.name": Stalling, "budget.env_steps": 2000}
    config |= {"population.size": 2, "race": {"rule": "challenge", "survivors": 1}}
    config |= {"fitness": {"in_training": True, "episodes": 2, "test_episodes": 5}}
    config |= {"online": {"num_envs": 4, "random_steps": 4, "buffer_size": 2000}}
    config |= {"groups": {"usual": {}, "other": {"agent": {"batch_size": 3}}}}
    starts = [{"group": "usual", "peak": -0.2}, {"group": "other", "peak": 0.0}]
    config |= {"pbt": {"updates_per_round": 8, "winner": "playoff", "starts": starts}}
    run = evorl_ext.train(config, (), tmp_path, quiet=True)
    assert not any("woken_as" in line for line in read_lines(tmp_path))
    assert (run.summary["best_member"], stored(run)["buffer.size"]) == (1, run.summary["env_steps"])
    assert run.summary["test_return"] == pytest.approx(2.5, abs=1e-3)


def test_fitness_from_training_is_of_the_episodes_that_ended_or_else_of_the_last_that_did():
    returns = EpisodeReturns((1, 2), max_steps=10)
    returns.add(np.array([[[1.0, 3.0]]]), np.array([[[False, False]]]))
    assert returns.take_means().tolist() == [20]  # 2 a step so far
    returns.add(np.array([[[1.0, 3.0], [5.0, 3.0], [1.0, 3.0]]]), np.array([[[1, 0], [1, 1], [0, 0]]], bool))
    assert returns.take_means() == pytest.approx((2 + 5 + 9) / 3)
    returns.add(np.array([[[1.0, 1.0]]]), np.array([[[False, False]]]))
    assert returns.take_means() == pytest.approx((2 + 5 + 9) / 3)
    returns.add(np.array([[[1.0, 1.0]]]), np.array([[[True, False]]]))
    assert returns.take_means().tolist() == [3]


def test_a_compiled_simulator_has_no_fitness_from_training(tmp_path):
    with pytest.raises(InputError, match=r"fitness\.in_training is for a simulator on the host"):
        evorl_ext.train(PACED, {"env": JaxWalk, "fitness.in_training": True}, tmp_path)
