"""Scores over several seeds, as Agarwal et al. 2021 (arXiv 2108.13264) advise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 10_000


def iqm(scores: ArrayLike) -> Any:
    """The interquartile mean along the last axis: the lowest and the highest quarter, rounded down, are left out."""
    ordered = np.sort(np.asarray(scores, float))
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def over_seeds(scores: Sequence[float | None]) -> dict[str, Any]:
    """`low` and `high` are a 95% percentile bootstrap interval. Seeds with no score are only counted."""
    values = np.array(scores, float)
    finite = np.sort(values[np.isfinite(values)])
    low = high = None
    if len(finite) > 1:
        draws = np.random.default_rng(0).choice(finite, (_RESAMPLES, len(finite)))
        low, high = np.percentile(iqm(draws), [2.5, 97.5]).tolist()
    middle, worst = (float(iqm(finite)), float(finite[0])) if len(finite) else (None, None)
    return {
        "iqm": middle,
        "low": low,
        "high": high,
        "worst": worst,
        "seeds": len(values),
        "failed": len(values) - len(finite),
    }


def sweep_table(settings: Sequence[Mapping[str, Any]], fitness: np.ndarray) -> list[dict[str, Any]]:
    """A row per setting, best first. Members take the settings in turn, and a setting listed twice is pooled."""
    members: dict[tuple[Any, ...], list[int]] = {}
    for member in range(len(fitness)):
        members.setdefault(tuple(settings[member % len(settings)].items()), []).append(member)
    one_variant = len({setting["variant"] for setting in settings}) == 1
    rows: list[dict[str, Any]] = [
        {"setting": {k: v for k, v in setting if not (k == "variant" and one_variant)}, "members": own}
        | over_seeds(fitness[own].tolist())
        for setting, own in members.items()
    ]
    return sorted(rows, key=lambda row: (row["failed"], -(row["iqm"] or 0)))
