"""A study's figures, by Matplotlib, which writes SVG and PDF with no browser."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from evorl_ext.studies.stats import Estimate

Band = tuple[np.ndarray, Estimate]  # its x, and what is estimated there
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c564b")
_DASHES = ("solid", "dashed", "dotted", "dashdot")
_ACROSS = 3  # panels


def _style(place: int) -> dict[str, Any]:
    lap, color = divmod(place, len(_COLORS))
    return {"color": _COLORS[color], "linestyle": _DASHES[lap % len(_DASHES)]}


def _plain(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8eaed")
    axes.set_axisbelow(True)


def bands(panels: Mapping[str, Mapping[str, Band]], configs: list[str], x_label: str, y_label: str) -> Figure:
    """A panel under each title, with a line and its band for each config."""
    across, down = min(len(panels), _ACROSS), math.ceil(len(panels) / _ACROSS)
    figure = Figure((max(3.4 * across, 4.6), 2.7 * down + 0.4), layout="constrained")
    for place, (title, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(down, across, place + 1, xlabel=x_label, ylabel="" if place % across else y_label)
        axes.set_title(title, parse_math=False, fontsize=11)
        for config, (x, estimate) in lines.items():
            style = _style(configs.index(config))
            axes.plot(x, estimate.value, marker="o" if np.ptp(x) == 0 else None, **style)
            axes.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.2, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if axes.get_xlim()[1] > 1000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _plain(axes)
    handles = [Line2D([], [], **_style(place)) for place in range(len(configs))]
    legend = figure.legend(handles, [""] * len(configs), loc="outside lower center", ncols=4, frameon=False)
    for text, config in zip(legend.get_texts(), configs, strict=True):  # set here, or one like _name would be dropped
        text.set(text=config, parse_math=False)
    return figure


def intervals(estimates: Mapping[str, Estimate], label: str, mark: float | None = None) -> Figure:
    """A row for each. `mark` is a value to draw a line at."""
    figure = Figure((5.5, 1 + 0.4 * len(estimates)), layout="constrained")
    axes = figure.add_subplot(xlabel=label, ylim=(len(estimates) - 0.5, -0.5))
    for row, (value, low, high) in enumerate(estimates.values()):
        color = _style(row)["color"] if mark is None else _COLORS[0]
        axes.plot([low, high], [row, row], color=color, linewidth=9, alpha=0.4, solid_capstyle="butt")
        axes.plot(value, row, "o", color=color)
    if mark is not None:
        axes.axvline(mark, color="#444", linestyle="dotted")
    axes.set_yticks(range(len(estimates)), list(estimates), parse_math=False)
    _plain(axes)
    return figure
