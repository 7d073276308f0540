"""The one process that writes to a run folder."""

import itertools
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import filelock

from evorl_ext.config import yaml_text
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.formats import saved
from evorl_ext.errors import InputError
from evorl_ext.storage.files import naming, whole_file, write_whole
from evorl_ext.storage.folder import (
    ABOUT,
    ACTIONS,
    CONFIG,
    EARLIER,
    FORMAT_VERSION,
    GIVEN_DATA,
    METRICS,
    POLICIES,
    REPORT,
    SUMMARY,
    RunFolder,
)
from evorl_ext.storage.record import whole_lines

_LOCK = ".lock"


@dataclass(frozen=True)
class RunWriter:
    folder: RunFolder

    @classmethod
    @contextmanager
    def locked(cls, folder: RunFolder) -> Iterator["RunWriter"]:
        """The system releases the lock when its process dies."""
        lock = filelock.FileLock(folder.path / _LOCK, timeout=0)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another process is writing to {folder.path}. Stop it, or wait for it.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {folder.path}: {error.strerror}.") from None
        try:
            yield cls(folder)
        finally:
            lock.release()

    def create(self, config: dict[str, Any], fingerprint: str | None, given: Dataset | None) -> None:
        self.folder.check_free()  # another process may have been quicker
        if given is not None:
            self.write_data(given)
        self.write_config(config)
        self.write_about(fingerprint)

    def write_data(self, given: Dataset) -> None:
        with whole_file(self.folder.path / GIVEN_DATA) as file:
            saved.write(file, given)

    def write_about(self, fingerprint: str | None) -> None:
        about = {"format_version": FORMAT_VERSION, "id": uuid.uuid4().hex, "data_fingerprint": fingerprint}
        self._write(ABOUT, json.dumps(about) + "\n")

    def discard(self) -> None:
        """Take back `create`, for a run that turned out unable to start."""
        for name in (CONFIG, ABOUT, GIVEN_DATA, _LOCK):
            (self.folder.path / name).unlink(missing_ok=True)
        with suppress(OSError):  # the user's own files are in it
            self.folder.path.rmdir()

    def write_config(self, config: dict[str, Any]) -> None:
        self._write(CONFIG, yaml_text.dump(config))

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write(SUMMARY, json.dumps(summary, indent=2, allow_nan=False) + "\n")

    def write_actions(self, actions: dict[str, Any]) -> None:
        self._write(ACTIONS, json.dumps({"format_version": FORMAT_VERSION} | actions, allow_nan=False) + "\n")

    def append_metrics(self, line: dict[str, Any]) -> None:
        with naming(self.folder.path / METRICS), open(self.folder.path / METRICS, "a", encoding="utf-8") as file:
            file.write(json.dumps(line, allow_nan=False) + "\n")

    def reopen(self, round: int) -> None:
        """Go back to just after `round`. A finished run's results move to a folder of their own."""
        path, summary = self.folder.path, self.folder.summary()
        if (path / SUMMARY).exists() or ((path / POLICIES).exists() and (path / REPORT).exists()):
            earlier = path / EARLIER / str(summary["rounds"] if summary else round)
            earlier.mkdir(parents=True, exist_ok=True)  # an attempt that was killed may have begun it
            for name in (CONFIG, ABOUT, METRICS, SUMMARY, ACTIONS, REPORT, POLICIES):
                if (path / name).is_dir():
                    shutil.rmtree(earlier / name, ignore_errors=True)
                    shutil.copytree(path / name, earlier / name)
                elif (path / name).exists():
                    shutil.copy(path / name, earlier / name)
            (path / REPORT).unlink(missing_ok=True)
            (path / SUMMARY).unlink(missing_ok=True)
        if (path / POLICIES).exists():
            stale = path / f"{POLICIES}.orbax-checkpoint-tmp-stale"
            shutil.rmtree((path / POLICIES).rename(stale))
        self._keep_lines(round)

    def _keep_lines(self, done: int) -> None:
        """A file that is damaged before that round is set aside."""
        path = self.folder.path / METRICS
        kept = [text.rstrip() + b"\n" for line, text in whole_lines(path) if line["round"] <= done]
        with open(path, "ab+") as file:
            file.seek(0)
            if all(file.readline() == text for text in kept) and not (len(kept) < done and file.read(1)):
                file.truncate(sum(map(len, kept)))
                return
        names = (path.with_name(f"{METRICS}.damaged{f'-{n}' if n else ''}") for n in itertools.count())
        shutil.copy(path, next(name for name in names if not name.exists()))
        write_whole(path, b"".join(kept))

    def _write(self, name: str, text: str) -> None:
        write_whole(self.folder.path / name, text.encode())
