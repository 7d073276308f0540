"""What the host loop needs from a kind of run."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from evorl_ext.config.run import RunConfig
from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.envs.physics import Physics
from evorl_ext.networks.policy import Policy
from evorl_ext.population.layout import Population
from evorl_ext.runs.scorer import Scorer
from evorl_ext.storage.history import members_of
from evorl_ext.trees import Tree
from evorl_ext.workflows.baselines import Baselines
from evorl_ext.workflows.warm_up import WarmUp


class Workflow(Protocol):
    """Pure functions. The state is a named tuple with at least `round` and `inputs`."""

    @property
    def population(self) -> Population: ...

    def init(self, key: jax.Array, inputs: Tree) -> Tree: ...

    def step(self, state: Tree) -> tuple[Tree, Tree]: ...


class Policies(NamedTuple):
    """All members' policies in order, or where each process writes a shard, those of its own `members`."""

    rows: Any  # one policy whose arrays have a row per member
    size: int  # of the population
    best_member: int
    winner: Policy
    members: list[int] | None = None  # padding is -1


class Finalists(NamedTuple):
    policies: Policies
    summary: dict[str, Any]


class Job(Protocol):
    @property
    def workflow(self) -> Workflow: ...

    @property
    def host_inputs(self) -> Tree: ...

    @property
    def inputs(self) -> Tree:
        """`host_inputs` on every device. They are placed when first asked for."""
        ...

    @property
    def fingerprint(self) -> str | None:
        """The dataset's, if there is one."""
        ...

    @property
    def memory_advice(self) -> dict[str, tuple[str, str]]:
        """What each part that `check_memory` counts is to the user, and the keys that shrink it."""
        ...

    @property
    def config(self) -> RunConfig:
        """With everything that was left to the dataset filled in."""
        ...

    @property
    def env(self) -> Env | HostEnv | None: ...

    @property
    def physics(self) -> Physics | None:
        """What the baselines, the warm-up and the test share."""
        ...

    @property
    def warm_up(self) -> WarmUp | None: ...

    @property
    def baselines(self) -> Baselines | None:
        """Measured when first asked for, if there is an environment."""
        ...

    @property
    def data_returns(self) -> np.ndarray:
        """Of the dataset's whole episodes, if there are any."""
        ...

    @property
    def assessor(self) -> Any:
        """Gives the verdict of a run with no simulator; else None."""
        ...

    @property
    def scores_on_host(self) -> bool: ...

    @property
    def closing_episodes(self) -> int:
        """The most that the scorer, or the host, plays to choose the winner."""
        ...

    def replan(self, config: Any) -> None:
        """Take a config that differs only in its budget and length."""
        ...

    def keeps_time(self, began: float) -> bool:
        """Whether it plans `budget.minutes` itself, as it goes. `began` is on `perf_counter`."""
        ...

    def is_over(self, state: Tree) -> bool: ...

    def trial(self, state: Tree) -> tuple[Tree, Tree]:
        """A state and inputs whose rounds cost what late ones do, to be timed and thrown away."""
        ...

    def round_seconds(self, on_devices: float, on_host: float, line: dict[str, Any]) -> tuple[float, ...]:
        """A round's time at each of the population's sizes, from that of a trial."""
        ...

    def a_policy(self, state: Tree) -> Policy:
        """Any member's, for its shapes."""
        ...

    def on_devices(self, state: Tree) -> tuple[Tree, Tree]:
        """The part of a round that is compiled."""
        ...

    def on_host(self, state: Tree, metrics: Tree) -> tuple[Tree, Tree]:
        """Whatever part of a round cannot be compiled."""
        ...

    def line(self, metrics: Tree) -> dict[str, Any]:
        """A round's metrics, for metrics.jsonl."""
        ...

    def adopt(self, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A checkpoint's arrays, with what the config may change on resuming."""
        ...

    def standing(self, state: Tree, sharded: bool) -> Policies:
        """The policies so far, with the fittest as the winner. Every process must call it."""
        ...

    def finish(self, state: Tree, lines: Iterator[dict[str, Any]], scorer: Scorer, sharded: bool) -> Finalists: ...


def parents(line: dict[str, Any]) -> dict[int, int]:
    """Whom each member copies after the round."""
    return dict(zip(members_of(line), line["parent"], strict=True))


def newly_diverged(line: dict[str, Any], previous: dict[str, Any] | None) -> list[int]:
    """Leaves out members that had diverged a round ago, and were not replaced by a copy."""
    return [m for m in line["diverged"] if not (previous and parents(previous).get(m) in previous["diverged"])]


def in_the_race(line: dict[str, Any]) -> int:
    """How many members there were in that round, those that rested included."""
    return len(line["fitness"]) + len(line.get("rested", ()))


def totals(lines: Iterator[dict[str, Any]], steps_key: str, rounds: int) -> tuple[int | None, int]:
    """The steps under `steps_key` in all `rounds`, unless some are lost, and how often a member diverged."""
    steps, divergences, previous = 0, 0, None
    for line in lines:
        steps, divergences = steps + line[steps_key], divergences + len(newly_diverged(line, previous))
        previous, rounds = line, rounds - 1
    return None if rounds else steps, divergences
