"""Tiny environments, agents and files whose right answers are known."""

import functools
import json
import shutil
import tarfile
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evorl_ext.agents import Agent
from evorl_ext.agents.declare import declarations
from evorl_ext.buffers.batch import Batch
from evorl_ext.build.experiment import Loaded
from evorl_ext.cli.main import main
from evorl_ext.envs.base import Env
from evorl_ext.networks.normalize import Scaling
from evorl_ext.planning.plan import draft
from evorl_ext.reporter import PlainReporter
from evorl_ext.runs.lifecycle import build_experiment
from evorl_ext.spaces import Box
from evorl_ext.storage.folder import FORMAT_VERSION, RunFolder
from evorl_ext.storage.policies import Policies, save_policies
from evorl_ext.trees import repeat

KEY = jax.random.key(0)
TINY = ["agent.hidden_sizes=[8]", "agent.batch_size=8", "pbt.rounds=3", "pbt.updates_per_round=4"]
TINY += ["population.size=3", "fitness.episodes=2", "fitness.test_episodes=5", "env_options.max_steps=10"]
# Most of the suite's time is compiling, so files share these programs through the compile cache.
TINY_SAC = [*TINY, "online.random_steps=5", "online.buffer_size=200", "population.devices=2"]
TINY_SAC += ["pbt.space.loss_weighting={choices: [update, loss]}"]
TINY_REBRAC = [*TINY, "agent.variant=[es,dabt-tbc]", "population.devices=2"]


class Counter(Env):
    """Observes (step, a number drawn for the episode), and pays 1 a step."""

    obs_dim = 2
    actions = Box(np.float32([-1]), np.float32([1]))

    def __init__(self, max_steps=3, terminate_at=None):
        self.max_steps, self.terminate_at = max_steps, terminate_at or 10**6

    def start(self, key):
        obs = jnp.array([0.0, jax.random.uniform(key)])
        return obs, obs

    def advance(self, key, obs, action):
        obs = obs.at[0].add(1)
        return obs, obs, 1.0, obs[0] >= self.terminate_at


class Target(Counter):
    """Pays -(action - 0.5)^2."""

    def advance(self, key, obs, action):
        obs, _, _, terminated = super().advance(key, obs, action)
        return obs, obs, -((action[0] - 0.5) ** 2), terminated


@dataclass(frozen=True)
class Dial(Agent):
    """An agent that plays its hyperparameter `aim`, and goes NaN when `poison` is set."""

    obs_dim: int = 2
    action_dim: int = 1

    def init(self, key, hyperparams):
        return {"tag": jax.random.uniform(key), "aim": jnp.float32(0), "critic": jnp.float32(0)}

    def update(self, key, state, batch, hyperparams):
        critic = state["critic"] + jnp.where(hyperparams["poison"] == 1, jnp.nan, batch.action.mean())
        aim = jnp.where(hyperparams["poison"] == 2, jnp.nan, hyperparams["aim"])
        return state | {"aim": aim, "critic": critic}, {"noise": jax.random.uniform(key)}

    def act(self, key, state, obs):
        return jnp.full((*obs.shape[:-1], 1), state["aim"])

    def explore(self, key, state, carry, obs, hyperparams):
        return self.act(key, state, obs), carry


def unit_scaling(obs_dim=2, action_dim=1):
    return Scaling.unit(obs_dim, action_dim)


def random_batch(size=32, obs_dim=3, action_dim=2, seed=0):
    rng = np.random.default_rng(seed)
    obs, next_obs = rng.normal(size=(2, size, obs_dim)).astype("f")
    action, next_action = rng.uniform(-1, 1, (2, size, action_dim)).astype("f")
    reward, terminated = rng.normal(size=size).astype("f"), np.zeros(size, "f")
    return Batch(obs, action, reward, next_obs, terminated, next_action, np.ones(size, "f"))


class Rig:
    """A small agent with one compiled update, whose hyperparameters a test changes by name."""

    def __init__(self, cls, **given):
        self._values = {name: given.pop(name) for name in list(given) if name in declarations(cls.Hyperparams)}
        self.agent = cls(3, 2, hidden_sizes=(16, 16), **given)
        self.state = jax.jit(self.agent.init)(KEY, self.hyperparams())
        self._update = jax.jit(self.agent.update)

    def hyperparams(self, **changes):
        return self.agent.Hyperparams(**self._values | changes)

    def train(self, updates=1, batch=None, state=None, key=KEY, **changes):
        state = state or self.state
        for _ in range(updates):
            state, metrics = self._update(key, state, batch or random_batch(), self.hyperparams(**changes))
        return state, metrics


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            if array is not None:
                file[name] = array
    return path


def pendulum_file(path, rows=40, **changes):
    rng = np.random.default_rng(0)
    arrays = {
        "observations": rng.normal(2, 3, (rows, 3)),
        "actions": rng.uniform(-2, 2, (rows, 1)),
        "rewards": rng.normal(size=rows),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % 10 == 9,
    }
    return write_hdf5(path, **arrays | changes)


def read_lines(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def noisy(tree, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype("f"), tree)


def call(capsys, *args):
    """The command's exit status, standard output and standard error."""
    with pytest.raises(SystemExit) as stop:
        main([str(arg) for arg in args])
    return stop.value.code, *capsys.readouterr()


def save_alone(folder, policy):
    """As the only member of that run."""
    policies = Policies({"main": repeat(policy, 1)}, ["main"], 0, policy)
    save_policies(RunFolder(folder), policies, SimpleNamespace(agent=None))


def unpack_stored(folder, version=FORMAT_VERSION):
    """Tiny runs of every kind, which cost no compiling: `sac-finished`, `ga-unfinished` and so on."""
    shutil.copytree(_unpacked(version).name, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return folder


@functools.cache
def _unpacked(version):
    scratch = tempfile.TemporaryDirectory()
    with tarfile.open(Path(__file__).parent / "stored" / f"format-{version}.tar.xz") as archive:
        archive.extractall(scratch.name, filter="data")
    return scratch


def built(config, overrides=(), resuming=False):
    """All that a run would train with."""
    return build_experiment(draft(config, overrides)[0], Loaded(), PlainReporter(), resuming)


def traced_round(experiment):
    """On shapes alone, laid out over the devices as in a run."""
    workflow, inputs = experiment.workflow, experiment.inputs_for(experiment.config, None)
    state = jax.eval_shape(workflow.init, KEY, inputs)
    where = workflow.population.shardings(state)
    state = jax.tree.map(lambda leaf, at: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=at), state, where)
    return jax.jit(workflow.step, donate_argnums=0).trace(state)


@contextmanager
def compilations():
    """The names of the programs that are compiled within it, or read from the cache on disk."""
    names = []

    def listen(event, seconds, fun_name=None, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
