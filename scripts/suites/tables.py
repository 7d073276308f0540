"""A suite's results as Markdown."""

from collections import defaultdict

import numpy as np

from evorl_ext.reports import text
from suites import benchmarks
from suites.methods import METHODS
from suites.schema import Result, Suite, escaped

Rows = list[list[str]]
_RESAMPLES = 10_000
_WORSE = 0.05  # of the range from the worst member to the best


def table(suite: Suite, results: list[Result]) -> str:
    kinds = {"scores": _scores, "leads": _leads, "verdicts": _verdicts, "benchmarks": benchmarks.rows}
    kinds |= {"margins": _margins, "limits": _limits}
    head, *rows = kinds[suite.table](suite, results)
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
    if suite.table == "benchmarks":
        lines += ["", *(f"- {finding}" for finding in benchmarks.findings(suite, results))]
    return "\n".join(lines)


def _scores(suite: Suite, results: list[Result]) -> Rows:
    """A column that no row has is left out."""
    rows = [["Task", "Arm", "Target", "Score, by seed", "Success", "Learned", "Median seconds", "Median steps"]]
    for name, task in suite.tasks.items():
        for arm in suite.arms_of(name):
            runs = [result for result in results if (result["task"], result["method"]) == (name, arm)]
            if not (runs := sorted(runs, key=lambda run: run["seed"])):
                continue
            scores = ", ".join(text.points(run["score"]) for run in runs)
            rates = ", ".join(f"{run['success_rate']:.0%}" for run in runs if "success_rate" in run)
            learned = [bool(run["learned"]) for run in runs if "learned" in run]
            seconds = np.median([run.get("seconds", np.nan) for run in runs])
            steps = np.median([run.get("env_steps", np.nan) + run.get("fitness_steps", 0) for run in runs])
            row = [escaped(name), escaped(arm) if len(suite.arms_of(name)) > 1 else ""]
            row += ["" if task.target is None else f"{task.target:g}", scores, rates]
            row += [f"{sum(learned)} of {len(learned)}" if learned else "", f"{seconds:.0f}", f"{steps:,.0f}"]
            rows.append(row)
    kept = [column for column in zip(*rows, strict=True) if any(column[1:]) or len(rows) == 1]
    return [list(row) for row in zip(*kept, strict=True)]


