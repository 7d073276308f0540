"""The look that all plots share, as Plotly's figure dicts."""

import html
from typing import Any

import numpy as np

Figure = dict[str, Any]
WINNER, MEDIAN, CROWD = "#d55e00", "#0072b2", "rgba(90,100,115,{})"


def safe(text: object) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(str(text), quote=False)


def figure(title: str, traces: list[dict[str, Any]], x: str, y: str = "", **y_axis: Any) -> Figure:
    axis = {"gridcolor": "#e8eaed", "zeroline": False, "automargin": True}
    layout = {
        "title": {"text": safe(title), "x": 0, "xref": "paper", "y": 0.96, "yanchor": "top", "font": {"size": 15}},
        "xaxis": axis | {"title": {"text": x}},
        "yaxis": axis | {"title": {"text": y}, "minorloglabels": "complete", "tickformat": "~g"} | y_axis,
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
        "margin": {"l": 55, "r": 15, "t": 72, "b": 45},
        "hovermode": "closest",
        "plot_bgcolor": "white",
    }
    return {"data": traces, "layout": layout}


def curve(name: str, x: np.ndarray, y: np.ndarray, color: str, width: float = 2, **more: Any) -> dict[str, Any]:
    line = {"color": color, "width": width, "shape": more.pop("shape", "linear")}
    mode = "lines" if len(x) > 1 else "markers"
    trace = {"type": "scatter", "mode": mode, "name": safe(name), "x": x, "y": y, "line": line}
    return trace | {"marker": {"color": color}} | more
