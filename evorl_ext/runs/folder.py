"""The run folder: its files, and the JSON in them."""

import itertools
import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evorl_ext.errors import InputError
from evorl_ext.runs.config import yaml_text

FORMAT_VERSION = 1
CONFIG, METRICS, SUMMARY, POLICIES = "config.yaml", "metrics.jsonl", "summary.json", "policies"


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
        """Where a run will go. Nothing is written until `create`."""
        if out is None:
            stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
            names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
            out = next(name for name in names if not os.path.lexists(name))
        folder = cls(Path(os.path.expanduser(out)))
        existing = next(p for p in (folder.path, *folder.path.absolute().parents) if os.path.lexists(p))
        if not existing.is_dir():
            raise InputError(f"--out {folder.path}: {existing} is a file, not a folder.")
        if taken := [n for n in (CONFIG, METRICS, SUMMARY, POLICIES) if os.path.lexists(folder.path / n)]:
            raise folder._taken(taken[0])
        return folder

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "RunFolder":
        folder = cls(Path(os.path.expanduser(path)))
        if not folder.path.is_dir():
            raise InputError(f"There is no run folder {folder.path}.")
        if not (folder.path / CONFIG).is_file():
            raise InputError(f"{folder.path} is not a run folder: it has no {CONFIG}.")
        return folder

    def create(self, config: dict[str, Any]) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with open(self.path / CONFIG, "x", encoding="utf-8") as file:
                file.write(yaml_text.dump(config))
        except FileExistsError:  # another process was quicker
            raise self._taken(CONFIG) from None
        except OSError as error:
            raise InputError(f"--out {self.path}: cannot write there: {error.strerror}.") from None

    def append_metrics(self, line: dict[str, Any]) -> None:
        with open(self.path / METRICS, "a", encoding="utf-8") as file:
            file.write(json.dumps(line, allow_nan=False) + "\n")

    def metrics(self) -> Iterator[dict[str, Any]]:
        with open(self.path / METRICS, encoding="utf-8") as file:
            yield from map(json.loads, file)

    def write_summary(self, summary: dict[str, Any]) -> None:
        partial = self.path / f"{SUMMARY}.partial"
        partial.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        partial.replace(self.path / SUMMARY)

    def _taken(self, name: str) -> InputError:
        return InputError(f"--out {self.path} already holds a run ({name}). Choose another folder.")
