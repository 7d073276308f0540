"""Finds the transitions in a timed log. None spans a gap, a failed reading or a row that was not kept."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evorl_ext.datasets import failures
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.formats import unused
from evorl_ext.datasets.formats.chunks import ROWS
from evorl_ext.datasets.formats.expressions import Cell, Expression, Text
from evorl_ext.datasets.formats.steps import FLAGS, Steps, Table, by_row, by_time, final_states, flag_ends
from evorl_ext.datasets.formats.table import are_choices
from evorl_ext.datasets.log import Log, links
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError
from evorl_ext.labels import Label, Labels

MAX_DROPPED = 0.2
_MOST_CATEGORIES = 100


def to_log(
    table: Table,
    expressions: dict[str, Expression],
    options: ReadOptions,
    format: str,
    left_out: list[str],
    suspects: Mapping[str, Any],
    warnings: list[str],
) -> Log:
    roles = table.roles
    where = expressions.get("where")

    def passing() -> np.ndarray:
        assert where is not None
        return np.asarray(np.abs(_worked_out(where, table, np.arange(len(table)), np.ones(len(table), bool))) > 0)

    by_itself = where and not any(cell.ahead for cell in where.cells)
    steps = by_row(table, options) if table.times is None else by_time(table, options, passing if by_itself else None)
    rows, warnings, of_episodes = steps.rows, warnings + steps.warnings, steps.ends.copy()
    terminated = flag_ends(table, steps, options)
    final = final_states(table, steps, of_episodes)
    linked = ~(steps.ends | steps.cuts)
    linked[-1] = False

    selected = np.ones(len(rows), bool)
    if "where" in expressions:
        selected = _worked_out(expressions["where"], table, rows, linked)
        steps.doubtful |= np.isnan(selected) & linked
        selected = np.isfinite(selected) & (selected != 0)
        if not selected.any():
            raise InputError(" ".join([f'data.where="{options.where}" keeps no row.', *expressions["where"].warnings]))
        steps.cut_by.append("data.where")
    if table.episode is not None:
        unnamed = rows[selected & ((table.episode < 0) & ~table.blank(roles["obs"][0]))[rows]]
        if len(unnamed):
            raise InputError(
                f"{table.where(unnamed.min())}, column '{roles['episode'][0]}' is blank; it must name an episode."
            )
    warnings += _blank_failed_readings(table, expressions, rows[selected], options)
    ahead = [cell.column for cell in expressions["reward"].cells if cell.ahead] if "reward" in expressions else []
    if "reward" in expressions:
        reward = _worked_out(expressions["reward"], table, rows, linked)
    else:
        reward = table.scalar("reward")[rows].astype(np.float32)
    table.times = None
    warnings += [text for own in expressions.values() for text in own.warnings]
    if set(ahead) & set(roles["action"]):
        warnings.append("data.reward reads the next action, which is the log's, and not one that a policy can change.")

    read = [name for role in ("obs", "action", "next_obs", "reward") for name in roles.get(role, ())]
    read += [cell.column for own in expressions.values() for cell in own.cells if cell.column in table.columns]
    sound, blanks = np.ones(len(rows), bool), {}
    for name in dict.fromkeys(read):
        blanks[name] = int(np.count_nonzero((blank := table.blank(name)[rows]) & (selected | steps.doubtful) & ~final))
        sound &= ~blank
    # The last row before a cut has no next values, and is needed only as a next observation.
    no_reward = ~np.isfinite(reward) & sound & np.roll(sound, -1) & (linked if ahead else True)
    blanks["the reward"] = int(np.count_nonzero(no_reward & selected))
    good = sound & ~no_reward & ~steps.doubtful & selected
    wanted = linked & (selected | steps.doubtful) & np.roll(selected | steps.doubtful, -1)
    linked &= good & np.roll(good, -1)
    dropped = int(np.count_nonzero(wanted & ~linked & ~(np.roll(steps.ends, -1) & good)))
    steps.facts |= {"dropped_transitions": dropped, "blank_cells": {k: v for k, v in blanks.items() if v}}
    steps.facts |= {"rows_not_selected": int(np.count_nonzero(~selected & ~steps.doubtful))}
    _check_losses(steps, int(np.count_nonzero(linked)), options)

    terminated |= np.roll(terminated & ~sound, -1) & good & ~steps.ends  # its flag may be on the final state's row
    has_reward = np.isfinite(reward)
    if lost := np.count_nonzero(terminated & good & ~has_reward):
        warnings.append(f"{lost:,} terminal rows have no next values for data.reward, so they count as time limits.")
    terminated &= has_reward
    known = has_reward if "next_obs" in roles else linked | (np.roll(final, -1) & has_reward)
    kept = good & (known | np.roll(linked, 1) | terminated)
    both = np.append(rows[kept], np.where(known, np.roll(rows, -1), rows)[kept]) if final.any() else None
    rows, reward = rows[kept], np.nan_to_num(reward[kept], copy=False, nan=0, posinf=0, neginf=0)
    (obs, of_obs), (action, of_action) = (_matrix(table, role, rows) for role in ("obs", "action"))
    next_obs = _matrix(table, "next_obs", rows)[0] if "next_obs" in roles else None
    if next_obs is None and both is not None:
        obs, of_obs = _matrix(table, "obs", both)
        obs, next_obs = np.split(obs, 2)
    table.columns.clear()
    if next_obs is not None and next_obs.shape != obs.shape:
        raise InputError("the observation and next observation columns differ in number. Set data.columns.next_obs.")
    discrete = all(own.categories for own in of_action) and bool(of_action)
    if not discrete and any(own.categories for own in of_action):
        raise InputError("its actions are partly text and partly amounts. Choose one kind in data.columns.action.")
    about = About(
        format,
        " and ".join(steps.cut_by + ["failed readings"] * bool(dropped)),
        discrete or are_choices(action, options, warnings),
        columns=roles | {"unused": left_out},
        warnings=tuple(warnings),
        labels=Labels(of_obs, of_action) if of_obs and of_action else None,
        continuing=not any(role in roles for role in (*FLAGS, "episode")) and not steps.ends[:-1].any(),
        timing=steps.facts,
    )
    next_known = None if next_obs is None else known[kept]
    log = Log(obs, action, reward, ~linked[kept], terminated[kept], about, next_obs, next_known, limits_unmarked=True)
    flagged = log.terminated if roles.keys() & set(FLAGS[:3]) else None
    unused.check(suspects, unused.Reading(rows, obs, links(log, options), flagged, "time" in roles), roles, options)
    return log


def _blank_failed_readings(
    table: Table, expressions: dict[str, Expression], rows: np.ndarray, options: ReadOptions
) -> list[str]:
    """Makes NaN of each code for a failure in those `rows`, and says so. A reward may be a true penalty of -9999."""
    names = [name for role in ("obs", "action", "next_obs") for name in table.roles.get(role, ())]
    if "reward" in expressions:
        names += [cell.column for cell in expressions["reward"].cells if cell.column in table.columns]
    elif options.missing or table.roles.keys().isdisjoint(FLAGS):
        names += table.roles["reward"]
    notes = []
    for name in dict.fromkeys(names):
        values, words = table.columns[name]
        for entry in () if words else values.T:
            readings = entry[rows]
            if not failures.may_hold_a_code(np.fmin.reduce(readings), np.fmax.reduce(readings), options):
                continue
            if codes := failures.failure_codes(f"column '{name}'", readings, options):
                failed = rows[failures.holds(readings, codes)]
                entry[failed] = np.nan
                notes.append(
                    f"Column '{name}' holds {failures.listed(codes)} in {len(failed):,} row(s), which are dropped "
                    "as failed readings. data.missing=[] keeps them."
                )
    return notes


def _worked_out(expression: Expression, table: Table, rows: np.ndarray, linked: np.ndarray) -> np.ndarray:
    result, following = np.empty(len(rows), np.float32), np.roll(rows, -1)
    for start in range(0, len(rows), ROWS):

        def read(cell: Cell, part: slice = slice(start, start + ROWS)) -> Any:
            at = (following if cell.ahead else rows)[part]
            if cell.column not in table.columns:
                assert table.times is not None
                if cell.column in table.roles["time"][1:]:
                    raise InputError(f"an expression cannot read the hours in '{cell.column}'. It can read the dates.")
                return table.times[at].astype("M8[D]") if len(table.roles["time"]) > 1 else table.times[at]
            values, words = table.columns[cell.column]
            if values.shape[1] != 1:
                raise InputError(f"column '{cell.column}' holds lists, and an expression needs one number a cell.")
            return Text(cell.column, values[at, 0], words) if words else values[at, 0]

        with np.errstate(over="ignore"):
            result[start : start + ROWS] = expression(read)
    if any(cell.ahead for cell in expression.cells):
        result[~linked] = np.nan
    return result


def _check_losses(steps: Steps, kept: int, options: ReadOptions) -> None:
    facts, limit = steps.facts, MAX_DROPPED if options.max_dropped is None else options.max_dropped
    causes = [f"{count:,} in '{name}'" for name, count in facts["blank_cells"].items()]
    causes = ["cells that are blank, or hold a code for a failure or no finite number: " + ", ".join(causes)] * bool(
        causes
    )
    mends = ["Leave out a column that has failed"] * bool(causes)
    for key, cause, mend in (
        (
            "conflicting_duplicates",
            "rows that repeat a time with other values",
            "name the unit in data.columns.episode, or set data.columns.time=[] to go by the rows' order",
        ),
        ("rows_without_a_time", "rows whose time cannot be read", "set data.time_format"),
        ("gaps", f"gaps of over {options.max_gap:g} periods", "resample the log or raise data.max_gap"),
    ):
        if facts.get(key):
            causes.append(f"{facts[key]:,} {cause}")
            mends.append(mend)
    lost = facts["dropped_transitions"] + facts.get("gaps", 0) + facts.get("rows_without_a_time", 0)
    if not kept and not lost:
        raise InputError(
            "no two rows that are kept follow each other, so it has no transition. "
            "If units take turns in it, name their column in data.columns.episode."
        )
    if not kept or lost > limit * (lost + kept):
        how = ", or ".join([*mends, "raise data.max_dropped"])
        raise InputError(
            f"{lost:,} of {lost + kept:,} transitions are lost, past the {limit:.0%} allowed. "
            f"It has {'; '.join(causes) or 'blank flags'}. {how[0].upper()}{how[1:]}."
        )


def _matrix(table: Table, role: str, rows: np.ndarray) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Text is one-hot in an observation, and a choice in an action. A column of lists leaves all without labels."""
    parts, labels = [], []
    for name in table.roles[role]:
        values, words = table.columns[name]
        values = values[rows].astype(np.float32, copy=False)
        label = Label.of(name, values, table.units.get(name))
        if words:
            seen = sorted(np.flatnonzero(np.bincount(values[:, 0].astype(np.int32))), key=words.__getitem__)
            if len(seen) > _MOST_CATEGORIES or role == "next_obs":
                raise InputError(
                    f"column '{name}' holds {len(seen):,} different texts, such as '{words[seen[0]][:40]}'. "
                    f"Categories can be up to {_MOST_CATEGORIES}, and not in next_obs. Leave it out."
                )
            values, label = values == np.array(seen, "f"), Label(name, categories=tuple(words[code] for code in seen))
            values = values.argmax(axis=1)[:, None] if role == "action" else values
        parts.append(values)
        labels.append(label if words or values.shape[1] == 1 else None)
    return np.concatenate(parts, axis=1, dtype=np.float32), () if None in labels else tuple(filter(None, labels))
