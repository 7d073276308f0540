"""Scores the winner, and describes a finished run."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from evorl_ext.runs.evaluate import normalized
from evorl_ext.runs.job import Finalists, Job
from evorl_ext.runs.scorer import Scorer
from evorl_ext.runs.verdict import verdict
from evorl_ext.storage.folder import FORMAT_VERSION
from evorl_ext.version import __version__

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "brax", "mujoco", "evosax", "orbax-checkpoint")


def summarize(
    job: Job, finalists: Finalists, rounds: int, scorer: Scorer, lines: Iterator[dict[str, Any]]
) -> dict[str, Any]:
    config, population = job.config, job.workflow.population
    test = {} if job.env is None else scorer.score(finalists.policies.winner)
    versions = {"evorl_ext": __version__, "python": platform.python_version()}
    return {
        "format_version": FORMAT_VERSION,
        "best_member": finalists.policies.best_member,
        "test_return": test.get("mean_return"),
        "test_standard_error": test.get("standard_error"),
        "test_episodes": test.get("episodes", 0),
        "test_steps": test.get("steps", 0),
        **normalized(config, test.get("mean_return")),
        **verdict(config, test, job.baselines, job.data_returns, lines),
        "verdict": None,
        **finalists.summary,
        "evaluation_steps": _evaluation_steps(job, finalists.summary, test),
        "rounds": rounds,
        "compile_seconds": round(scorer.compiler.seconds, 3),
        "env": config.env,
        "backend": job.env.backend if job.env else None,
        "layout": population.layout,
        "devices": [f"{device.device_kind}:{device.id}" for device in population.mesh.devices.flat],
        "processes": len({device.process_index for device in population.mesh.devices.flat}),
        "versions": versions | {name: version(name) for name in _LIBRARIES},
    }


def _evaluation_steps(job: Job, summary: dict[str, Any], test: dict[str, Any]) -> int | None:
    """All that were not for training; None if the record of some is lost."""
    if summary["fitness_steps"] is None:
        return None
    closing = sum(own.get("steps", 0) for own in (test, *summary.get("playoff", ())))
    return summary["fitness_steps"] + closing + (job.baselines.steps if job.baselines else 0)
