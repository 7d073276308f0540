"""Writes a run's checkpoints in the background, and finds the newest one that is whole."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from evorl_ext.config.sections import CheckpointConfig
from evorl_ext.errors import InputError
from evorl_ext.reporter import Reporter
from evorl_ext.storage import arrays, places, shards
from evorl_ext.storage.folder import CHECKPOINTS, RunFolder
from evorl_ext.storage.migrations import current_policies, current_state
from evorl_ext.storage.writer import RunWriter
from evorl_ext.trees import Tree

_SET_ASIDE = "damaged-"


class Checkpoint(NamedTuple):
    round: int
    about: dict[str, Any]
    tree: Tree  # `shards.take` gives its rows


class Unwritten(NamedTuple):
    """A checkpoint in the host's memory."""

    round: int
    trees: dict[str, Tree]
    about: dict[str, Any]
    rows: dict[str, shards.Rows] | None  # of each tree, if this is one process's shard


def newest(folder: RunFolder, name: str, warn: Callable[[str], None]) -> Checkpoint | None:
    """The tree `name` of the newest whole checkpoint; None if the run has none yet."""
    problems = []
    for round in reversed(folder.checkpoint_rounds()):
        path = folder.path / CHECKPOINTS / str(round)
        try:
            about, tree = shards.read(path, name)
        except arrays.DamagedError as error:
            if round not in folder.checkpoint_rounds():  # a run in progress has replaced it
                return newest(folder, name, warn)
            problems.append(f"The checkpoint {path} is damaged: {error}.")
            continue
        for problem in problems:
            warn(f"Warning: {problem} Using the checkpoint of round {round}.")
        if name == "policies":
            return Checkpoint(round, *current_policies(about, tree))
        return Checkpoint(round, about, current_state(about, tree))
    if problems:
        raise InputError(f"{problems[0]} There is no earlier checkpoint to use. {folder.train_again_hint()}")
    return None


def clear_after(folder: RunFolder, round: int) -> None:
    """Make room to go on from `round`. A damaged checkpoint is kept, as the fault may lie with the disk or the read."""
    root = folder.path / CHECKPOINTS
    for path in (*places.entries(root), *places.entries(folder.path)):
        if places.PARTIAL in path.name:
            places.remove_tree(path)
    for path in places.entries(root):
        if path.name.isdecimal() and int(path.name) > round:
            places.move_tree(path, root / f"{_SET_ASIDE}{path.name}")


class Saver:
    """One write at a time. A failed one is reported, and the run goes on."""

    def __init__(
        self, folder: RunFolder, writer: RunWriter | None, config: CheckpointConfig, reporter: Reporter
    ) -> None:
        self._folder, self._writer, self._config, self._reporter = folder, writer, config, reporter
        self._pool = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._idle_since = time.monotonic()
        self.last_round: int | None = None  # that it was given to save

    @property
    def is_writing(self) -> bool:
        return self._writing is not None and not self._writing.done()

    @property
    def due(self) -> bool:
        """The timer runs between writes, so that a slow disk cannot hold training up."""
        return self._config.every_seconds == 0 or time.monotonic() - self._idle_since >= self._config.every_seconds

    def save(self, checkpoint: Unwritten) -> None:
        self.wait()
        self._idle_since, self.last_round = math.inf, checkpoint.round
        self._writing = self._pool.submit(self._write, checkpoint)

    def wait(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def prune(self) -> None:
        """A checkpoint goes only once enough later ones have all their shards."""
        if self._writer is not None and (kept := self._folder.checkpoint_rounds()[-self._config.keep :]):
            for path in places.entries(self._folder.path / CHECKPOINTS):
                if path.name.isdecimal() and int(path.name) < kept[0]:
                    places.remove_tree(path)

    def _write(self, checkpoint: Unwritten) -> None:
        folder, root, round = self._folder, self._folder.path / CHECKPOINTS, checkpoint.round
        try:
            if self._writer is not None:
                self._writer.sync_metrics()  # a checkpoint must never be ahead of the record
            root.mkdir(exist_ok=True)
            shards.write(root / str(round), checkpoint.trees, checkpoint.about, checkpoint.rows)
            self.prune()
        except OSError as error:
            self._reporter.note(f"Warning: the checkpoint of round {round} failed: {error}. {folder.last_saved()}")
        finally:
            self._idle_since = time.monotonic()
