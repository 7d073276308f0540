"""The run folder: its files, and the JSON in them."""

import itertools
import json
import math
import os
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evorl_ext.config import yaml_text
from evorl_ext.errors import InputError, argument

FORMAT_VERSION = 2
CONFIG, METRICS, SUMMARY, POLICIES = "config.yaml", "metrics.jsonl", "summary.json", "policies"
ABOUT, CHECKPOINTS, EARLIER, REPORT = "run.json", "checkpoints", "earlier", "report.html"
GIVEN_DATA = "given-data.npz"


class DamagedRecordError(InputError):
    """A line in the middle of metrics.jsonl cannot be read."""


def plain(value: Any) -> Any:
    """Arrays as JSON values. Non-finite becomes null, and a float32 keeps its short form."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if getattr(value, "ndim", 0) > 0 and value.dtype.kind in "iub":
        return value.tolist()
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [plain(item) for item in value]
    if hasattr(value, "dtype"):
        value = float(str(value)) if value.dtype.kind == "f" else value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_version(stored: Mapping[str, Any], where: Path) -> None:
    version = stored.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{where} has no format_version, so evorl-ext did not write it.")
    if version > FORMAT_VERSION:
        raise InputError(f"{where} has format_version {version}; this release reads {FORMAT_VERSION}. Upgrade.")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def for_new_run(cls, out: str | os.PathLike[str] | None, name: str) -> "RunFolder":
        """Where a run will go. Nothing is written yet."""
        if out is None:
            stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
            names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
            out = next(name for name in names if not os.path.lexists(name))
        folder = cls(Path(os.path.expanduser(out)))
        existing = next(p for p in (folder.path, *folder.path.absolute().parents) if os.path.lexists(p))
        if not existing.is_dir():
            raise InputError(f"{argument('out')} {folder.path}: {existing} is a file, not a folder.")
        folder.check_free()
        return folder

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "RunFolder":
        folder = cls(Path(os.path.expanduser(path)))
        if not folder.path.is_dir():
            raise InputError(f"There is no run folder {folder.path}.")
        if not (folder.path / CONFIG).is_file():
            raise InputError(f"{folder.path} is not a run folder: it has no {CONFIG}.")
        folder.about(), folder.summary(), folder.config()  # each refuses what it cannot read
        return folder

    def check_free(self) -> None:
        for name in (CONFIG, ABOUT, METRICS, SUMMARY, POLICIES, CHECKPOINTS, REPORT, GIVEN_DATA):
            if os.path.lexists(self.path / name):
                hint = f" {self.resume_hint()}" if name == CONFIG and not (self.path / SUMMARY).exists() else ""
                raise InputError(
                    f"{argument('out')} {self.path} already holds a run ({name}). Choose another folder.{hint}"
                )

    def config(self) -> dict[str, Any]:
        """As it is written. Checking it would need the user's own agent, if the run has one."""
        config = yaml_text.parse((self.path / CONFIG).read_bytes(), str(self.path / CONFIG))
        if not (isinstance(config, dict) and {"seed", "env", "population", "fitness", "agent"} <= config.keys()):
            raise InputError(f"{self.path} is not a run folder: its {CONFIG} was not written by a run.")
        if Path(str((config.get("data") or {}).get("path"))).name == GIVEN_DATA and (self.path / GIVEN_DATA).exists():
            config["data"]["path"] = str(self.path.absolute() / GIVEN_DATA)  # the folder may have moved
        return config

    def about(self) -> dict[str, Any]:
        return self._versioned(ABOUT) or {}

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return self._versioned(SUMMARY)

    def metrics(self) -> Iterator[dict[str, Any]]:
        """The whole lines. A last one that is torn, or still being written, is left out."""
        if not (self.path / METRICS).exists():
            return
        with open(self.path / METRICS, "rb") as file:
            for number, text in enumerate(file, 1):
                try:
                    line = json.loads(text)
                    whole = line["round"] == number and text.endswith(b"\n")
                except (ValueError, KeyError, TypeError):
                    whole = False
                if whole:
                    yield line
                elif text.endswith(b"\n") and file.readline():
                    raise DamagedRecordError(f"Line {number} of {self.path / METRICS} is damaged, or out of order.")
                else:
                    return

    def rounds_recorded(self) -> int:
        """The lines before any damage. A power cut can leave some after the last checkpoint."""
        rounds = 0
        with suppress(DamagedRecordError):
            for line in self.metrics():
                rounds = line["round"]
        return rounds

    def sync_metrics(self) -> None:
        with open(self.path / METRICS, "ab") as file:
            os.fsync(file.fileno())

    def checkpoint_rounds(self) -> list[int]:
        return sorted(int(entry.name) for entry in (self.path / CHECKPOINTS).glob("*") if entry.name.isdecimal())

    def last_saved(self) -> str:
        rounds = self.checkpoint_rounds()
        return f"The checkpoint of round {rounds[-1]} is intact." if rounds else "There is no checkpoint yet."

    @property
    def resume_command(self) -> str:
        return f"evorl-ext resume {shlex.quote(str(self.path))}"

    def resume_hint(self) -> str:
        return f"To go on: {self.resume_command}"

    def _versioned(self, name: str) -> dict[str, Any] | None:
        try:
            stored = dict(json.loads((self.path / name).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise InputError(f"{self.path / name} is damaged: it does not hold a JSON object.") from None
        check_version(stored, self.path / name)
        return stored
