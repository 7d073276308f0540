"""The run folder: its files, and the JSON in them."""

import itertools
import json
import math
import os
import re
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evorl_ext.config import yaml_text
from evorl_ext.errors import InputError, argument
from evorl_ext.storage import places
from evorl_ext.storage.migrations import current_config, current_line

FORMAT_VERSION = 3
CONFIG, METRICS, SUMMARY, POLICIES = "config.yaml", "metrics.jsonl", "summary.json", "policies"
ABOUT, CHECKPOINTS, EARLIER, REPORT = "run.json", "checkpoints", "earlier", "report.html"
GIVEN_DATA, START, ACTIONS, RANGES = "given-data.npz", "start", "actions.json", "ranges.json"
_IN_EVERY_CONFIG, _LAST_SECTIONS = {"seed", "env", "population", "fitness", "agent"}, {"pbt", "evolution"}
_IN_EVERY_LINE = {"round", "seconds", "fitness", "parent", "diverged", "hyperparams"}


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


def shards_in(path: Path) -> list[Path]:
    """The orbax folders that make up `path`: itself, or one for each process that wrote. None if some are unwritten."""
    names = [entry.name for entry in places.entries(path)]
    counts = [int(found[1]) for name in names if (found := re.match(r"\d+-of-(\d+)", name))]
    paths = [path / f"{index}-of-{counts[0]}" for index in range(counts[0])] if counts else [path]
    marks = [shard / places.COMMITTED if places.in_bucket(shard) else shard for shard in paths]
    return paths if names and all(mark.exists() for mark in marks) else []


