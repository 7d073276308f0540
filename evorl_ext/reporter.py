"""Tells the user how a run is going."""

import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

Callback = Callable[[dict[str, Any]], object]  # gets a line of metrics.jsonl; a true result ends the run
HEARTBEAT = 20.0  # seconds
BASELINES = {"random": "a random policy", "constant": "a constant action", "dataset": "the dataset's episodes"}
BASELINES |= {"controller": "your controller"}


class Reporter:
    """Says nothing; subclasses do."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def begin(self, rounds: int, done: int, seconds: float) -> None:
        """Compiling is over, and rounds start, `seconds` into the run."""

    def round(self, line: dict[str, Any]) -> None:
        """`line` is the round's entry in metrics.jsonl."""

    def end(self) -> None:
        """The rounds are over, by success or not."""

    def result(self, summary: dict[str, Any]) -> None:
        """The run has finished, and its report is about to be written."""


@contextmanager
def signs_of_life(reporter: Reporter, doing: str) -> Iterator[None]:
    start, over = time.perf_counter(), threading.Event()

    def tell() -> None:
        while not over.wait(HEARTBEAT):
            reporter.note(f"Still {doing}, after {time.perf_counter() - start:.0f} s ...")

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def points(value: float | None) -> str:
    """A return, whatever the size of the rewards."""
    return "none" if value is None else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def gain_text(gain: dict[str, float]) -> str:
    return "{mean:+.3g} in reward a step (95% interval {low:+.3g} to {high:+.3g})".format(**gain)


def members_text(members: list[int]) -> str:
    return f"{'members' if len(members) > 1 else 'member'} {', '.join(map(str, members))}"


def baselines_text(baselines: dict[str, Any]) -> str:
    texts = []
    for name, played in baselines.items():
        outside = " (outside the limits)" if played.get("within_limits") is False else ""
        texts.append(f"{BASELINES[name]} {points(played['mean_return'])}{outside}")
    return ", ".join(texts)


def counted_fitness(line: dict[str, Any]) -> list[float]:
    """Of the members that have one, and are within any limits."""
    pairs = zip(line["fitness"], line.get("within_limits", [True] * len(line["fitness"])), strict=True)
    return [fitness for fitness, is_within in pairs if fitness is not None and is_within]


def fitness_text(line: dict[str, Any]) -> str:
    finite = [value for value in line["fitness"] if value is not None]
    if finite and "within_limits" in line:
        within = counted_fitness(line)
        best = f"best {max(within):.1f}" if within else f"best {max(finite):.1f}, but"
        return f"{best}  {len(within)} of {len(finite)} within the limits"
    return f"best {max(finite):.1f}  median {statistics.median(finite):.1f}" if finite else "no fitness"


class PlainReporter(Reporter):
    """Plain lines on standard error."""

    MOST_LINES = 50

    def note(self, message: str) -> None:
        with suppress(OSError):  # Ctrl-C ends a `tee` too, and the run has yet to save
            print(message, file=sys.stderr, flush=True)

    def begin(self, rounds: int, done: int, seconds: float) -> None:
        self._rounds, self._first, self._start = rounds, done, seconds
        self._shown: float | None = None  # the share of a race that was spent at its last line
        self._since: tuple[float, float] | None = None  # that share and the seconds at its first

    def round(self, line: dict[str, Any]) -> None:
        done = line["round"]
        if "spent" in line:
            self._race(line)
        elif done % max(self._rounds // self.MOST_LINES, 1) == 0 or done == self._rounds:
            left = (line["seconds"] - self._start) * (self._rounds - done) / (done - self._first)
            self.note(f"round {done}/{self._rounds}  {fitness_text(line)}  {left:.0f} s left")

    def _race(self, line: dict[str, Any]) -> None:
        """Its rounds differ in cost, and their number is not known, so it goes by the budget."""
        spent, seconds = line["spent"], line["seconds"]
        if self._shown is not None and (spent < min(self._shown + 1 / self.MOST_LINES, 1) or self._shown == 1):
            return
        self._shown, left = spent, ""
        if self._since is None:  # the first round also warms up, so its pace is left out
            self._since = spent, seconds
        else:  # by the mean pace, as that of single rounds swings with their episodes and the machine's load
            left = f"  {(seconds - self._since[1]) * (1 - spent) / (spent - self._since[0]):.0f} s left"
        self.note(f"round {line['round']}  {spent:.0%} spent  {fitness_text(line)}{left}")
