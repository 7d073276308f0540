"""A config's environment, and what its dataset says about it."""

import functools
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from evorl_ext import plugins
from evorl_ext.config.own_env import departures, own_env
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import EnvOptions
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.envs.base import Env
from evorl_ext.envs.global_random import GlobalRandom, restored
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.envs.make import make_env
from evorl_ext.envs.masked import MaskedEnv
from evorl_ext.errors import InputError, argument
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy, choices_of
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.population.devices import usable_cores
from evorl_ext.reporter import Reporter
from evorl_ext.spaces import Box, action_dim, beyond, bounds, policy_dtype, usual_mask

_TRIED = 16  # first states
_MOST_WORKERS = 16


def env_of(config: RunConfig, reporter: Reporter | None = None) -> Env | HostEnv | None:
    """With a `reporter`, it is to be trained in, if the run's members gather steps."""
    if config.env is None:
        return None
    options, name = config.env_options, config.env.removeprefix("gymnasium:")
    own = plugins.find(name, "env") if name.startswith(plugins.PREFIX) else None
    makes_one = (
        hasattr(own, "unwrapped") if isinstance(own, type) else callable(own)
    )  # a Gymnasium class, or a function
    mask, finds_mask = getattr(getattr(config, "agent", None), "action_mask", None), _leaves_the_mask_open(config)
    if not (config.on_host or makes_one):
        settings = options.model_dump(exclude={"workers", "timeout", "kwargs"})
        if own or options.kwargs:
            compiled = make_env(config.env, **settings, kwargs=options.kwargs)
        else:
            compiled = _library_env(config.env, **settings)
        mask = usual_mask(compiled.obs_spec, compiled.actions) if finds_mask else mask
        softmaxes = Softmaxes.of(compiled.actions.counts, compiled.obs_spec, mask) if mask else None
        return MaskedEnv(compiled, softmaxes, mask) if softmaxes else compiled
    if options.backend or options.hide_obs:
        raise InputError(f"env_options.backend and hide_obs are for environments written in JAX, and {name} is not.")
    obs_keys = config.data.obs_keys if isinstance(config, PBTRunConfig) else None
    env = HostEnv(name, options.max_steps, obs_keys, options.kwargs, mask, finds_mask)
    if env.left_out and reporter is not None:
        reporter.note(
            f"{env.name} is used without {', '.join(env.left_out)}, so scores and policies are in its own units. "
            "agent.normalize_obs=true normalises observations within the policy."
        )
    env.trains = reporter is not None and config.gathers
    count = options.workers if env.trains else options.workers or 0
    env.use_workers(count, min(usable_cores(), _MOST_WORKERS), options.timeout, (reporter or Reporter()).note)
    return env


@functools.lru_cache(maxsize=8)
def _library_env(name: str, **settings: Any) -> Env:
    """The same object for every run, so that they can share what was traced and compiled for it."""
    return make_env(name, **settings)


def _leaves_the_mask_open(config: RunConfig) -> bool:
    """Whether the agent can take a mask and was told nothing of one. A dataset may lack what the simulator gives."""
    if not isinstance(config, PBTRunConfig) or config.data.path is not None:
        return False
    return "action_mask" in type(config.agent).model_fields and "action_mask" not in config.agent.model_fields_set


def with_mask_of(config: PBTRunConfig, env: Env | HostEnv, reporter: Reporter) -> PBTRunConfig:
    """With the mask that the simulator was found to give, so that `config.yaml` names it."""
    if env.mask_name is None or not _leaves_the_mask_open(config):
        return config
    reporter.note(
        f"The simulator gives an {env.mask_name}, so only legal actions are taken. The policy takes it as a part of "
        f"each observation: {', '.join(env.obs_spec.names)}."
    )
    return config.model_copy(update={"agent": config.agent.model_copy(update={"action_mask": env.mask_name})})


def mask_of(env: Env | HostEnv) -> Softmaxes | None:
    return None if env.mask_name is None else Softmaxes.of(env.actions.counts, env.obs_spec, env.mask_name)


