"""What the rest of the package knows of a simulator. It imports no JAX, so that a worker process starts quickly.

There are two kinds. An `Env` is written in JAX, and can be compiled into a program. A `HostEnv` steps in Python.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from evorl_ext.envs.goals import Goals
from evorl_ext.errors import InputError
from evorl_ext.spaces import Actions, ObsSpec


class Outcome(NamedTuple):
    """What a step led to."""

    next_obs: Any  # the true one, at an episode's end too
    reward: Any
    terminated: Any
    truncated: Any  # never together with `terminated`
    extras: Mapping[str, Any] | None = None  # numbers by name, such as Gymnasium's `info` and brax's metrics
    terms: Any = (
        None  # where a run has its own: those of the reward, and then the costs. `reward` is then the objective
    )
    costs: Any = None  # where it has limits

    @property
    def done(self) -> Any:
        return self.terminated | self.truncated

    @property
    def success(self) -> Any:
        """Whether the task is solved, if the simulator says."""
        extras = self.extras or {}
        return extras.get("is_success", extras.get("success"))


class EpisodeKeys(NamedTuple):
    """All the chance in some episodes."""

    first: Any  # for `Simulator.open_batch`, a row per episode
    policy: Any  # a key per episode
    steps: Any  # one key for all episodes, or one for each, or None where a simulator draws for itself


class Envs(ABC):
    """A batch of environments that the host steps. Every array has a row for each."""

    obs: np.ndarray  # what to act on next
    running: np.ndarray  # the others stand still, and their rows of an outcome mean nothing

    @abstractmethod
    def step(self, keys: Any, actions: np.ndarray) -> Outcome:
        """One step of those that are running. `keys` are random keys, as their numbers."""

    @abstractmethod
    def sketch(self) -> np.ndarray | None:
        """The first environment's state as rods (see `envs.sketch`), if it can be drawn."""


class Simulator(ABC):
    """A task's spaces, and the way to step a batch of its environments."""

    is_compiled: ClassVar[bool]  # whether its steps can be part of a JAX program
    most_at_once: ClassVar[int]  # environments in a batch that plays episodes

    actions: Actions
    max_steps: int
    obs_dim: int
    backend: str | None = None
    mask_name: str | None = None  # set by a run, for the part of the observation that flags the legal actions
    obs_keys: tuple[str, ...] | None = None  # the entries of a dict observation that a policy reads
    privileged: tuple[str, ...] = ()  # parts of the observation that a deployed policy would not have
    gymnasium_spec: Any = None
    reading_notes: tuple[str, ...] = ()  # for the user, on how it was read
    can_pause = True  # whether an environment stands still while others step
    is_trained_in = False  # set by a run whose members gather steps on the host
    measured_step_seconds: float = 0.0  # of one that is not part of a program

    @property
    @abstractmethod
    def obs_spec(self) -> ObsSpec: ...

    @property
    def hindsight_goals(self) -> Goals | None:
        """Where it can say what a step would have earned with another goal."""
        return None

    @abstractmethod
    def open_batch(self, first: np.ndarray, restarts: bool = False, name: str = "episodes") -> Envs:
        """An environment for each row of `first`, which ends the last batch of that `name`.

        With `restarts`, one whose episode ends begins another. Otherwise it stops running.
        """

    @abstractmethod
    def episode_keys(self, key: Any, count: int) -> EpisodeKeys: ...

    def recording_keys(self, key: Any, count: int) -> EpisodeKeys:
        """Those of a collected dataset. A run that is resumed collects its episodes again, so these never change."""
        return self.episode_keys(key, count)

    def suits_the_host(self, envs: int, steps: int) -> bool:
        """Whether so many steps of so many environments are better taken by the host than in a new program."""
        return True


def visible_entries(obs_dim: int, hidden: Sequence[int]) -> np.ndarray:
    """Those of an observation that `env_options.hide_obs` leaves."""
    if wrong := [index for index in hidden if not 0 <= index < obs_dim]:
        raise InputError(
            f"env_options.hide_obs: index {wrong[0]} is out of range. "
            f"The observation has {obs_dim} entries, from 0 to {obs_dim - 1}."
        )
    visible = np.setdiff1d(np.arange(obs_dim), hidden)
    if not visible.size:
        raise InputError("env_options.hide_obs hides every entry of the observation. Leave at least one.")
    return visible
