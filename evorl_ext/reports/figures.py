"""One run's plots, and the look that all plots share, as Plotly's figure dicts."""

import html
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from evorl_ext.config.reward import weight_name
from evorl_ext.reporter import BASELINES
from evorl_ext.storage.history import AXES, History

Figure = dict[str, Any]
WINNER, MEDIAN, BASELINE, CROWD = "#d55e00", "#0072b2", "#009e73", "rgba(90,100,115,{})"
_DASHES = {"random": "dot", "constant": "dash", "dataset": "dashdot", "controller": "solid"}
_FEW = 24  # members that can each have a line; more are drawn as a band
_MOST_POINTS = 400_000  # of fitness, which is drawn for every member
_MOST_ROUNDS = 2000
_MOST_DOTS = 4000
_SHOWN_OF_A_WEIGHT = 10_000  # its range's top, over the least that is drawn
_MOST_COPIES = 300  # that can be told apart


def safe(text: object) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(str(text), quote=False)


def figure(title: str, traces: list[dict[str, Any]], x: str, y: str = "", **y_axis: Any) -> Figure:
    axis = {"gridcolor": "#e8eaed", "zeroline": False, "automargin": True}
    if y_axis.get("type") == "log":
        y_axis["nticks"] = 4  # with more, Plotly labels every digit, and they overlap
    layout = {
        "title": {"text": safe(title), "x": 0, "xref": "paper", "y": 0.96, "yanchor": "top", "font": {"size": 15}},
        "xaxis": axis | {"title": {"text": x}},
        "yaxis": axis | {"title": {"text": y}, "minorloglabels": "complete", "tickformat": "~g"} | y_axis,
        "legend": {"orientation": "h", "x": 0, "yref": "container", "y": 0, "yanchor": "bottom"},  # it has room to wrap
        "margin": {"l": 55, "r": 15, "t": 48, "b": 45},
        "hovermode": "closest",
        "plot_bgcolor": "white",
    }
    return {"data": traces, "layout": layout}


def curve(name: str, x: np.ndarray, y: np.ndarray, color: str, width: float = 2, **more: Any) -> dict[str, Any]:
    """A trace. `shape` and `dash` go to its line, and the rest of `more` to the trace itself."""
    line = {"color": color, "width": width, "shape": more.pop("shape", "linear")}
    if "dash" in more:
        line["dash"] = more.pop("dash")
    mode = "lines" if len(x) > 1 else "markers"
    trace = {"type": "scatter", "mode": mode, "name": safe(name), "x": x, "y": y, "line": line}
    return trace | {"marker": {"color": color}} | more


def thinned(count: int, most: int = _MOST_ROUNDS) -> np.ndarray:
    """Evenly spread indices, the first and the last among them."""
    return np.unique(np.linspace(0, count - 1, min(count, max(most, 2))).round().astype(int))


def percentile(values: np.ndarray, q: float) -> np.ndarray:
    """Over the members, leaving out those that diverged."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a round in which all did
        return np.nanpercentile(values, q, axis=1)


def fitness_label(history: History) -> str:
    fitness = history.config["fitness"]
    if fitness["method"] == "fqe":
        return "estimated return"
    if fitness.get("function"):
        return "fitness"
    return "objective" if "objective" in history.config else "return"


def time_label(history: History) -> str:
    return "generation" if history.evolves else "round"


def x_label(history: History) -> str:
    return time_label(history) if history.axis == "round" else AXES[history.axis]


def figures(history: History) -> dict[str, Figure]:
    """By name. What comes before a slash is the report's section."""
    if not history.present.any():
        return {}
    plots = {"fitness": _fitness(history)} if np.isfinite(history.fitness).any() else {}
    if history.has_parents and (history.parent[:-1] != np.arange(history.parent.shape[1])).any():
        plots["family_tree"] = _family_tree(history)
    space = history.config.get("pbt", {}).get("space", {})
    weights = history.config.get("reward", {}).get("weights", {})
    space = space | {weight_name(term): entry for term, entry in weights.items() if isinstance(entry, dict)}
    for name in history.varied:
        plots[f"hyperparams/{name}"] = _hyperparam(history, name, space.get(name, {}))
    losses = {name: values for name, values in history.metrics.items() if name != "within_limits"}
    for name, limit in history.config.get("limits", {}).items():
        costs = losses.pop(f"cost_{name}")
        plots[f"limits/{name}"] = _trade_off(history, name, costs, limit["at_most"])
        line = curve("limit", history.x[[0, -1]], np.full(2, limit["at_most"]), "#444", 1.5, dash="dash")
        traces = [*_population(history, costs), line]
        plots[f"limits/{name}/by_round"] = figure(f"{name} of every member", traces, x_label(history), "cost")
    for name, values in losses.items():
        plots[f"losses/{name}"] = figure(name, _population(history, values), x_label(history))
    if history.summary and (actions := history.folder.actions()):
        for column in actions["columns"]:
            plots[f"actions/{column['name']}"] = _actions(column, actions["outside"])
    return plots


