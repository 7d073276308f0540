"""Training from Python. JAX is imported only once the config has passed its checks."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evorl_ext import plugins
from evorl_ext.api.run import Run
from evorl_ext.config.budget import is_planned
from evorl_ext.config.changes import changes, same_agent
from evorl_ext.config.extension import schedules_to_stretch
from evorl_ext.config.layers import Overrides, Source, as_layers, names_given, stack
from evorl_ext.config.load import load_config
from evorl_ext.config.run import RunConfig
from evorl_ext.envs.gymnasium import closing_simulators
from evorl_ext.errors import DivergedError, InputError, argument
from evorl_ext.planning.plan import draft
from evorl_ext.reporter import Callback, PlainReporter, Reporter
from evorl_ext.reports.report import write_own_report
from evorl_ext.runs.inherit import with_inherited
from evorl_ext.runs.replay import replay_config
from evorl_ext.runs.signals import Signals
from evorl_ext.storage.folder import REPORT, RunFolder
from evorl_ext.storage.migrations import current_config
from evorl_ext.storage.trust import opening, remember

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
    trust: bool | None = None,
) -> Run:
    """Run a preset, a YAML file or a dict, with `overrides` such as `["population.size=16"]`.

    The run is written to `out`, or to a new folder under `runs/`. Bad input raises `InputError`.
    `callback` gets each line of metrics.jsonl, and ends the run early by returning True.
    `trust` is for the run that `start_from` names, as in `load_run`.
    """
    return train_with(_reporter(quiet), config, overrides, out, callback, trust)


def resume(
    path: PathLike,
    overrides: Overrides = (),
    *,
    quiet: bool = False,
    callback: Callback | None = None,
    trust: bool | None = None,
) -> Run:
    """Go on with the run in `path`, exactly where it would have gone. `["pbt.rounds=40"]` extends it.

    The `python:` names in the run are imported only if it is yours, or with `trust=True`.
    """
    return resume_with(_reporter(quiet), path, overrides, callback, trust)


def replay(
    path: PathLike,
    overrides: Overrides = (),
    out: PathLike | None = None,
    *,
    quiet: bool = False,
    callback: Callback | None = None,
    trust: bool | None = None,
) -> Run:
    """Train a population of fresh seeds with the schedule of the winner in `path`."""
    return replay_with(_reporter(quiet), path, overrides, out, callback, trust)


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
    trust: bool | None = None,
    name: str = "run",
) -> Run:
    began = time.perf_counter()
    _check_callback(callback)
    with Signals(reporter) as signals, _opening_its_start(source, overrides, trust, reporter):
        overrides = with_inherited(source, overrides)
        config, notes = draft(source, overrides)
        folder = RunFolder.for_new_run(out, name if isinstance(source, Mapping) else Path(source).stem)

        from evorl_ext.population.cluster import is_distributed
        from evorl_ext.runs.auto import planned
        from evorl_ext.runs.lifecycle import start_run

        if out is None and is_distributed():
            raise InputError(
                f"{argument('out')} is needed with several processes, so that they agree on the run's folder."
            )
        config, notes, known = planned(source, overrides, config, notes, reporter)
        with _reported(folder, reporter):
            start_run(config, notes, folder, reporter, callback, signals, began, known)
    return Run(folder.path)


def _opening_its_start(
    source: Source, overrides: Overrides, trust: bool | None, reporter: Reporter
) -> AbstractContextManager[None]:
    """A run takes over names from the one that it starts from."""
    given = stack(source, overrides)[0]
    if not isinstance(path := given.get("start_from"), str):
        return nullcontext()
    return opening(path, trust, reporter.note, plugins.names_in(given) | names_given(overrides))


@closing_simulators()
def resume_with(
    reporter: Reporter,
    path: PathLike,
    overrides: Overrides,
    callback: Callback | None = None,
    trust: bool | None = None,
) -> Run:
    began = time.perf_counter()
    _check_callback(callback)
    folder, given = RunFolder.open(path), names_given(overrides)
    with Signals(reporter) as signals, opening(path, trust, reporter.note, given):
        config, notes, changed = _config_to_resume(folder, overrides)
        remember(folder, given, reporter.note)

        from evorl_ext.population.devices import request_cpu_devices

        request_cpu_devices(config.population.devices or 1)  # reading arrays starts JAX
        if _has_finished(folder, config):
            _say_it_has_finished(folder, config, changed, reporter)
        else:
            from evorl_ext.runs.lifecycle import resume_run

            with _reported(folder, reporter):
                resume_run(config, notes, folder, reporter, callback, signals, began)
    return Run(folder.path, getattr(path, "trust", None) if trust is None else trust)


def _config_to_resume(folder: RunFolder, overrides: Overrides) -> tuple[RunConfig, list[str], list[str]]:
    """The config, its notes, and the keys that the overrides change."""
    stored = current_config(folder.config())
    same_agent(stored, stack(stored, overrides)[0])
    config, notes = load_config(stored, overrides)
    changed = list(changes(load_config(stored)[0], config))
    trained_with = load_config(current_config(folder.saved_config() or stored))[0]  # config.yaml may have been edited
    if keys := schedules_to_stretch(trained_with, config):
        config, notes = load_config(stored, [*as_layers(overrides), dict.fromkeys(keys)])
        notes.append(f"{' and '.join(keys)} followed the run's length, and is stretched over the new one.")
    return config, notes, changed


def _has_finished(folder: RunFolder, config: RunConfig) -> bool:
    from evorl_ext.storage.policies import are_whole

    if (summary := folder.summary()) is None or not is_planned(config):
        return False
    return config.rounds == summary.get("planned_rounds", summary["rounds"]) and are_whole(folder)


def _say_it_has_finished(folder: RunFolder, config: RunConfig, changed: list[str], reporter: Reporter) -> None:
    unused = f", so {', '.join(changed)} had no effect" if changed else ""
    longer = [f"budget.{name}={2 * amount:.12g}" for name, amount in config.budget.limits.items()]
    how = " ".join(longer) or f"{config.ROUNDS_KEY}={2 * config.rounds}"
    reporter.note(f"The run has finished{unused}. To extend it, add {how}.")
    if not (folder.path / REPORT).exists():  # it is written last
        with suppress(OSError):
            write_own_report(folder)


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
    reporter: Reporter,
    path: PathLike,
    overrides: Overrides,
    out: PathLike | None,
    callback: Callback | None = None,
    trust: bool | None = None,
) -> Run:
    folder = RunFolder.open(path)
    with opening(path, trust, reporter.note, names_given(overrides)):
        config = replay_config(folder)
        reporter.note(f"{config['description']}.")
        if folder.summary() is None:
            reporter.note(f"{folder.path} has not finished, so this replays the schedule of its fittest member so far.")
        return train_with(reporter, config, overrides, out, callback, trust, "replay")


@closing_simulators()
def make_workflow(config: Source, overrides: Overrides = (), *, trust: bool | None = None) -> tuple["Workflow", Any]:
    """A config's pure functions and their inputs, for a loop of your own.

    Start with `state = workflow.init(key, inputs)`; a round is `state, metrics = workflow.step(state)`.
    `trust` is for the run that `start_from` names, as in `load_run`.
    """
    with _opening_its_start(config, overrides, trust, PlainReporter()):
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
