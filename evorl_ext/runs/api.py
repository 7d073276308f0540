"""Training from Python. JAX is imported only once the config has passed its checks."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evorl_ext.errors import InputError
from evorl_ext.runs.config.changes import changes
from evorl_ext.runs.config.layers import Overrides, Source
from evorl_ext.runs.config.load import load_config
from evorl_ext.runs.folder import CONFIG, RunFolder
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

    from evorl_ext.population.cluster import is_distributed
    from evorl_ext.runs.lifecycle import start_run

    if out is None and is_distributed():
        raise InputError("--out is needed with several processes, so that they agree on the run's folder.")
    return Run(folder.path, start_run(config, notes, folder, reporter, began))


def resume(path: str | os.PathLike[str], overrides: Overrides = (), *, quiet: bool = False) -> Run:
    """Go on with the run in `path`, exactly where it would have gone. `["pbt.rounds=40"]` extends it."""
    return resume_with(Reporter() if quiet else PlainReporter(), path, overrides)


def resume_with(reporter: Reporter, path: str | os.PathLike[str], overrides: Overrides) -> Run:
    began = time.perf_counter()
    folder = RunFolder.open(path)
    config, notes = load_config(folder.path / CONFIG, overrides)
    changed = changes(load_config(folder.path / CONFIG)[0], config)
    if (summary := folder.summary()) is not None and config.rounds == summary["rounds"]:
        unused = f", so {', '.join(changed)} had no effect" if changed else ""
        reporter.note(f"The run has finished{unused}. To extend it, add {config.ROUNDS_KEY}={2 * config.rounds}.")
        return Run(folder.path, summary)

    from evorl_ext.runs.lifecycle import resume_run

    return Run(folder.path, resume_run(config, notes, folder, reporter, began))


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
