"""The table of a suite whose tasks have targets and published scores, and what follows from it."""

import numpy as np

from suites.schema import Result, Suite, escaped


def rows(suite: Suite, results: list[Result]) -> list[list[str]]:
    """Each arm's median score, and in brackets its number of seeds."""
    arms = dict.fromkeys(arm for name in suite.tasks for arm in suite.arms_of(name))
    measured = [arm for arm in arms if _medians(results, arm)]
    table = [["Task", "Target", *map(escaped, measured), "Published", "Most steps kept out"]]
    for name, task in suite.tasks.items():
        cells = []
        for arm in measured:
            runs = _runs(results, name, arm)
            cells.append(f"{_median(runs):,.0f} ({len(runs)})" if runs else "")
        target, published = ("" if score is None else f"{score:,.0f}" for score in (task.target, task.published))
        kept_out = [run["kept_out"] for run in results if run["task"] == name and "kept_out" in run]
        label = escaped(name) + (" (set aside)" if task.set_aside else "")
        table.append([label, target, *cells, published, f"{max(kept_out):.1%}" if kept_out else ""])
    return table


def findings(suite: Suite, results: list[Result]) -> list[str]:
    """A sentence for each comparison that has results."""
    said = [kind(suite, results) for kind in (_targets, _published, _lead, _peers, _unlearned)]
    return [sentence for sentence in said if sentence]


def _runs(results: list[Result], task: str, arm: str | None) -> list[Result]:
    return [run for run in results if (run["task"], run["method"]) == (task, arm)]


def _median(runs: list[Result]) -> float:
    """A run with no score counts as the worst."""
    return float(np.median([-np.inf if run["score"] is None else run["score"] for run in runs]))


def _medians(results: list[Result], arm: str | None) -> dict[str, float]:
    tasks = dict.fromkeys(run["task"] for run in results if run["method"] == arm)
    return {task: _median(_runs(results, task, arm)) for task in tasks}


def _targets(suite: Suite, results: list[Result]) -> str | None:
    medians = _medians(results, suite.compare.target)
    met = [medians[name] >= task.target for name, task in suite.tasks.items() if name in medians and task.target]
    return f'"{suite.compare.target}" meets the target on {sum(met)} of {len(met)} tasks.' if met else None


def _published(suite: Suite, results: list[Result]) -> str | None:
    medians = _medians(results, arm := suite.compare.published)
    shares = [
        medians[name] / task.published for name, task in suite.tasks.items() if name in medians and task.published
    ]
    if not shares:
        return None
    return f'"{arm}" has {np.mean(shares):.2f} times the best published score, in the mean over {len(shares)} tasks.'


def _lead(suite: Suite, results: list[Result]) -> str | None:
    ours, other = suite.compare.lead or (None, None)
    medians, others = _medians(results, ours), _medians(results, other)
    leads = {name: (medians[name] - score) / abs(score) for name, score in others.items() if name in medians}
    if not leads:
        return None
    least, most = min(leads, key=leads.__getitem__), max(leads, key=leads.__getitem__)
    if len(leads) == 1:
        return f'"{ours}" leads "{other}" by {leads[most]:.0%} on {escaped(most)}, the only task that has both.'
    return (
        f'"{ours}" leads "{other}" by {np.mean(list(leads.values())):.0%} in the mean over {len(leads)} tasks, '
        f"from {leads[least]:.0%} on {escaped(least)} to {leads[most]:.0%} on {escaped(most)}."
    )


def _peers(suite: Suite, results: list[Result]) -> str | None:
    """A run counts as having a score from when its curve no longer falls below it."""
    ours, _ = suite.compare.lead or (None, None)
    ratios = []
    for name in suite.tasks:
        peers = [runs for arm in suite.compare.peers if (runs := _runs(results, name, arm))]
        if peers and (runs := _runs(results, name, ours)):
            best = max(peers, key=_median)
            seconds = np.median([_seconds_until(run["curve"], _median(best)) for run in runs])
            ratios.append(np.median([run["seconds"] for run in best]) / seconds)
    if not ratios:
        return None
    if missed := ratios.count(0):
        return f'"{ours}" ends below the best peer on {missed} of {len(ratios)} tasks.'
    sooner = f"{np.exp(np.mean(np.log(ratios))):.1f} times sooner"
    return f'"{ours}" has the best peer\'s score {sooner}, in the geometric mean over {len(ratios)} tasks.'


def _seconds_until(curve: list[list[float]], score: float) -> float:
    since = np.inf
    for seconds, fitness in reversed(curve):
        if fitness < score:
            break
        since = seconds
    return since


def _unlearned(suite: Suite, results: list[Result]) -> str | None:
    learned = [bool(run["learned"]) for run in results if "learned" in run]
    return f"Of {len(learned)} runs, {learned.count(False)} did not learn, or only stood still." if learned else None
