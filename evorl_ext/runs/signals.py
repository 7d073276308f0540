"""Turns SIGINT and SIGTERM into a stop at the end of a round."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from evorl_ext.reporter import Reporter


class Signals:
    """Inside `deferred`, the first signal only sets `received`. Elsewhere, either raises `KeyboardInterrupt`."""

    def __init__(self, reporter: Reporter) -> None:
        self.received = False
        self.agreed = False  # every process is stopping after the same round
        self.impatient = False  # a second SIGINT came
        self._reporter, self._deferring = reporter, False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
            self._before = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received:
            if number == signal.SIGINT:  # schedulers repeat SIGTERM, and mean no hurry by it
                self.impatient = True
                raise KeyboardInterrupt
            return
        self.received = True
        if not self._deferring:
            raise KeyboardInterrupt
        # From a thread, as the handler may have interrupted a write to the same stream.
        message = "Stopping once this round is done and saved. Interrupt again to stop at once."
        threading.Thread(target=self._reporter.note, args=(message,), daemon=True).start()
