"""The suite's results as Markdown."""

from collections import defaultdict
from typing import Any

import numpy as np

from evorl_ext.reporter import points
from suites.methods import METHODS
from suites.tasks import TASKS

_RESAMPLES = 10_000


def normalized(results: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """For each task, (method, seed): 0 is the better baseline, and 100 the best run. Only whole seeds count.

    Where no run is above the baseline, all score 0.
    """
    runs: dict[str, dict[int, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        runs[result["task"]][result["seed"]][result["method"]] = result
    scores = {}
    for task in TASKS:
        if whole := [seed for seed in runs[task].values() if len(seed) == len(METHODS)]:
            low = np.mean([seed["auto"]["baseline"] for seed in whole])
            returns = np.nan_to_num(np.array([[seed[m]["score"] for seed in whole] for m in METHODS], float), nan=low)
            scores[task] = 100 * (returns - low) / best if (best := returns.max() - low) > 0 else 0 * returns
    return scores


def _mean(rows: list[np.ndarray]) -> str:
    """Over tasks, with a 95% bootstrap interval that resamples each task's seeds."""
    rng = np.random.default_rng(0)
    draws = np.mean([rng.choice(row, (_RESAMPLES, len(row))).mean(axis=1) for row in rows], axis=0)
    mean, (low, high) = np.mean([row.mean() for row in rows]), np.percentile(draws, [2.5, 97.5])
    return f"{mean:.1f}" + (f" ({low:.1f} to {high:.1f})" if min(map(len, rows)) > 1 else "")


def table(results: list[dict[str, Any]]) -> str:
    scores = normalized(results)
    rows = [["Task", "Seeds", "auto's return", "auto", *(f"Lead over {m}" for m in METHODS[1:])], ["---"] * 7]

    def cells(own: list[np.ndarray]) -> list[str]:
        return [_mean([s[0] for s in own]), *(_mean([s[0] - s[i] for s in own]) for i in range(1, len(METHODS)))]

    for label, aside in (("Tuned on", False), ("Set aside", True)):
        group = {task: own for task, own in scores.items() if TASKS[task].set_aside == aside}
        for task, own in group.items():
            returns = [r["score"] for r in results if (r["task"], r["method"]) == (task, "auto")]
            rows.append([task, str(own.shape[1]), points(float(np.array(returns, float).mean())), *cells([own])])
        if group:
            rows.append([f"**{label}**", "", "", *cells(list(group.values()))])
    if scores:
        rows.append(["**All**", "", "", *cells(list(scores.values()))])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
