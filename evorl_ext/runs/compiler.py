"""Compiles ahead of time, so that the user sees what is compiling and a round cannot recompile."""

import time
from collections.abc import Callable
from typing import Any

import jax

from evorl_ext.runs.reporter import Reporter


class Compiler:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.seconds = 0.0

    def compile(self, what: str, function: Callable[..., Any], *args: Any, **jit_options: Any) -> Any:
        self._reporter.note(f"Compiling {what} ...")
        start = time.perf_counter()
        compiled = jax.jit(function, **jit_options).lower(*args).compile()
        self.seconds += time.perf_counter() - start
        return compiled
