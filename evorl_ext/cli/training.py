"""Runs a command that trains, and ends its process in a way that leaves no other waiting."""

import atexit
import gc
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, Self

from evorl_ext.cli.options import join
from evorl_ext.errors import DivergedError, InputError
from evorl_ext.reporter import PlainReporter, Reporter

if TYPE_CHECKING:
    from evorl_ext.api.run import Run

Joining = tuple[str | None, int | None, int | None, str | None]
ALONE: Joining = (None, None, None, None)


class CommandReporter(Reporter):
    """Prints the result as soon as it is known, and spares a start and an exit the garbage collector's searches.

    Imports and tracing leave little to find, so collections are rare until the rounds begin.
    """

    printed = False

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

    def result(self, summary: dict[str, Any]) -> None:
        from evorl_ext.reports.text import summary_text

        if not self.printed:
            with suppress(OSError):  # a closed pipe must not cost the report
                print(summary_text(summary), flush=True)
        self.printed = True


def run_training(work: Callable[[Reporter], "Run"], joining: Joining = ALONE) -> None:
    from evorl_ext.cli.display import make_reporter

    leads = join(*joining)
    try:
        with CommandReporter(make_reporter() if leads else Reporter()) as reporter:
            run = work(reporter)
    except KeyboardInterrupt as stop:
        leave(1, str(stop) or "Stopped.")
    except Exception as error:
        if joining == ALONE:
            raise
        if not isinstance(error, InputError | DivergedError | OSError):
            traceback.print_exc()
            leave(
                1, "Error: this process failed, or lost another. 'evorl-ext resume' goes on from the last checkpoint."
            )
        leave(2 if isinstance(error, InputError) else 1, f"Error: {error}")
    if leads:
        reporter.result(run.summary)
        if (run.path / "report.html").exists():
            print(f"Report: {run.path / 'report.html'}")
        print(f"Policy: evorl_ext.load_policy({str(run.path)!r})")


def leave(status: int, message: str) -> NoReturn:
    """An ordinary exit would wait for the round under way, for the compiler, and for processes that are gone."""
    PlainReporter().note(message)
    os._exit(status)
