"""The results of our own studies. Beside each study's file lies NAME.jsonl, with a line for each run."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evorl_ext import Study
from evorl_ext.studies.design import Design

FOLDER = Path(__file__).parent.parent / "studies"
SET_ASIDE = " (set aside)"  # ends the name of a task that is never tuned on
Result = dict[str, Any]  # a row of a study's `scores`, with no empty cells but `score`
_POINTS = 20  # of a curve


def design(name: str) -> Design:
    return Design.read(FOLDER / f"{name}.yaml")


def results(name: str) -> list[Result]:
    path = FOLDER / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def key_of(result: Result) -> tuple[str, str, int]:
    return result["task"], result["config"], result["seed"]


def runs_of(results: list[Result], task: str, config: str) -> list[Result]:
    return sorted((result for result in results if key_of(result)[:2] == (task, config)), key=key_of)


def median_score(runs: list[Result]) -> float:
    """A run with no score counts as the worst."""
    return float(np.median([-np.inf if run["score"] is None else run["score"] for run in runs]))


def keep(name: str, new: list[Result]) -> None:
    """A new result replaces that of the same task, config and seed. The others stay."""
    by_run = {key_of(result): result for result in [*results(name), *new]}
    (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(by_run[key]) + "\n" for key in sorted(by_run)))


def results_of(study: Study, with_curves: bool = False) -> list[Result]:
    rows = json.loads(study.scores.drop(columns="normalized").to_json(orient="records", double_precision=3))
    found = [{key: value for key, value in row.items() if value is not None or key == "score"} for row in rows]
    if with_curves:
        by_run = study.history.groupby(["task", "config", "seed"])
        found = [result | {"curve": _curve(by_run.get_group(key_of(result)))} for result in found]
    return found


def _curve(rounds: pd.DataFrame) -> list[list[float]]:
    """A point is the seconds so far, and the mean fitness since the last point."""
    parts = rounds.groupby(np.arange(len(rounds)) * _POINTS // len(rounds)).agg({"seconds": "max", "fitness": "mean"})
    return parts.dropna().round(1).to_numpy().tolist()
