"""A run from its start, or from its last checkpoint, to its summary."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from evorl_ext import plugins
from evorl_ext.config.budget import is_planned
from evorl_ext.config.changes import changes
from evorl_ext.config.data import dataset_of
from evorl_ext.config.load import load_config
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import InMemory
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.datasets.rules import RULES_VERSION
from evorl_ext.errors import InputError, SimulatorError
from evorl_ext.population import cluster
from evorl_ext.population.devices import request_cpu_devices
from evorl_ext.reporter import Callback, PlainReporter, Reporter, baselines_text
from evorl_ext.runs.build import Known, build_job
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.job import Job
from evorl_ext.runs.loggers import Loggers, check_extras
from evorl_ext.runs.loop import Loop
from evorl_ext.runs.pace import plan_minutes
from evorl_ext.runs.programs import Programs, Step
from evorl_ext.runs.same_data import check_collected, same_data
from evorl_ext.runs.scorer import Scorer
from evorl_ext.runs.signals import Signals
from evorl_ext.runs.summary import summarize
from evorl_ext.runs.verdict import simulator_fault, stored_baselines
from evorl_ext.storage import checkpoints, snapshot, trust
from evorl_ext.storage.checkpoints import Checkpoint, Saver
from evorl_ext.storage.folder import CHECKPOINTS, CONFIG, GIVEN_DATA, POLICIES, START, SUMMARY, RunFolder
from evorl_ext.storage.migrations import current_config, migrate
from evorl_ext.storage.places import check_writable, in_bucket
from evorl_ext.storage.policies import save_policies
from evorl_ext.storage.policy_forms import stored_form
from evorl_ext.storage.record import gaps_text
from evorl_ext.storage.starts import StoredStart
from evorl_ext.storage.writer import RunWriter
from evorl_ext.trees import Tree


def start_run(
    config: RunConfig,
    notes: list[str],
    folder: RunFolder,
    reporter: Reporter,
    callback: Callback | None,
    signals: Signals,
    began: float,
    known: Known,
) -> None:
    reporter = reporter if cluster.is_leader() else Reporter()
    check_extras(config)
    config, given = _with_a_place_for_its_data(config, folder, known.dataset)
    start = None
    if config.start_from is not None:
        request_cpu_devices(config.population.devices or 1)  # reading arrays starts JAX
        start = StoredStart.of_winner(config.start_from, reporter)
        if (folder.path / START).exists():
            raise InputError(f"{folder.path} already holds {START}, which this run would write. Choose another folder.")
    job = build_job(config, reporter, known._replace(dataset=known.dataset if given is None else given, start=start))
    del known
    programs, scorer = Programs(job), _scorer(job, reporter)
    notes += [
        f"Warning: {name} cannot be imported, so only this process can resume the run. {plugins.NAMEABLE}"
        for name in config.own_objects
        if plugins.is_local(name)
    ]
    for note in notes:
        reporter.note(note)
    programs = plan_minutes(job, programs, scorer, None, 0, began, reporter)
    cluster.wait_for_all()  # each has found the folder free, before the leader takes it
    with _writing(folder) as writer:
        if writer is not None:
            writer.create(job.config.resolved(), job.fingerprint, given)
        del given
        with _resumable(job, scorer, folder, writer, reporter, callback, signals, began) as loop:
            trust.remember(folder, plugins.names_in([job.config.resolved(), start and start.about]), reporter.note)
            try:
                state, step = programs.start(scorer, None)
            except Exception:
                if writer is not None:
                    writer.discard()
                raise
            if writer is not None:
                writer.reopen(0)
                if start is not None:
                    start.keep_in(folder)
            _complete(loop, state, step)


def resume_run(
    config: RunConfig,
    notes: list[str],
    folder: RunFolder,
    reporter: Reporter,
    callback: Callback | None,
    signals: Signals,
    began: float,
) -> None:
    """Nothing in the folder changes until every check has passed and the step has compiled."""
    reporter = reporter if cluster.is_leader() else Reporter()
    check_extras(config)
    check_writable(folder.path)
    with _writing(folder) as writer:
        found = _starting_point(config, folder, reporter)
        done, stored = (found.round, migrate(found.tree, found.about)) if found else (0, None)
        config, given = _with_a_place_for_its_data(config, folder, None)
        about = folder.about() or (found.about if found else {})
        start = None if config.start_from is None else StoredStart.kept_in(folder, config.start_from, reporter)
        known = Known(same_data(config, given, about, bool(found), reporter), start=start)
        job = build_job(config, reporter, known, resuming=True)
        del known
        check_collected(job.fingerprint, about.get("data_fingerprint"), reporter)
        programs = Programs(job, done)
        if stored is not None:
            stored = job.adopt(stored)
            snapshot.check(stored, programs.template, job.workflow.population)
        if cluster.largest(done, -done) != [done, -done]:
            raise InputError(f"The processes see different checkpoints in {folder.path}. It must be a shared folder.")

        notes += [f"Warning: {name} is damaged, and is written anew." for name in folder.damaged()]
        if lost := folder.lost_rounds(done):
            notes.append(f"Warning: {gaps_text(lost)}. The run goes on, and its report and summary mark the gap.")
        where = f"from round {done}" if found else "from the start, as there is no checkpoint"
        for note in (*notes, f"Resuming {folder.path} {where}."):
            reporter.note(note)
        seconds = [line["seconds"] for line in folder.metrics() if line["round"] <= done]
        began -= max([*seconds[-1:], found.about.get("seconds", 0) if found else 0])
        scorer = _scorer(job, reporter)
        scorer.compiler.seconds = found.about["compile_seconds"] if found else 0.0
        programs = plan_minutes(job, programs, scorer, stored, done, began, reporter)
        _check_length(job.config, folder, done)
        with _resumable(job, scorer, folder, writer, reporter, callback, signals, began) as loop:
            state, step = programs.start(scorer, stored)
            del found, stored
            cluster.wait_for_all()  # each has read the folder, before the leader changes it
            if writer is not None:
                checkpoints.clear_after(folder, done)
                writer.reopen(done)
                writer.write_config(job.config.resolved())
                if given is not None:
                    writer.write_data(given)
                if not folder.about():
                    writer.write_about(job.fingerprint, about.get("data_rules") if done else RULES_VERSION)
            _complete(loop, state, step)


def _scorer(job: Job, reporter: Reporter) -> Scorer:
    return Scorer(job.env, job.config.seed, job.config.fitness.test_episodes, Compiler(reporter), job.physics)


def _with_a_place_for_its_data(
    config: RunConfig, folder: RunFolder, read: Dataset | None
) -> tuple[RunConfig, Dataset | None]:
    """Data that is given in memory goes in the folder, so that the run can be resumed."""
    if not (isinstance(config, PBTRunConfig) and isinstance(config.data.path, InMemory)):
        return config, None
    if in_bucket(folder.path):
        raise InputError("Data that is given in memory cannot be kept in a bucket. Save it, and give data.path.")
    applied = {name: field.default for name, field in ReadOptions.model_fields.items()}
    data = config.data.model_copy(update=applied | {"path": str(folder.path.absolute() / GIVEN_DATA)})
    return config.model_copy(update={"data": data}), dataset_of(config.data) if read is None else read


def _writing(folder: RunFolder) -> AbstractContextManager[RunWriter | None]:
    return RunWriter.locked(folder) if cluster.is_leader() else nullcontext()


def _starting_point(config: RunConfig, folder: RunFolder, reporter: Reporter) -> Checkpoint | None:
    found = checkpoints.newest(folder, "state", reporter.note)
    if found is None and ((folder.path / SUMMARY).exists() or (folder.path / POLICIES).exists()):
        raise InputError(
            f"{folder.path} has finished, and its {CHECKPOINTS}/ is gone, so it cannot be extended or mended. "
            + folder.train_again_hint()
        )
    if found is not None:
        changes(load_config(current_config(found.about["config"]))[0], config)  # config.yaml may have been edited
        _check_length(config, folder, found.round)
    return found


def _check_length(config: RunConfig, folder: RunFolder, done: int) -> None:
    summary = folder.summary()
    done = summary["rounds"] if summary else done
    if isinstance(config, PBTRunConfig) and config.race.survivors:  # its rounds depend on when the cuts came
        done = (summary or {}).get("planned_rounds") or 0
    if is_planned(config) and config.rounds < done:
        length = "The budget allows {:,} rounds" if config.budget.limits else f"{config.ROUNDS_KEY} is {{}}"
        raise InputError(f"{length.format(config.rounds)}, and the run has already done {done}. Raise it.")


@contextmanager
def _resumable(
    job: Job,
    scorer: Scorer,
    folder: RunFolder,
    writer: RunWriter | None,
    reporter: Reporter,
    callback: Callback | None,
    signals: Signals,
    began: float,
) -> Iterator[Loop]:
    """However the block ends, the checkpoint under way is finished, and a stop says how to go on."""
    saver = Saver(folder, writer, job.config.checkpoint, PlainReporter() if writer is None else reporter)
    loggers, sharded = Loggers(folder, job.config, reporter), _is_shared(folder, reporter)
    try:
        try:
            yield Loop(job, folder, writer, saver, signals, scorer, reporter, loggers, callback, began, sharded)
        finally:
            if not signals.impatient:
                saver.wait()
                loggers.close()
                if signals.agreed:
                    cluster.wait_for_all()  # a process that left first would end the leader while it writes
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"Stopped. {folder.last_saved()} {folder.resume_hint()}") from None
    except SimulatorError as error:
        raise SimulatorError(f"{error} {folder.last_saved()} {folder.resume_hint()}") from error
    except Exception as error:
        if isinstance(error, OSError) and not signals.agreed:  # a callback's error stays as it raised it
            raise OSError(f"The run stopped: {error}. {folder.last_saved()} {folder.resume_hint()}") from error
        if folder.checkpoint_rounds():
            error.add_note(f"{folder.last_saved()} {folder.resume_hint()}")
        raise


def _is_shared(folder: RunFolder, reporter: Reporter) -> bool:
    """Whether there are several processes, and all see what the leader has written."""
    if not cluster.is_distributed():
        return False
    cluster.wait_for_all()
    if unseen := cluster.largest(not (folder.path / CONFIG).exists())[0]:
        reporter.note(f"Warning: not every process sees {folder.path}, so the first gathers and writes everything.")
    return not unseen


def _complete(loop: Loop, state: Tree, step: Step) -> None:
    job, folder = loop.job, loop.folder
    if job.baselines is not None:
        loop.reporter.note(f"Baselines: {baselines_text(stored_baselines(job.baselines, job.data_returns))}.")
    if fault := simulator_fault(job.baselines):
        loop.reporter.note(f"Warning: {fault}")
    state = loop.run(state, step)
    finalists = job.finish(state._replace(inputs=job.inputs), folder.metrics(), loop.scorer, loop.sharded)
    if job.assessor is not None:
        loop.reporter.note(
            "Holding the fittest policy against the logging controller, on episodes that were held out ..."
        )
        finalists, actions = job.assessor.finish(finalists)
        if loop.writer is not None:
            loop.writer.write_actions(actions)
    summary = summarize(job, finalists, int(state.round), loop.scorer, folder.metrics())
    summary |= {"lost_rounds": lost} if (lost := folder.lost_rounds(int(state.round))) else {}
    loop.saver.wait()  # a run with a summary can be extended
    if loop.writer is not None or loop.sharded:
        own = finalists.policies
        save_policies(folder, *stored_form(own.rows, own.best_member, job.config.agent), own.members)
    if loop.sharded:
        cluster.wait_for_all()
        loop.saver.prune()
    summary["seconds"] = round(time.perf_counter() - loop.began, 3)
    if loop.writer is not None:
        loop.writer.write_summary(summary)
        loop.loggers.summary(summary)
    cluster.wait_for_all()