def check_first_masks(env: Env | HostEnv) -> None:
    if (mask := mask_of(env)) is None:
        return
    if isinstance(env, HostEnv):
        with restored(), GlobalRandom(0):
            obs = np.stack([env.flatten(env.reset(env.instances(1)[0], seed)) for seed in range(_TRIED)])
    else:
        obs = np.asarray(
            jax.jit(lambda keys: jax.vmap(env.reset)(keys).obs)(jax.random.split(jax.random.key(0), _TRIED))
        )
    if mask.stuck(obs).any():
        raise InputError(
            f"agent.action_mask: '{env.mask_name}' allows no action at the start of an episode. "
            "It must be above 0 for each legal action."
        )


def fitted(policy: Policy, env: Env | HostEnv, name: str) -> Policy:
    """The policy, if it can act in `env`."""
    own, theirs = policy.obs_spec, env.obs_spec
    shown = [spec for spec in (own, theirs) if spec and (spec.names or spec.needs_encoding)]
    if len({tuple(spec.form.items()) for spec in shown}) > 1:
        raise InputError(f"{argument('env')}: the policy observes {own}, and {name} gives {theirs}.")
    try:
        action = jax.eval_shape(
            policy, jax.ShapeDtypeStruct((env.obs_dim,), np.float32), policy.reset(jax.random.key(0))
        )[0]
    except InputError as error:
        raise InputError(f"{argument('env')}: the policy does not fit {name}. {error}") from None
    continuous, options = isinstance(env.actions, Box), choices_of(policy)
    if action.size != action_dim(env.actions) or options != env.actions.counts:
        raise InputError(f"{argument('env')}: the policy's actions are not of the kind or size that {name} takes.")
    if not continuous:  # options are counted from where this environment counts them
        return replace(policy, scaling=Scaling(*policy.scaling[:2], *bounds(env.actions)))
    if policy.scaling.action_low is not None:
        (low, high), (least, most) = map(np.ravel, policy.scaling[2:]), bounds(env.actions)
        if (outside := np.flatnonzero(beyond(low, high, env.actions))).size:
            at = outside[0]
            raise InputError(
                f"{argument('env')}: the policy's action {at} goes from {low[at]:g} to {high[at]:g}, and {name} takes "
                f"{least[at]:g} to {most[at]:g}. They may be in other units. Wrap the simulator so that it takes the "
                "policy's range, as gymnasium.wrappers.RescaleAction does."
            )
    return replace(policy, action_dtype=policy_dtype(env.actions))


def settle(config: PBTRunConfig, dataset: Dataset | None, reporter: Reporter) -> PBTRunConfig:
    """Fill in what was left to the dataset, so that `config.yaml` needs no dataset to be evaluated."""
    env, options, method, data = config.env, config.env_options, config.fitness.method, dict[str, Any]()
    if dataset is not None:
        about, reference = dataset.about, config.data.reference_scores
        if env == "auto":
            env, options = _own_env(config, dataset, reporter)
        if reference is None and about.reference_scores:
            lacking = departures(about, options)
            reference = None if lacking else about.reference_scores
        else:
            lacking = departures(about, options) if env == f"gymnasium:{about.env_id}" else []
        if lacking and env is not None:
            withheld = " So there is no normalised score." * bool(about.reference_scores and not reference)
            reporter.note(f"Warning: {env} differs from the dataset's environment in {', '.join(lacking)}.{withheld}")
        data = {"obs_keys": about.obs_keys or config.data.obs_keys, "reference_scores": reference}
    if env is not None and (config.data.action_low, config.data.action_high) != (None, None):
        raise InputError(f"data.action_low and data.action_high are for env=null, and {env} has its own bounds.")
    if method == "auto":
        method = "function" if config.fitness.function else "fqe" if env is None else "episodes"
    fitness = config.fitness.model_copy(update={"method": method})
    settled = {"env": env, "env_options": options, "fitness": fitness, "data": config.data.model_copy(update=data)}
    return config.model_copy(update=settled)


def _own_env(config: PBTRunConfig, dataset: Dataset, reporter: Reporter) -> tuple[str | None, EnvOptions]:
    try:
        options, note = own_env(dataset.about, config.env_options)
    except InputError as problem:
        if config.fitness.method == "episodes":
            raise InputError(
                f"env: the dataset {problem}. Set env, or rank without one by fitness.method=fqe."
            ) from None
        reporter.note(f"The dataset {problem}, so the run has none. To score in one, set env.")
        return None, config.env_options
    reporter.note(note)
    return f"gymnasium:{dataset.about.env_id}", options
