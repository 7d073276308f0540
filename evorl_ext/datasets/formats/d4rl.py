"""D4RL's flat layout, in HDF5, npz or memory, with the key names that home-made files use."""

import numpy as np

from evorl_ext.datasets.columns import Columns
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.ends import cut_at_jumps, find_ends
from evorl_ext.datasets.log import Log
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

    kinds = {"terminated": TERMINATED, "done": DONE, "truncated": TRUNCATED, "starts": STARTS}
    keys = {kind: key for kind, names in kinds.items() if (key := columns.first_of(names))}
    if not keys and options.time_limit is None:
        raise InputError(
            "nothing marks the episodes' ends. Add 'terminals', 'timeouts' or 'episode_starts'. "
            "If each lasts N steps, set data.time_limit=N."
        )
    flags = {kind: columns.flags(key) for kind, key in keys.items()}
    marked = np.append(flags.pop("starts")[1:], True) if "starts" in keys else np.zeros(len(obs), bool)
    ends, terminated, warnings = find_ends(obs, flags, marked, "starts" in keys, options)
    cut_by, unmarked = [f"'{key}'" for key in keys.values()], keys.keys().isdisjoint({"truncated", "starts"})
    if unmarked and next_obs is not None and cut_at_jumps(ends, obs, next_obs):
        cut_by.append(f"jumps in '{next_key}'")
    used = (obs_key, action_key, reward_key, next_key, *keys.values())
    left_out = tuple(str(key) for key in columns.store if key not in used)
    discrete = columns.holds_integers(action_key)
    about = About(
        format,
        " and ".join(cut_by),
        discrete,
        entries,
        warnings=warnings,
        left_out=left_out,
        obs_spec=columns.spec(obs_key, entries),
    )
    return Log(obs, action, reward, ends, terminated, about, next_obs, limits_unmarked=unmarked)
