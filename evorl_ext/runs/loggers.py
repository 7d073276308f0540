"""TensorBoard and Weights & Biases. metrics.jsonl is the record; these are views of it, and may fail."""

import statistics
import time
from collections.abc import Callable
from typing import Any, Protocol

from evorl_ext.config.run import RunConfig
from evorl_ext.errors import import_extra
from evorl_ext.reporter import Reporter
from evorl_ext.storage.folder import RunFolder

Scalars = dict[str, float]


def scalars(line: dict[str, Any], varied: list[str]) -> Scalars:
    """The fittest member's and the median, as a curve for each member would drown a large population."""
    fitness = line["fitness"]
    best = max(range(len(fitness)), key=lambda m: -float("inf") if fitness[m] is None else fitness[m])
    rows = {
        name: row
        for name, row in line.items()
        if isinstance(row, list) and name not in ("member", "parent", "diverged", "cut", "rested", "restarted")
    }
    rows |= {f"hyperparams/{name}": line["hyperparams"][name] for name in varied}
    logged = {"diverged": float(len(line["diverged"]))}
    for name, row in rows.items():
        if numbers := [value for value in row if isinstance(value, int | float)]:
            logged[f"{name}/median"] = float(statistics.median(numbers))
        if isinstance(row[best], int | float):
            logged[f"{name}/best"] = float(row[best])
    return logged


class _Logger(Protocol):
    def log(self, round: int, values: Scalars) -> None: ...

    def close(self) -> None: ...


class _TensorBoard:
    def __init__(self, folder: RunFolder, config: RunConfig, done: int) -> None:
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._event, self._summary = event_pb2.Event, summary_pb2.Summary
        self._writer = EventFileWriter(str(folder.local / "tensorboard"), flush_secs=10)
        # This makes TensorBoard drop the rounds that a killed run logged after its checkpoint.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._writer.add_event(self._event(wall_time=time.time(), step=done + 1, session_log=restart))

    def log(self, round: int, values: Scalars) -> None:
        summary = self._summary(value=[{"tag": tag, "simple_value": value} for tag, value in values.items()])
        self._writer.add_event(self._event(wall_time=time.time(), step=round, summary=summary))

    def close(self) -> None:
        self._writer.close()


class _WandB:
    def __init__(self, folder: RunFolder, config: RunConfig, done: int) -> None:
        import wandb

        self._run = wandb.init(
            project=config.log.wandb_project,
            name=folder.path.resolve().name,
            id=folder.about().get("id"),
            resume="allow",
            reinit="create_new",
            dir=folder.local,
            config=config.resolved(),
            allow_val_change=True,
            settings=wandb.Settings(console="off"),
        )
        self._run.define_metric("*", step_metric="round")  # its own step cannot go back to a checkpoint

    def log(self, round: int, values: Scalars) -> None:
        self._run.log(values | {"round": round})

    def close(self) -> None:
        self._run.finish()


_KINDS: dict[str, Callable[[RunFolder, RunConfig, int], _Logger]] = {"tensorboard": _TensorBoard, "wandb": _WandB}


def check_extras(config: RunConfig) -> None:
    for name in _KINDS:
        if getattr(config.log, name):
            import_extra(name, name)


class Loggers:
    """One that fails is reported once, and dropped."""

    def __init__(self, folder: RunFolder, config: RunConfig, reporter: Reporter) -> None:
        self._folder, self._config, self._reporter = folder, config, reporter
        self._open: dict[str, _Logger] = {}

    def open(self, done: int) -> None:
        for name, kind in _KINDS.items():
            if getattr(self._config.log, name):
                try:
                    self._open[name] = kind(self._folder, self._config, done)
                except Exception as error:
                    self._drop(name, error)

    def round(self, line: dict[str, Any]) -> None:
        self._each(lambda logger: logger.log(line["round"], scalars(line, self._config.varied)))

    def summary(self, summary: dict[str, Any]) -> None:
        if summary["test_return"] is not None:
            self._each(lambda logger: logger.log(summary["rounds"], {"test_return": summary["test_return"]}))

    def close(self) -> None:
        self._each(lambda logger: logger.close())

    def _each(self, action: Callable[[_Logger], None]) -> None:
        for name, logger in list(self._open.items()):
            try:
                action(logger)
            except Exception as error:
                self._drop(name, error)

    def _drop(self, name: str, error: Exception) -> None:
        self._open.pop(name, None)
        self._reporter.note(f"Warning: the {name} logger failed, and the run goes on without it: {error}")
