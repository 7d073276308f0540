"""From a checked config to a job that is ready to compile."""

from typing import NamedTuple

import jax

from evorl_ext.config.build_pbt import build_pbt
from evorl_ext.config.environment import env_of
from evorl_ext.config.evolution import EvolutionRunConfig
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.envs.physics import Physics
from evorl_ext.errors import InputError
from evorl_ext.population.devices import idle_accelerator, request_cpu_devices, usable_cores
from evorl_ext.population.layout import Population
from evorl_ext.reporter import Reporter
from evorl_ext.runs.hosted_pbt_job import HostedPBTJob
from evorl_ext.runs.job import Job
from evorl_ext.runs.pbt_job import PBTJob
from evorl_ext.storage.starts import StoredStart
from evorl_ext.workflows.baselines import Baselines


class Known(NamedTuple):
    """Whatever of a config's task has been read or measured already."""

    dataset: Dataset | None = None
    env: Env | HostEnv | None = None
    baselines: Baselines | None = None
    start: StoredStart | None = None
    physics: Physics | None = None


def build_job(config: RunConfig, reporter: Reporter, known: Known | None = None, resuming: bool = False) -> Job:
    dataset, env, baselines, stored, physics = known or Known()
    wanted = config.population
    in_time = request_cpu_devices(wanted.devices or 1)
    on_cpu = jax.default_backend() == "cpu"
    if not in_time and on_cpu and wanted.devices is None and jax.device_count() < min(usable_cores(), wanted.size):
        reporter.note(
            "JAX had already started with one CPU device, which is slower. "
            f"Set JAX_NUM_CPU_DEVICES={usable_cores()} before starting Python to use every core."
        )
    if advice := idle_accelerator():
        reporter.note(advice)
    evolves = isinstance(config, EvolutionRunConfig)
    population = Population.create(wanted.size, wanted.layout, wanted.devices, small=evolves)
    start = None
    if config.start_from is not None:
        start = (stored or StoredStart.of_winner(config.start_from, reporter)).opened(config.start_from)
    if isinstance(config, PBTRunConfig):
        built = build_pbt(config, dataset, env, population, reporter, resuming, start)
        if _is_hosted(built.env):
            return HostedPBTJob(built, baselines)
        return PBTJob(built, baselines, physics or Physics.of(built.env))

    from evorl_ext.runs.evolution_job import EvolutionJob  # evosax is slow to import
    from evorl_ext.runs.hosted_evolution_job import HostedEvolutionJob

    assert isinstance(config, EvolutionRunConfig)
    env = env or env_of(config, reporter)
    return (HostedEvolutionJob if _is_hosted(env) else EvolutionJob)(
        config, env, population, reporter, baselines, start, physics or Physics.of(env)
    )


def _is_hosted(env: Env | HostEnv | None) -> bool:
    if not (isinstance(env, HostEnv) and env.trains):
        return False
    if jax.process_count() > 1:
        raise InputError(f"env: {env.name} steps on the host, and training in it takes one process, not a cluster.")
    return True
