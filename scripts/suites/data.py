"""Makes the offline tasks' datasets. They are kept, so that every method and seed reads the same one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

import evorl_ext
from suites.tasks import Task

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


def dataset(name: str, task: Task, folder: Path) -> Path:
    path = folder / f"{name}.npz"
    if not path.exists():
        parts = _episodes(task, folder / f"{name}-teacher")
        arrays: Any = {key: np.concatenate([getattr(own, field) for own in parts]) for key, field in _ARRAYS.items()}
        np.savez(folder / f"{name}-unfinished.npz", **arrays)
        (folder / f"{name}-unfinished.npz").rename(path)
    return path


def _episodes(task: Task, teacher: Path) -> list[evorl_ext.Dataset]:
    env, key = evorl_ext.make_env(task.env["env"], backend=task.env.get("env_options.backend")), jax.random.key(SEED)
    if task.data == "random":
        return [evorl_ext.collect(env, key, task.episodes)]
    if task.data == "narrow":
        operator = evorl_ext.Policy(_Operator(env.obs_dim), (), evorl_ext.Scaling.of(env))
        return [evorl_ext.collect(env, key, task.episodes, operator)]
    if task.data == "expert":
        run = evorl_ext.resume(teacher) if teacher.exists() else evorl_ext.train("auto", task.env | _TEACHER, teacher)
        return [evorl_ext.collect(env, key, task.episodes, run.policy())]
    return _replay(task, env, key)


def _replay(task: Task, env: evorl_ext.Env, key: jax.Array) -> list[evorl_ext.Dataset]:
    """Noisy episodes from each stage of one agent's learning."""
    alone = {"population.size": 1, "pbt.rounds": _STAGES, "pbt.updates_per_round": 1000, "online.num_envs": 64}
    workflow: Any
    workflow, inputs = evorl_ext.make_workflow("auto", task.env | alone | {"seed": SEED})
    state, step, parts = jax.jit(workflow.init)(key, inputs), jax.jit(workflow.step), []
    for stage_key in jax.random.split(key, _STAGES):
        member = jax.tree.map(lambda leaf: leaf[0], state.members.agent)
        policy = jax.device_get(workflow.trainer.agent.policy(member, evorl_ext.Scaling.of(env)))
        parts.append(evorl_ext.collect(env, stage_key, task.episodes // _STAGES, policy, noise=0.3))
        state, _ = step(state)
    return parts
