"""A policy given the wrong thing, a simulator that breaks, and waits that would look like a hang."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import KEY, Counter, random_batch, unpack_stored

import evorl_ext
from evorl_ext import InputError
from evorl_ext.agents import BC
from evorl_ext.build.simulator import fitted
from evorl_ext.build.task import build_problem
from evorl_ext.config.resolve import resolve
from evorl_ext.errors import DivergedError
from evorl_ext.population.devices import local_gpus
from evorl_ext.reporter import Reporter
from evorl_ext.runs import compiler
from evorl_ext.runs.summary import simulator_fault
from evorl_ext.workflows.baselines import Baselines

AGENT = BC(3, 2, hidden_sizes=(8,))


@pytest.fixture(scope="module")
def policy():
    return AGENT.policy(AGENT.init(KEY, BC.Hyperparams()))


def test_a_policy_takes_pandas(policy):
    obs = random_batch().obs
    assert policy(pd.Series(obs[0], ["x", "y", "z"]))[0].tolist() == policy(obs[0])[0].tolist()
    assert policy(pd.DataFrame(obs))[0].tolist() == policy(obs)[0].tolist()


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ([1, np.nan, 3], r"is nan at \[1\]"),
        (jnp.array([[1, 2, 3], [1, 2, jnp.inf]]), r"is inf at \[1, 2\]"),
        ([1, 1e300, 3], "is inf"),
        ([1, None, 3], "is nan"),
        (None, "not None"),
        ("1", "not '1'"),
        (pd.Series([1, "Bad", 3]), "Series of numbers"),
        ((np.zeros(3), {}), "Give only its first part"),
        ((np.zeros(3), 0.0, False, False, {}), "Give only its first part"),
    ],
)
def test_what_a_policy_cannot_take_is_named(policy, obs, message):
    with pytest.raises(InputError, match=message):
        policy(obs)


def test_a_policy_with_a_memory_needs_its_carry(tmp_path):
    with pytest.raises(InputError, match=r"policy\.reset"):
        evorl_ext.load_policy(unpack_stored(tmp_path) / "es-finished")(np.ones(3))


def test_under_jit_a_policy_checks_no_values(policy):
    assert np.isnan(jax.jit(policy)(np.full(3, np.nan))[0]).all()


def test_an_action_entry_that_never_changes_is_held():
    batch = random_batch()
    arrays = {"obs": batch.obs, "actions": batch.action * [1, 0] + [0, 7], "rewards": batch.reward}
    dataset = evorl_ext.load_dataset(arrays | {"dones": np.arange(32) % 8 == 7})
    config = resolve("pbt-bc-pendulum", {"env": None, "data.path": "unread.h5"})[0]
    task = build_problem(config, dataset, None, None, Reporter()).task
    state, metrics = jax.jit(AGENT.update)(
        KEY, AGENT.init(KEY, BC.Hyperparams()), task.table.sample(KEY, 8), BC.Hyperparams()
    )
    actions = AGENT.policy(state, task.scaling)(batch.obs)[0]
    assert np.isfinite(metrics["actor_loss"])
    assert (actions[:, 1] == 7).all()
    assert actions[:, 0].std() > 0


class Spoiled(Counter):
    def advance(self, key, obs, action):
        obs, _, _, terminated = super().advance(key, obs, action)
        return obs, obs, jnp.log(1 - obs[0]), terminated


def test_a_reward_of_nan_is_blamed_on_the_environment(tmp_path, capsys):
    small = {"env": Spoiled, "population.size": 4, "agent.hidden_size": 2, "evolution.generations": 1}
    with pytest.raises(DivergedError, match="The environment gives a reward") as error:
        evorl_ext.train("ga-rnn-cartpole", small, tmp_path)
    assert "learning rates" not in str(error.value)
    assert "Warning: The environment gives" in capsys.readouterr().err


def test_a_rare_nan_is_not_rounded_to_none():
    assert "in under 1% of the episodes" in simulator_fault(Baselines(None, None, None, 0, 0, broken=0.002))


@pytest.mark.parametrize(("low", "high", "fits"), [(-1, 1, True), (-2, 2, True), (0, 1, False), (-1, 0.5, False)])
def test_a_policy_whose_actions_pass_another_environments_bounds_is_refused(low, high, fits, policy):
    env = evorl_ext.make_env("gymnax:Pendulum-v1")
    env.actions = evorl_ext.Box(np.float32([-1, low]), np.float32([1, high]))
    if fits:
        assert fitted(policy, env, "it").scaling is policy.scaling
        return
    with pytest.raises(evorl_ext.InputError, match=f"action 1 goes from -1 to 1, and it takes {low} to {high}"):
        fitted(policy, env, "it")


def test_a_long_compile_shows_signs_of_life(monkeypatch):
    class Listener(Reporter):
        heard = threading.Event()

        def note(self, message):
            if message.startswith("Still compiling"):
                self.heard.set()

    monkeypatch.setattr("evorl_ext.reporter.HEARTBEAT", 0.01)
    with compiler.Compiler(Listener()).compiling("something"):
        assert Listener.heard.wait(60)


def slurm(tasks, node, rank, **more):
    return {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": str(node), "SLURM_LOCALID": str(rank)} | more


@pytest.mark.parametrize(
    ("environ", "share"),
    [
        (slurm("1(x2)", 1, 0), [0, 1, 2, 3]),
        (slurm("4(x2),2", 2, 1), [2, 3]),
        (slurm("4", 0, 3), [3]),
        (slurm("2", 0, 1, SLURM_GPUS_PER_TASK="4"), [0, 1, 2, 3]),
        (slurm("4", 0, 3, CUDA_VISIBLE_DEVICES="3"), [0]),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}, [0, 1]),
        (slurm("1", 0, 0, JAX_LOCAL_DEVICE_IDS="2"), None),
        (slurm("1", 0, 0, CUDA_VISIBLE_DEVICES=""), None),
        ({}, None),
    ],
)
def test_a_nodes_gpus_are_shared_among_its_processes(environ, share):
    assert local_gpus({"CUDA_VISIBLE_DEVICES": "4,5,6,7"} | environ) == share
