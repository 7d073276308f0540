"""Takes a table's columns for whole episodes, as a simulator logs them: a row per step, and no failed reading."""

from dataclasses import replace

import numpy as np

from evorl_ext.datasets import markers
from evorl_ext.datasets.continuity import cut_at_jumps, find_ends, interleaving
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.order import counts_steps, falls_by_row, find_order
from evorl_ext.datasets.roles import END_FLAGS, FLAGS, VECTORS
from evorl_ext.datasets.rules import Options
from evorl_ext.datasets.tables.columns import Columns, with_blanks_unset
from evorl_ext.errors import InputError


def to_log(columns: Columns, options: Options) -> Log:
    roles, episode = columns.roles, columns.episode
    # A row with no action and no reward holds only an episode's final state.
    is_step = ~(np.isnan(columns.stacked("action")).all(axis=1) & np.isnan(columns.stacked("reward")).all(axis=1))
    if not is_step.any():
        raise InputError("no row has an action or a reward.")
    for role in roles:
        if role != "episode":
            _check_values(columns, role, is_step)
    flags = {role: columns.scalar(role) == 1 for role in FLAGS if role in roles}
    flagged = np.any([np.zeros(len(columns), bool), *(flags[role] for role in END_FLAGS if role in flags)], axis=0)
    step = _step(columns, flagged, options)
    markers.check_simulators(columns.suspects, episode, roles, options)
    if episode is not None and not options.in_order:
        _check_turns(columns, episode, flagged)

    order, breaks, cut_by = find_order(roles, len(columns), step, episode, columns.where, options)
    is_step, flags = is_step[order], {role: flag[order] for role, flag in flags.items()}
    cut_by += [f"'{roles[role][0]}'" for role in flags]
    if "starts" in flags:
        breaks |= np.append(flags.pop("starts")[1:], True)
    has_final = is_step & np.append(~is_step[1:], False) & ~breaks
    stray = ~is_step & ~np.append(False, has_final[:-1])
    if episode is not None and not stray.any():
        stray = ~is_step & ~breaks
    if stray.any():
        where = columns.where(order[stray.argmax()])
        raise InputError(f"{where} has no action and no reward, but does not end an episode.")

    # A flag may sit on the last step or on the final state after it.
    flags = {role: (flag | (has_final & np.roll(flag, -1)))[is_step] for role, flag in flags.items()}
    rows = order[is_step]
    obs, action = columns.matrix("obs", rows), columns.matrix("action", rows)
    # Other columns may tell only chunks or environments apart, each with many episodes.
    marks_all = "starts" in roles or [name.lower()[:2] for name in roles.get("episode", ())] == ["ep"]
    ends, terminated, doubts = find_ends(obs.values, flags, (breaks | has_final)[is_step], marks_all, options)
    marks_limits = breaks.any() or "truncated" in flags

    next_obs = next_known = None
    if "next_obs" in roles:
        next_obs = columns.stored_next_obs(rows, obs)
        if not marks_limits and cut_at_jumps(ends, obs.values, next_obs):
            cut_by.append("jumps in the next observation")
    elif has_final.any():
        next_known = ~ends | has_final[is_step]
        next_known[-1] = has_final[is_step][-1]
        next_obs = columns.matrix("obs", np.where(next_known, np.roll(order, -1)[is_step], rows)).values
        cut_by.append("rows that hold only a final state")
    if not cut_by and options.time_limit is None:
        columns.warnings.append(
            "Nothing marks an episode's end, so the rows are read as one unbroken run. If they are not, set "
            "data.columns.episode, .terminated or .truncated, or data.time_limit."
        )

    about = columns.about(obs, action, cut_by, options)
    about = replace(about, warnings=about.warnings + doubts)
    reward, limits_unmarked = columns.scalar("reward")[rows].astype(np.float32), not (marks_limits or has_final.any())
    log = Log(obs.values, action.values, reward, ends, terminated, about, next_obs, next_known, limits_unmarked)
    log = replace(log, info=columns.info(rows))
    markers.check(columns.suspects, markers.Reading.of(log, rows, terminated, options), roles, options)
    return log


def _check_values(columns: Columns, role: str, is_step: np.ndarray) -> None:
    """A flag must be 0 or 1, and any other cell finite. Of a final state, only the observation counts."""
    for name in columns.roles[role]:
        values = columns.by_name[name].values if role in (*VECTORS, "info") else columns.scalar(role)[:, None]
        if role in END_FLAGS:
            values = with_blanks_unset(role, values)
        bad = (values != 0) & (values != 1) if role in FLAGS else ~np.isfinite(values)
        if role != "obs":
            bad &= is_step[:, None]
        if not bad.any():
            continue
        row, entry = np.argwhere(bad)[0]
        found = "blank or NaN" if np.isnan(values[row, entry]) else f"{values[row, entry]:g}"
        wanted = "0 or 1" if role in FLAGS else "a finite number"
        message = f"{columns.where(row)}, column '{name}' is {found}; it must be {wanted}."
        if role in ("terminated", "truncated"):
            message += f" If it is no flag, set data.columns.{role}=[]."
        elif role in ("obs", "action", "reward"):
            message += " To drop such rows, set data.max_dropped=0.2."
        raise InputError(message)


def _step(columns: Columns, flagged: np.ndarray, options: Options) -> np.ndarray | None:
    """The step column, unless it was guessed and its values belie that. `flagged` are the rows with an end flag."""
    if "step" not in columns.roles:
        return None
    name, step, episode = columns.roles["step"][0], columns.scalar("step"), columns.episode
    if options.columns.step is not None:
        return step
    falls = episode is not None and falls_by_row(step, episode)
    is_time_left = falls and flagged.any() and np.mean(step[flagged]) < np.nanmean(step)
    if options.rules.checks_guessed_columns and (is_time_left or not counts_steps(name, step, episode, options)):
        columns.drop_guess("step")
        return None
    if falls:
        columns.warnings.append(
            f"Each episode's rows were reversed, as '{name}' falls. If it is the time left, set data.columns.step=[]."
        )
    return step


def _check_turns(columns: Columns, episode: np.ndarray, flagged: np.ndarray) -> None:
    """Simulators that take turns may each count their own episodes, so that several share a number."""
    name, same = columns.roles["episode"][0], np.diff(episode) == 0
    if np.count_nonzero(~same) <= 2 * episode.max() or same.mean() <= 0.2:
        return
    end_twice = np.mean(np.bincount(episode, flagged) > 1) > 0.5 and name.lower().startswith("ep")
    if end_twice or interleaving(columns.stacked("obs"), np.zeros(len(episode), bool)):
        raise InputError(
            f"environments seem to take turns, and '{name}' does not tell them apart. List their "
            "column too in data.columns.episode. If it does tell them apart, set data.in_order=true."
        )
