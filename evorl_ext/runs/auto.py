"""Looks at a task and the machine, for `auto` to plan by."""

from dataclasses import replace

import jax
import numpy as np

from evorl_ext.config.data import dataset_of
from evorl_ext.config.environment import check_first_masks, env_of, settle
from evorl_ext.config.layers import Overrides, Source
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.describe import why_unlearnable
from evorl_ext.datasets.history import lag_of, with_history
from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.envs.physics import Physics
from evorl_ext.errors import InputError
from evorl_ext.planning.facts import Hardware, TaskFacts
from evorl_ext.planning.plan import asks_for_a_plan, plan
from evorl_ext.population.devices import request_cpu_devices
from evorl_ext.reporter import Reporter
from evorl_ext.runs.build import Known
from evorl_ext.runs.compiler import signs_of_life
from evorl_ext.runs.memory import bytes_of
from evorl_ext.runs.scorer import baselines_of
from evorl_ext.spaces import ObsSpec, action_dim

_SETTLING = 5  # a continuing task's horizon, in times that its reward takes to forget
_HEAVY = 512  # bytes of state; a physics engine's has more, and an equation's less


def planned(
    source: Source, overrides: Overrides, draft: RunConfig, notes: list[str], reporter: Reporter
) -> tuple[RunConfig, list[str], Known]:
    """The config and its notes, with what was read on the way. Only `auto` differs from its `draft`."""
    if not asks_for_a_plan(source, overrides):
        return draft, notes, Known()
    request_cpu_devices(draft.population.devices or 1)
    hardware = Hardware(jax.default_backend() != "cpu", draft.population.devices or jax.device_count())
    dataset = None
    if isinstance(draft, PBTRunConfig):
        dataset = dataset_of(draft.data)
        draft = settle(draft, dataset, Reporter())
    env, baselines, physics = env_of(draft, reporter), None, None
    task = _of_env(env) if env is not None else TaskFacts(simulator=None)
    if dataset is not None:
        if env is None and draft.fitness.method == "fqe" and (flaw := why_unlearnable(dataset)):
            raise InputError(f"Dataset {draft.data.path}: the log {flaw}")  # type: ignore[attr-defined]
        task = _with_data(task, dataset)
    elif env is not None:
        draft = plan(source, overrides, task, hardware)[0]  # so a task or a budget that cannot be is refused first
        check_first_masks(env)
        reporter.note("Trying the task with random and constant actions ...")
        with signs_of_life(reporter, "trying it"):
            baselines = baselines_of(draft, env, physics := Physics.of(env))
        assert baselines.obs_std is not None
        task = replace(task, obs_std=baselines.obs_std, sparse=baselines.is_sparse, hides_state=baselines.hides_state)
    config, notes = plan(source, overrides, task, hardware)
    if dataset is not None and isinstance(config, PBTRunConfig) and config.data.history > dataset.about.history:
        dataset = with_history(dataset, config.data.history)
    return config, notes, Known(dataset, env, baselines, physics=physics)


def _of_env(env: Env | HostEnv) -> TaskFacts:
    simulator, seconds = "host", env.step_seconds if isinstance(env, HostEnv) and env.trains else 0.0
    if isinstance(env, Env):
        simulator = "heavy" if bytes_of(jax.eval_shape(env.reset, jax.random.key(0)).simulator) > _HEAVY else "light"
    sizes = env.obs_dim, action_dim(env.actions), env.actions.kind
    task = TaskFacts(*sizes, env.max_steps, simulator, image_size=_image_size(env.obs_spec), step_seconds=seconds)
    return replace(task, options=env.actions.counts)


def _image_size(spec: ObsSpec) -> int:
    return sum(part.size for part in spec.parts if part.is_image)


def _with_data(task: TaskFacts, dataset: Dataset) -> TaskFacts:
    if task.simulator is None:
        lengths = dataset.episode_lengths
        horizon = int(np.percentile(lengths, 90)) if len(lengths) else len(dataset)
        horizon = _SETTLING * _memory_of(dataset.reward) if dataset.about.continuing else horizon
        kind = (
            ("discrete" if dataset.action.shape[1] == 1 else "multi-discrete")
            if dataset.about.discrete
            else "continuous"
        )
        task = TaskFacts(
            dataset.obs_dim, dataset.action.shape[1], kind, horizon, None, image_size=_image_size(dataset.obs_spec)
        )
        task = replace(task, options=dataset.actions.counts if dataset.about.discrete else ())
        task = replace(task, lag=0 if dataset.about.history or dataset.obs_spec.names else lag_of(dataset))
    size = float(np.sqrt(np.mean(np.square(dataset.reward, dtype=np.float64)))) or 1.0
    return replace(task, obs_std=dataset.obs.std(axis=0, dtype=np.float64), transitions=len(dataset), reward_size=size)


def _memory_of(reward: np.ndarray) -> int:
    """About the steps after which a reward says little of a later one."""
    centred = reward[:100_000] - reward[:100_000].mean(dtype=np.float64)
    lags = (lag for lag in (20, 50, 100) if centred[lag:] @ centred[:-lag] <= centred @ centred / np.e)
    return next(lags, 200)
