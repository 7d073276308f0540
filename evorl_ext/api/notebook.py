"""Shows a run's curve in a notebook, and draws it again as it grows."""

import io
import sys
import time
from typing import Any

from evorl_ext.reporter import PlainReporter, counted_fitness, fitness_text

_EVERY = 2.0  # seconds between drawings, of which each takes about a twentieth


def in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class NotebookReporter(PlainReporter):
    def begin(self, rounds: int, done: int, seconds: float) -> None:
        self._rounds, self._points, self._drawn = rounds, list[tuple[float, float]](), -_EVERY
        self._last: dict[str, Any] | None = None
        self._handle: Any = None

    def round(self, line: dict[str, Any]) -> None:
        self._last = line
        spent = line["total_env_steps"] or line["total_updates"]
        self._points.append((spent, max(counted_fitness(line), default=float("nan"))))
        if time.perf_counter() - self._drawn >= _EVERY:
            self._draw(line)

    def end(self) -> None:
        if self._last is not None:
            self._draw(self._last)

    def _draw(self, line: dict[str, Any]) -> None:
        from IPython.display import SVG, display
        from matplotlib.figure import Figure

        figure = Figure((6, 2.8), layout="constrained")
        axes, share = figure.subplots(), line.get("spent", line["round"] / self._rounds)
        axes.plot(*zip(*self._points, strict=True), marker=".", markersize=3, color="#0072b2")
        axes.set(xlabel="environment steps" if line["total_env_steps"] else "updates", ylabel="best fitness")
        axes.set_title(f"Round {line['round']}, {share:.0%} done: {fitness_text(line)}", loc="left", fontsize=10)
        figure.savefig(text := io.StringIO(), format="svg")
        if self._handle is None:
            self._handle = display(SVG(text.getvalue()), display_id=True)
        else:
            self._handle.update(SVG(text.getvalue()))
        self._drawn = time.perf_counter()
