"""Record the datasets that our own studies read, in data/own. One that is there already is kept.

    PYTHONPATH=scripts python scripts/make_datasets.py [NAME ...]

With no names, it records all but hopper-middling, which takes long.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from tasks.plants import PLANTS

import evorl_ext

FOLDER, SEED = Path("data", "own"), 7777
_REACTOR, _SWING_UP = "python:tasks.envs.Reactor", "python:tasks.envs.SwingUp"
# The simulator and the number of episodes. A name ends in the kind of policy that plays them.
EPISODES = {
    "pendulum-random": ("gymnax:Pendulum-v1", 200),
    "pendulum-expert": ("gymnax:Pendulum-v1", 30),
    "mountain-car-replay": ("gymnax:MountainCarContinuous-v0", 100),
    "reactor-narrow": (_REACTOR, 200),
    "swing-up-replay": (_SWING_UP, 100),
    "reactor-random": (_REACTOR, 200),
    "cartpole-random": ("gymnax:CartPole-v1", 2000),
    "acrobot-replay": ("gymnax:Acrobot-v1", 100),
    "cartpole-expert": ("gymnax:CartPole-v1", 30),
    "reacher-expert": ("gymnax:Reacher-misc", 100),
    "reacher-replay": ("gymnax:Reacher-misc", 300),
    "catch-random": ("gymnax:Catch-bsuite", 2000),
}
_MIDDLING = "hopper-middling"
_STAGES = 10
_ARRAYS = {
    "observations": "obs",
    "actions": "action",
    "rewards": "reward",
    "next_observations": "next_obs",
    "terminals": "terminated",
    "timeouts": "truncated",
}


@dataclass(frozen=True)
class _Operator:
    """Sluggish and noisy, and within the middle third of the actions' range."""

    obs_dim: int
    batched: ClassVar[bool] = False

    def reset(self, params: Any, key: jax.Array) -> jax.Array:
        return key

    def __call__(self, params: Any, obs: jax.Array, carry: jax.Array) -> tuple[jax.Array, jax.Array]:
        carry, key = jax.random.split(carry)
        action = 0.004 * (obs[:1] - 350) + jax.random.uniform(key, (1,), minval=-0.28, maxval=0.28)
        return jnp.clip(action, -0.32, 0.32), carry


def _finished(keys: dict[str, Any], out: Path, callback: Any = None) -> evorl_ext.Run:
    """A run of `auto`. One that has begun goes on, and one that has ended is left as it is."""
    if not (out / "config.yaml").exists():
        return evorl_ext.train("auto", keys | {"seed": SEED}, out, quiet=True, callback=callback)
    run = evorl_ext.load_run(out)
    return run if run.finished else evorl_ext.resume(out, quiet=True, callback=callback)


def _replay(name: str, episodes: int, env: evorl_ext.Env, key: jax.Array) -> list[evorl_ext.Dataset]:
    """Noisy episodes from each stage of one agent's learning."""
    alone = {"population.size": 1, "pbt.rounds": _STAGES, "pbt.updates_per_round": 1000, "online.num_envs": 64}
    workflow: Any
    workflow, inputs = evorl_ext.make_workflow("auto", alone | {"env": name, "seed": SEED})
    state, step, parts = jax.jit(workflow.init)(key, inputs), jax.jit(workflow.step), []
    for stage_key in jax.random.split(key, _STAGES):
        member = jax.tree.map(lambda leaf: leaf[0], state.members["main"].agent)
        policy = jax.device_get(workflow.groups[0].trainer.agent.policy(member, evorl_ext.Scaling.of(env)))
        parts.append(evorl_ext.collect(env, stage_key, episodes // _STAGES, policy, noise=0.3))
        state, _ = step(state)
    return parts


def _write_episodes(name: str, path: Path) -> None:
    (simulator, episodes), kind = EPISODES[name], name.rpartition("-")[2]
    env, key = evorl_ext.make_env(simulator), jax.random.key(SEED)
    if kind == "replay":
        parts = _replay(simulator, episodes, env, key)
    else:
        policy = None  # random actions
        if kind == "narrow":
            policy = evorl_ext.Policy(_Operator(env.obs_dim), (), evorl_ext.Scaling.of(env))
        elif kind == "expert":
            policy = _finished({"env": simulator, "budget.updates": 30_000}, FOLDER / f"{name}-teacher").policy()
        parts = [evorl_ext.collect(env, key, episodes, policy)]
    arrays: Any = {key: np.concatenate([getattr(part, field) for part in parts]) for key, field in _ARRAYS.items()}
    np.savez(path, **arrays)


def _record_a_middling_hopper(path: Path) -> None:
    """The noisy episodes of the first member of a run to score about 1,500."""

    def middling(line: dict[str, Any]) -> list[int]:
        scores = zip(line["member"], line["fitness"], strict=True)
        return [member for member, fitness in scores if 1150 < fitness < 1750]

    teacher = FOLDER / f"{path.name}-teacher"
    _finished({"env": "gymnasium:Hopper-v5", "budget.env_steps": 500_000, "pbt.winner": "last"}, teacher, middling)
    member = middling(json.loads((teacher / "metrics.jsonl").read_text().splitlines()[-1]))[0]
    words = ["collect", teacher, "--member", member, "--episodes", 200, "--noise", 0.1, "--out", path]
    subprocess.run([sys.executable, "-m", "evorl_ext", "data", *map(str, words)], check=True)


def record(name: str) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    if name == _MIDDLING:
        if not (FOLDER / name).exists():
            _record_a_middling_hopper(FOLDER / name)
        _finished({"env": None, "data.path": str(FOLDER / name), "budget.updates": 40_000}, FOLDER / f"{name}-run")
        return
    path = FOLDER / (f"{name}.csv" if name in PLANTS else f"{name}.npz")
    if path.exists():
        return
    unfinished = path.with_stem(f"{name}-unfinished")
    if name in PLANTS:
        PLANTS[name].write_log(unfinished, SEED)
    else:
        _write_episodes(name, unfinished)
    unfinished.rename(path)


if __name__ == "__main__":
    usual = [*PLANTS, *EPISODES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*usual, _MIDDLING]))
    names = parser.parse_args().names or usual
    if unknown := set(names) - {*usual, _MIDDLING}:
        parser.error(f"there is no dataset {unknown.pop()}")
    for wanted in names:
        record(wanted)
        print(f"{wanted} is in {FOLDER}.", flush=True)
