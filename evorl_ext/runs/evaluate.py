"""Scores a policy on episodes that played no part in training or choosing it."""

import os
from typing import Any

from evorl_ext.config.environment import env_of, fitted
from evorl_ext.config.load import load_config
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.datasets.options import REFERENCE_SCORES
from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.envs.physics import Physics
from evorl_ext.errors import ON_COMMAND_LINE, InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.reporter import Reporter
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.scorer import Scorer
from evorl_ext.storage.folder import RunFolder
from evorl_ext.storage.policies import load_member


def normalized(config: RunConfig, mean_return: float | None) -> dict[str, Any]:
    reference = config.data.reference_scores if isinstance(config, PBTRunConfig) else None
    if reference is None or mean_return is None:
        return {"normalized_score": None, "normalized_score_note": None}
    low, high = REFERENCE_SCORES[reference] if isinstance(reference, str) else reference
    note = f"0 is a return of {low:.6g}, and 100 is {high:.6g}."
    if isinstance(reference, str):
        note += f" These hold for D4RL's own simulator, not {config.env}, so published scores are not comparable."
    else:
        note += " These hold only for the simulator and version that they were measured in."
    return {"normalized_score": 100 * (mean_return - low) / (high - low), "normalized_score_note": note}


def policy_in_env(
    folder: RunFolder, member: int | None, env_name: str | None, reporter: Reporter
) -> tuple[Policy, int, RunConfig, Env | HostEnv]:
    """A member's policy and index, with the run's environment or the one named, which it must fit."""
    policy, member = load_member(folder, member, reporter.note)
    config = load_config(folder.config())[0].in_env(env_name)
    if (env := env_of(config)) is None:
        hint = " Name one with --env." if ON_COMMAND_LINE.get() else " Play its policy in one with run_episodes."
        raise InputError(f"The run in {folder.path} has no environment (env: null).{hint}")
    return fitted(policy, env, str(config.env)), member, config, env


def evaluate_run(
    path: str | os.PathLike[str],
    member: int | None,
    episodes: int | None,
    seed: int | None,
    reporter: Reporter,
    env_name: str | None = None,
) -> dict[str, Any]:
    """With the run's own seed and count, these are the episodes behind its `test_return`."""
    policy, member, config, env = policy_in_env(RunFolder.open(path), member, env_name, reporter)
    seed = config.seed if seed is None else seed
    scorer = Scorer(env, seed, episodes or config.fitness.test_episodes, Compiler(reporter), Physics.of(env))
    result = scorer.score(policy)
    setting = {"member": member, "env": config.env, "backend": env.backend, "seed": seed}
    return setting | result | normalized(config, result["mean_return"])
