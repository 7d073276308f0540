"""Training from Python. JAX is imported only once the config has passed its checks."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evorl_ext.errors import InputError
from evorl_ext.runs.config.layers import Overrides, Source
from evorl_ext.runs.config.load import load_config
from evorl_ext.runs.folder import RunFolder
from evorl_ext.runs.reporter import PlainReporter, Reporter

if TYPE_CHECKING:
    from evorl_ext.networks.policy import Policy
    from evorl_ext.runs.job import Workflow


@dataclass(frozen=True)
class Run:
    """A finished run."""

    path: Path
    summary: dict[str, Any] = field(repr=False)

    def policy(self, member: int | None = None) -> "Policy":
        """The winner's policy, or another member's."""
        from evorl_ext.runs.policies import load_policy

        return load_policy(self.path, member)


def train(
    config: Source,
    overrides: Overrides = (),
    out: str | os.PathLike[str] | None = None,
    *,
    quiet: bool = False,
) -> Run:
    """Run a preset, a YAML file or a dict, with `overrides` such as `["population.size=16"]`.

    The run is written to `out`, or to a new folder under `runs/`. Bad input raises `InputError`.
    """
    return train_with(Reporter() if quiet else PlainReporter(), config, overrides, out)


def train_with(reporter: Reporter, source: Source, overrides: Overrides, out: str | os.PathLike[str] | None) -> Run:
    began = time.perf_counter()
    config, notes = load_config(source, overrides)
    folder = RunFolder.for_new_run(out, "run" if isinstance(source, Mapping) else Path(source).stem)

    from evorl_ext.runs.build import build_job
    from evorl_ext.runs.loop import run_job

    job = build_job(config, reporter)
    for note in notes:
        reporter.note(note)
    folder.create(job.config.resolved())
    return Run(folder.path, run_job(job, folder, reporter, began))


def make_workflow(config: Source, overrides: Overrides = ()) -> tuple["Workflow", Any]:
    """A config's pure functions and their inputs, for a loop of your own.

    Start with `state = workflow.init(key, inputs)`; a round is `state, metrics = workflow.step(state)`.
    """
    checked, _ = load_config(config, overrides)

    from evorl_ext.runs.build import build_job

    job = build_job(checked, PlainReporter())
    if job.config.on_host and job.config.fitness.method == "episodes":
        raise InputError("env: a pure step cannot play Gymnasium episodes. Use train, or set fitness.method=fqe.")
    return job.workflow, job.inputs
