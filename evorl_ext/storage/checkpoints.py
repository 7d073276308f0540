"""Writes a run's checkpoints in the background, and finds the newest one that is whole."""

import math
import shutil
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from evorl_ext.config.sections import CheckpointConfig
from evorl_ext.errors import InputError
from evorl_ext.reporter import Reporter
from evorl_ext.storage import arrays
from evorl_ext.storage.files import naming
from evorl_ext.storage.folder import CHECKPOINTS, METRICS, RunFolder
from evorl_ext.trees import Tree

_SET_ASIDE = "damaged-"


class Checkpoint(NamedTuple):
    round: int
    about: dict[str, Any]
    tree: Tree


def newest(folder: RunFolder, name: str, warn: Callable[[str], None]) -> Checkpoint | None:
    """The tree `name` of the newest whole checkpoint; None if the run has none yet."""
    problems = []
    for round in reversed(folder.checkpoint_rounds()):
        path = folder.path / CHECKPOINTS / str(round)
        try:
            about, (tree,) = arrays.read(path, name)
        except arrays.DamagedError as error:
            if not path.exists():  # a run in progress has replaced it
                return newest(folder, name, warn)
            problems.append(f"The checkpoint {path} is damaged: {error}.")
            continue
        for problem in problems:
            warn(f"Warning: {problem} Using the checkpoint of round {round}.")
        return Checkpoint(round, about, tree)
    if problems:
        raise InputError(f"{problems[0]} There is no earlier checkpoint to use. {folder.train_again_hint()}")
    return None


def clear_after(folder: RunFolder, round: int) -> None:
    """Make room to go on from `round`. A damaged checkpoint is kept, as the fault may lie with the disk or the read."""
    root = folder.path / CHECKPOINTS
    for partial in (*root.glob(f"*{arrays.PARTIAL}*"), *folder.path.glob(f"*{arrays.PARTIAL}*")):
        shutil.rmtree(partial)
    for later in (r for r in folder.checkpoint_rounds() if r > round):
        shutil.rmtree(root / f"{_SET_ASIDE}{later}", ignore_errors=True)
        (root / str(later)).rename(root / f"{_SET_ASIDE}{later}")


class Saver:
    """One write at a time. A failed one is reported, and the run goes on."""

    def __init__(self, folder: RunFolder, config: CheckpointConfig, reporter: Reporter) -> None:
        self._folder, self._config, self._reporter = folder, config, reporter
        self._pool = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._idle_since = time.monotonic()

    @property
    def due(self) -> bool:
        """The timer runs between writes, so that a slow disk cannot hold training up."""
        return self._config.every_seconds == 0 or time.monotonic() - self._idle_since >= self._config.every_seconds

    def save(self, round: int, trees: dict[str, Tree], about: dict[str, Any]) -> None:
        self.wait()
        self._idle_since = math.inf
        self._writing = self._pool.submit(self._write, round, trees, about)

    def wait(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def _write(self, round: int, trees: dict[str, Tree], about: dict[str, Any]) -> None:
        folder, root = self._folder, self._folder.path / CHECKPOINTS
        try:
            with naming(folder.path / METRICS):
                folder.sync_metrics()  # a checkpoint must never be ahead of the record
            root.mkdir(exist_ok=True)
            arrays.write(root / str(round), trees, about)
            for old in folder.checkpoint_rounds()[: -self._config.keep]:
                # Renamed first, so that a kill leaves nothing that looks like a checkpoint.
                shutil.rmtree((root / str(old)).rename(root / f"{old}{arrays.PARTIAL}"))
        except OSError as error:
            self._reporter.note(f"Warning: the checkpoint of round {round} failed: {error}. {folder.last_saved()}")
        finally:
            self._idle_since = time.monotonic()
