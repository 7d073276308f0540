"""A study's folder, as Python programs and notebooks see it. It is read from each run's result.json alone."""

import io
import itertools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from evorl_ext.api.run import Run, load_run
from evorl_ext.errors import InputError, suggest
from evorl_ext.reporter import points
from evorl_ext.reports import page
from evorl_ext.reports.text import Rows
from evorl_ext.storage.files import write_whole
from evorl_ext.storage.folder import check_version
from evorl_ext.storage.history import AXES
from evorl_ext.studies import stats, tables
from evorl_ext.studies.design import Cell, Design
from evorl_ext.studies.stats import Estimate
from evorl_ext.validation import validate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DESIGN, RESULT, OUTPUTS = "study.json", "result.json", "results"
_AXES = ("env_steps", "updates", "seconds")
_COLUMNS = (
    "task",
    "config",
    "seed",
    "score",
    "normalized",
    "success_rate",
    "learned",
    *_AXES,
    "evaluation_steps",
    "commit",
)
_POINTS = 100  # of a curve or a profile


def read_json(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged. Remove it, and run the study again, which writes it anew.") from None
    check_version(stored, path)
    return stored


def stored_result(folder: Path, cell: Cell, design: Design) -> dict[str, Any] | None:
    """None until its run has been scored as the design asks."""
    result = read_json(folder / cell.place / RESULT)
    return result if result is not None and result.get("test_episodes") == design.test_episodes else None


@dataclass(frozen=True)
class Study:
    """The runs of a study that have finished so far. A notebook shows it as a table.

    Attributes:
        path: Its folder.
    """

    path: Path

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def design(self) -> Design:
        if (stored := read_json(self.path / DESIGN)) is None:
            raise InputError(f"{self.path} is not the folder of a study: it has no {DESIGN}.")
        return validate(Design, stored["design"])

    @property
    def finished(self) -> bool:
        """Whether every run has its result."""
        return len(self._results()) == len(self.design.cells())

    @property
    def scores(self) -> pd.DataFrame:
        """A row per run: its task, config and seed, its score on fresh episodes, that score normalised, and its cost.

        A run that diverged, or found no policy within its limits, has no score, and a normalised one of 0.
        Each limit adds a column `cost.NAME`.
        """
        rows = [cell._asdict() | result for cell, result in self._results()]
        frame = pd.DataFrame(rows, columns=[*_COLUMNS, "random"]).astype({"score": float, "random": float})
        low, spread = self._scale(frame)
        frame["normalized"] = ((frame["score"] - frame["task"].map(low)) / frame["task"].map(spread)).fillna(0.0)
        costs = pd.DataFrame([row.get("costs", {}) for row in rows], dtype=float).add_prefix("cost.")
        return frame[list(_COLUMNS)].join(costs)

    @property
    def history(self) -> pd.DataFrame:
        """A row per run and round: the best member's fitness, and the steps, updates and seconds so far."""
        names = ["task", "config", "seed", "round", *_AXES, "fitness"]
        frames = [
            pd.DataFrame(result["curve"], dtype=float).assign(task=cell.task, config=cell.config, seed=cell.seed)
            for cell, result in self._results()
        ]
        return (
            pd.concat(frames, ignore_index=True)[names].astype({"round": int})
            if frames
            else pd.DataFrame(columns=names)
        )

    @property
    def aggregate(self) -> pd.DataFrame:
        """For each config, the interquartile mean of its normalised scores on all tasks, with a 95% interval."""
        found = {config: stats.interquartile_mean(scores) for config, scores in self._matrices().items()}
        return _frame(found, "iqm").rename_axis("config")

    @property
    def improvement(self) -> pd.DataFrame:
        """For each pair of configs, the probability that a run of the first beats one of the second, likewise."""
        matrices = self._matrices()
        found = {
            pair: stats.probability_of_improvement(*map(matrices.__getitem__, pair))
            for pair in itertools.permutations(matrices, 2)
        }
        index = pd.MultiIndex.from_tuples(list(found), names=["config", "over"])
        return _frame(dict(enumerate(found.values())), "probability").set_index(index)

    def run(self, task: str, config: str, seed: int) -> Run:
        """Open one of its runs.

        Args:
            task: The task's name.
            config: The config's name.
            seed: The seed.
        """
        for cell in self.design.cells():
            if cell[:3] == (task, config, seed):
                return load_run(self.path / cell.place)
        raise InputError(f"The study has no run of {config!r} on {task!r} with seed {seed!r}.")

    def table(self, format: str = "markdown") -> str:
        """Each config's interquartile mean on each task and on all, with 95% intervals.

        Args:
            format: `markdown` or `latex`.
        """
        writers = {"markdown": tables.markdown, "latex": tables.latex}
        if format not in writers:
            raise InputError(f"format: there is no '{format}'. {suggest(format, writers)}")
        return writers[format](self._rows())

    def figures(self, x: str | None = None) -> dict[str, "Figure"]:
        """Matplotlib figures by name: `curves`, `overall`, `aggregate`, `profiles` and `improvement`.

        Args:
            x: `env_steps`, `updates` or `seconds`. By default it is steps, or updates if some run takes none.
        """
        from evorl_ext.studies import plots

        history, configs, matrices = self.history, list(self.design.configs), self._matrices()
        if x not in (None, *_AXES):
            raise InputError(f"x: there is no axis {x!r}. {suggest(x, _AXES)}")
        x, figures = x or ("env_steps" if (history["env_steps"] > 0).all() else "updates"), {}
        if panels := self._curves(history, x):
            figures["curves"] = plots.bands(panels, configs, AXES[x], "fitness of the best member")
        if not matrices:
            return figures
        if overall := self._overall(history, x):
            figures["overall"] = plots.bands({"All tasks": overall}, configs, AXES[x], "normalised fitness")
        means = {config: Estimate(*row) for config, row in self.aggregate.iterrows()}
        figures["aggregate"] = plots.intervals(means, "interquartile mean of the normalised score")
        pooled = np.concatenate([scores.ravel() for scores in matrices.values()])
        levels = np.linspace(min(pooled.min(), 0), max(pooled.max(), 1), _POINTS)
        profiles = {config: (levels, stats.performance_profile(scores, levels)) for config, scores in matrices.items()}
        figures["profiles"] = plots.bands(
            {"All tasks": profiles}, configs, "normalised score", "share of runs above it"
        )
        pairs = {
            " over ".join(pair): Estimate(*row)
            for pair, row in self.improvement.iterrows()
            if configs.index(pair[0]) < configs.index(pair[1])
        }
        if pairs:
            figures["improvement"] = plots.intervals(pairs, "probability of improvement", mark=0.5)
        return figures

    def write(self, x: str | None = None) -> Path:
        """Bring the tables, the CSV files and the figures in its folder `results` up to date, and return that.

        Args:
            x: As in `figures`.
        """
        folder = self.path / OUTPUTS
        texts = {"table.md": self.table(), "table.tex": self.table("latex")}
        texts |= {f"{name}.csv": getattr(self, name).to_csv(index=False) for name in ("scores", "history")}
        texts |= {f"{name}.csv": getattr(self, name).to_csv() for name in ("aggregate", "improvement")}
        files = {name: text.encode() for name, text in texts.items()}
        for (name, figure), format in itertools.product(self.figures(x).items(), ("svg", "pdf")):
            figure.savefig(content := io.BytesIO(), format=format)
            files[f"{name}.{format}"] = content.getvalue()
        folder.mkdir(exist_ok=True)
        for name, whole in files.items():
            write_whole(folder / name, whole)
        return folder

    def _repr_html_(self) -> str:
        return page.table(self._rows())

    def _results(self) -> list[tuple[Cell, dict[str, Any]]]:
        design = self.design
        stored = ((cell, stored_result(self.path, cell, design)) for cell in design.cells())
        return [(cell, result) for cell, result in stored if result is not None]

    def _scale(self, frame: pd.DataFrame | None = None) -> tuple[dict[str, float], dict[str, float]]:
        """By task: the score that counts as 0, and how far above it 1 is."""
        if frame is None:
            frame = pd.DataFrame([cell._asdict() | result for cell, result in self._results()])
        low, spread = {}, {}
        for task, runs in frame.astype({"score": float, "random": float}).groupby("task"):
            least = runs["random"].mean()
            if not runs["score"].max() > least:  # no random policy was played, or nobody beat it
                least = runs["score"].min()
            low[task], high = self.design.reference_scores.get(task, (least, runs["score"].max()))
            spread[task] = high - low[task] or 1.0
        return low, spread

    def _matrices(self) -> dict[str, np.ndarray]:
        """Each config's normalised scores, as (task, seed). Only a seed that it has finished on all tasks counts."""
        scores, design, matrices = self.scores, self.design, {}
        for config in design.configs:
            runs = scores[scores["config"] == config].pivot(index="task", columns="seed", values="normalized")
            if (whole := runs.reindex(list(design.tasks)).dropna(axis=1)).size:
                matrices[config] = whole.to_numpy(float)
        return matrices

    def _rows(self) -> Rows:
        design, scores = self.design, self.scores
        rows, worst = [["Task", *design.configs]], self._scale()[0] if len(scores) else {}
        for task in design.tasks:
            cells = []
            for config in design.configs:
                runs = scores.loc[(scores["task"] == task) & (scores["config"] == config), "score"]
                counted = runs.fillna(worst.get(task, np.nan)).dropna().to_numpy()
                text = _text(stats.interquartile_mean(counted[None]), points) if len(counted) else ""
                text += f", {len(runs)} of {len(design.seeds)} seeds" if 0 < len(runs) < len(design.seeds) else ""
                cells.append(text + (f", {runs.isna().sum()} failed" if runs.isna().any() else ""))
            rows.append([task, *(cell.removeprefix(", ") for cell in cells)])
        means = {config: _text(Estimate(*row), "{:.2f}".format) for config, row in self.aggregate.iterrows()}
        return [*rows, ["All, normalised", *(means.get(config, "") for config in design.configs)]]

    def _curves(self, history: pd.DataFrame, x: str) -> dict[str, dict[str, Any]]:
        panels: dict[str, dict[str, Any]] = {}
        for (task, config), runs in history.dropna().groupby(["task", "config"], sort=False):
            grid, by_seed = _on_one_grid([run for _, run in runs.groupby("seed")], x)
            panels.setdefault(task, {})[config] = grid, stats.interquartile_mean(by_seed[None])
        return panels

    def _overall(self, history: pd.DataFrame, x: str) -> dict[str, Any]:
        (low, spread), tasks, lines = self._scale(), len(self.design.tasks), {}
        normalized = (history["fitness"] - history["task"].map(low)) / history["task"].map(spread)
        for config, runs in history.assign(fitness=normalized).dropna().groupby("config", sort=False):
            whole = runs[runs.groupby("seed")["task"].transform("nunique") == tasks]
            if len(whole):
                grid, by_run = _on_one_grid([run for _, run in whole.groupby(["task", "seed"])], x)
                lines[config] = grid, stats.interquartile_mean(by_run.reshape(len(grid), tasks, -1).swapaxes(0, 1))
        return lines


def _on_one_grid(runs: list[pd.DataFrame], x: str) -> tuple[np.ndarray, np.ndarray]:
    """The grid, and the fitness as (point, run), from when all runs have one. One that has ended keeps its last."""
    grid = np.linspace(max(run[x].min() for run in runs), max(run[x].max() for run in runs), _POINTS)
    return grid, np.column_stack([np.interp(grid, run[x], run["fitness"]) for run in runs])


def _frame(estimates: dict[Any, Estimate], name: str) -> pd.DataFrame:
    return pd.DataFrame(list(estimates.values()), list(estimates), [name, "low", "high"]).astype(float)


def _text(estimate: Estimate, written: Callable[[float], str]) -> str:
    value, low, high = map(float, estimate)
    return written(value) if np.isnan(low) else f"{written(value)} ({written(low)} to {written(high)})"


def load_study(path: str | os.PathLike[str]) -> Study:
    """Open a study, finished or not.

    Args:
        path: Its folder.

    Returns:
        The study.
    """
    study = Study(Path(path))
    _ = study.design  # reading it checks the folder
    return study
