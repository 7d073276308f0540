"""Scores a policy on episodes that played no part in training or choosing it."""

import os
from typing import Any

import jax
import numpy as np

from evorl_ext.envs.base import Env
from evorl_ext.envs.make import make_env
from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.config.load import load_config
from evorl_ext.runs.config.run import RunConfig
from evorl_ext.runs.folder import CONFIG, RunFolder, plain
from evorl_ext.runs.policies import load_member
from evorl_ext.runs.reporter import Reporter
from evorl_ext.workflows.episodes import run_episodes
from evorl_ext.workflows.keys import Stream


def env_of(config: RunConfig) -> Env | None:
    return None if config.env is None else make_env(config.env, **config.env_options.model_dump())


def score(env: Env, policy: Policy, seed: int, episodes: int, compiler: Compiler) -> dict[str, Any]:
    key = Stream.TEST.key(jax.random.key(seed))
    played = compiler.run("the test episodes", lambda p, k: run_episodes(env, p, k, episodes), policy, key)
    returns, lengths = jax.device_get(played)
    returns = returns.astype(np.float64)
    return plain(
        {
            "mean_return": returns.mean(),
            "standard_error": returns.std(ddof=1) / np.sqrt(episodes) if episodes > 1 else None,
            "episodes": episodes,
            "steps": lengths.sum(dtype=np.int64),
        }
    )


def evaluate_run(
    path: str | os.PathLike[str],
    member: int | None,
    episodes: int | None,
    seed: int | None,
    reporter: Reporter,
) -> dict[str, Any]:
    """With the run's own seed and count, these are the episodes behind its `test_return`."""
    folder = RunFolder.open(path)
    policy, member = load_member(folder, member)
    config, _ = load_config(folder.path / CONFIG)
    if (env := env_of(config)) is None:
        raise InputError(f"The run in {folder.path} has no environment (env: null) to be scored in.")
    seed = config.seed if seed is None else seed
    result = score(env, policy, seed, episodes or config.fitness.test_episodes, Compiler(reporter))
    return {"member": member, "env": config.env, "backend": env.backend, "seed": seed} | result