def _members(history: History, values: np.ndarray, at: np.ndarray, **style: Any) -> list[dict[str, Any]]:
    size = values.shape[1]
    color, rounds = CROWD.format(0.45 if size <= _FEW else round(max(6 / size, 0.03), 3)), history.x[at]
    return [curve(f"member {m}", rounds, values[at, m], color, 1, showlegend=False, **style) for m in range(size)]


def _winner(history: History, values: np.ndarray, **style: Any) -> list[dict[str, Any]]:
    if not history.has_parents:
        return []
    at = thinned(len(history.lineage))
    label = "closest's line" if (history.summary or {}).get("within_limits") is False else "winner's line"
    return [curve(label, history.x[at], history.of_winner(values)[at], WINNER, 2.5, **style)]


def _population(history: History, values: np.ndarray, **style: Any) -> list[dict[str, Any]]:
    at = thinned(len(values), _MOST_ROUNDS // 8)
    if values.shape[1] <= _FEW:
        return _members(history, values, at, **style) + _winner(history, values, **style)
    if values.dtype == object:
        return _winner(history, values, **style)
    x, (low, middle, high) = history.x[at], (percentile(values[at], q) for q in (10, 50, 90))
    return [
        curve("10%", x, low, CROWD.format(0), showlegend=False),
        curve("10% to 90%", x, high, CROWD.format(0), fill="tonexty", fillcolor=CROWD.format(0.2)),
        curve("median", x, middle, MEDIAN, 1.5),
        *_winner(history, values, **style),
    ]


def _fitness(history: History) -> Figure:
    fitness = history.fitness
    at, fine = thinned(len(fitness), min(_MOST_POINTS // fitness.shape[1], _MOST_ROUNDS)), thinned(len(fitness))
    x = history.x[fine]
    traces = [*_members(history, fitness, at), curve("median", x, percentile(fitness[fine], 50), MEDIAN)]
    traces += _winner(history, fitness) or [curve("best", x, percentile(fitness[fine], 100), WINNER)]
    traces += _cuts(history, fitness) + _baselines(history)
    return figure("Fitness of every member", traces, x_label(history), fitness_label(history))


def _cuts(history: History, values: np.ndarray) -> list[dict[str, Any]]:
    """At the last value of a member that was resting."""
    round, member = np.nonzero(history.cut)
    last = np.maximum.accumulate(np.where(history.present, history.rounds[:, None] - 1, 0))[round, member]
    marks = {"mode": "markers", "marker": {"color": "#444", "symbol": "x", "size": 8}}
    names = [f"member {index}" for index in member]
    return [curve("cut", history.x[round], values[last, member], "#444", text=names) | marks] if len(round) else []


def _baselines(history: History) -> list[dict[str, Any]]:
    """They are returns, so they stand only beside a fitness that is one."""
    evolution, traces = history.config.get("evolution", {}), []
    if (
        fitness_label(history) not in ("return", "objective")
        or evolution.get("eval_steps")
        or evolution.get("fit_transfer")
    ):
        return []
    for name, baseline in ((history.summary or {}).get("baselines") or {}).items():
        if baseline["mean_return"] is not None:
            level = np.full(2, baseline["mean_return"])
            traces.append(curve(BASELINES[name], history.x[[0, -1]], level, BASELINE, 1.2, dash=_DASHES[name]))
    return traces


def _trade_off(history: History, name: str, costs: np.ndarray, at_most: float) -> Figure:
    """Every member of every round, and over them the policies that were kept, as fresh episodes found them."""
    summary, is_known = history.summary or {}, np.isfinite(costs + history.fitness)
    at = thinned(int(is_known.sum()), _MOST_DOTS) if is_known.any() else slice(0)
    traces = [_dots("members", costs[is_known][at], history.fitness[is_known][at], CROWD.format(0.35))]
    marks = [
        (
            "kept",
            MEDIAN,
            "circle",
            [(p["member"], p["costs"][name], p["mean_return"]) for p in summary.get("front", ())],
        )
    ]
    if summary.get("test_return") is not None:
        point = summary["best_member"], summary["limits"][name]["value"], summary["test_return"]
        marks.append(("winner" if summary["within_limits"] else "closest", WINNER, "star", [point]))
    for label, color, symbol, rows in marks:
        x, y = np.array([row[1:] for row in rows], float).reshape(-1, 2).T
        trace = _dots(label, x, y, color, symbol, 13 if symbol == "star" else 9)
        traces.append(trace | {"text": [f"member {row[0]}" for row in rows]})
    if yours := (summary.get("baselines") or {}).get("controller"):
        x, y = np.array([[yours["limits"][name]["value"]], [yours["mean_return"]]], float)
        traces.append(_dots(BASELINES["controller"], x, y, BASELINE, "diamond", 11))
    plot = figure(f"The trade-off with {name}", traces, safe(f"{name} in an episode"), fitness_label(history))
    line = {"type": "line", "x0": at_most, "x1": at_most, "y0": 0, "y1": 1, "yref": "paper"}
    plot["layout"]["shapes"] = [line | {"line": {"color": "#444", "width": 1.5, "dash": "dash"}}]
    for axis, more in (("x", [at_most]), ("y", [])):
        if span := _most_of(traces[0][axis], np.concatenate([more, *(trace[axis] for trace in traces[1:])])):
            plot["layout"][f"{axis}axis"]["range"] = span
    return plot


def _most_of(crowd: np.ndarray, marks: np.ndarray) -> list[float] | None:
    """A range with all the marks and most of the crowd. The first rounds lie far off, and would squeeze the rest."""
    if not len(crowd):
        return None
    shown = np.append(np.percentile(crowd, (3, 97)), marks[np.isfinite(marks)])
    margin = 0.08 * np.ptp(shown)
    return [float(shown.min() - margin), float(shown.max() + margin)] if margin else None


def _dots(name: str, x: np.ndarray, y: np.ndarray, color: str, symbol: str = "circle", size: int = 5) -> dict[str, Any]:
    return curve(name, x, y, color, mode="markers", marker={"color": color, "size": size, "symbol": symbol})


def _hyperparam(history: History, name: str, entry: dict[str, Any]) -> Figure:
    values = history.hyperparams[name]
    if values.dtype == object:
        labels = np.vectorize(safe, otypes=[object])(values)
        labels[~history.present] = None
        return figure(name, _population(history, labels, shape="hv"), x_label(history), type="category")
    if entry.get("scale") == "horizon":  # discounts near 1 could not be told apart
        name, values = f"{name}, as the horizon 1 / (1 - {name})", 1 / (1 - values)
        entry = {"scale": "log", "low": 1 / (1 - entry["low"]), "high": 1 / (1 - entry["high"])}
    if entry.get("scale") == "symlog" and entry["low"] >= 0:  # a log axis has no 0
        least = max(entry["low"], entry["high"] / _SHOWN_OF_A_WEIGHT)
        values, entry = np.maximum(values, least), {"scale": "log", "low": least, "high": entry["high"]}
        name += f", where {least:.2g} or less is drawn at the bottom"
    if entry:
        is_log = entry.get("scale") == "log"
    else:  # a grid's values have no scale, so go by how far apart they are
        is_log = np.nanmin(values) > 0 and np.nanmax(values / np.nanmin(values)) > 30
    traces, ends = _population(history, values, shape="hv"), history.x[[0, -1]]
    for end in ("low", "high"):
        if end in entry:
            level = np.full(2, entry[end])
            traces.append(curve(f"range's {end} end", ends, level, "#444", 1, dash="dot", showlegend=False))
    return figure(name, traces, x_label(history), type="log" if is_log else "linear")


def _actions(column: dict[str, Any], outside: list[int]) -> Figure:
    """The fittest policy's actions against the logged ones, for a run with no simulator."""
    x, logged, policy = (np.array(column[key], float) for key in ("reading", "logged", "policy"))
    stray = np.isin(np.arange(len(x)), outside)
    traces = [_dots("logged", x, logged, CROWD.format(0.45)), _dots("policy", x[~stray], policy[~stray], MEDIAN)]
    traces.append(_dots("policy, outside the data", x[stray], policy[stray], WINNER, "x"))
    return figure(column["name"], traces, safe(column["against"]))


def _branches(parent: np.ndarray) -> np.ndarray:
    """Heights at which the last population's ancestors form a tree with no crossing; NaN for the other members."""
    rounds, size = parent.shape
    rank = np.arange(size)
    for copied in parent:  # relatives end up side by side
        rank = np.argsort(np.argsort(rank[copied], kind="stable"))
    height, ancestor = np.full((rounds + 1, size), np.nan), np.arange(size)
    for round in reversed(range(rounds + 1)):
        heirs = np.bincount(ancestor, minlength=size)
        np.divide(np.bincount(ancestor, rank, size), heirs, out=height[round], where=heirs > 0)
        ancestor = parent[round - 1, ancestor]
    return height


def _family_tree(history: History) -> Figure:
    """A row is a member, and a slanted line is a copy. A large tree keeps only the ancestors of the winner's round."""
    parent = history.parent[:-1]  # the last round's copies are never made
    large = (parent != np.arange(parent.shape[1])).sum() > _MOST_COPIES
    parent = parent[: history.winning_round - 1] if large else parent
    rounds, size = parent.shape
    height = _branches(parent) if large else np.tile(np.arange(size, dtype=float), (rounds + 1, 1))
    height = np.where(history.present[: rounds + 1], height, np.nan)
    round, child = (index[-_MOST_POINTS // 8 :] for index in np.nonzero(np.isfinite(height[1:])))
    gap = np.full(len(child), np.nan)
    x = np.column_stack([round + 1, round + 2, gap]).ravel()
    y = np.column_stack([height[round, parent[round, child]], height[round + 1, child], gap]).ravel()
    traces = [
        curve("descent", x, y, CROWD.format(0.5), 1, hoverinfo="skip"),
        *_winner(replace(history, against="round"), height),
    ]
    unit = time_label(history)
    if large:
        return figure(f"Family tree of {unit} {rounds + 1:,}", traces, unit, visible=False)
    ticks = {"dtick": 1} if size <= 12 else {}
    return figure("Family tree", traces, unit, "member", showgrid=False, **ticks)
