"""Compiles ahead of time, so that the user sees what is compiling and a round cannot recompile."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax

from evorl_ext.backend.compiling import quick_to_compile
from evorl_ext.reporter import Reporter

HEARTBEAT = 20.0  # seconds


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


class Compiler:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.seconds = 0.0

    @contextmanager
    def compiling(self, what: str) -> Iterator[Callable[[jax.stages.Lowered], Future[Any]]]:
        """Gives a function that compiles in the background, while the next program is traced."""
        self._reporter.note(f"Compiling {what} ...")
        start = time.perf_counter()
        pool = ThreadPoolExecutor()
        try:
            with signs_of_life(self._reporter, "compiling"):
                yield lambda lowered: pool.submit(lowered.compile)
                pool.shutdown()
        finally:
            pool.shutdown(wait=False)  # an interrupt need not wait for the compiler
        self.seconds += time.perf_counter() - start

    def run(self, what: str, function: Callable[..., Any], *args: Any) -> Any:
        """Compile a function that is needed once, and call it."""
        with self.compiling(what) as submit:
            compiled = submit(jax.jit(function, compiler_options=quick_to_compile()).lower(*args))
        return compiled.result()(*args)