def whole_lines(path: Path) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Those of metrics.jsonl that are not damaged, each with its text, in rising order of rounds."""
    if not path.exists():
        return
    with path.open("rb") as file:
        last = 0
        for text in file:
            try:
                line = json.loads(text)
            except ValueError:
                continue
            if isinstance(line, dict) and line.keys() >= _IN_EVERY_LINE and line["round"] > last:
                last = line["round"]
                yield current_line(line), text


def gaps(recorded: Iterable[int], done: int) -> list[list[int]]:
    """The first and the last of each stretch of rounds, up to `done`, that is not among those `recorded`."""
    found, last = [], 0
    for round in (*(round for round in recorded if round <= done), done + 1):
        if round > last + 1:
            found.append([last + 1, round - 1])
        last = round
    return found


def gaps_text(missing: list[list[int]]) -> str:
    spans = ", ".join(f"{first:,}" if first == last else f"{first:,} to {last:,}" for first, last in missing[:10])
    return f"metrics.jsonl has lost round(s) {spans}"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def for_new_run(cls, out: str | os.PathLike[str] | None, name: str) -> "RunFolder":
        """Where a run will go. Nothing is left there yet."""
        if out is None:
            stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
            names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
            out = next(name for name in names if not os.path.lexists(name))
        folder = cls(places.place_of(out, argument("out")))
        existing = next(p for p in (folder.path, *folder.path.absolute().parents) if places.exists(p))
        if not existing.is_dir():
            raise InputError(f"{argument('out')} {folder.path}: {existing} is a file, not a folder.")
        folder.check_free()
        places.check_writable(folder.path)
        return folder

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "RunFolder":
        folder = cls(places.place_of(path, "The run folder"))
        if not folder.path.is_dir():
            raise InputError(f"There is no run folder {folder.path}.")
        folder.about(), folder.summary()  # each refuses a newer format
        if not ((folder.path / POLICIES).is_dir() and (folder.path / ABOUT).exists()):
            folder.config()
        return folder

    def check_free(self) -> None:
        for name in (CONFIG, ABOUT, METRICS, SUMMARY, POLICIES, CHECKPOINTS, REPORT, GIVEN_DATA, ACTIONS, RANGES):
            if places.exists(self.path / name):
                hint = f" {self.resume_hint()}" if name == CONFIG and not (self.path / SUMMARY).exists() else ""
                raise InputError(
                    f"{argument('out')} {self.path} already holds a run ({name}). Choose another folder.{hint}"
                )

    def config(self) -> dict[str, Any]:
        """In today's terms, and unchecked. Checking it would need the user's own agent, if the run has one."""
        path, saved = self.path / CONFIG, self._config_in_checkpoint()
        text = path.read_bytes() if path.is_file() else b""
        if saved is not None and yaml_text.dump(saved).encode().startswith(text):  # whole, or cut off
            config = saved
        elif not path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {CONFIG}, and no checkpoint.")
        else:
            mend = "" if saved is None else f" Mend it, or remove it to use the copy in {CHECKPOINTS}/."
            try:
                config = yaml_text.parse(text, str(path))
            except InputError as error:
                raise InputError(f"{error}{mend}") from None
            if not (
                isinstance(config, dict)
                and config.keys() >= _IN_EVERY_CONFIG
                and config.keys() & _LAST_SECTIONS
                and all(isinstance(config[key], dict) for key in ("agent", "fitness"))
            ):
                raise InputError(f"{self.path} is not a run folder: its {CONFIG} was not written by a run.{mend}")
        if Path(str((config.get("data") or {}).get("path"))).name == GIVEN_DATA and (self.path / GIVEN_DATA).exists():
            config["data"]["path"] = str(self.path.absolute() / GIVEN_DATA)  # the folder may have moved
        return current_config(config)

    def about(self) -> dict[str, Any]:
        return self._versioned(ABOUT) or {}

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished, and if the file is damaged."""
        return self._versioned(SUMMARY)

    def actions(self) -> dict[str, Any] | None:
        """With no simulator, a sample of the fittest policy's and the log's."""
        return self._versioned(ACTIONS)

    def ranges(self) -> dict[str, Any] | None:
        """The `low` and `high` of each observed entry in training, once a search has finished."""
        return self._versioned(RANGES)

    def metrics(self) -> Iterator[dict[str, Any]]:
        """The whole lines. Those of some rounds may be lost."""
        return (line for line, _ in whole_lines(self.path / METRICS))

    def rounds_recorded(self) -> int:
        return sum(1 for _ in self.metrics())

    def lost_rounds(self, done: int) -> list[list[int]]:
        return gaps((line["round"] for line in self.metrics()), done)

    def damaged(self) -> list[str]:
        """The JSON files that are there, and cannot be read."""
        return [name for name in (ABOUT, SUMMARY) if (self.path / name).exists() and self._versioned(name) is None]

    @property
    def local(self) -> Path:
        """For what only a disk can hold."""
        return Path("runs", self.path.name) if places.in_bucket(self.path) else self.path

    def checkpoint_rounds(self) -> list[int]:
        found = places.entries(self.path / CHECKPOINTS)
        return sorted(int(entry.name) for entry in found if entry.name.isdecimal() and shards_in(entry))

    def last_saved(self) -> str:
        rounds = self.checkpoint_rounds()
        return f"The checkpoint of round {rounds[-1]} is intact." if rounds else "There is no checkpoint yet."

    @property
    def resume_command(self) -> str:
        return f"evorl-ext resume {shlex.quote(str(self.path))}"

    def resume_hint(self) -> str:
        return f"To go on: {self.resume_command}"

    def train_again_hint(self) -> str:
        return f"To make the same run again: evorl-ext train {shlex.quote(str(self.path / CONFIG))}"

    def newest_description(self) -> tuple[Path, dict[str, Any]] | None:
        """The file that describes the newest checkpoint, and its contents. Importing orbax would take seconds."""
        for round in reversed(self.checkpoint_rounds()):
            with suppress(OSError, ValueError, LookupError, TypeError):
                path = shards_in(self.path / CHECKPOINTS / str(round))[0] / "_CHECKPOINT_METADATA"
                described = json.loads(path.read_bytes())
                if isinstance(described["custom_metadata"]["config"], dict):
                    return path, described
        return None

    def saved_config(self) -> dict[str, Any] | None:
        """The config as the newest checkpoint has it."""
        stored = self._config_in_checkpoint()
        return None if stored is None else current_config(stored)

    def _config_in_checkpoint(self) -> dict[str, Any] | None:
        found = self.newest_description()
        return None if found is None else found[1]["custom_metadata"]["config"]

    def _versioned(self, name: str) -> dict[str, Any] | None:
        try:
            stored = dict(json.loads((self.path / name).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None
        check_version(stored, self.path / name)
        return stored
