"""A suite's learning curves as one figure, with a panel for each task."""

import numpy as np
from matplotlib.figure import Figure

from evorl_ext.studies import plots, stats
from suites.schema import Result, Suite


def drawn(suite: Suite, results: list[Result]) -> Figure:
    """Returns against the clock, for the arms that all tasks have. A dashed line is a task's target."""
    panels: dict[str, dict[str, plots.Band]] = {}
    for task in suite.tasks:
        for arm in suite.arms:
            runs = [run for run in results if (run["task"], run["method"]) == (task, arm)]
            if curves := [run["curve"] for run in runs if run.get("curve")]:
                panels.setdefault(task, {})[arm] = _band(curves)
    arms = [arm for arm in suite.arms if any(arm in lines for lines in panels.values())]
    figure = plots.bands(panels, arms, "seconds", "return while training")
    for axes, task in zip(figure.axes, panels, strict=True):
        if (target := suite.tasks[task].target) is not None:
            axes.axhline(target, color="gray", linestyle="dashed", linewidth=1)
    return figure


def _band(curves: list[list[list[float]]]) -> plots.Band:
    seconds = np.array(curves[0])[:, 0]
    by_seed = np.column_stack([np.interp(seconds, *np.transpose(curve)) for curve in curves])
    return seconds, stats.interquartile_mean(by_seed[None])
