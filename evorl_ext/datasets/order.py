"""Puts a table's rows in order, by its episode and step columns. A column that was guessed must look the part."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from evorl_ext.datasets.roles import Roles
from evorl_ext.datasets.rules import Options
from evorl_ext.errors import InputError

_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e-?\d+)?", re.IGNORECASE)


class Order(NamedTuple):
    rows: np.ndarray  # episode by episode
    breaks: np.ndarray  # which of those the columns show to be last
    cut_by: list[str]


def episode_numbers(labels: Sequence[np.ndarray]) -> np.ndarray:
    """In the order in which they first appear."""
    seen: dict[tuple[str, ...], int] = {}
    rows = zip(*(column.tolist() for column in labels), strict=True)
    return np.fromiter((seen.setdefault(row, len(seen)) for row in rows), np.int64)


def names_episodes(labels: np.ndarray) -> bool:
    """A measurement has fractions, and seldom repeats."""
    first = labels[:1000].tolist()
    return not (any(map(_FRACTION.fullmatch, first)) and len(set(first)) > len(first) / 2)


def falls_by_row(step: np.ndarray, episode: np.ndarray) -> bool:
    rows = np.argsort(episode, kind="stable")
    moves = np.diff(step[rows])[np.diff(episode[rows]) == 0]
    return bool(len(moves) and (moves < 0).mean() > 0.9)


def is_shuffled(step: np.ndarray) -> bool:
    """Whether it numbers the rows of one run, which are in neither its order nor the reverse."""
    return _is_unsorted_count(step) and not (np.diff(step) < 0).all()


def _is_unsorted_count(step: np.ndarray) -> bool:
    rises = np.diff(np.sort(step))
    return bool(len(step) > 4 and (np.diff(step) < 0).any() and rises.all() and np.median(rises) == 1)


def counts_steps(name: str, step: np.ndarray, episode: np.ndarray | None, options: Options) -> bool:
    """Whether the values behave as a counter or a clock does. `t` may be a temperature, so it must show more."""
    vague = len(name.strip()) == 1
    if options.rules.sorts_shuffled_steps and episode is None and is_shuffled(step) and (not vague or step.min() <= 1):
        return True
    known = np.isfinite(step)
    step, grouped = step[known], episode is not None
    episode = episode[known] if episode is not None else np.zeros(len(step), int)
    by_row, by_step = np.argsort(episode, kind="stable"), np.lexsort((step, episode))
    within = np.diff(episode[by_row]) == 0
    moves = np.diff(step[by_row])[within]
    if not len(moves):
        return True
    rises = np.diff(step[by_step])[within] if grouped else moves
    rises = rises[rises > 0]
    tick = np.quantile(rises, 0.5, method="lower") if len(rises) else 1.0
    regular = np.isclose(rises, tick, rtol=0.25).mean() if len(rises) > 1 else float(tick == 1)
    from_zero = 0 <= step.min() <= max(1, 1.25 * tick)
    whole = not vague and (step == np.round(step)).all()
    if (moves >= 0).all():
        return not vague or (from_zero and regular >= 0.5) or bool(regular >= 0.9 and moves.all())
    if vague and not from_zero:
        return False
    if grouped:
        return bool(regular > 0.7 or whole)
    falls = moves[moves < 0]
    if len(falls) > max(len(moves) / 2, 1) and np.isclose(falls, np.median(falls), rtol=0.25).mean() > 0.9:
        raise InputError(
            f"column '{name}' counts down, so the rows seem to be newest first. Reverse them, or add an episode "
            "column. If it is not the step, set data.columns.step=[]."
        )
    restarts = (step[1:][moves < 0] <= step.min() + tick / 2).mean()
    return bool((restarts >= 0.5 and (regular > 0.7 or whole)) or (restarts > 0.9 and len(falls) < len(moves) / 4))


def _hold_many_episodes(names: list[str], step: np.ndarray, group: np.ndarray) -> bool:
    """Whether the groups are simulators, in each of which the step counts up and starts again."""
    if any(name.lower().startswith(("ep", "traj")) for name in names):
        return False
    rows = np.argsort(group, kind="stable")
    within, moves = np.diff(group[rows]) == 0, np.diff(step[rows])
    restarts = within & (moves < 0)
    repeats = len(np.unique(np.column_stack([group, step]), axis=0)) < len(step)
    return bool(repeats and restarts.any() and (step[rows][1:][restarts] == np.nanmin(step)).all())


def find_order(
    roles: Roles,
    rows: int,
    step: np.ndarray | None,
    episode: np.ndarray | None,
    where: Callable[[int], str],
    options: Options,
) -> Order:
    """Sorts so many `rows` by whichever of the two columns there are, and cuts them where those show an end."""
    order = np.arange(rows)
    if episode is None and step is not None and options.rules.sorts_shuffled_steps and _is_unsorted_count(step):
        order = np.argsort(step)
        breaks, cut_by = np.zeros(rows - 1, bool), []
    elif episode is not None and step is not None and _hold_many_episodes(roles["episode"], step, episode):
        order = np.argsort(episode, kind="stable")
        breaks = (np.diff(episode[order]) != 0) | (np.diff(step[order]) < 0)
        cut_by = [*(f"'{name}'" for name in roles["episode"]), f"restarts of '{roles['step'][0]}'"]
    elif episode is not None:
        order = np.lexsort((order if step is None else np.nan_to_num(step, nan=np.inf), episode))
        breaks, cut_by = np.diff(episode[order]) != 0, [f"'{name}'" for name in roles["episode"]]
    elif step is not None and np.isfinite(step).any():
        repeats_its_first = (step[1:] == step[:-1]) & (step[1:] == np.nanmin(step))
        breaks = (step[1:] < step[:-1]) | np.isnan(step[:-1]) | repeats_its_first
        cut_by = [f"restarts of '{roles['step'][0]}'"] if breaks.any() else []
    else:
        return Order(order, np.zeros(rows, bool), [])
    all_end = bool(cut_by)
    if step is not None:
        with np.errstate(invalid="ignore"):
            gaps = np.where(breaks, np.nan, np.diff(step[order]))
        if (gaps == 0).any():
            twins = order[np.argmax(gaps == 0) :][:2]
            raise InputError(
                f"{where(twins[0])} and {where(twins[1])} have the same episode and step. Remove one, or list in "
                "data.columns.episode all the columns that tell episodes apart. "
                f"If '{roles['step'][0]}' is not the step, set data.columns.step=[]."
            )
        if (gaps == 1).any() and (gaps >= 2).any():  # a counter that skips has lost rows
            breaks |= gaps >= 2
            cut_by.append(f"gaps in '{roles['step'][0]}'")
    return Order(order, np.append(breaks, all_end), cut_by)
