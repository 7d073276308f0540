"""report.html, for one run or for several."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from evorl_ext.config import yaml_text
from evorl_ext.errors import InputError, argument
from evorl_ext.reports import compare, importance, page, text
from evorl_ext.reports.figures import Figure, figures, time_label
from evorl_ext.reports.findings import findings
from evorl_ext.runs.stats import over_seeds
from evorl_ext.storage.files import free_path, write_new, write_whole
from evorl_ext.storage.folder import REPORT, RunFolder
from evorl_ext.storage.history import History
from evorl_ext.storage.places import exists

PathLike = str | os.PathLike[str]


def report(runs: PathLike | Sequence[PathLike], out: PathLike | None = None) -> Path:
    """Write a page on one run, or on several side by side.

    Args:
        runs: A run folder, or several. Runs that differ only in their seed form a group.
        out: The file to write, which must not exist yet. Without it, one run's own report.html is brought up to
            date, and several go to comparison.html.

    Returns:
        The page's path.

    Raises:
        InputError: If a folder holds no run, or the runs' scores mean different things.
    """
    folders = [RunFolder.open(path) for path in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not folders:
        raise InputError("Name at least one run folder.")
    if len(folders) == 1 and out is None:
        return write_own_report(folders[0])
    out = free_path("comparison.html" if out is None else out)
    histories = [History.read(folder) for folder in folders]
    return write_new(out, _one_run(histories[0]) if len(histories) == 1 else _several_runs(histories))


def write_own_report(folder: RunFolder) -> Path:
    path = folder.path / REPORT
    if exists(path):
        with path.open("rb") as file:
            if (start := file.read(200)) and page.MARK.encode() not in start:
                raise InputError(
                    f"{path} already exists, and is not a report of ours. Name another file with {argument('out')}."
                )
    write_whole(path, _one_run(History.read(folder)))
    return path


def facts(history: History) -> list[tuple[str, str]]:
    if history.summary is not None:
        return text.facts(history.summary)
    config, done = history.config, len(history.fitness)
    if history.collapsed:
        return [("Failed", f"every member diverged in {time_label(history)} {done:,}")]
    planned = config["evolution"]["generations"] if history.evolves else config["pbt"]["rounds"]
    of = "" if "race" in config else f" of {planned:,}"
    rows = [("Unfinished", f"{done:,}{of} {time_label(history)}s done, so there is no test score yet")]
    if done and np.isfinite(best := history.fitness[history.winning_round - 1, history.winner]):
        when = f"{time_label(history)} {history.winning_round:,}"
        rows.append(("Fittest so far", f"member {history.winner} in {when}, at {text.points(best)}"))
    if history.cuts:
        rows.append(("Cut", text.cuts_text(history.cuts)))
    return rows


def _section(plots: dict[str, Figure], prefix: str) -> list[Figure]:
    """The plots whose names start with `prefix` and a slash, or with no prefix, those that have no slash."""
    return [figure for name, figure in plots.items() if name.rpartition("/")[0].partition("/")[0] == prefix]


def _what_mattered(history: History) -> str:
    if not (table := page.table(importance.rows(importance.effects(history)))):
        return ""
    method = (
        "Each first member is held against the others, and each copy against its parent. A setting moved the score if "
        "it explains more of those differences than chance would. A small population can show only large effects."
    )
    return page.element("h2", "Which settings mattered") + page.element("p", method) + table


def _one_run(history: History) -> bytes:
    plots = figures(history)
    parts = [
        page.element("p", history.config.get("description", "")),
        page.table(facts(history), heading=False),
        page.notices(findings(history)),
        page.table(text.sweep_rows(history.summary or {})),
        page.plots("The fittest policy's actions, at logged states", _section(plots, "actions"), wide=True),
        page.plots("The limits", _section(plots, "limits"), wide=True),
        page.plots("The population", _section(plots, ""), wide=True),
        _what_mattered(history),
        page.plots("Hyperparameters, and the winner's schedule", _section(plots, "hyperparams")),
        page.plots("Losses", _section(plots, "losses")),
        page.element("h2", "Config"),
        page.element("pre", yaml_text.dump(history.config)),
    ]
    return page.document(history.name, parts)


def _several_runs(histories: Sequence[History]) -> bytes:
    groups = compare.grouped(histories)
    plots, env = compare.figures(groups), histories[0].config["env"]
    measure = "its winner's test return"
    if env is None:
        function = histories[0].config["fitness"].get("function")
        measure = "its winner's fitness" if function else "the estimate for its fittest member, not a measurement"
    results = [["group", "interquartile mean", "95% interval", "seeds"]]
    runs, notes = [["run", "group", "seed", "score", "rounds", "seconds"]], []
    for group in groups:
        seeds = [run.config["seed"] for run in group.runs if run.summary]
        of_settings = {label: over_seeds(scores) for label, scores in group.scores.items()}
        for label, result in of_settings.items():
            results.append([label, text.points(result["iqm"]), text.interval(result), text.seeds_text(result)])
        if len(seeds) > len(set(seeds)):
            notes.append(f"Group {group.label} has a seed more than once, which counts once.")
        if 1 < (fewest := min(result["seeds"] for result in of_settings.values())) < 5:
            notes.append(f"Group {group.label} has {fewest} seeds; below five, its interval is too narrow.")
        for run in group.runs:
            status = "diverged" if run.collapsed else "unfinished"
            score = text.points(compare.score_of(run)) if run.summary else status
            if run.summary and run.summary.get("within_limits") is False:
                score = "outside the limits"
            spent = [f"{len(run.fitness):,}", f"{run.seconds.max(initial=0):.0f}"]
            runs.append([str(run.folder.path), group.label, str(run.config["seed"]), score, *spent])
    differing = [
        [key, *("" if value == "" else json.dumps(value) for value in values)]
        for key, values in compare.differences(groups).items()
    ]
    notes += [f"{run.folder.path}: {finding}" for run in histories for finding in findings(run)]
    method = f"A run's score is {measure}. Runs that differ only in their seed form a group."
    if any(map(compare.is_sweep, histories)):
        method += " In a grid or a seed sweep, each member is a seed, and its score is its last fitness."
    parts = [
        page.element("p", method),
        page.table(results),
        page.table([["key", *(group.label for group in groups)], *differing] if differing else []),
        page.plots("Scores", _section(plots, ""), wide=True),
        page.plots("The winners' schedules", _section(plots, "hyperparams")),
        page.element("h2", "Runs"),
        page.table(runs),
        page.notices(notes),
    ]
    return page.document(f"{len(histories)} runs" + (f" on {env}" if env else ""), parts)
