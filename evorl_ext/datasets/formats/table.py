"""A log with a row per step and named columns: its values, and where its episodes end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.datasets.continuity import interleaving
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.ends import cut_at_jumps, find_ends
from evorl_ext.datasets.formats import unused
from evorl_ext.datasets.formats.order import counts_steps, episode_numbers, falls_by_row, find_order, names_episodes
from evorl_ext.datasets.formats.roles import SCALARS, VECTORS, Roles
from evorl_ext.datasets.log import Log, links
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError
from evorl_ext.labels import Label, Labels

_ENDS = ("terminated", "done", "truncated")
_MOST_CHOICES, _FEW = 32, 5


class Cells(NamedTuple):
    """A table's contents, by column name."""

    numbers: Callable[[str], np.ndarray]  # (row, entry), NaN where a cell is blank
    labels: Callable[[str], np.ndarray]
    where: Callable[[int], str]  # a row, as its file counts it
    suspects: Mapping[str, Any]  # the first cells of the columns that `unused` checks
    units: Mapping[str, str]  # of the columns whose cells have one, once `numbers` has read them


def read(
    names: Sequence[str], roles: Roles, cells: Cells, format: str, options: ReadOptions, warnings: Sequence[str] = ()
) -> Log:
    roles, warnings = dict(roles), list(warnings)
    values = {role: _numbers(role, columns, cells) for role, columns in roles.items() if role != "episode"}
    if not len(values["obs"]):
        raise InputError("it has a header and no rows.")
    if options.VERSION > 1 and (what := sums_up(values)):
        warnings.append(f"The last row, {cells.where(len(values['obs']) - 1)}, holds the {what}, and is left out.")
        values = {role: column[:-1] for role, column in values.items()}
    # A row with no action and no reward holds only an episode's final state.
    is_step = ~(np.isnan(values["action"]).all(axis=1) & np.isnan(values["reward"]).all(axis=1))
    if not is_step.any():
        raise InputError("no row has an action or a reward.")
    for role in values.keys() & _ENDS:
        values[role] = with_blanks_unset(role, values[role])
    _check_values(roles, values, is_step, cells)

    step, episode = _step_and_episode(roles, values, cells, options, warnings)
    unused.check_simulators(cells.suspects, episode, roles, options)
    if episode is not None and options.VERSION > 2 and not options.in_order:
        _check_turns(roles, values, episode)
    order, breaks, cut_by = find_order(roles, len(is_step), step, episode, cells.where, options)
    values, is_step = {role: column[order] for role, column in values.items()}, is_step[order]
    flags: dict[str, np.ndarray] = {
        role: values[role][:, 0] == 1 for role in ("terminated", "done", "truncated", "starts") if role in values
    }
    cut_by += [f"'{roles[role][0]}'" for role in flags]
    # Other columns may tell only chunks or environments apart, each with many episodes.
    marks_all = "starts" in flags or [name.lower()[:2] for name in roles.get("episode", ())] == ["ep"]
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
    obs, action = values["obs"][is_step], values["action"][is_step]
    ends, terminated, doubts = find_ends(obs, flags, (breaks | has_final)[is_step], marks_all, options)

    next_obs = next_known = None
    if "next_obs" in values:
        next_obs = values["next_obs"][is_step]
        if not (breaks.any() or "truncated" in flags) and cut_at_jumps(ends, obs, next_obs):
            cut_by.append("jumps in the next observation")
    elif has_final.any():
        next_obs, next_known = np.roll(values["obs"], -1, axis=0)[is_step], ~ends | has_final[is_step]
        next_known[-1] = has_final[is_step][-1]
        next_obs[~next_known] = obs[~next_known]
        cut_by.append("rows that hold only a final state")
    if not cut_by and options.time_limit is None:
        warnings.append(
            "Nothing marks an episode's end, so the rows are read as one unbroken run. If they are not, set "
            "data.columns.episode, .terminated or .truncated, or data.time_limit."
        )

    unmarked = not (breaks.any() or has_final.any() or "truncated" in flags)
    left_out = [name for name in names if name.strip() and not any(name in columns for columns in roles.values())]
    discrete = are_choices(action, options, warnings)
    about = About(
        format, " and ".join(cut_by), discrete, columns=roles | {"unused": left_out}, warnings=(*warnings, *doubts)
    )
    if (len(roles["obs"]), len(roles["action"])) == (obs.shape[1], action.shape[1]):
        of_obs, of_action = (
            tuple(Label.of(name, column, cells.units.get(name)) for name, column in zip(names, matrix.T, strict=True))
            for names, matrix in ((roles["obs"], obs), (roles["action"], action))
        )
        about = replace(about, labels=Labels(of_obs, of_action))
    log = Log(obs, action, values["reward"][is_step, 0], ends, terminated, about, next_obs, next_known, unmarked)
    unused.check(cells.suspects, unused.Reading(order[is_step], obs, links(log, options), terminated), roles, options)
    return log


