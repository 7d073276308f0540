"""D4RL's flat layout, in HDF5, npz or memory, with the key names that home-made files use."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evorl_ext.datasets import markers
from evorl_ext.datasets.arrays import Arrays
from evorl_ext.datasets.continuity import cut_at_jumps, find_ends
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.order import Order, episode_numbers, find_order
from evorl_ext.datasets.roles import ACTION, DONE, NEXT_OBS, OBS, REWARD, STARTS, TERMINATED, TRUNCATED, Roles
from evorl_ext.datasets.rules import Options
from evorl_ext.errors import InputError

_FLAGS = {"terminated": TERMINATED, "done": DONE, "truncated": TRUNCATED, "starts": STARTS}


def read(arrays: Arrays, options: Options, format: str = "d4rl") -> Log:
    obs_key, action_key, reward_key = (arrays.first_of(names) or names[0] for names in (OBS, ACTION, REWARD))
    entries = arrays.entries(obs_key, options.obs_keys)
    obs, action = arrays.observations(obs_key, entries), arrays.matrix(action_key)
    reward, next_obs = arrays.vector(reward_key), None
    if next_key := arrays.first_of(NEXT_OBS):
        next_obs = arrays.observations(next_key, entries)
        if next_obs.shape != obs.shape:
            raise InputError(f"'{next_key}' has shape {next_obs.shape} but '{obs_key}' has {obs.shape}.")

    roles = _roles(arrays, options)
    marking = [key for keys in roles.values() for key in keys]
    used = [obs_key, action_key, reward_key, next_key, *marking]
    left_out = tuple(str(key) for key in arrays.store if key not in used)
    rows, marked, cut_by = _order(arrays, roles, len(obs), options)
    if (np.diff(rows) != 1).any():
        obs, action, reward = obs[rows], action[rows], reward[rows]
        next_obs = None if next_obs is None else next_obs[rows]
    flags = {role: arrays.flags(roles[role][0])[rows] for role in _FLAGS if role in roles}
    cut_by += [f"'{roles[role][0]}'" for role in flags]
    unmarked = not (marked.any() or flags.keys() & {"truncated", "starts"})
    if "starts" in flags:
        marked |= np.append(flags.pop("starts")[1:], True)
    ends, terminated, warnings = find_ends(obs, flags, marked, "starts" in roles, options)
    if unmarked and next_obs is not None and cut_at_jumps(ends, obs, next_obs):
        cut_by.append(f"jumps in '{next_key}'")
    discrete, spec = arrays.holds_integers(action_key), arrays.spec(obs_key, entries)
    about = About(format, " and ".join(cut_by), discrete, entries, warnings=warnings, left_out=left_out, obs_spec=spec)
    log = Log(obs, action, reward, ends, terminated, about, next_obs, limits_unmarked=unmarked)

    suspects = markers.suspects(_scalars(arrays, left_out, len(obs)), marking, options)
    cells = markers.first_rows({key: np.ravel(arrays.node(key)[()]) for key in suspects})
    if "episode" not in roles:
        markers.check_simulators(cells, None, roles, options)
    markers.check(cells, markers.Reading.of(log, rows, terminated, options), roles, options)
    if not roles and options.time_limit is None:
        raise InputError(
            "nothing marks the episodes' ends. Add 'terminals', 'timeouts' or 'episode_starts'. "
            "If each lasts N steps, set data.time_limit=N."
        )
    return log


def _roles(arrays: Arrays, options: Options) -> Roles:
    """The arrays that mark episodes: those that `data.columns` names, and else the flags with the usual names."""
    roles = {role: [key] for role, names in _FLAGS.items() if (key := arrays.first_of(names))}
    for role, keys in options.columns:
        if keys is None or role == "ignore":
            continue
        if role not in (*_FLAGS, "episode", "step"):
            raise InputError(f"data.columns.{role} is for tables, and these are named arrays. Unset it.")
        roles[role] = list(keys)
    if options.columns.terminated is not None:
        roles["done"] = []
    return {role: keys for role, keys in roles.items() if keys}


def _order(arrays: Arrays, roles: Roles, steps: int, options: Options) -> Order:
    labels = [arrays.labels(key, steps) for key in roles.get("episode", ())]
    step = arrays.labels(roles["step"][0], steps).astype(np.float64) if "step" in roles else None
    episode = episode_numbers(labels) if labels else None
    return find_order(roles, steps, step, episode, lambda row: f"row {row}", options)


def _scalars(arrays: Arrays, keys: tuple[str, ...], steps: int) -> list[str]:
    """Those of the arrays, and of the arrays in groups such as `infos`, that have one number for each step."""
    found: dict[str, Any] = {}
    for key in keys:
        try:
            node = arrays.store[key]
            found |= {f"{key}/{name}": node[name] for name in node} if isinstance(node, Mapping) else {key: node}
        except InputError:  # a link, which is never followed
            continue
    shapes = ((steps,), (steps, 1))
    return [
        key for key, array in found.items() if getattr(array, "shape", ()) in shapes and array.dtype.kind in "fiubU"
    ]
