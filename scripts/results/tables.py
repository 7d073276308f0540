"""The tables of our own studies. Each function takes a study's design and its results."""

import numpy as np

from evorl_ext.reporter import points
from evorl_ext.reports.text import Rows
from evorl_ext.studies import stats
from evorl_ext.studies.design import Design
from results.stored import SET_ASIDE, Result, median_score, runs_of

_WORSE = 0.05  # of the range from the worst member to the best


def by_seed(design: Design, results: list[Result]) -> Rows:
    """For a study of one config. A column that no row has is left out."""
    (config,) = design.configs
    rows = [["Task", "Target", "Score, by seed", "Success", "Learned", "Median seconds", "Median steps"]]
    for task in design.tasks:
        if runs := runs_of(results, task, config):
            rates = ", ".join(f"{run['success_rate']:.0%}" for run in runs if "success_rate" in run)
            learned = f"{sum(bool(run.get('learned')) for run in runs)} of {len(runs)}"
            spent = [f"{np.median([run[key] for run in runs]):,.0f}" for key in ("seconds", "env_steps")]
            rows.append([task, _target(design, task), _listed(runs, "score"), rates, learned, *spent])
    kept = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*kept, strict=True)] or rows


def by_config(design: Design, results: list[Result]) -> Rows:
    """For a study of one task."""
    (task,) = design.tasks
    rows = [["Run", "Median score", "Score, by seed", "Median steps"]]
    for config in design.configs:
        runs = runs_of(results, task, config)
        steps = np.median([run["env_steps"] for run in runs])
        rows.append([config, f"{median_score(runs):,.0f}", _listed(runs, "score"), f"{steps:,.0f}"])
    return rows


def limits(design: Design, results: list[Result]) -> Rows:
    """A run has a score only if it said that it met its limits."""
    rows = [["Task", "Target", "Score", "Limit", "Cost", "Said that it met the limit"]]
    for task, keys in design.tasks.items():
        if runs := runs_of(results, task, "auto"):
            (column,) = (key for key in runs[0] if key.startswith("cost."))
            at_most = keys[f"limits.{column.removeprefix('cost.')}.at_most"]
            said = ", ".join("no" if run["score"] is None else "yes" for run in runs)
            rows.append(
                [task, _target(design, task), _listed(runs, "score"), f"{at_most:g}", _listed(runs, column), said]
            )
    return rows


def _target(design: Design, task: str) -> str:
    return f"{design.reference_scores[task][1]:,g}" if task in design.reference_scores else ""


def _listed(runs: list[Result], key: str) -> str:
    return ", ".join(points(run[key]) for run in runs)


def leads(design: Design, results: list[Result]) -> Rows:
    """The first config's score out of 100, and its lead over each other one on the seeds that both have."""
    first, *others = design.configs
    scores = {
        (task, config): _out_of_100(design, results, task, config) for task in design.tasks for config in design.configs
    }

    def lead(task: str, other: str) -> list[float]:
        return [
            score - scores[task, other][seed]
            for seed, score in scores[task, first].items()
            if seed in scores[task, other]
        ]

    def cells(tasks: list[str]) -> list[str]:
        own = _mean([list(scores[task, first].values()) for task in tasks])
        return [own, *(_mean([lead(task, other) for task in tasks]) for other in others)]

    measured = [task for task in design.tasks if scores[task, first]]
    rows = [["Task", "Seeds", first, *(f"Lead over {other}" for other in others)]]
    for task in measured:
        counts = sorted({len(scores[task, config]) for config in design.configs} - {0})
        rows.append([task, " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]]))), *cells([task])])
    for label, tasks in _totals(measured).items():
        rows.append([label, "", *cells(tasks)])
    return rows


def _out_of_100(design: Design, results: list[Result], task: str, config: str) -> dict[int, float]:
    """By seed. A run with no score gets 0."""
    low, high = design.reference_scores.get(task, (0, 100))
    runs = runs_of(results, task, config)
    return {run["seed"]: 0 if run["score"] is None else 100 * (run["score"] - low) / (high - low) for run in runs}


def _mean(by_task: list[list[float]]) -> str:
    """Over tasks, with a 95% bootstrap interval that resamples each task's seeds. It is empty if a task has none."""
    if not all(by_task):
        return ""
    mean, low, high = map(float, stats.mean_over_tasks([np.array(seeds, float) for seeds in by_task]))
    if np.isnan(low):
        return f"{mean:z.1f}"
    return f"{mean:z.1f} ({low:z.1f} to {high:z.1f})"


def _totals(tasks: list[str]) -> dict[str, list[str]]:
    groups = {"Those set aside": [task for task in tasks if task.endswith(SET_ASIDE)], "All": tasks}
    return {label: group for label, group in groups.items() if group}


def verdicts(design: Design, results: list[Result]) -> Rows:
    """Of the results that judge_logs.py keeps."""
    head = ["Log", "Runs", "Regret", "Plain FQE's", "A blind pick's"]
    rows = [[*head, "Worse than the log", "Said better", "Said it wrongly", "The fittest was better"]]
    for label, tasks in ({task: [task] for task in design.tasks} | _totals(list(design.tasks))).items():
        if runs := [result for result in results if result["task"] in tasks]:
            regrets, counts = np.mean(list(map(_regrets, runs)), axis=0), np.sum(list(map(_outcomes, runs)), axis=0)
            rows.append([label, str(len(runs)), *(f"{regret:.0%}" for regret in regrets), *map(str, counts)])
    return rows


def _regrets(run: Result) -> list[float]:
    """Of the winner, of plain FQE's choice and of a blind one, as shares of the range from the worst to the best."""
    true, estimates = np.array(run["true"]), np.nan_to_num(run["plain_fqe"], nan=-np.inf)
    members = true[: len(estimates)]  # without the clone of the log
    picks = true[run["best_member"]], members[estimates.argmax()], members.mean()
    return [(true.max() - pick) / max(np.ptp(true), 1e-9) for pick in picks]


def _outcomes(run: Result) -> list[bool]:
    true, logged, said_better = run["true"], run["logged"], run["verdict"] == "better"
    chosen = true[run["best_member"]]
    is_worse = chosen < logged - _WORSE * np.ptp(true)
    return [is_worse, said_better, said_better and chosen <= logged, true[run["fittest_member"]] > logged]
