"""Looks at a task and the machine, for `auto` to plan by."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from evorl_ext.backend.hardware import on_cpu
from evorl_ext.build.dataset import dataset_of, visible
from evorl_ext.build.experiment import Loaded
from evorl_ext.build.goals import why_no_hindsight
from evorl_ext.build.logged_terms import logged_terms
from evorl_ext.build.settle import settle
from evorl_ext.build.simulator import baselines_of, build_simulator, check_first_masks
from evorl_ext.build.task import matched
from evorl_ext.config.layers import Overrides, Source, as_layers, recipe_in
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import StopConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.describe import why_unlearnable
from evorl_ext.datasets.history import lag_of, readings, with_history
from evorl_ext.envs.base import Env
from evorl_ext.envs.simulator import Simulator
from evorl_ext.errors import InputError
from evorl_ext.planning.plan import plan
from evorl_ext.planning.probing import measure_probes
from evorl_ext.planning.sizes import Hardware, TaskFacts
from evorl_ext.population.devices import request_cpu_devices
from evorl_ext.reporter import Reporter, signs_of_life
from evorl_ext.spaces import ObsSpec, action_dim, mixed_choices

_SETTLING = 5  # a continuing task's horizon, in times that its reward takes to forget
_FEW_CORES = 2  # with more, the one that steps would hold the others up
_SHORT_MINUTES = 5  # with more, the steps that a compiled round takes make up for its start
_HEAVY = 512  # bytes of state; a physics engine's has more, and an equation's less


def planned(
    source: Source, overrides: Overrides, draft: RunConfig, notes: list[str], reporter: Reporter
) -> tuple[RunConfig, list[str], Loaded]:
    """The config and its notes, with what was read on the way. Only `auto` differs from its `draft`."""
    if recipe_in(source) is None:
        return draft, notes, Loaded()
    request_cpu_devices(draft.population.devices or 1)
    hardware = Hardware(draft.population.devices or jax.device_count())
    dataset = None
    if isinstance(draft, PBTRunConfig):
        dataset = dataset_of(draft)
        # The draft's reasons to stop were planned for a stand-in that has a simulator.
        draft = settle(draft.model_copy(update={"stop": StopConfig()}), dataset, Reporter())
    env, baselines = build_simulator(draft, reporter), None
    has_goals = isinstance(draft, PBTRunConfig) and why_no_hindsight(draft, env) is None
    if (
        dataset is None
        and isinstance(env, Env)
        and (why := _why_on_host(source, overrides, draft, env, hardware, has_goals))
    ):
        reporter.note(f"The host steps this {why}. env_options.on_host=false stops that.")
        overrides = [*as_layers(overrides), {"env_options.on_host": True}]
        env = build_simulator(
            draft.model_copy(update={"env_options": draft.env_options.model_copy(update={"on_host": True})})
        )
    task = _of_env(env) if env is not None else TaskFacts(simulator=None)
    task = replace(task, goals=has_goals and task.simulator == "host")
    if dataset is not None:
        task = _with_data(task, _as_it_is_learned_from(draft, dataset, env))  # type: ignore[arg-type]
    elif env is not None:
        draft = plan(source, overrides, task, hardware)[0]  # so a task or a budget that cannot be is refused first
        check_first_masks(env)
        reporter.note("Trying the task with random and constant actions ...")
        with signs_of_life(reporter, "trying it"):
            baselines = baselines_of(draft, env)
        assert baselines.obs_std is not None
        task = replace(
            task,
            obs_std=baselines.obs_std,
            sparse=baselines.is_sparse,
            hides_state=baselines.hides_state and not task.goals,
        )
        task = replace(task, terminates=baselines.terminates, pays_to_survive=baselines.pays_to_survive)
        task = replace(task, base_reward=baselines.base_reward, sparse_inputs=baselines.sparse_inputs)
    if not on_cpu():
        reporter.note("Timing updates and steps on this device ...")
        with signs_of_life(reporter, "timing them"):
            steps_in = env if isinstance(env, Env) and dataset is None else None
            hardware = replace(hardware, probes=measure_probes(steps_in))
    config, notes = plan(source, overrides, task, hardware)
    if dataset is not None and isinstance(config, PBTRunConfig) and config.data.history > dataset.about.history:
        dataset = with_history(dataset, config.data.history)
    return config, notes, Loaded(dataset, env, baselines)


def check_task(config: RunConfig, is_chosen: bool) -> None:
    """Opens its dataset and its simulator. If the agent `is_chosen` for the task later, it will fit."""
    request_cpu_devices(config.population.devices or 1)
    if isinstance(config, PBTRunConfig):
        config = settle(config.model_copy(update={"stop": StopConfig()}), dataset_of(config), Reporter())
    simulator = build_simulator(config)
    if simulator is not None and isinstance(config, PBTRunConfig) and not is_chosen:
        for group in config.all_groups.values():
            group.agent.NEEDS.require(group.agent.name, simulator.actions.kind)


def _why_on_host(
    source: Source, overrides: Overrides, draft: RunConfig, env: Env, hardware: Hardware, has_goals: bool
) -> str | None:
    if "on_host" in draft.env_options.model_fields_set or jax.process_count() > 1:
        return None
    if has_goals and "hindsight" in draft.agent.DECLARED:
        return "simulator, so that it can replay steps with other goals"
    return "physics, which is then compiled once" if _suits_the_host(source, overrides, draft, env, hardware) else None


def _suits_the_host(source: Source, overrides: Overrides, draft: RunConfig, env: Env, hardware: Hardware) -> bool:
    """Under a short clock on a core or two, compiling physics three times costs more than calling it does."""
    if draft.budget.limits.keys() != {"minutes"}:
        return False
    if draft.budget.limits["minutes"] >= _SHORT_MINUTES:
        return False
    has_few_cores = on_cpu() and hardware.devices <= _FEW_CORES
    if not has_few_cores or not env.host_stepper.is_slow_to_compile:
        return False
    hosted = replace(_of_env(env), simulator="host")
    return not hosted.image_size and plan(source, overrides, hosted, hardware)[0].is_challenge


def _as_it_is_learned_from(draft: PBTRunConfig, dataset: Dataset, env: Simulator | None) -> Dataset:
    """With terms, the first stands for the reward, as the others' weights make them about as large."""
    judged, terms = dataset, None
    try:
        if draft.has_formulas:
            judged = readings(visible(dataset, draft))
            judged, terms, _ = logged_terms(draft, judged if env is None else matched(judged, env, str(draft.env)), env)
        if env is None and draft.fitness.method == "fqe" and (flaw := why_unlearnable(judged)):
            raise InputError(f"the log {flaw}")
    except InputError as error:
        raise InputError(f"Dataset {draft.data.path}: {error}") from None
    return dataset if terms is None else replace(dataset, reward=terms[:, 0])