def _check_turns(roles: Roles, values: dict[str, np.ndarray], episode: np.ndarray) -> None:
    """Simulators that take turns may each count their own episodes, so that several share a number."""
    same = np.diff(episode) == 0
    if np.count_nonzero(~same) <= 2 * episode.max() or same.mean() <= 0.2:
        return
    ends = sum((values[role][:, 0] == 1 for role in _ENDS if role in values), np.zeros(len(episode)))
    end_twice = np.mean(np.bincount(episode, ends > 0) > 1) > 0.5 and roles["episode"][0].lower().startswith("ep")
    if end_twice or interleaving(values["obs"], np.zeros(len(episode), bool)):
        raise InputError(
            f"environments seem to take turns, and '{roles['episode'][0]}' does not tell them apart. List their "
            "column too in data.columns.episode. If it does tell them apart, set data.in_order=true."
        )


def with_blanks_unset(role: str, flag: np.ndarray) -> np.ndarray:
    """A time limit is often logged only at an episode's end. Any flag may be written only where it is set."""
    is_sparse = role == "truncated" or ((flag == 1).any() and not (flag == 0).any())
    return np.where(np.isnan(flag), 0, flag) if is_sparse else flag


def are_choices(action: np.ndarray, options: ReadOptions, warnings: list[str]) -> bool:
    """Whether it is one column of small whole numbers, which count from 0 or 1 or are few. A valve's are amounts."""
    if action.shape[1] != 1 or action.min() < 0 or (action != np.round(action)).any():
        return False
    if action.min() > 1 and np.ptp(action) >= _FEW:
        return False
    if action.max() > _MOST_CHOICES and options.discrete is None:
        warnings.append(
            f"The actions are whole numbers up to {action.max():g}, and are read as amounts. "
            "If they are choices, set data.discrete=true."
        )
    return bool(action.max() <= _MOST_CHOICES)


def _numbers(role: str, columns: list[str], cells: Cells) -> np.ndarray:
    try:
        return np.concatenate([cells.numbers(name) for name in columns], axis=1)
    except InputError as error:
        raise InputError(f"{error}" + " If it is not the step, set data.columns.step=[]." * (role == "step")) from None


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
            mend = f" If it is no flag, set data.columns.{role}=[]." * (role in ("terminated", "truncated"))
            mend += " To drop such rows, set data.max_dropped=0.2." * (role in ("obs", "action", "reward"))
            raise InputError(f"{cells.where(row)}, column '{name}' is {found}; it must be {wanted}.{mend}")
    if "next_obs" in values and values["next_obs"].shape != values["obs"].shape:
        raise InputError("the observation and next observation columns differ in number. Set data.columns.next_obs.")


def sums_up(values: dict[str, np.ndarray]) -> str | None:
    """What the last row is, if it is the sums or the means of the others."""
    columns = [column for role in ("obs", "action", "reward") if role in values for column in values[role].T]
    flags = [values[role] for role in _ENDS if role in values]
    rows = len(columns[0]) - 1
    # In a short log, such numbers can come about by chance.
    if rows < 2 or not (rows >= 10 or any(flag[-2, 0] == 1 for flag in flags)):
        return None
    with np.errstate(all="ignore"):
        last, sums = np.array([own[-1] for own in columns]), np.array([np.nansum(own[:-1]) for own in columns])
        counts = np.array([np.isfinite(own[:-1]).sum() for own in columns])
        if np.count_nonzero(last) > 1 and np.allclose(last, sums, rtol=1e-3, atol=1e-4):
            return "sums of the others"
        varying = sum(own[0] != own[-1] != own[-2] for own in columns)
        return "means of the others" if varying > 2 and np.allclose(last, sums / counts, 1e-6, 1e-9) else None


def _step_and_episode(
    roles: Roles, values: dict[str, np.ndarray], cells: Cells, options: ReadOptions, warnings: list[str]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Takes from `roles` a guess that the values belie, and adds a warning."""

    def stands(role: str, check: Callable[[], bool]) -> bool:
        if role in roles and options.VERSION > 1 and getattr(options.columns, role) is None and not check():
            (name,) = roles.pop(role)
            warnings.append(
                f"Column '{name}' is left out: its values are not those of {'a' if role == 'step' else 'an'} {role} "
                f"number. If it is one, set data.columns.{role}={name}."
            )
        return role in roles

    labels = [cells.labels(name)[: len(values["obs"])] for name in roles.get("episode", ())]
    episode = episode_numbers(labels) if stands("episode", lambda: names_episodes(labels[0])) else None
    if "step" not in roles:
        return None, episode
    name, step = roles["step"][0], values["step"][:, 0]
    flagged = np.any([step < -np.inf, *(values[role][:, 0] == 1 for role in _ENDS if role in values)], axis=0)
    falls = episode is not None and falls_by_row(step, episode)
    # Then it is the time that is left, if the episodes end where it is least.
    counts_down = falls and flagged.any() and np.mean(step[flagged]) < np.nanmean(step)
    if not stands("step", lambda: not counts_down and counts_steps(name, step, episode, options)):
        return None, episode
    if falls and options.columns.step is None:
        warnings.append(
            f"Each episode's rows were reversed, as '{name}' falls. If it is the time left, set data.columns.step=[]."
        )
    return step, episode
