"""Which hyperparameters moved the score, from a population's own history.

A copy inherits its parent's luck along with its values, so values that merely sit in good members prove nothing. What
counts is a trial: a first member against the others, or a copy against its own parent, while it keeps its values.
"""

from typing import Any, NamedTuple

import numpy as np

from evorl_ext.config.reward import weight_name
from evorl_ext.reports.ranges import SCALES, late, stuck_end
from evorl_ext.reports.text import Rows, number
from evorl_ext.storage.history import History

_FEWEST_TRIALS = 6
_SHUFFLES = 2000
_LEVEL = 0.05  # the chance of naming any hyperparameter, if none matters


class Trial(NamedTuple):
    round: int  # its first, from 0
    member: int
    rivals: np.ndarray  # the members that it is held against
    lead: float  # its mean lead over them, in ranks as shares of the population


class Effect(NamedTuple):
    name: str
    moved_the_score: bool | None  # None with too few trials
    explained: float  # the share of the trials' differences in rank
    p_value: float
    best: Any  # the best value that was tried, by the fit
    edge: str | None  # `low` or `high`, if the winner's line ended there
    trials: int


def effects(history: History) -> list[Effect]:
    """Of those that members differ in, the clearest first."""
    if history.evolves or history.lost or not np.isfinite(history.fitness).any():
        return []
    names = [name for name in history.varied if _members_differ(history, name)]
    trials = _trials(history)
    found = [_effect(history, name, trials, _LEVEL / len(names)) for name in names]
    return sorted(found, key=lambda effect: np.nan_to_num(effect.p_value, nan=1))


def rows(found: list[Effect]) -> Rows:
    table = [["setting", "moved the score", "best value tried", "share explained", "edge of its range"]]
    for effect in found:
        verdict = {True: "yes", False: "not shown", None: "too few trials"}[effect.moved_the_score]
        shown = [number(effect.best, 3), f"{effect.explained:.0%}"] if effect.moved_the_score else ["", ""]
        table.append([effect.name, verdict, *shown, f"the winner sat at the {effect.edge} end" if effect.edge else ""])
    filled = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*filled, strict=True)]


def _members_differ(history: History, name: str) -> bool:
    """A schedule changes for all at once, and so is never put to the test."""
    pairs = zip(history.hyperparams[name], history.present, strict=True)
    return name in history.config["pbt"]["space"] or any(len(set(map(str, row[at]))) > 1 for row, at in pairs)


def _trials(history: History) -> list[Trial]:
    from scipy.stats import rankdata  # it is slow to import

    fitness = np.where(history.present, np.nan_to_num(history.fitness, nan=-np.inf), np.nan)
    ranks = rankdata(fitness, axis=1, nan_policy="omit") / np.maximum(history.present.sum(axis=1, keepdims=True), 1)
    size = ranks.shape[1]
    is_replaced = (history.parent != np.arange(size)) | history.restarted  # after that round
    begins = [(0, member, np.flatnonzero(history.present[0])) for member in range(size)]
    for round, member in np.argwhere(is_replaced[:-1] & ~history.restarted[:-1]):
        begins.append((round + 1, member, history.parent[round, [member]]))
    trials = []
    for first, member, rivals in begins:
        # Both must keep their weights and values, and train in the same rounds. First members share one yardstick.
        watched = [member, *rivals] if first else [member]
        end = first + 1 + int(np.append(is_replaced[first:-1, watched].any(axis=1), True).argmax())
        leads = ranks[first:end, member] - (ranks[first:end, rivals[0]] if first else 0.5)
        leads = leads[np.isfinite(leads) & (history.present[first:end].sum(axis=1) > 1)]
        if len(leads) and history.present[first, watched].all():
            trials.append(Trial(first, member, rivals, float(leads.mean())))
    return trials


def _entry(history: History, name: str) -> dict[str, Any]:
    weights = history.config.get("reward", {}).get("weights", {})
    ranges = {weight_name(term): entry for term, entry in weights.items() if isinstance(entry, dict)}
    return (history.config["pbt"]["space"] | ranges).get(name, {})


def _features(values: np.ndarray, entry: dict[str, Any]) -> np.ndarray:
    """With one more axis. A number gets its square too, as its best value may lie in the middle."""
    if values.dtype == object:
        labels = values.astype(str)
        return (labels[..., None] == np.unique(labels)).astype(float)
    if entry.get("scale") in SCALES:
        unit = SCALES[entry["scale"]](values)
    else:  # by rank, which suits any scale
        unit = np.searchsorted(np.unique(values), values).astype(float)
    unit = (unit - np.nanmin(unit)) / (np.nanmax(unit) - np.nanmin(unit) or 1)
    return np.nan_to_num(np.stack([unit, unit**2], axis=-1))


def _effect(history: History, name: str, trials: list[Trial], level: float) -> Effect:
    values, entry = history.hyperparams[name], _entry(history, name)
    features, edge = _features(values, entry), _edge(history, values, entry)
    changes = np.array([features[t.round, t.member] - features[t.round, t.rivals].mean(axis=0) for t in trials])
    tested = int(np.abs(changes).any(axis=1).sum()) if trials else 0
    leads = np.array([trial.lead for trial in trials])
    if tested < _FEWEST_TRIALS or not np.ptp(leads):
        return Effect(name, None, np.nan, np.nan, None, edge, tested)
    # A new copy may trail its parent whatever its values, so copies and first members are kept apart.
    is_copy, random = np.array([trial.round > 0 for trial in trials]), np.random.default_rng(0)
    shuffled = np.empty((_SHUFFLES, len(leads)))
    for kind in filter(np.any, (is_copy, ~is_copy)):
        leads[kind], changes[kind] = leads[kind] - leads[kind].mean(), changes[kind] - changes[kind].mean(axis=0)
        shuffled[:, kind] = random.permuted(np.tile(leads[kind], (_SHUFFLES, 1)), axis=1)
    fit = np.linalg.pinv(changes, 1e-8)
    explained = np.sum((np.vstack([leads, shuffled]) @ fit.T @ changes.T) ** 2, axis=1) / (leads @ leads or 1)
    p_value = float(np.mean(explained >= explained[0] - 1e-12))
    best = values[history.present][np.argmax(features[history.present] @ (fit @ leads))]
    return Effect(name, p_value < level, float(explained[0]), p_value, best, edge, tested)


def _edge(history: History, values: np.ndarray, entry: dict[str, Any]) -> str | None:
    if "low" not in entry or entry["scale"] not in SCALES:
        return None
    return stuck_end(late(history.of_winner(values)[history.trained]), entry)
