"""Turns SIGINT and SIGTERM into a stop that loses as little work as it can."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from evorl_ext.reporter import Reporter

PATIENCE = 10.0  # seconds for which a SIGTERM waits for a round. Schedulers kill after 30, and saving takes some
_REMINDER = 0.25  # seconds


class Signals:
    """A signal raises `KeyboardInterrupt`, except inside `deferred`, where the first only sets `received`.

    Python drops an exception that is raised in a finaliser or in a garbage collector's callback, of which importing
    and tracing run many. So once a signal has come, a thread keeps reminding the handler of it.
    """

    def __init__(self, reporter: Reporter) -> None:
        self.received = False
        self.agreed = False  # every process is stopping after the same round
        self.impatient = False  # a second SIGINT came
        self.overdue = False  # a round was given up
        self._reporter, self._deferring, self._in_a_round = reporter, False, False
        self._deadline = float("inf")
        self._before: dict[int, Any] = {}
        self._closed, self._reminded = threading.Event(), False
        self._reminders = threading.Thread(target=self._remind, daemon=True)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
            self._before = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._closed.set()
        if self._reminders.is_alive():
            self._reminders.join()
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        # A library may have turned the interrupt into an error of its own.
        if self.received and isinstance(error, Exception) and _follows_an_interrupt(error):
            raise KeyboardInterrupt from None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False

    @contextmanager
    def in_a_round(self) -> Iterator[None]:
        """Inside `deferred`, work that is given up if it lasts too long after a SIGTERM."""
        self._in_a_round = True
        try:
            yield
        except Exception as error:
            if self.overdue:
                raise KeyboardInterrupt from error
            raise
        finally:
            self._in_a_round = False

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_reminder, self._reminded = self._reminded and number == signal.SIGTERM, False
        if self._closed.is_set() or (is_reminder and not self.received):
            return
        if number == signal.SIGTERM and not is_reminder:  # schedulers repeat it, and mean no hurry by that
            self._deadline = min(self._deadline, time.monotonic() + PATIENCE)
        if not self.received:
            self._begin_to_stop(number)
        elif number == signal.SIGINT:
            self.impatient = True
            raise KeyboardInterrupt
        if _follows_an_interrupt(sys.exception()):  # it is on its way out, and may be saving
            return
        self.overdue |= self._in_a_round and time.monotonic() >= self._deadline
        if not self._deferring or (self.overdue and self._in_a_round):
            raise KeyboardInterrupt

    def _begin_to_stop(self, number: int) -> None:
        self.received = True
        if self._reminders.ident is None:
            self._reminders.start()
        if not self._deferring:
            return
        message = "Stopping once this round is done and saved. Interrupt again to stop at once."
        if number == signal.SIGTERM:
            message = f"Stopping once this round is done, or in {PATIENCE:g} s with the rounds before it."
        # From a thread, as the handler may have interrupted a write to the same stream.
        threading.Thread(target=self._reporter.note, args=(message,), daemon=True).start()

    def _remind(self) -> None:
        while not self._closed.wait(_REMINDER):
            self._reminded = True
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGTERM)
            else:  # this also wakes a main thread that sleeps or waits
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _follows_an_interrupt(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, KeyboardInterrupt) or _follows_an_interrupt(error.__context__))
