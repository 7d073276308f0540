"""Training from Python. JAX is imported only once the config has passed its checks."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evorl_ext import plugins
from evorl_ext.api.run import Run
from evorl_ext.config.budget import is_planned
from evorl_ext.config.changes import changes, same_agent
from evorl_ext.config.layers import Overrides, Source, stack
from evorl_ext.config.load import load_config
from evorl_ext.envs.gymnasium import closing_simulators
from evorl_ext.errors import DivergedError, InputError, argument
from evorl_ext.planning.plan import draft
from evorl_ext.reporter import Callback, PlainReporter, Reporter
from evorl_ext.reports.report import write_own_report
from evorl_ext.runs.inherit import with_inherited
from evorl_ext.runs.replay import replay_config
from evorl_ext.storage.folder import REPORT, RunFolder
from evorl_ext.storage.migrations import current_config

if TYPE_CHECKING:
    from evorl_ext.runs.job import Workflow


PathLike = str | os.PathLike[str]


def train(
    config: Source,
    overrides: Overrides = (),
    out: PathLike | None = None,
    *,
    quiet: bool = False,
    callback: Callback | None = None,
) -> Run:
    """Run a preset, a YAML file or a dict, with `overrides` such as `["population.size=16"]`.

    The run is written to `out`, or to a new folder under `runs/`. Bad input raises `InputError`.
    `callback` gets each line of metrics.jsonl, and ends the run early by returning True.
    """
    return train_with(_reporter(quiet), config, overrides, out, callback)


def resume(
    path: PathLike,
    overrides: Overrides = (),
    *,
    quiet: bool = False,
    callback: Callback | None = None,
    trust: bool = True,
) -> Run:
    """Go on with the run in `path`, exactly where it would have gone. `["pbt.rounds=40"]` extends it.

    `trust=False` refuses to import the `python:` names in the run.
    """
    with plugins.named_by(path, trust, _reporter(quiet).note):
        return resume_with(_reporter(quiet), path, overrides, callback)


def replay(
    path: PathLike,
    overrides: Overrides = (),
    out: PathLike | None = None,
    *,
    quiet: bool = False,
    callback: Callback | None = None,
    trust: bool = True,
) -> Run:
    """Train a population of fresh seeds with the schedule of the winner in `path`."""
    with plugins.named_by(path, trust, _reporter(quiet).note):
        return replay_with(_reporter(quiet), path, overrides, out, callback)


def _reporter(quiet: bool) -> Reporter:
    return Reporter() if quiet else PlainReporter()


def _check_callback(callback: Callback | None) -> None:
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function that takes a round's line, not {callback!r}.")


@closing_simulators()
def train_with(
    reporter: Reporter,
    source: Source,
    overrides: Overrides,
    out: PathLike | None,
    callback: Callback | None = None,
    name: str = "run",
) -> Run:
    began = time.perf_counter()
    _check_callback(callback)
    overrides = with_inherited(source, overrides)
    config, notes = draft(source, overrides)
    folder = RunFolder.for_new_run(out, name if isinstance(source, Mapping) else Path(source).stem)

    from evorl_ext.population.cluster import is_distributed
    from evorl_ext.runs.auto import planned
    from evorl_ext.runs.lifecycle import start_run

    if out is None and is_distributed():
        raise InputError(f"{argument('out')} is needed with several processes, so that they agree on the run's folder.")
    config, notes, known = planned(source, overrides, config, notes, reporter)
    with _reported(folder, reporter):
        start_run(config, notes, folder, reporter, callback, began, known)
    return Run(folder.path)


@closing_simulators()
def resume_with(reporter: Reporter, path: PathLike, overrides: Overrides, callback: Callback | None = None) -> Run:
    began = time.perf_counter()
    _check_callback(callback)
    folder = RunFolder.open(path)
    stored = current_config(folder.config())
    same_agent(stored, stack(stored, overrides)[0])
    config, notes = load_config(stored, overrides)
    changed = changes(load_config(stored)[0], config)
    summary = folder.summary()
    finished = summary and is_planned(config) and config.rounds == summary.get("planned_rounds", summary["rounds"])

    from evorl_ext.population.devices import request_cpu_devices
    from evorl_ext.storage.policies import are_whole

    request_cpu_devices(config.population.devices or 1)  # reading arrays starts JAX
    if finished and are_whole(folder):
        unused = f", so {', '.join(changed)} had no effect" if changed else ""
        longer = [f"budget.{name}={2 * amount:.12g}" for name, amount in config.budget.limits.items()]
        how = " ".join(longer) or f"{config.ROUNDS_KEY}={2 * config.rounds}"
        reporter.note(f"The run has finished{unused}. To extend it, add {how}.")
        if not (folder.path / REPORT).exists():  # it is written last
            with suppress(OSError):
                write_own_report(folder)
        return Run(folder.path)

    from evorl_ext.runs.lifecycle import resume_run

    with _reported(folder, reporter):
        resume_run(config, notes, folder, reporter, callback, began)
    return Run(folder.path)


@contextmanager
def _reported(folder: RunFolder, reporter: Reporter) -> Iterator[None]:
    """Writes the report on a run that finishes, or in which every member diverges."""
    from evorl_ext.population import cluster

    def write() -> None:
        try:
            if cluster.is_leader():
                write_own_report(folder)
        except (OSError, InputError) as error:  # the run itself is whole
            reporter.note(f"Warning: the report was not written: {error}")

    try:
        yield
    except DivergedError:
        write()
        raise
    if cluster.is_leader() and (summary := folder.summary()):
        reporter.result(summary)
    write()
    cluster.wait_for_all()


def replay_with(
    reporter: Reporter, path: PathLike, overrides: Overrides, out: PathLike | None, callback: Callback | None = None
) -> Run:
    folder = RunFolder.open(path)
    config = replay_config(folder)
    reporter.note(f"{config['description']}.")
    if folder.summary() is None:
        reporter.note(f"{folder.path} has not finished, so this replays the schedule of its fittest member so far.")
    return train_with(reporter, config, overrides, out, callback, "replay")


@closing_simulators()
def make_workflow(config: Source, overrides: Overrides = ()) -> tuple["Workflow", Any]:
    """A config's pure functions and their inputs, for a loop of your own.

    Start with `state = workflow.init(key, inputs)`; a round is `state, metrics = workflow.step(state)`.
    """
    overrides = with_inherited(config, overrides)
    checked, notes = draft(config, overrides)

    from evorl_ext.runs.auto import planned
    from evorl_ext.runs.build import build_job

    checked, _, known = planned(config, overrides, checked, notes, PlainReporter())
    job = build_job(checked, PlainReporter(), known)
    if not is_planned(job.config):
        raise InputError("budget.minutes is kept by train, and not by a loop of your own. Set budget.updates instead.")
    if job.scores_on_host:
        raise InputError(
            "A pure step cannot play Gymnasium episodes, or call a fitness.function that cannot be traced. Use train, "
            "or offline, set fitness.method=fqe."
        )
    return job.workflow, job.inputs
