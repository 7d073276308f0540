"""A log with a row per step and named columns: its values, and where its episodes end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.formats import d4rl
from evorl_ext.datasets.formats.roles import SCALARS, VECTORS, Roles
from evorl_ext.datasets.log import Log
from evorl_ext.errors import InputError


class Cells(NamedTuple):
    """A table's contents, by column name."""

    numbers: Callable[[str], np.ndarray]  # (row, entry), NaN where a cell is blank
    labels: Callable[[str], np.ndarray]
    where: Callable[[int], str]  # a row, as its file counts it


def read(names: Sequence[str], roles: Roles, cells: Cells, format: str) -> Log:
    values = {
        role: np.concatenate([cells.numbers(name) for name in columns], axis=1)
        for role, columns in roles.items()
        if role != "episode"
    }
    if not len(values["obs"]):
        raise InputError("it has a header and no rows.")
    # A row with no action and no reward holds only an episode's final state.
    is_step = ~(np.isnan(values["action"]).all(axis=1) & np.isnan(values["reward"]).all(axis=1))
    if not is_step.any():
        raise InputError("no row has an action or a reward.")
    _check_values(roles, values, is_step, cells)

    order, breaks, cut_by = _order(roles, values, is_step, cells)
    values, is_step = {role: column[order] for role, column in values.items()}, is_step[order]
    flags = {role: values[role][:, 0] == 1 for role in ("terminated", "done", "truncated", "starts") if role in values}
    cut_by += [f"'{roles[role][0]}'" for role in flags]
    if "starts" in flags:
        breaks |= np.append(flags.pop("starts")[1:], True)
    has_final = is_step & np.append(~is_step[1:], False) & ~breaks
    if (stray := ~is_step & ~np.append(False, has_final[:-1])).any() or (
        stray := ~is_step & ~breaks & ("episode" in roles)
    ).any():
        raise InputError(
            f"{cells.where(order[stray.argmax()])} has no action and no reward, but does not end an episode."
        )
    # A flag may sit on the last step or on the final state after it.
    flags = {role: (flag | (has_final & np.roll(flag, -1)))[is_step] for role, flag in flags.items()}
    ends, terminated = d4rl.combine_flags(
        int(is_step.sum()), flags.get("terminated"), flags.get("done"), flags.get("truncated")
    )
    ends |= (breaks | has_final)[is_step]

    obs, action = values["obs"][is_step], values["action"][is_step]
    next_obs = next_known = None
    if "next_obs" in values:
        next_obs = values["next_obs"][is_step]
        if not (breaks.any() or "truncated" in flags) and d4rl.cut_at_jumps(ends, obs, next_obs):
            cut_by.append("jumps in the next observation")
    elif has_final.any():
        next_obs, next_known = np.roll(values["obs"], -1, axis=0)[is_step], ~ends | has_final[is_step]
        next_known[-1] = has_final[is_step][-1]
        next_obs[~next_known] = obs[~next_known]
        cut_by.append("rows that hold only a final state")
    if not cut_by:
        raise InputError("nothing marks the episodes' ends. Set data.columns.episode, .terminated or .truncated.")

    unmarked = not (breaks.any() or has_final.any() or "truncated" in flags)
    unused = [name for name in names if name.strip() and not any(name in columns for columns in roles.values())]
    # One whole number from 0 up is taken for a choice among actions.
    discrete = action.shape[1] == 1 and bool(np.all((action == np.round(action)) & (action >= 0)))
    about = About(format, " and ".join(cut_by), discrete, columns=roles | {"unused": unused})
    return Log(obs, action, values["reward"][is_step, 0], ends, terminated, about, next_obs, next_known, unmarked)


def _check_values(roles: Roles, values: dict[str, np.ndarray], is_step: np.ndarray, cells: Cells) -> None:
    for role, column in values.items():
        if role in SCALARS and column.shape[1] != 1:
            raise InputError(f"column '{roles[role][0]}' must have one number in each row.")
        is_flag = role not in (*VECTORS, "reward", "step")
        if role != "step":
            with np.errstate(over="ignore"):
                column = values[role] = column.astype(np.float32)
        bad = (column != 0) & (column != 1) if is_flag else ~np.isfinite(column)
        bad &= (is_step | (role == "obs"))[:, None]
        if bad.any():
            row, entry = np.argwhere(bad)[0]
            name = roles[role][entry] if len(roles[role]) == column.shape[1] else " or ".join(roles[role])
            found = "blank or NaN" if np.isnan(column[row, entry]) else f"{column[row, entry]:g}"
            wanted = "0 or 1" if is_flag else "a finite number"
            raise InputError(f"{cells.where(row)}, column '{name}' is {found}; it must be {wanted}.")
    if "next_obs" in values and values["next_obs"].shape != values["obs"].shape:
        raise InputError("the observation and next observation columns differ in number. Set data.columns.next_obs.")


def _order(
    roles: Roles, values: dict[str, np.ndarray], is_step: np.ndarray, cells: Cells
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Rows episode by episode; which of them the episode and step columns show to be last; and how."""
    order, step = np.arange(len(is_step)), values["step"][:, 0] if "step" in values else None
    if "episode" not in roles:
        if step is None:
            return order, np.zeros(len(order), bool), []
        breaks = (np.diff(step) < 0) | np.isnan(step[:-1]) | ((step[1:] == step[:-1]) & (step[1:] == np.nanmin(step)))
        cut_by = [f"restarts of '{roles['step'][0]}'"] if breaks.any() else []
    else:
        labels = [np.unique(cells.labels(name), return_inverse=True)[1] for name in roles["episode"]]
        _, first, episode = np.unique(np.stack(labels, axis=1), axis=0, return_index=True, return_inverse=True)
        episode = first[episode.ravel()]
        order = np.lexsort((order if step is None else np.nan_to_num(step, nan=np.inf), episode))
        breaks, cut_by = np.diff(episode[order]) != 0, [f"'{name}'" for name in roles["episode"]]
    all_end = bool(cut_by)
    if step is not None:
        gaps = np.where(breaks, np.nan, np.diff(step[order]))
        if (gaps == 0).any():
            twins = order[np.argmax(gaps == 0) :][:2]
            raise InputError(
                f"{cells.where(twins[0])} and {cells.where(twins[1])} have the same episode and step. Remove one, "
                "or list in data.columns.episode all the columns that tell episodes apart."
            )
        if (gaps == 1).any() and (gaps >= 2).any():  # a counter that skips has lost rows
            breaks |= gaps >= 2
            cut_by.append(f"gaps in '{roles['step'][0]}'")
    return order, np.append(breaks, all_end), cut_by
