"""A config's environment, and what its dataset says about it."""

from typing import Any

import jax
import numpy as np

from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.envs.base import Box, Env
from evorl_ext.envs.gymnasium import HostEnv, registered
from evorl_ext.envs.make import make_env
from evorl_ext.errors import InputError, argument
from evorl_ext.networks.policy import Policy
from evorl_ext.reporter import Reporter


def env_of(config: RunConfig) -> Env | HostEnv | None:
    if config.env is None:
        return None
    options = config.env_options
    if config.on_host:
        obs_keys = config.data.obs_keys if isinstance(config, PBTRunConfig) else None
        return HostEnv(config.env.partition(":")[2], options.max_steps, obs_keys, options.kwargs)
    return make_env(config.env, **dict(options))


def check_fit(policy: Policy, env: Env | HostEnv, name: str) -> None:
    try:
        action = jax.eval_shape(policy, np.zeros(env.obs_dim, np.float32), policy.reset(jax.random.key(0)))[0]
    except InputError as error:
        raise InputError(f"{argument('env')}: the policy does not fit {name}. {error}") from None
    if action.shape != ((env.actions.size,) if isinstance(env.actions, Box) else ()):
        raise InputError(f"{argument('env')}: the policy's actions are not of the kind or size that {name} takes.")


def settle(config: PBTRunConfig, dataset: Dataset | None, reporter: Reporter) -> PBTRunConfig:
    """Fill in what was left to the dataset, so that `config.yaml` needs no dataset to be evaluated."""
    env, method, data = config.env, config.fitness.method, dict[str, Any]()
    if dataset is not None:
        about = dataset.about
        data["obs_keys"] = about.obs_keys or config.data.obs_keys
        data["reference_scores"] = config.data.reference_scores or about.reference_scores
        if env == "auto":
            env = _own_env(about.env_id, method == "episodes", reporter)
    if env is not None and (config.data.action_low, config.data.action_high) != (None, None):
        raise InputError(f"data.action_low and data.action_high are for env=null, and {env} has its own bounds.")
    if method == "auto":
        method = "function" if config.fitness.function else "fqe" if env is None else "episodes"
    fitness = config.fitness.model_copy(update={"method": method})
    return config.model_copy(update={"env": env, "fitness": fitness, "data": config.data.model_copy(update=data)})


def _own_env(env_id: str | None, needed: bool, reporter: Reporter) -> str | None:
    problem = "names no environment"
    if env_id is not None:
        try:
            if registered(env_id) is not None:
                HostEnv(env_id)
                reporter.note(f"Scoring in the dataset's own environment, gymnasium:{env_id}, as registered here.")
                return f"gymnasium:{env_id}"
            problem = f"comes from {env_id}, which is not installed (pip install '.[gymnasium]' brings many)"
        except InputError as error:
            problem = f"comes from {env_id}, which cannot be used ({error})"
    if needed:
        raise InputError(f"env: the dataset {problem}. Set env, or rank without one by fitness.method=fqe.")
    reporter.note(f"The dataset {problem}, so the run has none. To score in one, set env.")
    return None
