"""D4RL's flat layout, in HDF5, npz or memory, with the key names that home-made files use."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evorl_ext.datasets.columns import Columns
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.ends import cut_at_jumps, find_ends
from evorl_ext.datasets.formats import unused
from evorl_ext.datasets.formats.order import Order, episode_numbers, find_order
from evorl_ext.datasets.formats.roles import ACTION, DONE, NEXT_OBS, OBS, REWARD, STARTS, TERMINATED, TRUNCATED, Roles
from evorl_ext.datasets.log import Log, links
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

_FLAGS = {"terminated": TERMINATED, "done": DONE, "truncated": TRUNCATED, "starts": STARTS}


def read(columns: Columns, options: ReadOptions, format: str = "d4rl") -> Log:
    obs_key, action_key, reward_key = (columns.first_of(names) or names[0] for names in (OBS, ACTION, REWARD))
    entries = columns.entries(obs_key, options.obs_keys)
    obs, action = columns.observations(obs_key, entries), columns.matrix(action_key)
    reward, next_obs = columns.vector(reward_key), None
    if next_key := columns.first_of(NEXT_OBS):
        next_obs = columns.observations(next_key, entries)
        if next_obs.shape != obs.shape:
            raise InputError(f"'{next_key}' has shape {next_obs.shape} but '{obs_key}' has {obs.shape}.")

    roles = _roles(columns, options)
    used = [obs_key, action_key, reward_key, next_key, *(key for keys in roles.values() for key in keys)]
    left_out = tuple(str(key) for key in columns.store if key not in used)
    rows, marked, cut_by = _order(columns, roles, len(obs), options)
    if (np.diff(rows) != 1).any():
        obs, action, reward = obs[rows], action[rows], reward[rows]
        next_obs = None if next_obs is None else next_obs[rows]
    flags = {role: columns.flags(roles[role][0])[rows] for role in _FLAGS if role in roles}
    cut_by += [f"'{roles[role][0]}'" for role in flags]
    unmarked = not (marked.any() or flags.keys() & {"truncated", "starts"})
    if "starts" in flags:
        marked |= np.append(flags.pop("starts")[1:], True)
    ends, terminated, warnings = find_ends(obs, flags, marked, "starts" in roles, options)
    if unmarked and next_obs is not None and cut_at_jumps(ends, obs, next_obs):
        cut_by.append(f"jumps in '{next_key}'")
    about = About(
        format,
        " and ".join(cut_by),
        columns.holds_integers(action_key),
        entries,
        warnings=warnings,
        left_out=left_out,
        obs_spec=columns.spec(obs_key, entries),
    )
    log = Log(obs, action, reward, ends, terminated, about, next_obs, limits_unmarked=unmarked)

    suspects = unused.suspects(_scalars(columns, left_out, len(obs)), roles, options)
    cells = {key: np.ravel(columns.node(key)[()])[: unused.rows_to_look_at(len(suspects))] for key in suspects}
    if "episode" not in roles:
        unused.check_simulators(cells, None, roles, options)
    unused.check(cells, unused.Reading(rows, obs, links(log, options), terminated), roles, options)
    if not roles and options.time_limit is None:
        raise InputError(
            "nothing marks the episodes' ends. Add 'terminals', 'timeouts' or 'episode_starts'. "
            "If each lasts N steps, set data.time_limit=N."
        )
    return log


def _roles(columns: Columns, options: ReadOptions) -> Roles:
    """The arrays that mark episodes: those that `data.columns` names, and else the flags with the usual names."""
    roles = {role: [key] for role, names in _FLAGS.items() if (key := columns.first_of(names))}
    for role, keys in options.columns:
        if keys is None or role == "ignore":
            continue
        if role not in (*_FLAGS, "episode", "step"):
            raise InputError(f"data.columns.{role} is for tables, and these are named arrays. Unset it.")
        roles[role] = list(keys)
    if options.columns.terminated is not None:
        roles["done"] = []
    return {role: keys for role, keys in roles.items() if keys}


def _order(columns: Columns, roles: Roles, steps: int, options: ReadOptions) -> Order:
    labels = [columns.labels(key, steps) for key in roles.get("episode", ())]
    step = columns.labels(roles["step"][0], steps).astype(np.float64) if "step" in roles else None
    episode = episode_numbers(labels) if labels else None
    return find_order(roles, steps, step, episode, lambda row: f"row {row}", options)


def _scalars(columns: Columns, keys: tuple[str, ...], steps: int) -> list[str]:
    """Those of the arrays, and of the arrays in groups such as `infos`, that have one number for each step."""
    arrays: dict[str, Any] = {}
    for key in keys:
        try:
            node = columns.store[key]
            arrays |= {f"{key}/{name}": node[name] for name in node} if isinstance(node, Mapping) else {key: node}
        except InputError:  # a link, which is never followed
            continue
    shapes = ((steps,), (steps, 1))
    return [
        key for key, array in arrays.items() if getattr(array, "shape", ()) in shapes and array.dtype.kind in "fiubU"
    ]
