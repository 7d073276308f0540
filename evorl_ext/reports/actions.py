"""The fittest policy's actions against the logged ones, for a run with no simulator."""

from typing import Any

import numpy as np

from evorl_ext.reports.plots import CROWD, MEDIAN, WINNER, Figure, curve, figure, safe


def action_figures(actions: dict[str, Any] | None) -> dict[str, Figure]:
    return {f"actions/{own['name']}": _column(own, actions["outside"]) for own in actions["columns"]} if actions else {}


def _column(column: dict[str, Any], outside: list[int]) -> Figure:
    x, logged, policy = (np.array(column[key], float) for key in ("reading", "logged", "policy"))
    stray = np.isin(np.arange(len(x)), outside)

    def dots(name: str, x: np.ndarray, y: np.ndarray, color: str, symbol: str = "circle") -> dict[str, Any]:
        return curve(name, x, y, color) | {"mode": "markers", "marker": {"color": color, "size": 5, "symbol": symbol}}

    traces = [dots("logged", x, logged, CROWD.format(0.45)), dots("policy", x[~stray], policy[~stray], MEDIAN)]
    traces.append(dots("policy, outside the data", x[stray], policy[stray], WINNER, "x"))
    return figure(column["name"], traces, safe(column["against"]))
