"""Spares a command's start and exit the garbage collector's searches: imports and tracing leave little to find."""

import atexit
import gc
from typing import Any, Self

from evorl_ext.reporter import Reporter


class QuickStart(Reporter):
    """Collections are rare until the rounds begin, when garbage starts to hold arrays."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._usual = reporter, gc.get_threshold()

    def __enter__(self) -> Self:
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        return self

    def __exit__(self, *_: object) -> None:
        gc.set_threshold(*self._usual)

    def note(self, message: str) -> None:
        self._reporter.note(message)

    def begin(self, rounds: int, done: int, seconds: float) -> None:
        gc.set_threshold(*self._usual)
        self._reporter.begin(rounds, done, seconds)

    def round(self, line: dict[str, Any]) -> None:
        self._reporter.round(line)

    def end(self) -> None:
        self._reporter.end()
