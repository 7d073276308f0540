"""A user's classes and files, written to the first release's docs and the changelog."""

import importlib
import io
import json
import tarfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evorl_ext
from evorl_ext import agents
from evorl_ext.cli.main import main


@dataclass(frozen=True)
class Mean(agents.Agent):
    """Offline. It moves its one action towards the data's mean, plus `offset`."""

    needs = agents.Needs("dataset")
    start: float = 0.0
    label: str = "mean"
    sizes: tuple = (1, 2)

    class Hyperparams(agents.Hyperparams):
        rate: float = 0.5
        offset: float = 0.0
        never_read: float = 1.0

    def init(self, key, hyperparams):
        return {"action": jnp.full(self.action_dim, self.start), "updates": 0, "key": key}

    def update(self, key, state, batch, hyperparams):
        assert batch.obs.shape == batch.next_obs.shape == (len(batch.reward), self.obs_dim)
        assert batch.terminated.shape == batch.has_next_action.shape == batch.reward.shape
        assert batch.next_action.shape == batch.action.shape
        gap = batch.action.mean(axis=0) + hyperparams.offset - state["action"]
        moved = state["action"] + hyperparams.rate * gap
        return {"action": moved, "updates": state["updates"] + 1, "key": key}, {"gap": jnp.abs(gap).sum()}

    def act(self, key, state, obs):
        return jnp.broadcast_to(jnp.clip(state["action"], -1, 1), (*obs.shape[:-1], self.action_dim))


class Climber(agents.Agent):
    """Online. It moves its one action towards those that were paid more."""

    needs = agents.Needs("replay")

    class Hyperparams(agents.Hyperparams):
        rate: float = 0.5

    def init(self, key, hyperparams):
        return jnp.zeros(self.action_dim)

    def update(self, key, state, batch, hyperparams):
        best = batch.action[batch.reward.argmax()]
        return state + hyperparams.rate * (best - state), {}

    def act(self, key, state, obs):
        return jnp.broadcast_to(state, (*obs.shape[:-1], self.action_dim))

    def explore(self, key, state, carry, obs, hyperparams):
        return jax.random.uniform(key, (len(obs), self.action_dim), minval=-1, maxval=1), carry


class Aim(evorl_ext.Env):
    """Pays minus the distance from the action, in [0, 10], to `goal`."""

    actions = evorl_ext.Box(low=np.array([0.0]), high=np.array([10.0]))
    max_steps = 4

    def __init__(self, goal=2.0):
        self.goal = goal

    def start(self, key):
        return {"time": 0}, jax.random.uniform(key, (3,))

    def advance(self, key, simulator, action):
        return {"time": simulator["time"] + 1}, jax.random.uniform(key, (3,)), -jnp.abs(action[0] - self.goal), False


class Pick(Aim):
    """Pays 1 for the last of three actions."""

    actions = evorl_ext.Discrete(size=3)

    def advance(self, key, simulator, action):
        return simulator, jnp.ones(3), 1.0 * (action == 2), False


def arrays(rows=40):
    rng = np.random.default_rng(0)
    return {
        "observations": rng.normal(size=(rows, 3)),
        "actions": rng.uniform(-2, 2, (rows, 1)),
        "rewards": rng.normal(size=rows),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % 10 == 9,
    }


def data_file(folder):
    np.savez(folder / "data.npz", **arrays())
    return str(folder / "data.npz")


def stored_runs(folder):
    importlib.import_module("own_agent")  # one of the runs names it, as a program that defines its own agent would
    with tarfile.open(Path(__file__).parents[1] / "stored" / "format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def lines(folder):
    return [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


def command(*args):
    """In this process, which has imported and compiled much of it. Other tests start the command by itself."""
    with (
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stop,
    ):
        main(list(map(str, args)))
    return SimpleNamespace(returncode=stop.value.code, stdout=out.getvalue(), stderr=err.getvalue())
