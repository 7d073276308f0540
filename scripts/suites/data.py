"""Makes the offline tasks' datasets. They are kept, so that every method and seed reads the same one."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

import evorl_ext
from evorl_ext.config.layers import stack
from suites.schema import Recorded, Words
from suites.trials import finished

SEED = 7777
_TEACHER = {"seed": SEED, "budget.updates": 30_000}
_STAGES = 10
_ARRAYS = {"observations": "obs", "actions": "action", "rewards": "reward", "next_observations": "next_obs"}
_ARRAYS |= {"terminals": "terminated", "timeouts": "truncated"}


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


def record(wanted: Recorded, config: Words, path: Path) -> None:
    """In the simulator of a task's `config`, unless it is there already."""
    if path.exists():
        return
    given = stack({}, config[1:])[0]
    task, teacher = {key: given[key] for key in given if key.startswith("env")}, Path(f"{path}-teacher")
    path.parent.mkdir(parents=True, exist_ok=True)
    if wanted.kind == "middling":
        _middling(wanted, task, teacher, path)
        return
    parts = _episodes(wanted, task, teacher)
    arrays: Any = {key: np.concatenate([getattr(part, field) for part in parts]) for key, field in _ARRAYS.items()}
    np.savez(f"{path}-unfinished.npz", **arrays)
    Path(f"{path}-unfinished.npz").rename(path)


def _episodes(wanted: Recorded, task: dict[str, Any], teacher: Path) -> list[evorl_ext.Dataset]:
    env, key = evorl_ext.make_env(task["env"], **task.get("env_options", {})), jax.random.key(SEED)
    if wanted.kind == "random":
        return [evorl_ext.collect(env, key, wanted.episodes)]
    if wanted.kind == "narrow":
        operator = evorl_ext.Policy(_Operator(env.obs_dim), (), evorl_ext.Scaling.of(env))
        return [evorl_ext.collect(env, key, wanted.episodes, operator)]
    if wanted.kind == "expert":
        return [evorl_ext.collect(env, key, wanted.episodes, finished("auto", task | _TEACHER, teacher).policy())]
    return _replay(wanted.episodes, task, env, key)


def _middling(wanted: Recorded, task: dict[str, Any], teacher: Path, path: Path) -> None:
    """The noisy episodes of the first member of a run to score `between` two returns."""

    def middling(line: dict[str, Any]) -> list[int]:
        scores = zip(line["member"], line["fitness"], strict=True)
        return [member for member, fitness in scores if wanted.between[0] < fitness < wanted.between[1]]

    finished("auto", task | {"seed": SEED, "budget.env_steps": 500_000, "pbt.winner": "last"}, teacher, middling)
    member = middling(json.loads((teacher / "metrics.jsonl").read_text().splitlines()[-1]))[0]
    words = ["collect", teacher, "--member", member, "--episodes", wanted.episodes, "--noise", 0.1, "--out", path]
    subprocess.run([sys.executable, "-m", "evorl_ext", "data", *map(str, words)], check=True)


def _replay(episodes: int, task: dict[str, Any], env: evorl_ext.Env, key: jax.Array) -> list[evorl_ext.Dataset]:
    """Noisy episodes from each stage of one agent's learning."""
    alone = {"population.size": 1, "pbt.rounds": _STAGES, "pbt.updates_per_round": 1000, "online.num_envs": 64}
    workflow: Any
    workflow, inputs = evorl_ext.make_workflow("auto", task | alone | {"seed": SEED})
    state, step, parts = jax.jit(workflow.init)(key, inputs), jax.jit(workflow.step), []
    for stage_key in jax.random.split(key, _STAGES):
        member = jax.tree.map(lambda leaf: leaf[0], state.members["main"].agent)
        policy = jax.device_get(workflow.groups[0].trainer.agent.policy(member, evorl_ext.Scaling.of(env)))
        parts.append(evorl_ext.collect(env, stage_key, episodes // _STAGES, policy, noise=0.3))
        state, _ = step(state)
    return parts
