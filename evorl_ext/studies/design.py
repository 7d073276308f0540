"""What a study's file holds, and the runs that it asks for."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from evorl_ext.config import yaml_text
from evorl_ext.config.layers import preset_files, written_out
from evorl_ext.errors import InputError, suggest
from evorl_ext.schema import Section
from evorl_ext.validation import validate

Keys = dict[str, Any]
_LONGEST_NAME = 40  # characters of a folder's


class Cell(NamedTuple):
    """One run of a study."""

    task: str
    config: str
    seed: int
    base: str
    layers: list[Keys]  # of overrides, of which a later one wins

    @property
    def place(self) -> Path:
        """Its folder, within the study's."""
        return Path("runs", _folder_name(self.task), _folder_name(self.config), f"seed-{self.seed}")

    def __str__(self) -> str:
        return f"{self.config} on {self.task}, seed {self.seed}"


class Design(Section):
    seeds: tuple[NonNegativeInt, ...] = Field(min_length=1, description="A list, or a count of seeds from 1.")
    shared: Keys = Field({}, description="Keys for every run. A config's own win over them, and a task's over both.")
    configs: dict[str, Keys] = Field(min_length=1, description="By name: its keys, or a preset or a file.")
    tasks: dict[str, Keys] = Field(min_length=1, description="By name: its keys, or a value for `env`.")
    overrides: dict[str, dict[str, Keys]] = Field(
        {}, description="By task and then by config: keys for those runs alone, which win over all others."
    )
    reference_scores: dict[str, tuple[float, float]] = Field(
        {}, description="By task: the scores that count as 0 and 1. Unset, they are random actions' and the best run's."
    )
    test_episodes: int | None = Field(
        None, ge=1, le=10**5, description="Score each winner on so many new episodes, outside its budget."
    )
    cold: bool = Field(False, description="Every run compiles for itself, as a user's first run does.")

    @field_validator("seeds", mode="before")
    @classmethod
    def _counted(cls, seeds: Any) -> Any:
        return tuple(range(1, seeds + 1)) if type(seeds) is int and seeds <= 10**6 else seeds

    @field_validator("configs", "tasks", mode="before")
    @classmethod
    def _in_full(cls, entries: Any, info: Any) -> Any:
        """A word stands for its one key, and a list of words names them too."""
        key = "base" if info.field_name == "configs" else "env"
        if isinstance(entries, list | tuple) and all(isinstance(entry, str) for entry in entries):
            entries = dict(zip(entries, entries, strict=True))
        if not isinstance(entries, Mapping):
            return entries
        full: dict[str, Any] = {str(name): {} if entry is None else entry for name, entry in entries.items()}
        return {name: entry if isinstance(entry, Mapping) else {key: entry} for name, entry in full.items()}

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: one is listed twice")
        for task, by_config in self.overrides.items():
            if task not in self.tasks:
                raise ValueError(f"overrides: there is no task '{task}'. {suggest(task, self.tasks)}")
            if unknown := [config for config in by_config if config not in self.configs]:
                raise ValueError(
                    f"overrides.{task}: there is no config '{unknown[0]}'. {suggest(unknown[0], self.configs)}"
                )
        if any("seed" in keys for task in self.tasks for config in self.configs for keys in self._layers(task, config)):
            raise ValueError("seed: a study gives each run its seed. List them under seeds")
        for name, (low, high) in self.reference_scores.items():
            if name not in self.tasks or low >= high:
                raise ValueError(f"reference_scores.{name} needs the name of a task, and a low score below a high one")
        return self

    @classmethod
    def read(cls, source: str | os.PathLike[str] | Mapping[str, Any]) -> "Design":
        """Objects among its keys get their `python:` names, and a file under `base` is found from the study's."""
        folder, raw = Path(), source
        if not isinstance(source, Mapping):
            try:
                folder, raw = Path(source).parent, yaml_text.parse(Path(source).read_bytes(), os.fspath(source))
            except OSError as error:
                raise InputError(f"Cannot read {source}: {error.strerror}.") from None
        if not isinstance(raw, Mapping):
            raise InputError(f"The study {source} must hold seeds, configs and tasks, as 'key: value' lines.")
        design = validate(cls, raw)

        def settled(keys: Keys) -> Keys:
            keys = written_out(keys)
            if "base" in keys and keys["base"] not in preset_files() and (folder / str(keys["base"])).exists():
                keys["base"] = os.path.relpath(folder / keys["base"])
            return keys

        def each_settled(named: dict[str, Keys]) -> dict[str, Keys]:
            return {name: settled(keys) for name, keys in named.items()}

        changes = {
            "shared": settled(design.shared),
            "configs": each_settled(design.configs),
            "tasks": each_settled(design.tasks),
            "overrides": {task: each_settled(by_config) for task, by_config in design.overrides.items()},
        }
        return design.model_copy(update=changes)

    def cells(self) -> list[Cell]:
        """Seeds follow each other, as they share their compiled programs."""
        cells = []
        for task, config in itertools.product(self.tasks, self.configs):
            written = self._layers(task, config)
            base = next((keys["base"] for keys in reversed(written) if "base" in keys), "auto")
            layers = [{key: value for key, value in keys.items() if key != "base"} for keys in written]
            cells += [Cell(task, config, seed, str(base), [*layers, {"seed": seed}]) for seed in self.seeds]
        return cells

    def _layers(self, task: str, config: str) -> list[Keys]:
        return [self.shared, self.configs[config], self.tasks[task], self.overrides.get(task, {}).get(config, {})]


def recipe_of(cell: Cell) -> Any:
    """All that decides its run, as JSON holds it. A file under `base` counts by what it says."""
    base = cell.base if cell.base in preset_files() else Path(cell.base).read_text("utf-8", errors="replace")
    return json.loads(json.dumps({"base": base, "keys": {k: v for layer in cell.layers for k, v in layer.items()}}))


def _folder_name(name: str) -> str:
    """Any other name gets a part of its hash, so that no two share a folder, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:_LONGEST_NAME]
    return plain if plain == name and name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"