def _of_env(env: Any) -> TaskFacts:
    kind, seconds = "host", 0.0
    if env.is_compiled:
        kind = "heavy" if env.host_stepper.physics_bytes > _HEAVY else "light"
    elif env.is_trained_in:
        seconds = env.measured_step_seconds
    task = TaskFacts(env.obs_dim, action_dim(env.actions), env.actions.kind, env.max_steps, kind, step_seconds=seconds)
    task = replace(task, mixed_options=sum(mixed_choices(env.actions)))
    return replace(task, image_size=_image_size(env.obs_spec), options=env.actions.counts)


def _image_size(spec: ObsSpec) -> int:
    return sum(part.size for part in spec.parts if part.is_image)


def _with_data(task: TaskFacts, dataset: Dataset) -> TaskFacts:
    if task.simulator is None:
        lengths = dataset.episode_lengths
        horizon = int(np.percentile(lengths, 90)) if len(lengths) else len(dataset)
        horizon = _SETTLING * _memory_of(dataset.reward) if dataset.about.continuing else horizon
        kind = dataset.actions.kind if dataset.about.discrete else "continuous"
        task = TaskFacts(dataset.obs_dim, dataset.action.shape[1], kind, horizon, None)
        task = replace(task, image_size=_image_size(dataset.obs_spec))
        task = replace(task, options=dataset.actions.counts if dataset.about.discrete else ())
        task = replace(task, lag=0 if dataset.about.history or dataset.obs_spec.names else lag_of(dataset))
    size = float(np.sqrt(np.mean(np.square(dataset.reward, dtype=np.float64)))) or 1.0
    return replace(task, obs_std=dataset.obs.std(axis=0, dtype=np.float64), transitions=len(dataset), reward_size=size)


def _memory_of(reward: np.ndarray) -> int:
    """About the steps after which a reward says little of a later one."""
    centred = reward[:100_000] - reward[:100_000].mean(dtype=np.float64)
    lags = (lag for lag in (20, 50, 100) if centred[lag:] @ centred[:-lag] <= centred @ centred / np.e)
    return next(lags, 200)
