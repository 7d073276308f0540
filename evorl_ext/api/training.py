"""Training from Python. JAX is imported only once the config has passed its checks."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evorl_ext import plugins
from evorl_ext.api.notebook import NotebookReporter, in_a_notebook
from evorl_ext.api.run import Run
from evorl_ext.config.budget import is_planned
from evorl_ext.config.changes import changes, leaves, same_agent, schedules_to_stretch
from evorl_ext.config.layers import Overrides, Source, as_layers, names_given, recipe_in, section_of, stack
from evorl_ext.config.resolve import resolve
from evorl_ext.config.run import RunConfig
from evorl_ext.envs.host import closing_simulators
from evorl_ext.errors import DivergedError, DoesNotFitError, InputError, argument
from evorl_ext.planning.plan import draft
from evorl_ext.planning.shrink import smaller
from evorl_ext.reporter import Callback, PlainReporter, Reporter
from evorl_ext.reports.report import write_own_report
from evorl_ext.runs.derived import replay_config, with_inherited
from evorl_ext.runs.signals import Signals
from evorl_ext.storage.folder import CONFIG, REPORT, RunFolder
from evorl_ext.storage.places import exists
from evorl_ext.storage.trust import opening, remember

if TYPE_CHECKING:
    from evorl_ext.build.experiment import Experiment
    from evorl_ext.runs.lifecycle import Caller


PathLike = str | os.PathLike[str]
_LAST: list[RunFolder] = []  # of the run that this process last worked on


def train(
    config: Source,
    overrides: Overrides = (),
    out: PathLike | None = None,
    *,
    quiet: bool = False,
    callback: Callback | None = None,
    trust: bool | None = None,
) -> Run:
    """Train a population, and save its policies and its report.

    Args:
        config: A preset such as `auto`, a YAML file, or a dict.
        overrides: Keys to change, as `["population.size=16"]` or as a dict.
        out: The run's folder; by default a new one under `runs/`.
        quiet: Print nothing.
        callback: Gets each line of metrics.jsonl, and ends the run early by returning True.
        trust: For the run that `start_from` names, as in `load_run`.

    Returns:
        The finished run.

    Raises:
        InputError: The config, the data or the simulator cannot be used. Nothing has been written.

    Examples:
        >>> import evorl_ext
        >>> small = {"population.size": 2, "agent.hidden_size": 3, "env_options.max_steps": 10}
        >>> run = evorl_ext.train("ga-rnn-cartpole", small | {"evolution.generations": 1}, quiet=True)
        >>> evorl_ext.resume(run, ["evolution.generations=2"], quiet=True).summary["rounds"]
        2
    """
    return train_with(reporter_for(quiet), config, overrides, out, callback, trust)


def resume(
    path: PathLike,
    overrides: Overrides = (),
    *,
    quiet: bool = False,
    callback: Callback | None = None,
    trust: bool | None = None,
) -> Run:
    """Go on with a run, exactly where it would have gone.

    Args:
        path: The run's folder.
        overrides: Keys to change. `["pbt.rounds=40"]` extends it.
        quiet: Print nothing.
        callback: As in `train`.
        trust: As in `load_run`.

    Returns:
        The finished run.
    """
    return resume_with(reporter_for(quiet), path, overrides, callback, trust)


def replay(
    path: PathLike,
    overrides: Overrides = (),
    out: PathLike | None = None,
    *,
    quiet: bool = False,
    callback: Callback | None = None,
    trust: bool | None = None,
) -> Run:
    """Train a population of fresh seeds with the hyperparameters that a run's winner had in each round.

    Args:
        path: That run's folder.
        overrides: Keys to change, such as `["population.size=5"]` for five seeds.
        out: The new run's folder; by default a new one under `runs/`.
        quiet: Print nothing.
        callback: As in `train`.
        trust: As in `load_run`.

    Returns:
        The new run, whose `table` says what the schedule is worth.
    """
    return replay_with(reporter_for(quiet), path, overrides, out, callback, trust)


def last_run() -> Run:
    """The run that this process last trained or resumed. After an interrupt, `resume(last_run())` goes on with it."""
    if not _LAST:
        raise InputError("This process has begun no run. Open one with load_run.")
    return Run(_LAST[0].path)


def reporter_for(quiet: bool) -> Reporter:
    if quiet:
        return Reporter()
    return NotebookReporter() if in_a_notebook() else PlainReporter()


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
        from evorl_ext.runs.lifecycle import Caller

        if out is None and is_distributed():
            raise InputError(
                f"{argument('out')} is needed with several processes, so that they agree on the run's folder."
            )
        with _reported(folder, reporter):
            _start_to_fit(source, overrides, config, notes, folder, Caller(reporter, callback, signals, began))
    return Run(folder.path)


def _start_to_fit(
    source: Source, overrides: Overrides, drafted: RunConfig, notes: list[str], folder: RunFolder, caller: "Caller"
) -> None:
    """Plans and runs. If a plan of `auto` turns out too large for the memory, it is made again, smaller."""
    from evorl_ext.planning.measure import planned
    from evorl_ext.population.cluster import is_distributed
    from evorl_ext.runs.lifecycle import start_run

    given = stack(source, overrides)[0]
    while True:
        config, said, loaded = planned(source, overrides, drafted, notes, caller.reporter)
        try:
            return start_run(config, said, folder, caller, loaded)
        except DoesNotFitError as error:
            can_plan = recipe_in(source) is not None and not is_distributed()  # processes may differ in their memory
            if not (can_plan and (keys := smaller(config, given, error))):
                raise
        changed = ", ".join(f"{key}={value}" for key, value in keys.items())
        caller.reporter.note(f"That plan does not fit in memory, so it is made again with {changed}.")
        overrides = [*as_layers(overrides), keys]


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
        if _has_finished(folder, config, changed):
            _say_it_has_finished(folder, config, changed, reporter)
        else:
            from evorl_ext.runs.lifecycle import Caller, resume_run

            with _reported(folder, reporter):
                resume_run(config, notes, folder, Caller(reporter, callback, signals, began))
    return Run(folder.path, getattr(path, "trust", None) if trust is None else trust)


def _config_to_resume(folder: RunFolder, overrides: Overrides) -> tuple[RunConfig, list[str], list[str]]:
    """The config, its notes, and the keys that the overrides change."""
    stored = folder.config()
    same_agent(stored, stack(stored, overrides)[0])
    given = {key for layer in as_layers(overrides) for key, _ in leaves(layer)}
    lengths = "pbt.rounds", "evolution.generations", "stop.at"
    asks_for_length = any(key.startswith("budget.") or key in lengths for key in given)
    if asks_for_length and "stop" in stored and "stop.patience" not in given:
        overrides = [{"stop.patience": None}, *as_layers(overrides)]
    config, notes = resolve(stored, overrides)
    implied = {"stop.patience", config.ROUNDS_KEY} - given
    changed = [key for key in changes(resolve(stored)[0], config) if key not in implied]
    trained_with = resolve(folder.saved_config() or stored)[0]  # config.yaml may have been edited
    if keys := schedules_to_stretch(trained_with, config):
        config, notes = resolve(stored, [*as_layers(overrides), dict.fromkeys(keys)])
        notes.append(f"{' and '.join(keys)} followed the run's length, and is stretched over the new one.")
    return config, notes, changed


def _has_finished(folder: RunFolder, config: RunConfig, changed: list[str]) -> bool:
    from evorl_ext.storage.policies import are_whole

    if (summary := folder.summary()) is None or not is_planned(config):
        return False
    is_spent = config.rounds == summary.get("planned_rounds", summary["rounds"])
    return (is_spent or _stays_stopped(summary, config, changed)) and are_whole(folder)


def _stays_stopped(summary: dict[str, Any], config: RunConfig, changed: list[str]) -> bool:
    if summary.get("stopped_by") == "score":
        return config.stop.at is not None and config.stop.at <= summary["confirmed_score"]
    is_as_before = not any(key.startswith(("stop", "budget")) or key == config.ROUNDS_KEY for key in changed)
    return summary.get("stopped_by") == "plateau" and config.stop.patience is not None and is_as_before


def _say_it_has_finished(folder: RunFolder, config: RunConfig, changed: list[str], reporter: Reporter) -> None:
    unused = f", so {', '.join(changed)} had no effect" if changed else ""
    longer = [f"budget.{name}={2 * amount:.12g}" for name, amount in config.budget.limits.items()]
    how = " ".join(longer) or f"{config.ROUNDS_KEY}={2 * config.rounds}"
    if (folder.summary() or {}).get("stopped_by") == "score":
        how = "stop.at=null, or a higher score"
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
    except KeyboardInterrupt:
        if in_a_notebook() and exists(folder.path / CONFIG):
            reporter.note("Stopped. To go on: run = evorl_ext.resume(evorl_ext.last_run())")
        raise
    finally:
        if exists(folder.path / CONFIG):  # a run that was refused, or stopped while it was planned, has no folder
            _LAST[:] = [folder]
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
def make_workflow(config: Source, overrides: Overrides = (), *, trust: bool | None = None) -> tuple[Any, Any]:
    """Make a config's pure functions, for a loop of your own.

    Start with `state = workflow.init(key, inputs)`; a round is `state, metrics = workflow.step(state)`.

    Args:
        config: A preset, a YAML file or a dict.
        overrides: Keys to change.
        trust: For the run that `start_from` names, as in `load_run`.

    Returns:
        The workflow, and its inputs.
    """
    experiment, _ = _built(config, overrides, trust, PlainReporter())
    if not is_planned(experiment.config):
        raise InputError("budget.minutes is kept by train, and not by a loop of your own. Set budget.updates instead.")
    if experiment.workflow.uses_the_host:
        raise InputError(
            "A pure step cannot play Gymnasium episodes, or call a fitness.function that cannot be traced. Use train, "
            "or offline, set fitness.method=fqe."
        )
    return experiment.workflow, experiment.inputs(experiment.config)


@closing_simulators()
def dry_run(reporter: Reporter, source: Source, overrides: Overrides, trust: bool | None = None) -> dict[str, Any]:
    """The whole config that `train` would use, once it has told the plan. It trains nothing, and writes nothing."""
    experiment, notes = _built(source, overrides, trust, reporter)
    for note in notes:
        reporter.note(note)
    return experiment.config.resolved()


@closing_simulators()
def check_run(source: Source, overrides: Overrides) -> None:
    """Raises `InputError` for bad keys, or a task that cannot be opened or does not fit. It compiles no round."""
    with _opening_its_start(source, overrides, None, Reporter()):
        config, _ = draft(source, with_inherited(source, overrides))

        from evorl_ext.planning.measure import check_task

        check_task(
            config,
            is_chosen=recipe_in(source) is not None and "name" not in section_of(stack(source, overrides)[0], "agent"),
        )


def _built(
    source: Source, overrides: Overrides, trust: bool | None, reporter: Reporter
) -> tuple["Experiment", list[str]]:
    with _opening_its_start(source, overrides, trust, reporter):
        overrides = with_inherited(source, overrides)
        config, notes = draft(source, overrides)

        from evorl_ext.planning.measure import planned
        from evorl_ext.runs.lifecycle import build_experiment

        config, notes, loaded = planned(source, overrides, config, notes, reporter)
        return build_experiment(config, loaded, reporter), notes
