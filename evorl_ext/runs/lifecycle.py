"""A run from its start, or from its last checkpoint, to its summary."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from evorl_ext import plugins
from evorl_ext.backend.compiling import make_room_for_programs
from evorl_ext.build.dataset import dataset_of
from evorl_ext.build.experiment import Experiment, Loaded
from evorl_ext.build.search import build_search
from evorl_ext.config.budget import is_planned
from evorl_ext.config.changes import changes
from evorl_ext.config.checks import length_notes
from evorl_ext.config.resolve import resolve
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import InMemory
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.datasets.rules import RULES_VERSION
from evorl_ext.errors import InputError, SimulatorError
from evorl_ext.population import cluster
from evorl_ext.population.devices import request_cpu_devices
from evorl_ext.reporter import Callback, PlainReporter, Reporter, baselines_text
from evorl_ext.runs.assessment import Assessor
from evorl_ext.runs.clock import Clock
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.launch import Launch
from evorl_ext.runs.limits import FEWEST_TESTED
from evorl_ext.runs.loggers import Loggers, check_extras
from evorl_ext.runs.recorder import Recorder
from evorl_ext.runs.results import EvolutionResults, Results
from evorl_ext.runs.runner import Runner
from evorl_ext.runs.same_data import check_collected, same_data
from evorl_ext.runs.scorer import Scorer
from evorl_ext.runs.search_results import SearchResults
from evorl_ext.runs.signals import Signals
from evorl_ext.runs.stopping import Stopper
from evorl_ext.runs.summary import simulator_fault, stored_baselines, summarize
from evorl_ext.storage import checkpoints, migrations, snapshot, trust
from evorl_ext.storage.checkpoints import Checkpoint, Saver, Unwritten
from evorl_ext.storage.folder import CHECKPOINTS, CONFIG, GIVEN_DATA, POLICIES, START, SUMMARY, RunFolder, gaps_text
from evorl_ext.storage.places import check_writable, in_bucket
from evorl_ext.storage.policies import save_policies
from evorl_ext.storage.starts import StoredStart
from evorl_ext.storage.writer import RunWriter
from evorl_ext.trees import Tree, take


class Caller(NamedTuple):
    """What a call of `train` or `resume` brings."""

    reporter: Reporter
    callback: Callback | None
    signals: Signals
    began: float  # on `perf_counter`


def build_experiment(config: RunConfig, loaded: Loaded, reporter: Reporter, resuming: bool = False) -> Experiment:
    if config.limits and config.fitness.test_episodes < FEWEST_TESTED:
        raise InputError(
            f"fitness.test_episodes: under {FEWEST_TESTED} episodes could never confirm a limit. Raise it."
        )
    if config.start_from is not None and loaded.start is None:
        request_cpu_devices(config.population.devices or 1)  # reading arrays starts JAX
        loaded = loaded._replace(start=StoredStart.of_winner(config.start_from, reporter).opened(config.start_from))
    if isinstance(config, PBTRunConfig):
        return build_search(config, loaded, reporter, resuming)
    from evorl_ext.build.evolution import build_evolution  # evosax is slow to import

    return build_evolution(config, loaded, reporter)  # type: ignore[arg-type]


def start_run(config: RunConfig, notes: list[str], folder: RunFolder, caller: Caller, loaded: Loaded) -> None:
    reporter = caller.reporter if cluster.is_leader() else Reporter()
    check_extras(config)
    config, given = _with_a_place_for_its_data(config, folder, loaded.dataset)
    start = None
    if config.start_from is not None:
        request_cpu_devices(config.population.devices or 1)  # reading arrays starts JAX
        start = StoredStart.of_winner(config.start_from, reporter)
        if (folder.path / START).exists():
            raise InputError(f"{folder.path} already holds {START}, which this run would write. Choose another folder.")
        loaded = loaded._replace(start=start.opened(config.start_from))
    experiment = build_experiment(config, loaded if given is None else loaded._replace(dataset=given), reporter)
    run = _Run(experiment, folder, caller._replace(reporter=reporter), done=0)
    for name in filter(plugins.is_local, config.own_objects):
        notes.append(f"Warning: {name} cannot be imported, so only this process can resume the run. {plugins.NAMEABLE}")
    for note in notes:
        reporter.note(note)
    run.plan_minutes(None)
    cluster.wait_for_all()  # each has found the folder free, before the leader takes it
    with _writing(folder) as writer:
        if writer is not None:
            writer.create(run.clock.config.resolved(), experiment.fingerprint, given)
        del given, loaded
        with run.recorded(writer) as recorder:
            trust.remember(
                folder, plugins.names_in([run.clock.config.resolved(), start and start.about]), reporter.note
            )
            try:
                state = run.first_state(None)
            except Exception:
                if writer is not None:
                    writer.discard()
                raise
            if writer is not None:
                writer.reopen(0)
                if start is not None:
                    start.keep_in(folder)
            run.complete(state, recorder)


def resume_run(config: RunConfig, notes: list[str], folder: RunFolder, caller: Caller) -> None:
    """Nothing in the folder changes until every check has passed and the round has compiled."""
    reporter = caller.reporter if cluster.is_leader() else Reporter()
    check_extras(config)
    check_writable(folder.path)
    with _writing(folder) as writer:
        found = _starting_point(config, folder, reporter)
        done, described, stored = found or (0, {}, None)
        config, given = _with_a_place_for_its_data(config, folder, None)
        about, start = folder.about() or described, None
        if config.start_from is not None:
            start = StoredStart.kept_in(folder, config.start_from, reporter).opened(config.start_from)
        loaded = Loaded(same_data(config, given, about, bool(found), reporter), start=start)
        experiment = build_experiment(config, loaded, reporter, resuming=True)
        check_collected(experiment.fingerprint, about.get("data_fingerprint"), reporter)
        seconds = [line["seconds"] for line in folder.metrics() if line["round"] <= done]
        began = caller.began - max([*seconds[-1:], described.get("seconds", 0)])
        run = _Run(experiment, folder, caller._replace(reporter=reporter, began=began), done)
        run.compiler.seconds, workflow = described.get("compile_seconds", 0.0), experiment.workflow
        if stored is not None:
            inputs = experiment.inputs_for(experiment.config, None)
            stored = migrations.for_resuming(described, stored, workflow, run.launch.template, inputs)
            snapshot.check(stored, run.launch.template, workflow.population)
        if cluster.largest(done, -done) != [done, -done]:
            raise InputError(f"The processes see different checkpoints in {folder.path}. It must be a shared folder.")

        notes += [f"Warning: {name} is damaged, and is written anew." for name in folder.damaged()]
        if lost := folder.lost_rounds(done):
            notes.append(f"Warning: {gaps_text(lost)}. The run goes on, and its report and summary mark the gap.")
        where = f"from round {done}" if found else "from the start, as there is no checkpoint"
        for note in (*notes, f"Resuming {folder.path} {where}."):
            reporter.note(note)
        run.plan_minutes(stored)
        _check_length(run.clock.config, folder, done)
        run.data_rules = about.get("data_rules") if done or folder.about() else RULES_VERSION
        with run.recorded(writer) as recorder:
            state = run.first_state(stored)
            del found, stored, loaded
            cluster.wait_for_all()  # each has read the folder, before the leader changes it
            if writer is not None:
                checkpoints.clear_after(folder, done)
                writer.reopen(done)
                writer.write_config(run.clock.config.resolved())
                if given is not None:
                    writer.write_data(given)
                if not folder.about():
                    writer.write_about(experiment.fingerprint, run.data_rules)
            run.complete(state, recorder)


class _Run:
    """The parts that a new run and a resumed one have in common. `done` counts the rounds already run."""

    def __init__(self, experiment: Experiment, folder: RunFolder, caller: Caller, done: int) -> None:
        config, simulator = experiment.config, experiment.simulator
        self._experiment, self._folder, self._caller, self._done = experiment, folder, caller, done
        trains_on_host = simulator is not None and config.gathers and not simulator.is_compiled
        self._max_steps = simulator.max_steps if simulator else 0
        self.clock = Clock(config, caller.began, trains_on_host, self._max_steps)
        make_room_for_programs()
        self.compiler = Compiler(caller.reporter, shares=not config.own_objects)
        self.data_rules: int | None = RULES_VERSION
        self._scorer = (
            None if simulator is None else Scorer(simulator, config.seed, config.fitness.test_episodes, self.compiler)
        )
        self._assessor = Assessor(experiment) if experiment.evidence and simulator is None else None
        _ = experiment.compared  # its faults show before anything long is compiled
        self.launch = Launch(experiment, self.compiler, self._scorer, resuming=done > 0)
        kind: Any = SearchResults if isinstance(config, PBTRunConfig) else EvolutionResults
        self._results: Results = kind(experiment, self.clock, self.compiler, self._scorer)
        self._sharded = False  # whether each process writes its own members

    def first_state(self, stored: snapshot.Named | None) -> Tree:
        rounds = self.clock.rounds_per_call(self._done, self._experiment.workflow.uses_the_host)
        return self.launch.first_state(self.clock.config, rounds, stored)

    def plan_minutes(self, stored: snapshot.Named | None) -> None:
        """Gives a run with `budget.minutes` its length, by timing rounds that are then thrown away."""
        clock, workflow, reporter = self.clock, self._experiment.workflow, self._caller.reporter
        if clock.config.budget.minutes is None or clock.plans_each_round:
            return
        if is_planned(clock.config):
            if not self._done:
                reporter.note("budget.minutes goes by the times under budget.measured. Remove those to measure again.")
            return
        state = self.first_state(stored)
        reporter.note("Timing a round ...")
        policies = workflow.population.fetch_own(self.compiler.run(workflow.policies(state)))
        policy = take(next(iter(policies.values())), 0)
        seconds = clock.time_rounds(workflow, self.compiler, state, self._results.lines, self._max_steps)
        closing = self._assessor.seconds(policy) if self._assessor else 0.0
        if self._scorer is not None:
            closing += self._scorer.seconds(policy) * (
                1 + clock.config.likely_closing_episodes() / clock.config.fitness.test_episodes
            )
        clock.plan(seconds, closing, self._done)
        config = clock.config
        updates = config.updates(config.turns(config.rounds))
        for note in (f"The budget allows {updates:,} updates, in {config.rounds:,} rounds.", *length_notes(config)):
            reporter.note(note)

    @contextmanager
    def recorded(self, writer: RunWriter | None) -> Iterator[Recorder]:
        """However the block ends, the checkpoint under way is finished, and a stop says how to go on."""
        folder, config, (reporter, _, signals, _) = self._folder, self.clock.config, self._caller
        saver = Saver(folder, writer, config.checkpoint, PlainReporter() if writer is None else reporter)
        loggers, self._sharded = Loggers(folder, config, reporter), _is_shared(folder, reporter)
        try:
            try:
                yield Recorder(folder, writer, saver, loggers, reporter, self.clock, self._copy_of)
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

    def complete(self, state: Tree, recorder: Recorder) -> None:
        """Runs the rounds, chooses the winner, and writes the policies and the summary."""
        experiment, folder, writer = self._experiment, self._folder, recorder.writer
        reporter, callback, signals, _ = self._caller
        if experiment.baselines is not None:
            reporter.note(
                f"Baselines: {baselines_text(stored_baselines(experiment.baselines, experiment.data_returns))}."
            )
        if fault := simulator_fault(experiment.baselines):
            recorder.simulator_fault = fault
            reporter.note(f"Warning: {fault}")
        stopper = Stopper(self.clock, experiment.baselines, self._max_steps, self._results.confirm)
        stopper.recall(line for line in folder.metrics() if line["round"] <= self._done)
        parts = self.clock, self.compiler, recorder, signals, stopper, callback
        state = Runner(experiment.workflow, self._results.lines, experiment.inputs, *parts).run(state)

        is_confirmed = stopper.reason == "score" and not experiment.config.limits  # those have a play-off and a test
        finalists = self._results.finish(state, folder.metrics(), self._sharded, is_confirmed)
        if self._assessor is not None:
            reporter.note(
                "Holding the fittest policy against the logging controller, on episodes that were held out ..."
            )
            finalists, actions = self._assessor.finish(finalists)
            if writer is not None:
                writer.write_actions(actions)
        if (ranges := self._results.ranges(state)) is not None and writer is not None:
            writer.write_ranges(ranges)
        summary = summarize(self._results, finalists, int(state.round), folder.metrics())
        is_over = self.clock.is_over(int(state.round), *experiment.workflow.progress(state))
        summary |= stopper.summary(is_over, summary["learned"])
        if lost := folder.lost_rounds(int(state.round)):
            summary["lost_rounds"] = lost
        recorder.saver.wait()  # a run with a summary can be extended
        if writer is not None or self._sharded:
            save_policies(folder, finalists.policies, experiment.config)
        if self._sharded:
            cluster.wait_for_all()
            recorder.saver.prune()
        summary["seconds"] = round(self.clock.seconds, 3)
        if writer is not None:
            writer.write_summary(summary)
            recorder.loggers.summary(summary)
        cluster.wait_for_all()

    def _copy_of(self, state: Tree) -> Unwritten:
        experiment, population, rows = self._experiment, self._experiment.workflow.population, None
        policies, about, policy_rows = self._results.standing(state, self._sharded).stored(experiment.config)
        if policy_rows is None:
            arrays = snapshot.named(snapshot.to_host(state._replace(inputs=None), population))
        else:
            arrays, state_rows = snapshot.shard_of(state._replace(inputs=None), population)
            rows = {"state": state_rows, "policies": policy_rows}
        about |= {"config": self.clock.config.resolved(), "compile_seconds": self.compiler.seconds}
        about |= {
            "seconds": self.clock.seconds,
            "data_fingerprint": experiment.fingerprint,
            "data_rules": self.data_rules,
        }
        return Unwritten(int(state.round), {"state": arrays, "policies": policies}, about, rows)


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
    return config.model_copy(update={"data": data}), dataset_of(config) if read is None else read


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
        trained_with, _ = resolve(migrations.current_config(found.about["config"]))
        changes(trained_with, config)  # config.yaml may have been edited
        _check_length(config, folder, found.round)
    return found


def _check_length(config: RunConfig, folder: RunFolder, done: int) -> None:
    summary = folder.summary()
    done = summary["rounds"] if summary else done
    if config.is_race:  # its rounds depend on when the cuts came
        done = (summary or {}).get("planned_rounds") or 0
    if is_planned(config) and config.rounds < done:
        length = "The budget allows {:,} rounds" if config.budget.limits else f"{config.ROUNDS_KEY} is {{}}"
        raise InputError(f"{length.format(config.rounds)}, and the run has already done {done}. Raise it.")


def _is_shared(folder: RunFolder, reporter: Reporter) -> bool:
    """Whether there are several processes, and all see what the leader has written."""
    if not cluster.is_distributed():
        return False
    cluster.wait_for_all()
    if unseen := cluster.largest(not (folder.path / CONFIG).exists())[0]:
        reporter.note(f"Warning: not every process sees {folder.path}, so the first gathers and writes everything.")
    return not unseen
