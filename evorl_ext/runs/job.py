"""What the host loop needs from a kind of run."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import jax

from evorl_ext.envs.base import Env
from evorl_ext.population.layout import Population
from evorl_ext.runs.compiler import Compiler
from evorl_ext.trees import Tree


class Workflow(Protocol):
    """Pure functions. The state is a named tuple with at least `round` and `inputs`."""

    @property
    def population(self) -> Population: ...

    def init(self, key: jax.Array, inputs: Tree) -> Tree: ...

    def step(self, state: Tree) -> tuple[Tree, Tree]: ...


class Finalists(NamedTuple):
    policies: Any  # one policy whose arrays have a row per member
    best_member: int
    summary: dict[str, Any]


class Job(Protocol):
    @property
    def workflow(self) -> Workflow: ...

    @property
    def inputs(self) -> Tree: ...

    @property
    def env(self) -> Env | None: ...

    @property
    def rounds(self) -> int: ...

    @property
    def rounds_per_call(self) -> int:
        """The most rounds to run before the host wakes."""
        ...

    def line(self, metrics: Tree) -> dict[str, Any]:
        """A round's metrics, for metrics.jsonl."""
        ...

    def finish(self, state: Tree, lines: Iterator[dict[str, Any]], compiler: Compiler) -> Finalists: ...
