"""A dataset of transitions, and how a log of steps becomes one."""

from dataclasses import dataclass, field

import numpy as np

from evorl_ext.errors import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    """A row per transition, in the file's order and units. Each episode's last row has a flag set."""

    obs: np.ndarray = field(repr=False)
    action: np.ndarray = field(repr=False)
    reward: np.ndarray = field(repr=False)
    next_obs: np.ndarray = field(repr=False)
    terminated: np.ndarray = field(repr=False)
    truncated: np.ndarray = field(repr=False)
    next_action: np.ndarray = field(repr=False)  # 0 where `has_next_action` is false
    has_next_action: np.ndarray = field(repr=False)
    episode_returns: np.ndarray = field(repr=False)  # of the episodes whose end is flagged
    steps: int  # rows with an action and a reward, usable or not
    format: str
    discrete: bool = False
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.reward)


def from_steps(
    *,
    obs: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    next_obs: np.ndarray | None,
    format: str,
    discrete: bool = False,
    warnings: tuple[str, ...] = (),
) -> Dataset:
    """Cut a flat log into episodes, keeping every row whose next observation is known or not needed."""
    flagged = terminated | truncated
    totals = np.cumsum(reward, dtype=np.float64)[flagged]
    last = flagged.copy()
    last[-1] = True  # the tail of a log may be unflagged

    rows = np.flatnonzero(~last | terminated) if next_obs is None else np.arange(len(reward))
    if not len(rows):
        raise InputError("no step has a next observation, as every episode is one step long.")
    following = np.where(last[rows], rows, rows + 1)
    has_next_action = ~last[rows]
    next_action = action[following]
    next_action[~has_next_action] = 0
    # Where an episode's last step was dropped, the row before it ends the episode.
    ends = last[rows] | (np.diff(rows, append=len(reward) + 1) > 1)

    def kept(column: np.ndarray) -> np.ndarray:
        return column if len(rows) == len(column) else column[rows]

    return Dataset(
        obs=kept(obs),
        action=kept(action),
        reward=kept(reward),
        next_obs=obs[following] if next_obs is None else next_obs,
        terminated=kept(terminated),
        truncated=ends & ~kept(terminated),
        next_action=next_action,
        has_next_action=has_next_action,
        episode_returns=np.diff(totals, prepend=0),
        steps=len(reward),
        format=format,
        discrete=discrete,
        warnings=warnings,
    )