def normalized(results: list[Result]) -> dict[str, np.ndarray]:
    """For each task, (method, seed): 0 is the better baseline, and 100 the best run. Only whole seeds count.

    Where no run is above the baseline, all score 0.
    """
    runs: dict[str, dict[int, dict[str, Result]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        runs[result["task"]][result["seed"]][result["method"]] = result
    scores = {}
    for task, seeds in runs.items():
        if whole := [seed for seed in seeds.values() if len(seed) == len(METHODS)]:
            low = np.mean([seed["auto"]["baseline"] for seed in whole])
            returns = np.nan_to_num(np.array([[seed[m]["score"] for seed in whole] for m in METHODS], float), nan=low)
            scores[task] = 100 * (returns - low) / best if (best := returns.max() - low) > 0 else 0 * returns
    return scores


def _mean(rows: list[np.ndarray]) -> str:
    """Over tasks, with a 95% bootstrap interval that resamples each task's seeds."""
    rng = np.random.default_rng(0)
    draws = np.mean([rng.choice(row, (_RESAMPLES, len(row))).mean(axis=1) for row in rows], axis=0)
    mean, (low, high) = np.mean([row.mean() for row in rows]), np.percentile(draws, [2.5, 97.5])
    return f"{mean:.1f} ({low:.1f} to {high:.1f})" if min(map(len, rows)) > 1 else f"{mean:.1f}"


def _leads(suite: Suite, results: list[Result]) -> Rows:
    scores = normalized(results)
    rows = [["Task", "Seeds", "auto's return", "auto", *(f"Lead over {method}" for method in METHODS[1:])]]

    def cells(tasks: list[str]) -> list[str]:
        leads = (_mean([scores[task][0] - scores[task][i] for task in tasks]) for i in range(1, len(METHODS)))
        return [_mean([scores[task][0] for task in tasks]), *leads]

    known = [name for name in suite.tasks if name in scores]
    for label, aside in (("Tuned on", False), ("Set aside", True)):
        group = [name for name in known if suite.tasks[name].set_aside == aside]
        for name in group:
            returns = np.array([r["score"] for r in results if (r["task"], r["method"]) == (name, "auto")], float)
            rows.append([name, str(scores[name].shape[1]), text.points(float(returns.mean())), *cells([name])])
        if group:
            rows.append([f"**{label}**", "", "", *cells(group)])
    return [*rows, ["**All**", "", "", *cells(known)]] if known else rows


def _judged(result: Result) -> tuple[list[float], list[bool]]:
    """Regret is the best member's return less the chosen one's, as a share of the range from the worst to the best."""
    true, estimates = np.array(result["true"]), np.nan_to_num(result["plain_fqe"], nan=-np.inf)
    members, chosen, spread = true[: len(estimates)], true[result["best_member"]], max(np.ptp(true), 1e-9)
    regrets = [(true.max() - pick) / spread for pick in (chosen, members[estimates.argmax()], members.mean())]
    logged, said_better = result["logged"], result["verdict"] == "better"
    is_worse, was_better = chosen < logged - _WORSE * spread, true[result["fittest_member"]] > logged
    return regrets, [is_worse, said_better, said_better and chosen <= logged, was_better]


def _verdicts(suite: Suite, results: list[Result]) -> Rows:
    rows = [["Log", "Runs", "Regret", "Plain FQE's", "A blind pick's", "Worse than the log", "Said better"]]
    rows[0] += ["Said it wrongly", "The fittest was better"]
    aside = [name for name, task in suite.tasks.items() if task.set_aside]
    groups = {f"{name} (set aside)" if name in aside else name: [name] for name in suite.tasks}
    for label, names in (groups | {"**Set aside**": aside, "**All**": list(suite.tasks)}).items():
        if judged := [_judged(result) for result in results if result["task"] in names]:
            regrets, flags = zip(*judged, strict=True)
            means, counts = (f"{mean:.0%}" for mean in np.mean(regrets, axis=0)), map(str, np.sum(flags, axis=0))
            rows.append([label, str(len(judged)), *means, *counts])
    return rows


def _margins(suite: Suite, results: list[Result]) -> Rows:
    """Each arm's mean over seeds, and how far the first arm is ahead of it."""
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in sorted(results, key=lambda result: result["seed"]):
        scores[result["task"]][result["method"]].append(result["score"] or 0.0)
    arms = list(suite.arms_of(next(iter(suite.tasks))))
    whole = [name for name in suite.tasks if len({len(scores[name][arm]) or arm for arm in arms}) == 1]
    rows = [["Task", *arms]]
    for name in whole:
        rows.append([name, *(", ".join(f"{score:.0f}" for score in scores[name][arm]) for arm in arms)])
    aside = [name for name in whole if suite.tasks[name].set_aside]
    for label, names in (("the tasks set aside", aside), ("all", whole)):
        if names:
            table = np.array([[scores[name][arm] for name in names] for arm in arms])
            rows.append([f"**Mean of {label}**", *(f"{arm.mean():.0f}" for arm in table)])
            rows.append([f"**Lead of {arms[0]}**", "", *(_mean(list(table[0] - arm)) for arm in table[1:])])
    return rows


def _limits(suite: Suite, results: list[Result]) -> Rows:
    """Each cell lists the seeds. Scores and costs are those of the fresh episodes."""
    rows = [["Task", "Target", "Score", "Limit", "Cost", "Said `met`"]]
    for name, task in suite.tasks.items():
        runs = sorted((result for result in results if result["task"] == name), key=lambda result: result["seed"])
        scores, target = ", ".join(text.points(run["score"]) for run in runs), f"{task.target:g}" if task.target else ""
        for limit in runs[0]["limits"] if runs else ():
            found = [run["limits"][limit] for run in runs]
            costs = ", ".join(text.points(each["fresh"]) for each in found)
            said = ", ".join("yes" if each["met"] else "no" for each in found)
            rows.append([escaped(name), target, scores, f"{found[0]['at_most']:g}", costs, said])
    return rows
