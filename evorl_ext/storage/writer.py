"""The one process that writes to a run folder."""

import itertools
import json
import os
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

from evorl_ext.config import yaml_text
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.formats import saved
from evorl_ext.datasets.rules import RULES_VERSION
from evorl_ext.errors import InputError
from evorl_ext.storage import places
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
    RANGES,
    REPORT,
    SUMMARY,
    RunFolder,
    whole_lines,
)

_LOCK = ".lock"


@dataclass(frozen=True)
class RunWriter:
    folder: RunFolder
    _unsent: list[bytes] = field(default_factory=list)  # lines for a bucket, to which nothing can be appended
    _sending: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    @contextmanager
    def locked(cls, folder: RunFolder) -> Iterator["RunWriter"]:
        """The system releases the lock when its process dies. A bucket's holds only on this machine."""
        nearby = Path(tempfile.gettempdir(), f"evorl-ext-{uuid.uuid5(uuid.NAMESPACE_URL, str(folder.path))}{_LOCK}")
        lock = filelock.FileLock(nearby if places.in_bucket(folder.path) else folder.path / _LOCK, timeout=0)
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
        self.write_about(fingerprint, RULES_VERSION)

    def write_data(self, given: Dataset) -> None:
        with whole_file(self.folder.path / GIVEN_DATA) as file:
            saved.write(file, given)

    def write_about(self, fingerprint: str | None, data_rules: int | None) -> None:
        about = {"format_version": FORMAT_VERSION, "id": uuid.uuid4().hex, "data_fingerprint": fingerprint}
        self._write(ABOUT, json.dumps(about | {"data_rules": data_rules}) + "\n")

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

    def write_ranges(self, ranges: dict[str, Any]) -> None:
        self._write(RANGES, json.dumps({"format_version": FORMAT_VERSION} | ranges, allow_nan=False) + "\n")

    def append_metrics(self, line: dict[str, Any]) -> None:
        path, text = self.folder.path / METRICS, json.dumps(line, allow_nan=False).encode() + b"\n"
        if places.in_bucket(path):
            return self._unsent.append(text)
        with naming(path), open(path, "ab") as file:
            file.write(text)

    def sync_metrics(self) -> None:
        """The lines so far will outlast this machine."""
        path = self.folder.path / METRICS
        with self._sending, naming(path):
            if not places.in_bucket(path):
                with open(path, "ab") as file:
                    os.fsync(file.fileno())
            elif count := len(self._unsent):
                path.write_bytes(path.read_bytes() + b"".join(self._unsent[:count]))
                del self._unsent[:count]

    def reopen(self, round: int) -> None:
        """Go back to just after `round`. A finished run's results move to a folder of their own."""
        path, summary = self.folder.path, self.folder.summary()
        if (path / SUMMARY).exists() or ((path / POLICIES).exists() and (path / REPORT).exists()):
            earlier = path / EARLIER / str(summary["rounds"] if summary else round)
            earlier.mkdir(parents=True, exist_ok=True)  # an attempt that was killed may have begun it
            for name in (CONFIG, ABOUT, METRICS, SUMMARY, ACTIONS, RANGES, REPORT, POLICIES):
                if (path / name).exists():
                    places.copy(path / name, earlier / name)
            (path / REPORT).unlink(missing_ok=True)
            (path / SUMMARY).unlink(missing_ok=True)
        places.remove_tree(path / POLICIES)
        self._keep_lines(round)

    def _keep_lines(self, done: int) -> None:
        """A file that is damaged before that round is set aside."""
        path = self.folder.path / METRICS
        kept = [text.rstrip() + b"\n" for line, text in whole_lines(path) if line["round"] <= done]
        text = path.read_bytes() if path.exists() else b""
        whole = b"".join(kept)
        if not text.startswith(whole) or (len(kept) < done and text != whole):
            names = (path.with_name(f"{METRICS}.damaged{f'-{n}' if n else ''}") for n in itertools.count())
            places.copy(path, next(name for name in names if not name.exists()))
        if text != whole or not text:
            write_whole(path, whole)

    def _write(self, name: str, text: str) -> None:
        write_whole(self.folder.path / name, text.encode())
