"""D4RL's flat layout, in HDF5, npz or memory, with the key names that home-made files use."""

import numpy as np

from evorl_ext.datasets.columns import Columns
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.log import Log, jumps
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

OBS = ("observations", "observation", "obs", "states", "state")
NEXT_OBS = (*(f"next_{name}" for name in OBS), "obs_next", "obs2")
ACTION = ("actions", "action", "acts", "act")
REWARD = ("rewards", "reward", "rews", "rew")
TERMINATED = ("terminals", "terminal", "terminations", "terminated")
DONE = ("dones", "done")  # any end: a termination unless it is also marked as a time limit
TRUNCATED = ("timeouts", "timeout", "truncations", "truncated")
STARTS = ("episode_starts", "episode_start", "is_first")


def read(columns: Columns, options: ReadOptions, format: str = "d4rl") -> Log:
    obs_key, action_key, reward_key = (columns.first_of(names) or names[0] for names in (OBS, ACTION, REWARD))
    entries = columns.entries(obs_key, options.obs_keys)
    obs, action = columns.observations(obs_key, entries), columns.matrix(action_key)
    reward, next_obs = columns.vector(reward_key), None
    if next_key := columns.first_of(NEXT_OBS):
        next_obs = columns.observations(next_key, entries)
        if next_obs.shape != obs.shape:
            raise InputError(f"'{next_key}' has shape {next_obs.shape} but '{obs_key}' has {obs.shape}.")

    keys = [columns.first_of(names) for names in (TERMINATED, DONE, TRUNCATED, STARTS)]
    if not any(keys):
        raise InputError("nothing marks the episodes' ends. Add 'terminals', 'timeouts' or 'episode_starts'.")
    terminal, done, truncated, starts = (None if key is None else columns.flags(key) for key in keys)
    ends, terminated = combine_flags(len(obs), terminal, done, truncated)
    cut_by = [f"'{key}'" for key in keys if key]
    if starts is not None:
        ends |= np.append(starts[1:], True)
    elif truncated is None and next_obs is not None and cut_at_jumps(ends, obs, next_obs):
        cut_by.append(f"jumps in '{next_key}'")
    about = About(format, " and ".join(cut_by), columns.holds_integers(action_key), entries)
    return Log(
        obs, action, reward, ends, terminated, about, next_obs, limits_unmarked=truncated is None and starts is None
    )


def combine_flags(
    rows: int, terminal: np.ndarray | None, done: np.ndarray | None, truncated: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Episode ends and terminations, from whichever flags a log has."""
    ends = np.any(
        [np.zeros(rows, bool), *(flags for flags in (terminal, done, truncated) if flags is not None)], axis=0
    )
    if terminal is not None or (done is None and truncated is None):
        return ends, terminal
    return ends, ends.copy() if truncated is None else ends & ~truncated


def cut_at_jumps(ends: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> bool:
    """Mark the time limits that a log left unflagged. If most rows jump, it is shuffled instead."""
    unflagged = jumps(obs, next_obs) & ~ends
    if not 0 < unflagged.mean() < 0.4:
        return False
    ends |= unflagged
    return True
