"""Scores the winner, and describes a finished run."""

import platform
from importlib.metadata import version
from typing import Any

from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.evaluate import normalized, score
from evorl_ext.runs.job import Finalists, Job
from evorl_ext.storage.folder import FORMAT_VERSION
from evorl_ext.trees import take
from evorl_ext.version import __version__

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "brax", "mujoco", "evosax", "orbax-checkpoint")


def summarize(job: Job, finalists: Finalists, rounds: int, compiler: Compiler) -> dict[str, Any]:
    config, population = job.config, job.workflow.population
    winner = take(finalists.policies, finalists.best_member)
    test = {} if job.env is None else score(job.env, winner, config.seed, config.fitness.test_episodes, compiler)
    versions = {"evorl_ext": __version__, "python": platform.python_version()}
    return {
        "format_version": FORMAT_VERSION,
        "best_member": finalists.best_member,
        "test_return": test.get("mean_return"),
        "test_standard_error": test.get("standard_error"),
        "test_episodes": test.get("episodes", 0),
        "test_steps": test.get("steps", 0),
        **normalized(config, test.get("mean_return")),
        **finalists.summary,
        "rounds": rounds,
        "compile_seconds": round(compiler.seconds, 3),
        "env": config.env,
        "backend": job.env.backend if job.env else None,
        "layout": population.layout,
        "devices": [f"{device.device_kind}:{device.id}" for device in population.mesh.devices.flat],
        "processes": len({device.process_index for device in population.mesh.devices.flat}),
        "versions": versions | {name: version(name) for name in _LIBRARIES},
    }
