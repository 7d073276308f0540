"""What a suite's YAML file holds."""

import re
import string
from pathlib import Path
from typing import Any, Literal

from evorl_ext import InputError
from evorl_ext.config import yaml_text
from evorl_ext.schema import Section
from evorl_ext.validation import validate

FOLDER = Path(__file__).parent
Words = tuple[str, ...]  # as the command takes them: a preset, and overrides
Result = dict[str, Any]  # a line of a suite's results


class Recorded(Section):
    """A dataset that is made once, in the task's simulator. Its path is $DATASET."""

    kind: Literal["random", "replay", "expert", "narrow", "middling"]
    episodes: int
    between: tuple[float, float] = (0, 0)  # the fitness of a middling policy


class Task(Section):
    config: Words = ()
    arms: dict[str, Words] = {}  # noqa: RUF012  beside the suite's, or in their place
    target: float | None = None
    published: float | None = None  # the best score in print, for the suite's budget of steps
    set_aside: bool = False  # it is never tuned on
    dataset: Recorded | None = None
    until: float | None = None  # a run ends once fresh episodes confirm this score
    plant: str | None = None  # it writes the log, and is the true simulator
    true_env: str | None = None  # where every member is scored afterwards


class Comparisons(Section):
    """The arms from which a table of benchmarks draws its findings."""

    target: str | None = None  # it is held to each task's target
    published: str | None = None  # and this one to its published score
    lead: tuple[str, str] | None = None  # the first is held to the second, and is timed against the peers
    peers: tuple[str, ...] = ()


class Suite(Section):
    seeds: tuple[int, ...]
    tasks: dict[str, Task]
    arms: dict[str, Words] = {}  # noqa: RUF012
    table: Literal["scores", "leads", "verdicts", "benchmarks", "margins", "limits"] = "scores"
    compare: Comparisons = Comparisons()
    timed: bool = False  # each run is a process of its own, whose whole time is taken

    @classmethod
    def read(cls, name: str) -> "Suite":
        """One of those in this folder, or a file."""
        path = Path(name) if name.endswith(".yaml") else FOLDER / f"{name}.yaml"
        return validate(cls, yaml_text.parse(path.read_bytes(), str(path)), "suite")

    def arms_of(self, task: str) -> dict[str, list[str]]:
        """The words of each, with the preset first."""
        arms = self.arms | self.tasks[task].arms
        return {arm: sorted([*self.tasks[task].config, *words], key=lambda w: "=" in w) for arm, words in arms.items()}


def filled(words: list[str], places: dict[str, Path]) -> list[str]:
    try:
        return [string.Template(word).substitute(places) for word in words]
    except KeyError as name:
        raise InputError(f"{' '.join(words)} needs ${name.args[0]}. For $DATA, add --data FOLDER.") from None


def escaped(name: str) -> str:
    """For a cell of a Markdown table."""
    return re.sub(r"([|<*_\\])", r"\\\1", name)
