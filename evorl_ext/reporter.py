"""Tells the user how a run is going."""

import statistics
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Callback = Callable[[dict[str, Any]], object]  # gets a line of metrics.jsonl; a true result ends the run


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


def fitness_text(line: dict[str, Any]) -> str:
    finite = [value for value in line["fitness"] if value is not None]
    return f"best {max(finite):.1f}  median {statistics.median(finite):.1f}" if finite else "no fitness"


class PlainReporter(Reporter):
    """Plain lines on standard error."""

    MOST_LINES = 50

    def note(self, message: str) -> None:
        with suppress(OSError):  # Ctrl-C ends a `tee` too, and the run has yet to save
            print(message, file=sys.stderr, flush=True)

    def begin(self, rounds: int, done: int, seconds: float) -> None:
        self._rounds, self._first, self._start = rounds, done, seconds

    def round(self, line: dict[str, Any]) -> None:
        done = line["round"]
        if done % max(self._rounds // self.MOST_LINES, 1) == 0 or done == self._rounds:
            left = (line["seconds"] - self._start) * (self._rounds - done) / (done - self._first)
            self.note(f"round {done}/{self._rounds}  {fitness_text(line)}  {left:.0f} s left")
