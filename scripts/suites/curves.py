"""A suite's learning curves as one SVG picture, with a panel for each task."""

import html

import numpy as np

from suites.schema import Result, Suite

_COLUMNS, _WIDTH, _HEIGHT = 4, 220, 150  # of panels, and the size of one
_LEFT, _TOP, _RIGHT, _BOTTOM = 48, 24, 12, 26  # its margins
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")


def drawn(suite: Suite, results: list[Result]) -> str:
    """Fitness against the clock, for each run of the arms that all tasks have."""
    runs = [run for run in results if run["method"] in suite.arms and run.get("curve")]
    colours = dict(zip(suite.arms, _COLOURS, strict=False))
    tasks = [name for name in suite.tasks if any(run["task"] == name for run in runs)]
    width, height = _COLUMNS * _WIDTH, -(-len(tasks) // _COLUMNS) * _HEIGHT + _BOTTOM
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for place, name in enumerate(tasks):
        row, column = divmod(place, _COLUMNS)
        panel = _panel(name, suite.tasks[name].target, [run for run in runs if run["task"] == name], colours)
        parts.append(f'<g transform="translate({column * _WIDTH} {row * _HEIGHT})">{panel}</g>')
    legend = {arm: colour for arm, colour in colours.items() if any(run["method"] == arm for run in runs)}
    for place, (label, colour) in enumerate((legend | {"dashed: the target": "gray"}).items()):
        parts.append(_text(_LEFT + 120 * place, height - 8, label, colour=colour))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif">'
    return "\n".join([opening, *parts, "</svg>", ""])


def _panel(name: str, target: float | None, runs: list[Result], colours: dict[str, str]) -> str:
    seconds, scores = np.concatenate([run["curve"] for run in runs]).T
    low, high = min(scores.min(), 0), max(scores.max(), target or 0)
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def line(points: list[list[float]], style: str) -> str:
        x = np.interp([point[0] for point in points], (0, seconds.max()), (_LEFT, right))
        y = np.interp([point[1] for point in points], (low, high), (bottom, _TOP))
        path = " ".join(f"{across:.0f},{down:.0f}" for across, down in zip(x, y, strict=True))
        return f'<polyline points="{path}" fill="none" {style}/>'

    parts = [line([[0, high], [0, low], [seconds.max(), low]], 'stroke="black"')]
    if target is not None:
        parts.append(line([[0, target], [seconds.max(), target]], 'stroke="gray" stroke-dasharray="4"'))
    parts += [line(run["curve"], f'stroke="{colours[run["method"]]}"') for run in runs]
    parts += [_text(_LEFT, _TOP - 8, name), _text(right, bottom + 14, f"{seconds.max():.0f} s", "end")]
    parts += [_text(_LEFT - 4, y, f"{score:,.0f}", "end") for score, y in ((high, _TOP + 8), (low, bottom))]
    return "".join(parts)


def _text(x: int, y: int, words: str, anchor: str = "start", colour: str = "black") -> str:
    return f'<text x="{x}" y="{y}" font-size="11" text-anchor="{anchor}" fill="{colour}">{html.escape(words)}</text>'
