"""A dataset of transitions."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evorl_ext.errors import InputError
from evorl_ext.labels import Labels
from evorl_ext.spaces import Actions, Box, Discrete, MultiDiscrete, ObsSpec

_MOST_OPTIONS = 1000


@dataclass(frozen=True, eq=False)
class About:
    """What a file says beside its steps, and how it was read."""

    format: str
    cut_by: str  # what marked the episodes' ends
    discrete: bool = False
    obs_keys: tuple[str, ...] | None = None  # the entries of a dict observation, in flattened order
    columns: dict[str, list[str]] = field(default_factory=dict)  # what a table's columns were taken for
    action_bounds: tuple[np.ndarray, np.ndarray] | None = None
    env_id: str | None = None
    reference_scores: tuple[float, float] | None = None
    warnings: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # arrays that were not read
    # The rest of its environment's spec, as plain data.
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    env_max_steps: int | None = None
    env_class: str | None = None
    env_wrappers: tuple[str, ...] = ()
    obs_spec: ObsSpec | None = None  # None is a plain vector
    labels: Labels | None = None  # of a table's columns
    continuing: bool = False  # nothing ends its episodes but gaps, so their returns cannot be compared
    timing: dict[str, Any] = field(default_factory=dict)  # of a timed log: its period, and what was dropped
    history: int = 0  # the past steps that an observation holds
    first_action: tuple[float, ...] = ()  # stands in for those before an episode
    action_options: dict[str, Any] | None = None  # declared: the `counts` and the `start`, as numbers or lists
    action_dtype: str = "float32"  # of declared amounts


@dataclass(frozen=True, eq=False)
class Dataset:
    """A row per transition, in the file's units, as `load_dataset` and `collect` give it.

    Each episode's last row has `terminated` or `truncated` set.

    Args:
        obs: The observations, as float32 of shape (transitions, entries). A dict or an image is flattened.
        action: The actions, as float32 of shape (transitions, entries).
        reward: A reward for each transition.
        next_obs: The observation that each action led to.
        terminated: Whether nothing is bootstrapped from `next_obs`. It may also mark steps at a goal within an episode.
        truncated: Whether an episode stops here for another reason, such as a time limit or a gap in the log.
        next_action: The action that was taken at `next_obs`, or 0 where there is none.
        has_next_action: Whether there is one.
        episode_returns: The sum of rewards of each episode whose end is marked, dropped rows included.
        episode_lengths: The steps of each of those episodes.
        episode_terminated: Whether each of them ended in a termination.
        steps: How many rows had an action and a reward, usable or not.
        about: What the file says beside its steps, and how it was read. `about.warnings` lists the doubts.
        ends: Whether a row is its episode's last. None goes by the two flags.
        info: A table's other columns that a run's terms or limits name, as `about.columns["info"]` lists them.
    """

    obs: np.ndarray = field(repr=False)
    action: np.ndarray = field(repr=False)
    reward: np.ndarray = field(repr=False)
    next_obs: np.ndarray = field(repr=False)
    terminated: np.ndarray = field(repr=False)
    truncated: np.ndarray = field(repr=False)
    next_action: np.ndarray = field(repr=False)
    has_next_action: np.ndarray = field(repr=False)
    episode_returns: np.ndarray = field(repr=False)
    episode_lengths: np.ndarray = field(repr=False)
    episode_terminated: np.ndarray = field(repr=False)
    steps: int
    about: About
    ends: np.ndarray | None = field(default=None, repr=False)
    info: np.ndarray | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def obs_dim(self) -> int:
        return self.obs.shape[1]

    @property
    def obs_spec(self) -> ObsSpec:
        return self.about.obs_spec or ObsSpec.vector(self.obs_dim)

    @property
    def actions(self) -> Actions:
        """The space that the file declares, else the range of its actions."""
        least, most = self.action.min(axis=0), self.action.max(axis=0)
        if not self.about.discrete:
            low, high = self.about.action_bounds or (least, most)
            return Box(low, high, self.about.action_dtype)
        if declared := self.about.action_options:
            counts, start = declared["counts"], declared["start"]
            return Discrete(counts, start) if np.ndim(counts) == 0 else MultiDiscrete(counts, start)
        if (self.action % 1 != 0).any() or (most - least).max() >= _MOST_OPTIONS or np.abs(most).max() > 2**24:
            raise InputError(
                f"its actions are read as discrete, but are not whole numbers that span under {_MOST_OPTIONS:,}. "
                "If they are amounts rather than choices, set data.discrete=false."
            )
        if (least == most).all():
            raise InputError(f"every action is {least[0]:g}, so there is no choice to learn.")
        counts, start = (most - least + 1).astype(int), least.astype(int)
        return Discrete(counts.item(), start.item()) if len(counts) == 1 else MultiDiscrete(counts, start)

    @property
    def starts(self) -> np.ndarray:
        """Whether a row is an episode's first."""
        return np.append(True, (self.terminated | self.truncated if self.ends is None else self.ends)[:-1])

    @property
    def ages(self) -> np.ndarray:
        """How many rows of its episode come before each."""
        rows = np.arange(len(self), dtype=np.int32)
        return rows - np.maximum.accumulate(np.where(self.starts, rows, 0))

    @property
    def first_obs(self) -> np.ndarray:
        return self.obs[self.starts]

    def fingerprint(self) -> str:
        """Hashes the transitions, whatever file they came from. Run folders store it, so it must not change.

        Returns:
            32 hexadecimal digits.
        """
        digest = hashlib.sha256()
        names = ["obs", "action", "reward", "next_obs", "terminated", "truncated"]
        for name in names if self.info is None else [*names, "info"]:
            array = np.ascontiguousarray(getattr(self, name), "<f4")
            digest.update(f"{name}{array.shape}".encode())
            digest.update(array.data)
        return digest.hexdigest()[:32]
